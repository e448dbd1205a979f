"""The commands that change jobs."""

import signal as signals
from typing import Any

import click

from gridden.cli import selection, show
from gridden_core.errors import BadInput
from gridden_core.jobs import require
from gridden_core.units import plural


@show.command()
@selection.any_jobs
@selection.selectors
@selection.tasks
@click.option("--now", is_flag=True, help="SIGKILL at once, also if it is being stopped already.")
def stop(job_ids: tuple[str, ...], tasks: str | None, now: bool, **selectors: Any) -> None:
    """Stop jobs, or some tasks of an array: SIGTERM, then SIGKILL after the grace.

    \b
    Examples:
      gridden stop 12
      gridden stop 12 --task 500-999
      gridden stop --name 'sweep-*' --state waiting
    """
    require(tasks is None or len(job_ids) == 1, "--task goes with one job")
    client = show.client()
    chosen = selection.unfinished(client, job_ids, selectors)
    if tasks is None:
        client.stop(chosen, now)
    else:
        client.job(chosen[0]).stop(now, tasks)
    if not job_ids:
        show.say(f"stopping {plural(len(chosen), 'job')}")


@show.command()
@selection.any_jobs
@selection.selectors
def hold(job_ids: tuple[str, ...], **selectors: Any) -> None:
    """Start no more tasks of these jobs until they are released. Those that run go on.

    \b
    Examples:
      gridden hold 12
      gridden hold --name 'sweep-*'
    """
    client = show.client()
    show.say(f"holding {plural(len(client.hold(selection.unfinished(client, job_ids, selectors))), 'job')}")


@show.command()
@selection.any_jobs
@selection.selectors
@click.option(
    "--all", "everything", is_flag=True, help="All that you have held; for an admin, those of a restore too."
)
def release(job_ids: tuple[str, ...], everything: bool, **selectors: Any) -> int:
    """Let held jobs go on.

    Only an admin can release those that are held since a restore. Their waiting tasks may have run after the
    backup was taken, and will then run again.

    \b
    Example:
      gridden release J.12 J.13
    """
    require(bool(job_ids or any(selectors.values())) != everything, "name the jobs to release, or give --all")
    client = show.client()
    released = client.release(None if everything else selection.unfinished(client, job_ids, selectors))
    show.say(f"released {plural(len(released.jobs), 'job')}")
    for job_id in released.still_held:
        show.say(
            f"{job_id} stays held: tasks of it from before the restore still run; wait for them, or stop it"
        )
    return int(bool(released.still_held))


@show.command()
@selection.one_job
@click.argument("name", metavar="SIG")
@selection.tasks
def signal(job_id: str, name: str, tasks: str | None) -> int:
    """Send a signal to a job's running tasks. Exits 1 if none runs.

    \b
    Example:
      gridden signal 12 USR1
    """
    handle = show.client().job(job_id)
    return _tell(handle.id, handle.signal(name, tasks), "signalled")


@show.command()
@selection.one_job
@selection.tasks
def requeue(job_id: str, tasks: str | None) -> int:
    """Stop a job's running tasks, and let them wait to start again. Exits 1 if none runs.

    This uses up neither --retries nor --requeue.

    \b
    Example:
      gridden requeue 12
    """
    signals.signal(signals.SIGTERM, signals.SIG_IGN)  # it may be part of the job that it stops
    handle = show.client().job(job_id)
    return _tell(handle.id, handle.requeue(tasks), "requeued")


def _tell(job_id: str, count: int, done: str) -> int:
    show.say(f"{job_id}: {plural(count, 'task')} {done}" if count else f"{job_id} has no such task running")
    return int(not count)


@show.command()
@selection.several_jobs
def delete(job_ids: tuple[str, ...]) -> None:
    """Delete jobs that have ended, with their output on every machine.

    \b
    Example:
      gridden delete 12
    """
    client = show.client()
    for handle in [client.job(job_id) for job_id in job_ids]:
        handle.delete()


@show.command()
@selection.one_job
@selection.tasks
def retry(job_id: str, tasks: str | None) -> None:
    """Run again, in place, the tasks that did not succeed. A gang runs again whole.

    The jobs that were stopped for its failure wait for it again.

    \b
    Example:
      gridden retry 12
    """
    handle = show.client().job(job_id)
    count = handle.retry(tasks)
    show.say(
        f"{handle.id}: {plural(count, 'task')} to run" if count else f"{handle.id} has nothing to run again"
    )


@show.command(ignore_unknown_options=True)
@selection.one_job
@click.argument("nice", type=int, metavar="N")
def renice(job_id: str, nice: int) -> None:
    """Change a job's nice, from 0 (first) to 9.

    \b
    Example:
      gridden renice 12 2
    """
    show.client().job(job_id).update(nice=nice)


@show.command()
@selection.one_job
@click.option("--time-limit", metavar="TIME", help="For each task, counted from its start.")
@click.option("--max-running", type=int, metavar="N", help="Tasks that already run are not stopped.")
@click.option("--max-failures", type=int, metavar="N", help="Stop the rest when N tasks have failed.")
def update(job_id: str, time_limit: str | None, max_running: int | None, max_failures: int | None) -> None:
    """Change a job's limits while it waits or runs. 0 lifts one.

    \b
    Example:
      gridden update 12 --time-limit 2d
    """
    if (time_limit, max_running, max_failures) == (None, None, None):
        raise BadInput("there is nothing to change; give --time-limit, --max-running or --max-failures")
    show.client().job(job_id).update(None, time_limit, max_running, max_failures)
