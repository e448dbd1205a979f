"""Jobs and their tasks."""

from itertools import islice

from gridden_core import indexes, limits
from gridden_core.indexes import Ranges
from gridden_core.jobs import JobSpec
from gridden_core.records import AttemptInfo, TaskInfo
from gridden_core.resources import ids_of
from gridden_core.wire import join_address
from gridden_master.model import kinds
from gridden_master.model.records import EndedAttempt, StoredTask, Summary
from gridden_master.model.state import Job, State
from gridden_master.store import Store


def tasks(store: Store, job: Job | Summary, start: int, limit: int, state: str | None) -> list[StoredTask]:
    """A task that has no row, or did not succeed in an earlier round, waits; or was stopped with its job."""
    number, status = job.facts.number, job.status
    if state and not job.tally.counts[state]:
        return []
    round_ = status.round if state in ("failed", "stopped") else 0
    found = {task.index: task for task in store.history.tasks(number, start, limit, state, round_)}
    if state in (None, status.unstarted_state):
        ranges = ranges_of(store, job)
        if state:
            more = store.archive.unstarted(number, ranges, status.round, job.tally.cursor, start, limit)
            found |= {task.index: task for task in store.history.tasks_at(number, more)}
        else:
            more = list(islice(indexes.walk(ranges, start), limit))
        for index in more:
            _in_this_round(
                job, found.get(index) or found.setdefault(index, StoredTask(index, "stopped", round=-1))
            )
    return [found[index] for index in sorted(found)[:limit]]


def retried_tasks(store: Store, job: Job | Summary, start: int, limit: int) -> list[StoredTask]:
    number = job.facts.number
    found = store.history.tasks_at(number, store.history.retried(number, start, limit))
    return [_in_this_round(job, task) for task in sorted(found, key=lambda task: task.index)]


def is_of_an_earlier_round(job: Job | Summary, task: StoredTask) -> bool:
    return task.state in ("failed", "stopped") and task.round < job.status.round


def _in_this_round(job: Job | Summary, task: StoredTask) -> StoredTask:
    if is_of_an_earlier_round(job, task):
        task.state = job.status.unstarted_state
        task.result = "stopped" if task.state == "stopped" else None
        task.note = ""
    return task


def task_info(job: int, task: StoredTask, own: bool) -> TaskInfo:
    """With its running attempt, or else its last. One that is only queued may yet go elsewhere."""
    info = TaskInfo(f"T.{job}.{task.index:03}", task.index, task.state, task.result, attempt=task.attempts)
    live, last = task.live, task.last
    if live and live.started:
        info.machine, info.resources, info.started = live.machine, live.resources, live.started
        info.attempt += 1
    elif last and task.machine:
        info.machine, info.resources, info.output = last.machine, last.resources, last.output
        info.started, info.ended = last.started, last.ended
        info.cpu_seconds, info.peak_mem_mb = last.cpu_seconds, last.peak_mem_mb
        info.last_lines = last.last_lines if own else None
    info.message = message(task) if own else ""
    return info


def items(state: State, store: Store, job: Job | Summary, among: list[int]) -> dict[int, str]:
    """These tasks' lines; or their data ids, while their grid property stands."""
    facts, grid = job.facts, state.grids.get(job.facts.grid or "")
    if facts.step and grid and grid.record.number == facts.grid_number:
        return {index: grid.rows[index - 1].id for index in among}
    if facts.kind != "array" or not (upload := _spec(store, job).upload):
        return {}
    return {
        it: store.archive.line(facts.owner, upload.token, it).decode(errors="backslashreplace")
        for it in among
    }


def ranges_of(store: Store, job: Job | Summary) -> Ranges:
    return kinds.task_ranges(_spec(store, job))


def _spec(store: Store, job: Job | Summary) -> JobSpec:
    return job.spec if isinstance(job, Job) else store.history.spec(job.facts.number)


def addresses(state: State, task: TaskInfo) -> list[str]:
    machine = state.machines.get(task.machine or "")
    return (
        [join_address(machine.record.description.ip, it) for it in ids_of(task.resources, "PORT")]
        if machine
        else []
    )


def attempts(
    store: Store, job: int, task: StoredTask, own: bool, only: int | None = None
) -> list[AttemptInfo]:
    """Its latest ones, or the one with this number."""
    live, latest = task.live, task.attempts + bool(task.live and task.live.started)
    numbers = (
        range(max(latest - limits.ATTEMPTS_LISTED, 0) + 1, latest + 1)
        if only is None
        else range(only, only + 1)
    )
    earlier = range(numbers.start, min(numbers.stop, task.attempts))
    ended = store.history.attempts_of(job, task.index, earlier) if earlier else []
    ended += [task.last] if task.last and task.attempts in numbers else []
    infos = [_attempt_info(attempt, own) for attempt in ended]
    if live and live.started and latest in numbers:
        infos.append(AttemptInfo(latest, live.machine, live.resources, live.started))
    return infos


def _attempt_info(it: EndedAttempt, own: bool) -> AttemptInfo:
    message, last_lines = (it.message, it.last_lines) if own else ("", None)
    used = it.cpu_seconds, it.peak_mem_mb, it.output
    return AttemptInfo(
        it.number, it.machine, it.resources, it.started, it.ended, it.result, message, *used, last_lines
    )


def message(task: StoredTask) -> str:
    if task.live and task.live.phase == "missing":
        return f"{task.live.machine} is lost; the attempt goes on if that returns before another has started"
    if task.note or not (last := task.last):
        return task.note
    if task.result == last.result:
        return last.message
    return f"attempt {last.number} ended with {last.result}{last.message and ': '}{last.message[:500]}"
