"""The commands that look at jobs."""

from typing import Any, Literal

import click

from gridden.cli import selection, show
from gridden.job import Job
from gridden.stdio import copying
from gridden.summaries import asked_and_used, elapsed
from gridden_core.cards import CardFilter
from gridden_core.jobs import STATES, job_number, require
from gridden_core.records import AttemptInfo, JobInfo, TaskInfo, last_words
from gridden_core.resources import describe, ids_of, total
from gridden_core.units import format_size, format_time, parse_time, plural, some

_RECENT = 50
_RUNNING = 16  # so many tasks have their cards and addresses shown
_RETRIED, _ATTEMPTS = 3, 10  # so many tasks' attempts are shown, and so many of each


@show.command()
@selection.several_jobs
@click.option("--timeout", metavar="TIME", help="Give up after this long, with exit code 124.")
def wait(job_ids: tuple[str, ...], timeout: str | None) -> int:
    """Wait for jobs to end. Exits 0 if all succeeded, else 1.

    \b
    Example:
      gridden wait J.12 J.13
    """
    try:
        infos = show.client().wait(job_ids, None if timeout is None else parse_time(timeout))
    except TimeoutError as error:
        show.say(str(error))
        return 124
    bad = [info for info in infos if info.state != "success"]
    for info in bad:
        show.say(
            f"{info.id} {info.state}: {info.reason or show.counts(info.counts)}; see `gridden why {info.id}`"
        )
    return int(bool(bad))


@show.command()
@selection.selectors
@click.option("--all", "everything", is_flag=True, help="The table shows every job, as --json does.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Only the newest N.")
@show.json_option
def jobs(state: str | None, everything: bool, limit: int | None, json: bool, **selectors: Any) -> None:
    """List the unfinished jobs and the latest others.

    \b
    Example:
      gridden jobs --state failed --since 1d
    """
    client, brief = show.client(), not (json or everything or limit)
    infos = client.jobs(state, limit=_RECENT if brief else limit, **selectors)
    if json:
        show.as_json(infos)
        return
    if cut := brief and len(infos) == _RECENT:
        first = job_number(infos[0].id)
        older = [
            job
            for live in STATES[:2]
            if state in (None, live)
            for job in client.jobs(live, limit=500, before=first, **selectors)
        ]
        infos = sorted(older, key=lambda info: job_number(info.id)) + infos
    rows = [
        (
            i.id,
            i.name[:40],
            i.owner,
            f"{i.state} (held)" if i.held else i.state,
            show.counts(i.counts),
            i.nice,
            show.moment(i.submitted),
            elapsed(i),
            _gpus(i),
            some(i.machines, ",", 2),
            "" if i.ended else i.reason,
        )
        for i in infos
    ]
    show.table(
        ("JOB", "NAME", "OWNER", "STATE", "TASKS", "NICE", "SUBMITTED", "TIME", "GPUS", "MACHINES", "REASON"),
        rows,
    )
    if cut:
        show.say("older jobs may be left out; --all shows every one")


def _gpus(info: JobInfo) -> str:
    each, tasks = total(info.resources, "GPU"), sum(info.counts.values())
    if not each:
        return ""
    return f"{each:g} each" if info.kind == "array" else f"{each * tasks:g}"


@show.command()
@selection.one_job
@click.option("--events", is_flag=True, help="Tell its story: submitted, placed, started, stopped, ended.")
@click.option(
    "--task", type=click.IntRange(0), metavar="INDEX", help="With --events: only this task's attempts."
)
@show.json_option
def job(job_id: str, events: bool, task: int | None, json: bool) -> None:
    """Show one job, with what it asked for beside what it used.

    \b
    Examples:
      gridden job 12
      gridden job 12 --events --task 7
    """
    require(events or task is None, "--task goes with --events; `gridden tasks` lists a job's tasks")
    handle = show.client().job(job_id)
    if events:
        _tell_story(handle, task, json)
    else:
        _describe(handle, json)


def _tell_story(handle: Job, task: int | None, json: bool) -> None:
    story = handle.events(task)
    if json:
        show.as_json(story.events)
    else:
        rows = [
            (show.moment(it.time), it.event, it.task, it.attempt, it.machine, it.by, it.detail)
            for it in story.events
        ]
        show.table(("TIME", "EVENT", "TASK", "ATTEMPT", "MACHINE", "BY", "DETAIL"), rows)
    if not story.complete:
        show.say(f"{handle.id} has more attempts than are shown; --task INDEX tells those of one task")


def _describe(handle: Job, json: bool) -> None:
    info = handle.info()
    if json:
        show.as_json(info)
        return
    task = handle.tasks()[0] if info.kind == "task" else None
    fields = {
        "job": f"{info.id}  {info.name}",
        "state": ": ".join(filter(None, (info.state, info.reason))),
        "tasks": "" if task else f"{show.counts(info.counts)} ({info.kind})",
        "result": task and ": ".join(filter(None, (task.result, task.message))),
        "machine": task.machine if task else some(info.machines, most=_RUNNING),
        "owner": f"{info.owner}, in group {info.group}, at nice {info.nice}",
        "labels": "  ".join(f"{name}={text}" for name, text in info.labels.items()),
        "command": info.command,
        "directory": info.cwd,
        "output": info.output,
        "errors": info.error,
        "each task": describe(info.resources),
        "cards": (info.gpu_model or info.gpu_mem_mb)
        and CardFilter(info.gpu_model, info.gpu_mem_mb or 0).words(),
        "time limit": info.time_limit and format_time(info.time_limit),
        "max running": info.max_running,
        "after": ", ".join(info.after),
        "after any end of": ", ".join(info.after_any),
        "after failure of": ", ".join(info.after_failure),
        "after each task of": ", ".join(info.after_each),
        "begins": show.moment(info.begin),
        "submitted": show.moment(info.submitted),
        "started": show.moment(info.started),
        "ended": info.ended and f"{show.moment(info.ended)}  {elapsed(info)}",
        **asked_and_used(info),
    }
    show.table((), [field for field in fields.items() if field[1]])
    _show_places([task] if task else handle.tasks("running", limit=_RUNNING + 1))
    _show_attempts(handle, handle.retried_tasks(_RETRIED + 1))


def _show_places(tasks: list[TaskInfo]) -> None:
    rows = [
        (it.index, it.machine, ",".join(ids_of(it.resources, "GPU")), " ".join(it.addresses)) for it in tasks
    ]
    if any(cards or addresses for _, _, cards, addresses in rows):
        show.lines([""])
        show.table(("TASK", "MACHINE", "CARDS", "ADDRESSES"), rows[:_RUNNING])
        if len(rows) > _RUNNING:
            show.say("more tasks run; `gridden tasks --json` has the cards and addresses of all")


def _show_attempts(handle: Job, tasks: list[TaskInfo]) -> None:
    rows = [
        (
            task.index,
            it.attempt,
            it.machine,
            show.moment(it.started),
            elapsed(it),
            it.result or "running",
            _cause(it),
        )
        for task in tasks[:_RETRIED]
        for it in task.attempts[-_ATTEMPTS:]
    ]
    if rows:
        show.lines([""])
        show.table(("TASK", "ATTEMPT", "MACHINE", "STARTED", "TIME", "RESULT", "LAST WORDS"), rows)
        more = f"; `gridden tasks {handle.id} --json` lists all" if len(tasks) > _RETRIED else ""
        show.say(f"`gridden logs {handle.id} --task INDEX --attempt N` prints an attempt's output{more}")


def _cause(attempt: AttemptInfo) -> str:
    return (attempt.message or last_words(attempt.last_lines, 1)).strip()[:200]


@show.command()
@selection.one_job
@selection.state
@show.json_option
def tasks(job_id: str, state: str | None, json: bool) -> None:
    """List a job's tasks.

    \b
    Example:
      gridden tasks 12 --state failed
    """
    pages = show.client().job(job_id).task_pages(state, attempts=json)
    if json:
        opening = b"["
        for page in filter(None, pages):
            show.write(opening + show.json_text(page)[1:-2])
            opening = b","
        show.write(b"[]\n" if opening == b"[" else b"\n]\n")
        return
    for page in pages:
        item = ["ITEM"] if page and page[0].item is not None else []
        headers = (
            "INDEX",
            "STATE",
            "RESULT",
            "MACHINE",
            "ATTEMPT",
            "TIME",
            "CPU",
            "MEMORY",
            *item,
            "MESSAGE",
        )
        show.table(headers, map(_task_row, page))


def _short(item: str) -> str:
    """The end of a path or of a command tells it from its neighbours."""
    return item if len(item) <= 80 else f"{item[:27]}...{item[-50:]}"


def _task_row(task: TaskInfo) -> tuple[object, ...]:
    cpu = "" if task.cpu_seconds is None else format_time(task.cpu_seconds)
    mem = task.peak_mem_mb and format_size(task.peak_mem_mb)
    return (
        task.index,
        task.state,
        task.result,
        task.machine,
        task.attempt,
        elapsed(task),
        cpu,
        mem,
        *([] if task.item is None else [_short(task.item)]),
        task.message,
    )


@show.command()
@selection.one_job
@click.option("--task", type=click.IntRange(0), metavar="INDEX", help="Only this task's.")
@click.option("--stderr", is_flag=True, help="Standard error, instead of standard output.")
@click.option("-f", "--follow", is_flag=True, help="Go on until the tasks have ended.")
@click.option("--tail", type=click.IntRange(0), metavar="N", help="Only the last N lines of each task.")
@click.option(
    "--attempt", type=click.IntRange(1), metavar="N", help="This attempt's, instead of the latest's."
)
def logs(
    job_id: str, task: int | None, stderr: bool, follow: bool, tail: int | None, attempt: int | None
) -> None:
    """Print what a job's tasks printed, in index order.

    \b
    Example:
      gridden logs 12 --task 7 --stderr --tail 20
    """
    handle = show.client().job(job_id)
    streams: list[Literal["out", "err"]] = ["err" if stderr else "out"]
    follows_all = follow and task is None and attempt is None
    for _, data in (
        copying.follow(handle, streams, tail)
        if follows_all
        else handle.stream(task, streams, follow, tail, attempt=attempt)
    ):
        show.write(data)


@show.command()
@selection.one_job
@show.json_option
def why(job_id: str, json: bool) -> None:
    """Say why a job waits, or why its tasks failed.

    \b
    Example:
      gridden why 12
    """
    handle = show.client().job(job_id)
    answer = handle.why()
    if json:
        show.as_json(answer)
        return
    show.lines([f"{handle.id}: {answer.lines[0]}", *(f"  {line}" for line in answer.lines[1:])])
    info = handle.info() if answer.failures else None
    stream = "" if info and info.output and not info.error else " --stderr"
    for failure in answer.failures:
        where = ", ".join(f"{count:,} on {machine}" for machine, count in list(failure.machines.items())[:8])
        show.lines(["", f"{plural(failure.count, 'task')} ended with {failure.result}: {where}"])
        logs = f"`gridden logs {handle.id} --task {failure.example}{stream}`"
        example = f"for example {f'task {failure.example}' if failure.result == 'error' else logs}"
        example += "" if failure.item is None else f" ({_short(failure.item)})"
        last_lines = [f"  | {line}" for line in failure.last_lines.splitlines()]
        show.lines([f"  {': '.join(filter(None, (example, failure.message)))}", *last_lines])
    _show_attempts(handle, answer.retried)
