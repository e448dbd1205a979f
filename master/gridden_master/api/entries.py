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
    first, start = map(bounded, request.start)
    found: list[Entry] = []
    for some in _jobs(context, chosen, request):
        for job in some:
            facts = job.facts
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
    context: Context, chosen: _Chosen | None, request: ask.ListEntries
) -> Iterator[list[Job | Summary]]:
    """A few at a time."""
    history, live, since = context.store.history, context.state.jobs, request.ended_since
    owners, names = (None if it is None else set(it) for it in (request.owners, request.names))

    def is_wanted(job: Job | Summary) -> bool:
        facts = job.facts
        return (
            not facts.notifies
            and (owners is None or facts.owner in owners)
            and (names is None or facts.name in names)
            and (job.status.ended or float("inf")) >= (since or 0)
        )

    for numbers in _numbers(context, chosen, request):
        ended = {} if since is None else history.summaries(it for it in numbers if it not in live)
        yield [job for number in numbers if (job := live.get(number) or ended.get(number)) and is_wanted(job)]


def _numbers(context: Context, chosen: _Chosen | None, request: ask.ListEntries) -> Iterator[list[int]]:
    first, since = bounded(request.start[0]), request.ended_since
    if chosen is None and since is not None:
        owner = request.owners[0] if request.owners and len(set(request.owners)) == 1 else None
        while numbers := context.store.history.ended_since(since, first, _JOBS_AT_ONCE, owner):
            yield numbers
            first = numbers[-1] + 1
    else:
        numbers = sorted(it for it in (context.state.jobs if chosen is None else chosen) if it >= first)
        yield from (numbers[at : at + _JOBS_AT_ONCE] for at in range(0, len(numbers), _JOBS_AT_ONCE))
