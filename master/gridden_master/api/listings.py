"""Requests that read jobs, their tasks and their output."""

from collections import Counter
from fnmatch import fnmatchcase

from gridden_core import limits
from gridden_core import requests as ask
from gridden_core.errors import BadInput, NotFound, hint
from gridden_core.indexes import LARGEST
from gridden_core.jobs import STATES, job_id, require
from gridden_core.past import PastJob, PastRun
from gridden_core.protocol import Demand
from gridden_core.records import Failure, JobInfo, JobPage, Story, TaskInfo, Why, last_words
from gridden_master.api.context import Caller, Context, Steps, Until, bounded, handles, page_size
from gridden_master.model import infos, machines
from gridden_master.model.records import Summary
from gridden_master.model.state import Job, Queue
from gridden_master.views import jobs as views
from gridden_master.views import story, why

LONGEST_WAIT_S = 30


@handles()
def list_jobs(context: Context, caller: Caller, request: ask.ListJobs) -> Steps[JobPage]:
    _check_state(request.state)
    require(len(request.name or "") <= 1000, "that pattern is too long for a name")
    if request.machine and request.machine not in context.state.removed:
        request.machine = machines.find(context.state, request.machine).name
    before, limit = bounded(request.before or LARGEST), page_size(request.limit)
    found: list[Job | Summary] = []
    size = limit
    while len(found) < limit and (
        page := context.store.history.newest(before, size, request.state, request.owner)
    ):
        recent = [it for it in page if it.facts.submitted >= (request.since or 0)]
        jobs = (context.state.jobs.get(it.facts.number) or it for it in recent)
        found += (job for job in jobs if _is_selected(job, request))
        if len(page) < size or not recent:
            break
        before, size = page[-1].facts.number, context.state.slice_size
        yield None
    return JobPage((yield from _infos_with_reasons(context, caller, found[:limit])), context.notice)


def _is_selected(job: Job | Summary, request: ask.ListJobs) -> bool:
    """The runs of --notify are left out, unless they have failed."""
    return (
        (job.facts.notifies is None or job.status.state == "failed")
        and (request.name is None or fnmatchcase(job.facts.name, request.name))
        and (request.machine is None or request.machine in infos.machines_of(job))
    )


def _infos_with_reasons(context: Context, caller: Caller, jobs: list[Job | Summary]) -> Steps[list[JobInfo]]:
    found, known = [_info(caller, job) for job in jobs], dict[Queue, str]()
    for job, info in zip(jobs, found, strict=True):
        if isinstance(job, Job) and not info.reason:
            info.reason = yield from why.in_brief(context.state, job, known)
    return found


@handles()
def wait(context: Context, caller: Caller, request: ask.Wait) -> Steps[list[JobInfo]]:
    require(len(request.jobs) <= limits.PAGE_ROWS, "too many jobs in one message")
    found = dict(zip(request.jobs, context.cluster.find(*request.jobs), strict=True))
    if (live := {number for number, job in found.items() if isinstance(job, Job)}) and request.timeout_s > 0:
        cluster = context.cluster
        yield Until(set(live), min(request.timeout_s, LONGEST_WAIT_S))
        # A success is final, so it need not be read again; unless it was lost with a batch that was not saved.
        stale = [
            number
            for number in live
            if found[number].status.state != "success" or cluster is not context.cluster
        ]
        found.update(zip(stale, context.cluster.find(*stale), strict=True))
    return (yield from _infos_with_reasons(context, caller, [found[number] for number in request.jobs]))


@handles()
def list_tasks(context: Context, caller: Caller, request: ask.ListTasks) -> Steps[list[TaskInfo]]:
    _check_state(request.state)
    require(
        not (request.state and request.retried), "choose tasks by their state or by their attempts, not both"
    )
    (job,) = context.cluster.find(request.job)
    store, start, limit = context.store, bounded(request.start), page_size(request.limit)
    if request.unless and isinstance(job, Job):
        first = [views.task_info(job.number, it, False) for it in views.tasks(store, job, start, 1, None)]
        if [(it.state, it.attempt) for it in first] == [request.unless]:
            yield Until({job.number, (job.number, start)}, ask.PARKED_S, any_one=True)
            (job,) = context.cluster.find(request.job)
    if request.retried:
        found = views.retried_tasks(store, job, start, limit)
    else:
        found = views.tasks(store, job, start, limit, request.state)
    own, only = caller.owns(job.facts.owner), None if request.attempt is None else bounded(request.attempt)
    listed = [views.task_info(request.job, task, own) for task in found]
    items = (
        views.items(context.state, store, job, [it.index for it in found]) if request.items and own else {}
    )
    for task, info in zip(found, listed, strict=True):
        info.item = items.get(task.index)
        if task.state == "running":
            info.addresses = views.addresses(context.state, info)
        if request.attempts:
            info.attempts = views.attempts(store, request.job, task, own, only)
            if task.attempts > 1:
                yield None
    return listed


@handles()
def list_events(context: Context, caller: Caller, request: ask.ListEvents) -> Story:
    (job,) = context.cluster.find(request.job)
    if request.task is not None:
        found = views.tasks(context.store, job, bounded(request.task), 1, None)
        if [task.index for task in found] != [request.task]:
            raise NotFound(f"{job_id(request.job)} has no task {request.task}")
    return story.tell(context.store, job, request.task, caller.owns(job.facts.owner))


@handles()
def explain(context: Context, caller: Caller, request: ask.Explain) -> Steps[Why]:
    (job,) = context.cluster.find(request.job)
    if isinstance(job, Job):
        answer = yield from why.explain(context.state, job)
        answer.lines += filter(None, [context.notice])
    else:
        counts = ", ".join(f"{count:,} {state}" for state, count in job.tally.counts.items() if count)
        answer = Why(
            job.status.state, [f"it has ended: {counts}", *filter(None, [_info(caller, job).reason])]
        )
    if job.tally.counts["failed"]:
        answer.failures = yield from _failures(context, job, caller.owns(job.facts.owner))
    answer.retried = yield from list_tasks(
        context, caller, ask.ListTasks(request.job, 0, 3, retried=True, items=True)
    )
    return answer


@handles()
def list_past_jobs(context: Context, caller: Caller, request: ask.ListPastJobs) -> Steps[list[PastJob]]:
    history, now, past, room = context.store.history, context.state.wall, [], limits.PAGE_ROWS
    for number in history.ended_since(now - request.seconds, bounded(request.job), 1000):
        for job in history.summaries([number]).values():
            limit_s, spec = job.status.time_limit_s, history.spec(number)
            parts = [
                Demand(
                    p.resources,
                    p.count,
                    p.envhard,
                    {},
                    p.on,
                    p.time_limit_s if limit_s is None else limit_s or None,
                )
                for p in spec.parts
            ]
            tasks = history.tasks(number, bounded(request.start) if number == request.job else 0, room)
            runs = [
                PastRun(
                    it.started, it.ended or max(now, it.started), it.attempt, job.facts.step and it.machine
                )
                for it in (views.task_info(number, task, own=False) for task in tasks)
                if it.started
            ]
            room -= len(tasks)
            past.append(PastJob(_info(caller, job), parts, runs, None if room else tasks[-1].index + 1))
        if not room:
            break
        yield None
    return past


def _failures(context: Context, job: Job | Summary, own: bool) -> Steps[list[Failure]]:
    history, number, start = context.store.history, job.facts.number, 0
    places: dict[str, Counter[str]] = {}
    examples: dict[str, int] = {}
    while page := history.failures(number, job.status.round, start, limits.PAGE_ROWS):
        for result, machine, count, first, last in page:
            places.setdefault(result, Counter())[machine or "no machine"] += count
            examples[result], start = min(first, examples.get(result, first)), max(start, last + 1)
        yield None
    items = views.items(context.state, context.store, job, list(examples.values())) if own else {}
    tasks = {
        task.index: views.task_info(number, task, own) for task in history.tasks_at(number, examples.values())
    }
    failures = [
        Failure(
            result,
            places[result].total(),
            dict(places[result].most_common()),
            index,
            tasks[index].message,
            last_words(tasks[index].last_lines),
            items.get(index),
        )
        for result, index in examples.items()
        if index in tasks
    ]
    return sorted(failures, key=lambda failure: -failure.count)


def _info(caller: Caller, job: Job | Summary) -> JobInfo:
    return infos.job_info(job, caller.owns(job.facts.owner))


def _check_state(state: str | None) -> None:
    if state is not None and state not in STATES:
        raise BadInput(
            f"{state[:50]!r} is not a state{hint(state[:50], STATES) or '; there are ' + ', '.join(STATES)}"
        )
