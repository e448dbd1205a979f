"""The request for the lines of the queue. Unlike the listing of jobs, it reads no live job from the store."""

from collections.abc import Iterator

from gridden_core import limits
from gridden_core import requests as ask
from gridden_core.errors import Denied
from gridden_core.jobs import job_id, require
from gridden_core.records import Entry, EntryPage
from gridden_master.api.context import Caller, Context, Steps, bounded, handles
from gridden_master.model.records import Summary
from gridden_master.model.state import Job
from gridden_master.views import entries

_JOBS_AT_ONCE = 500

_Chosen = dict[int, set[int] | None]  # by job: some of its tasks, or all


@handles(tasks=True)
def list_entries(context: Context, caller: Caller, request: ask.ListEntries) -> Steps[EntryPage]:
    """Jobs that are unknown are left out."""
    chosen = None if request.jobs is None else _choose(context, request.jobs)
    if caller.job is not None and (chosen is None or chosen.keys() - {caller.job}):
        raise Denied(f"without credentials, a task can see only its own job, {job_id(caller.job)}")
    owners, names = (None if it is None else set(it) for it in (request.owners, request.names))
    first, start = map(bounded, request.start)
    found: list[Entry] = []
    for some in _jobs(context, chosen, first, request.ended_since):
        for job in some:
            facts = job.facts
            if (
                facts.notifies
                or not (owners is None or facts.owner in owners)
                or not (names is None or facts.name in names)
            ):
                continue
            if len(found) >= limits.PAGE_ROWS:
                return EntryPage(found, (facts.number, 0))
            whole = entries.of_job(context.store, job, caller.owns(facts.owner))
            if facts.kind != "array":
                found.append(whole)
                continue
            among, begin = chosen[facts.number] if chosen else None, start if facts.number == first else 0
            rest = yield from entries.of_array(
                context.store, job, whole, among, request.ended_since, begin, found
            )
            if rest is not None:
                return EntryPage(found, (facts.number, rest))
        yield None
    return EntryPage(found, None)


def _choose(context: Context, numbers: list[int]) -> _Chosen:
    require(len(numbers) <= limits.PAGE_ROWS, "too many jobs in one message")
    numbers = [bounded(number) for number in numbers]
    known = context.state.jobs.keys() & numbers
    known |= context.store.history.summaries(set(numbers) - known).keys()
    tasks: dict[int, set[int]] = {}
    for job, index in filter(None, map(context.cluster.task_numbered, set(numbers) - known)):
        tasks.setdefault(job, set()).add(index)
    return {**tasks, **dict.fromkeys(known)}


def _jobs(
    context: Context, chosen: _Chosen | None, first: int, since: float | None
) -> Iterator[list[Job | Summary]]:
    """From this number on, a few at a time."""
    history, live = context.store.history, context.state.jobs
    for numbers in _numbers(context, chosen, first, since):
        ended = {} if since is None else history.summaries(it for it in numbers if it not in live)
        jobs = (live.get(number) or ended.get(number) for number in numbers)
        yield [job for job in jobs if job and (job.status.ended or float("inf")) >= (since or 0)]


def _numbers(
    context: Context, chosen: _Chosen | None, first: int, since: float | None
) -> Iterator[list[int]]:
    if chosen is None and since is not None:
        while numbers := context.store.history.ended_since(since, first, _JOBS_AT_ONCE):
            yield numbers
            first = numbers[-1] + 1
    else:
        numbers = sorted(it for it in (context.state.jobs if chosen is None else chosen) if it >= first)
        yield from (numbers[at : at + _JOBS_AT_ONCE] for at in range(0, len(numbers), _JOBS_AT_ONCE))
