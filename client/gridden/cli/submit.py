"""`submit` and `run`."""

import os
import signal
from contextlib import ExitStack
from typing import Any

import click

from gridden.cli import batch_scripts, job_options, show
from gridden.job import Job
from gridden.options import job_spec
from gridden.results import exit_code
from gridden.stdio import interrupts
from gridden.stdio.piping import Piping
from gridden.throwaway import local_cluster
from gridden_core.errors import GriddenError
from gridden_core.jobs import JobSpec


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
    batch_scripts.refuse(command, given)
    spec = job_spec(command, **job_options.collect(given))
    (job,) = show.client().submit_many([spec])
    show.lines([job.id])
    if job.warning:
        show.say(job.warning)


@show.command(allow_interspersed_args=False)
@click.option("--local", is_flag=True, help="On a throw-away cluster on this host.")
@click.option("--pty", is_flag=True, help="On a terminal. With no COMMAND, run your shell.")
@job_options.for_job
def run(command: tuple[str, ...], local: bool, pty: bool, **given: Any) -> int:
    """Submit a job, show its output, and wait. Ctrl-C, SIGTERM or SIGHUP stops it.

    One task gives its own exit code (128+N for a signal, 124 for the time limit). Several give 0 if all
    succeeded, and else 1. What is piped to this command is the standard input of each task.

    \b
    Examples:
      gridden run --local --array 1-4 --shell 'echo task $GRIDDEN_INDEX'
      gridden run --gpus 1 --pty -- bash
    """
    from gridden.cli import progress

    batch_scripts.refuse(command, given)
    if pty:
        from gridden.stdio import terminal

        given["pty"] = terminal.window()
        command = command or (() if given["shell"] or given["file"] else terminal.own_shell())
    asks_for_input = given["stdin"] == "-" and given["each_line"] != "-"
    is_piped = not (given["stdin"] or given["each_line"] == "-" or os.isatty(0))
    spec = job_spec(command, **job_options.collect(given | {"stdin": None} if asks_for_input else given))
    piping = _pipe_input(spec) if (asks_for_input or is_piped) and not pty else None
    interrupts.interrupt_on(signal.SIGTERM, signal.SIGHUP)
    with local_cluster() if local else show.client() as client, ExitStack() as stack:
        with interrupts.uninterrupted():  # or the job would run on, and nobody would know its id
            (job,) = client.submit_many([spec])
            stack.enter_context(progress.stopped_on_interrupt(job))
        if local and job.obstacle:
            raise GriddenError(f"{job.id} cannot run on this host: {job.obstacle}")
        if piping:
            piping.send_to_job(job)
        if pty:
            progress.explain_a_wait(job)
            ours = terminal.Terminal()
            for console in job.consoles():
                ours.join(console)
        else:
            progress.watch(job, ("out", "err"))
        return _exit_code(job, explain=local)


def _pipe_input(spec: JobSpec) -> Piping | None:
    """Short input that has ended goes with the job. Returns what sends any other while the job runs."""
    is_one_task = not (spec.is_array or spec.service) and sum(part.count for part in spec.parts) == 1
    try:
        piping = Piping(may_repeat=not is_one_task or spec.retries + spec.requeues > 0)
        whole = piping.whole()
    except OSError:  # it is closed, or is nohup's
        return None
    spec.input, spec.live_input = whole or None, whole is None
    return piping if whole is None else None


def _exit_code(job: Job, explain: bool) -> int:
    info = job.info()
    if sum(info.counts.values()) > 1:
        if info.state != "success":
            first = "".join(
                f"; task {t.index}: {t.message or t.result}" for t in job.tasks("failed", limit=1)
            )
            advice = "" if explain else f"; see `gridden why {job.id}`"
            show.say(f"{job.id}: {show.counts(info.counts)}{first}{advice}")
        elif not explain and job.retried_tasks(1):
            show.say(f"{job.id}: some tasks took several attempts; see `gridden job {job.id}`")
        return int(info.state != "success")
    (task,) = job.tasks()
    if not (task.result or "").startswith("exit") or task.message or task.attempt > 1:
        attempt = f"attempt {task.attempt}" if task.attempt > 1 else ""
        show.say(": ".join(filter(None, (job.id, attempt, task.result, task.message or info.reason))))
    return exit_code(task.result or "")
