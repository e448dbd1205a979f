"""The lines of the queue: one for a job, and for an array one for each task that has been started."""

from collections.abc import Iterable

from msgspec.structs import replace

from gridden_core import indexes, limits
from gridden_core.indexes import Ranges
from gridden_core.records import Entry
from gridden_master.model import holds, infos
from gridden_master.model.holds import Hold
from gridden_master.model.records import StoredTask, Summary
from gridden_master.model.state import Job
from gridden_master.store import Store
from gridden_master.views import jobs as views
from gridden_master.views.obstacles import Sliced

_CAUSES = {Hold.RESTORED: "held", Hold.BY_HAND: "held", Hold.DEPENDENCY: "dependency", Hold.BEGIN: "begin"}
_TASKS_AT_ONCE = 1000


def of_job(store: Store, job: Job | Summary, own: bool) -> Entry:
    """For an array, this stands for the tasks that have not been started."""
    facts, status, is_array = job.facts, job.status, job.facts.kind == "array"
    entry = Entry(
        facts.number,
        facts.name,
        facts.owner,
        facts.group,
        facts.labels,
        status.nice,
        facts.submitted,
        infos.time_limit_s(job),
        facts.resources,
        1 if is_array or facts.kind == "task" else sum(job.tally.counts.values()),
        facts.command if own else "",
        infos.path_text(facts.cwd, own),
        status.unstarted_state if is_array else status.state,
        _cause(job),
    )
    if is_array:
        entry.numbering, entry.max_running = facts.numbering, status.max_running
        entry.ended = None if entry.state == "waiting" else status.ended or _stopped_at(job)
    elif status.ended:
        _add_ending(store, job, entry)
    elif isinstance(job, Job) and job.tasks:
        _add_progress(job, entry)
    return entry


def of_array(
    store: Store,
    job: Job | Summary,
    whole: Entry,
    among: set[int] | None,
    since: float | None,
    start: int,
    found: list[Entry],
) -> Sliced[int | None]:
    """Add its entries to `found`. If that is full before the end, returns the index to go on from.

    Those that have not been started come first, so that none is missed for starting meanwhile.
    """

    def add(entries: Iterable[Entry]) -> None:
        found.extend(it for it in entries if not it.ended or (since is not None and it.ended >= since))

    number, history = job.facts.number, store.history
    if among:
        chosen = (
            it
            for index in sorted(among)
            for it in views.tasks(store, job, index, 1, None)
            if it.index == index
        )
        add(_of_task(whole, task) for task in chosen)
        return None
    if not start and (unstarted := (yield from _unstarted(store, job))):
        add([replace(whole, tasks=unstarted)])
    if since is None:
        add(_of_task(whole, task) for task in sorted(history.open_tasks(number), key=lambda it: it.index))
        return None
    while page := history.tasks(number, start, _TASKS_AT_ONCE):
        add(_of_task(whole, task) for task in page if not views.is_of_an_earlier_round(job, task))
        start = page[-1].index + 1
        if len(found) >= limits.PAGE_ROWS:
            return start
        yield
    return None


def _cause(job: Job | Summary) -> str:
    status = job.status
    if stop := status.stop or status.rest:
        return "requeue" if isinstance(job, Job) and job.kind.will_try_again() else stop.cause
    if not isinstance(job, Job) or status.ended or not job.tally.counts["waiting"]:
        return ""
    if hold := holds.on_job(job):
        return _CAUSES[hold]
    if job.blockers:
        return "dependency"
    return "max_running" if status.max_running and holds.room(job) <= 0 else "room"


def _stopped_at(job: Job | Summary) -> float:
    stop = job.status.stop or job.status.rest
    return stop.time if stop and stop.time else job.facts.submitted


def _add_progress(job: Job, entry: Entry) -> None:
    tasks = [job.tasks[index] for index in sorted(job.tasks)]
    running = [task.attempt for task in tasks if task.attempt and task.state == "running"]
    entry.attempt = running[0].number if running else tasks[0].attempts
    if running:
        entry.machines = tuple(dict.fromkeys(it.allocation.machine.name for it in running))
        entry.started, entry.resources = running[0].started, running[0].allocation.resources
        if (stop := running[0].stop) and not entry.cause:
            entry.cause = stop.cause
    elif job.facts.kind == "task" and not job.status.stop:
        entry.state = "waiting"


def _add_ending(store: Store, job: Job | Summary, entry: Entry) -> None:
    status, tally = job.status, job.tally
    entry.machines, entry.started, entry.ended = tuple(sorted(tally.machines)), status.started, status.ended
    entry.cpu_seconds, entry.peak_mem_mb = tally.cpu_seconds, tally.peak_mem_mb or None
    state = "failed" if entry.count > 1 and tally.counts["failed"] else None
    for task in views.tasks(store, job, 0, 1, state):
        entry.result, entry.attempt = task.result, task.attempts
        if task.last:
            entry.started, entry.resources = task.last.started, task.last.resources


def _of_task(whole: Entry, task: StoredTask) -> Entry:
    entry = replace(whole, tasks=[(task.index, task.index, 1)], state=task.state, attempt=task.attempts)
    live, last = task.live, task.last
    if task.state == "running" and live:
        entry.machines, entry.started, entry.ended = (live.machine,), live.started, None
        entry.resources = live.resources
        entry.attempt, entry.cause = task.attempts + 1, live.stop.cause if live.stop else ""
    elif task.state == "waiting":
        entry.ended = None
    elif last and task.machine:
        entry.machines, entry.started, entry.ended = (last.machine,), last.started, last.ended
        entry.result, entry.cause = task.result, last.stop.cause if last.stop else ""
        entry.resources, entry.cpu_seconds, entry.peak_mem_mb = (
            last.resources,
            last.cpu_seconds,
            last.peak_mem_mb,
        )
    else:  # it was stopped before it began, and the time of that is not kept
        entry.ended, entry.cause = whole.ended or whole.submitted, whole.cause if whole.ended else "user"
    return entry


def _unstarted(store: Store, job: Job | Summary) -> Sliced[Ranges]:
    number, round_, cursor = job.facts.number, job.status.round, job.tally.cursor
    if not job.tally.counts[job.status.unstarted_state]:
        return []
    ranges = views.ranges_of(store, job)
    if not (round_ or store.history.tasks(number, cursor, 1)):
        return indexes.clip(ranges, cursor)
    found: Ranges = []
    start = 0
    while page := store.archive.unstarted(number, ranges, round_, cursor, start, limits.PAGE_ROWS):
        found, start = indexes.compress(page, found), page[-1] + 1
        yield
    return found
