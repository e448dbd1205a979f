"""`submit` and `run`."""

import signal
from typing import Any

import click

from gridden.cli import job_options, show
from gridden.job import Job
from gridden.options import job_spec
from gridden.throwaway import local_cluster
from gridden_core.errors import GriddenError

_EXIT_CODES = {"timeout": 124, "oom": 128 + signal.SIGKILL, "stopped": 128 + signal.SIGTERM}


@show.command(allow_interspersed_args=False)
@job_options.for_job
def submit(command: tuple[str, ...], **given: Any) -> None:
    """Submit a job, and print its id once it is on disk.

    \b
    Examples:
      gridden submit --gpus 1 --mem 16G --time-limit 12h -- python train.py
      gridden submit --each-line files.txt --shell 'gzip "$GRIDDEN_ITEM"'
      gridden submit -f job.yaml
    """
    spec = job_spec(command, **job_options.collect(given))
    (job,) = show.client().submit_many([spec])
    show.lines([job.id])
    if job.warning:
        show.say(job.warning)


@show.command(allow_interspersed_args=False)
@click.option("--local", is_flag=True, help="On a throw-away cluster on this host.")
@job_options.for_job
def run(command: tuple[str, ...], local: bool, **given: Any) -> int:
    """Submit a job, show its output, and wait. Ctrl-C stops it.

    One task gives its own exit code (128+N for a signal, 124 for the time limit). Several give 0 if all
    succeeded, and else 1.

    \b
    Example:
      gridden run --local --array 1-4 --shell 'echo task $GRIDDEN_INDEX'
    """
    spec = job_spec(command, **job_options.collect(given))
    if local:  # its cluster must not outlive the command
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.default_int_handler)
    with local_cluster() if local else show.client() as client:
        (job,) = client.submit_many([spec])
        if local and job.obstacle:
            raise GriddenError(f"{job.id} cannot run on this host: {job.obstacle}")
        from gridden.cli import progress

        with progress.stopped_on_interrupt(job):
            progress.watch(job, ("out", "err"))
        return _exit_code(job, explain=local)


def _exit_code(job: Job, explain: bool) -> int:
    info = job.info()
    if sum(info.counts.values()) > 1:
        if info.state != "success":
            first = "".join(
                f"; task {t.index}: {t.message or t.result}" for t in job.tasks("failed", limit=1)
            )
            advice = "" if explain else f"; see `gridden why {job.id}`"
            show.say(f"{job.id}: {show.counts(info.counts)}{first}{advice}")
        return int(info.state != "success")
    (task,) = job.tasks()
    kind, _, number = (task.result or "").partition(":")
    if kind != "exit" or task.message or task.attempt > 1:
        attempt = f"attempt {task.attempt}" if task.attempt > 1 else ""
        show.say(": ".join(filter(None, (job.id, attempt, task.result, task.message or info.reason))))
    if kind in ("exit", "signal"):
        return int(number) + (128 if kind == "signal" else 0)
    return _EXIT_CODES.get(kind, GriddenError.exit_code)
