"""From the options of sbatch, salloc or srun to those of a gridden job."""

import re
from typing import NamedTuple

from gridden import BadInput, Job, MachineInfo, Options, job_spec, stdio
from gridden.parts import signal_number
from gridden_slurm import hostlists, shapes, spellings
from gridden_slurm.arguments import Given
from gridden_slurm.errors import USAGE, Failure, insist
from gridden_slurm.shapes import Shape
from gridden_slurm.site import Site

GRACE_S = 30  # Slurm's usual KillWait
_EARLIEST_WARNING_S = 30  # after the start, for a warning that is longer than the limit
_LABELLED = ("account", "clusters", "comment", "constraint", "dependency", "qos", "reservation", "wckey")
_SLURMS_WORDS = {"--not-on": "--exclude", "--on": "--nodelist", "{job}": "%j"}
_MAIL_EVENTS = {
    "begin": ["start"],
    "end": ["end"],
    "all": ["start", "end"],
    **{kind: ["failure"] for kind in ("fail", "time_limit", "invalid_depend")},
    **{
        kind: []
        for kind in "none requeue stage_out array_tasks time_limit_90 time_limit_80 time_limit_50".split()
    },
}


class Request(NamedTuple):
    options: Options
    shape: Shape
    partition: str


def translate(given: Given, name: str, site: Site) -> Request:
    options: Options = {"name": name, "grace": GRACE_S, "hold": "hold" in given}
    options |= _timing(given) | _mail(given, site) | _nice(given)
    named, excluded = (hostlists.expand(given.get(option, "")) for option in ("nodelist", "exclude"))
    gpus = shapes.gpus_of(given)
    partition, group = site.choose_partition(given.get("partition", ""))

    def suitable() -> list[MachineInfo]:
        chosen, pairs = options.get("on") or named, (options.get("envhard") or {}).items()
        return [
            it
            for it in site.machines
            if it.group == group
            and it.name not in excluded
            and (not chosen or it.name in chosen)
            and pairs <= it.envhard.items()
        ]

    if given.get("constraint"):
        from gridden_slurm import constraints

        options |= constraints.translate(given["constraint"], site, suitable())
    if given.get("dependency"):
        from gridden_slurm import dependencies

        options |= dependencies.translate(given["dependency"], name, "array" in given, site)
    shape = shapes.of_job(given, gpus, len(set(named)), suitable)
    nodes, wants_all_memory = len(shape.tasks), not shape.mem_mib and given.keys() & {"mem", "mem-per-cpu"}
    options |= {
        "group": group,
        "on": options.get("on") or named,
        "not_on": excluded,
        "cpus": shape.cpus,
        "mem": shape.mem_mib or None,
        "resources": gpus.other_gres,
        "exclusive": "exclusive" in given or bool(wants_all_memory),
        "labels": _labels(given, shape, partition, group),
    }
    if shape.gpus:
        types = {kind.lower(): model for kind, model in site.names.gpu_types.items()}
        options |= {
            "gpus": shape.gpus,
            "gpu_model": types.get(gpus.type.lower(), gpus.type),
            "gpu_mem": gpus.mem_mib,
        }
    if nodes > 1:
        options |= {"count": nodes, "per_machine": 1, "led": True}
    return Request(options, shape, partition)


def submit(site: Site, command: list[str], options: Options) -> Job:
    """A job that can never start is taken back, since tools would wait for it without end."""
    try:
        (job,) = site.client.submit_many([job_spec(command, **options)])
    except BadInput as error:
        raise Failure(f"Batch job submission failed: {_in_slurms_words(str(error))}") from None
    if job.obstacle and options.get("gpus") and any(gpu.withheld for it in site.machines for gpu in it.gpus):
        stdio.say(job.warning)  # that card may come back
    elif job.obstacle:
        take_back(job)
        raise Failure(
            "Batch job submission failed: Requested node configuration is not available "
            f"in partition {options['group']}: {_in_slurms_words(job.obstacle)}"
        )
    return job


def _in_slurms_words(message: str) -> str:
    return re.sub(r"--not-on\b|--on\b|\{job\}", lambda found: _SLURMS_WORDS[found[0]], message)


def take_back(job: Job) -> None:
    job.stop(now=True)
    job.wait()
    job.delete()


def _labels(given: Given, shape: Shape, partition: str, group: str) -> dict[str, str]:
    labels = {name: given[name].encode(errors="replace").decode() for name in _LABELLED if given.get(name)}
    if partition != group:
        labels["partition"] = partition
    if max(shape.tasks) > 1:
        labels["slurm.tasks"] = spellings.counts(shape.tasks)
    if "no-requeue" in given:
        labels["slurm.requeue"] = "no"
    return {name: text[:1024] for name, text in labels.items()}


def _timing(given: Given) -> Options:
    limit_s = spellings.limit_s(given.get("time", "0"))
    options: Options = {"time_limit": limit_s}
    if "begin" in given:
        from datetime import datetime

        options["begin"] = datetime.fromtimestamp(spellings.moment(given["begin"], "begin", ahead=True))
    if "signal" in given:
        match = re.fullmatch(r"(?:([RB]{1,2}):)?(\w+)(?:@([0-9]{1,5}))?", given["signal"].upper())
        if not match:
            raise Failure(
                f"Invalid --signal specification: {given['signal'][:50]}; write it like B:USR1@60", USAGE
            )
        number = signal_number(match[2])
        if limit_s:
            before_s = int(match[3] or 60)
            before_s = before_s if before_s < limit_s else limit_s - _EARLIEST_WARNING_S
            options["signal"] = f"{number}@{before_s}"
            options["signal_reach"] = "command" if "B" in (match[1] or "") else "steps"
    return options


def _mail(given: Given, site: Site) -> Options:
    kinds = list(filter(None, given.get("mail-type", "").lower().replace(" ", "").split(",")))
    for kind in kinds:
        insist(kind in _MAIL_EVENTS, f"Invalid --mail-type specification: {kind[:50].upper()}", USAGE)
    if not (events := [event for kind in kinds for event in _MAIL_EVENTS[kind]]):
        return {}
    import shlex

    to = shlex.quote(given.get("mail-user") or site.status.you)
    return {"notify": f'exec "$GRIDDEN_PYTHON" -EPm gridden_slurm.mail {to}', "notify_on": events}


def _nice(given: Given) -> Options:
    return {"nice": nice(given["nice"] or "100")} if "nice" in given else {}


def nice(text: str) -> int:
    """Slurm's goes to two thousand million. Each of ours stands for a power of ten."""
    value = spellings.number(text, "nice", least=0)
    return min(5 + len(str(value)), 9) if value else 5
