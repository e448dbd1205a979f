"""The options that describe a job, for `submit`, `run` and the grid commands."""

import os
from typing import Any, cast

import click

from gridden.cli import show
from gridden.options import Options
from gridden_core.errors import BadInput
from gridden_core.units import parse_pairs

_option = click.option

_EACH_TASK = [
    _option("--shell", metavar="TEXT", help="Run this with bash, instead of a COMMAND."),
    _option("--cpus", type=float, metavar="N", help="Cores for each task, like 0.5 or 8.  [default: 1]"),
    _option(
        "--mem", metavar="SIZE", help="Memory for each task, like 4G; a bare number is MiB. Also its limit."
    ),
    _option("--gpus", type=float, metavar="N", help="Whole cards, or a share of one, like 0.25."),
    _option("--gpu-model", metavar="WORDS", help="Only cards whose name has these words, like a100."),
    _option("--gpu-mem", metavar="SIZE", help="Only cards with at least this much memory, like 40G."),
    _option("--ports", type=int, metavar="N", help="Ports, given as $PORT, $PORT0, $PORT1, ..."),
    _option("--resource", "resources", multiple=True, metavar="NAME=AMOUNT", help="Any other resource."),
    _option("--max-running", type=int, metavar="N", help="Run at most N tasks at once."),
    _option("--max-failures", type=int, metavar="N", help="Stop the rest when N tasks have failed."),
    _option("--name", help="Shown in listings."),
    _option("--group", help="The group of machines.  [default: default]"),
    _option("--nice", type=int, metavar="0..9", help="Lower goes first.  [default: 5]"),
    _option("--envhard", multiple=True, metavar="K=V", help="What a machine must have, like arch=x86_64."),
    _option("--envsoft", multiple=True, metavar="K=V", help="What a machine should have, or be switched to."),
    _option(
        "--time-limit",
        metavar="TIME",
        help="For each task, like 1h30m or 01:30:00; a bare number is seconds.",
    ),
    _option("--grace", metavar="TIME", help="From SIGTERM to SIGKILL.  [default: 10s]"),
    _option("--retries", type=int, metavar="N", help="Extra attempts after a failure or a lost machine."),
    _option(
        "--signal", metavar="SIG@TIME", help="Warn each task so long before its time limit, like USR1@2m."
    ),
    _option(
        "--requeue", type=int, metavar="N", help="Start a task again after its time limit, up to N times."
    ),
    _option("--cwd", type=click.Path(readable=False), metavar="DIR", help="Default: the current directory."),
    _option("--env", multiple=True, metavar="K=V", help="Set a variable; K alone passes yours on."),
    _option("--clean-env", is_flag=True, help="Do not pass your environment on."),
    _option(
        "--stdin",
        type=click.Path(readable=False),
        metavar="FILE",
        help="Opened on the task's machine; - is your own.",
    ),
    _option(
        "-o",
        "--output",
        metavar="PATTERN",
        help="Write to this file, like logs/{job}-{index}.out; also {name}, {attempt} and {machine}.",
    ),
    _option(
        "-e", "--error", metavar="PATTERN", help="Likewise for standard error.  [default: with --output]"
    ),
]
_WHOLE_JOB = [
    _option(
        "-f", "--file", type=click.Path(readable=False), metavar="FILE", help="A job file, in YAML or JSON."
    ),
    _option(
        "--array",
        metavar="RANGES",
        help="A task for each index, like 1-100 or 0-99:5,200. 1-100%8 runs 8 at once.",
    ),
    _option(
        "--each-line",
        type=click.Path(readable=False),
        metavar="FILE",
        help="A task for each line; - is stdin.",
    ),
    _option(
        "--count", type=int, metavar="N", help="A gang of N tasks that start together; or a service's copies."
    ),
    _option("--service", is_flag=True, help="Start each task again whenever it ends, until stopped."),
    _option("--ingress", metavar="DOMAIN[/PATH]", help="Serve the tasks' ports under this address."),
    _option(
        "--per-machine", type=int, metavar="N", help="Exactly N of a gang's tasks on each of its machines."
    ),
    _option("--exclusive", is_flag=True, help="Take whole machines, with all their cores and cards."),
    _option("--on", multiple=True, metavar="MACHINE,...", help="Only on these machines."),
    _option("--not-on", multiple=True, metavar="MACHINE,...", help="On none of these."),
    _option("--after", multiple=True, metavar="JOB", help="Start when that job has succeeded."),
    _option("--after-any", multiple=True, metavar="JOB", help="Start when that job has ended, in any way."),
    _option("--after-failure", multiple=True, metavar="JOB", help="Start if that job ends without success."),
    _option(
        "--after-each", multiple=True, metavar="JOB", help="Start each task when that array's has succeeded."
    ),
    _option("--hold", is_flag=True, help="Start only after `gridden release`."),
    _option("--begin", metavar="TIME", help="Start no sooner than 18:30, 2027-03-01T18:30, or 1h from now."),
    _option("--notify", metavar="SHELL", help="Run this at the job's end, with the job's JSON as its input."),
    _option("--notify-on", multiple=True, metavar="EVENTS", help="Any of start,end,failure.  [default: end]"),
    _option(
        "--label", "labels", multiple=True, metavar="K=V", help="A note on the job, which everybody can see."
    ),
    _option("--key", metavar="TEXT", help="A second submit with this key returns the first job."),
]


_COMMAND = click.argument("command", nargs=-1, type=click.UNPROCESSED)

for_step = show.stacked([*_EACH_TASK, _COMMAND])
for_job = show.stacked([*_EACH_TASK, *_WHOLE_JOB, _COMMAND])


def collect(given: dict[str, Any]) -> Options:
    options = given | {key: parse_pairs(given[key]) for key in ("envhard", "envsoft")}
    try:
        options["resources"] = {
            kind: float(amount) for kind, amount in parse_pairs(given["resources"]).items()
        }
    except (ValueError, BadInput):
        raise BadInput("--resource takes NAME=AMOUNT, like LICENCE=1") from None
    if "labels" in given:
        options["labels"] = dict(map(_label, given["labels"]))
    options["env"] = dict(map(variable, given["env"]))
    for key in given.keys() & {"after", "after_any", "after_failure", "after_each"}:
        options[key] = [job for jobs in given[key] for job in jobs.split(",")]
    return cast(Options, options)


def _label(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise BadInput(f"--label takes K=V, like project=vision, and not {text[:50]!r}")
    return name, value


def variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals and name not in os.environ:
        raise BadInput(f"--env {name} has no value, and you have no such variable; write {name}=VALUE")
    return name, value if equals else os.environ[name]
