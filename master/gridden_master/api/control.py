"""Requests that stop, hold, signal, requeue and retry jobs, or some of their tasks."""

from collections.abc import Iterator
from itertools import islice, takewhile

from gridden_core import indexes
from gridden_core import requests as ask
from gridden_core.errors import BadInput, NotFound
from gridden_core.indexes import Ranges
from gridden_core.jobs import check_signal, job_id, require
from gridden_core.records import Released
from gridden_master.api.context import Caller, Context, Steps, handles
from gridden_master.api.jobs import own_job, own_jobs
from gridden_master.model import events
from gridden_master.model.records import StoredJob, Summary
from gridden_master.model.state import Job
from gridden_master.views import jobs as views


@handles(writes=True)
def stop(context: Context, caller: Caller, request: ask.Stop) -> Steps[None]:
    """Also a job that is known only by the tasks which have survived a restore."""
    state = context.state
    survivors = {it.job: it.owner for machine in state.machines.values() for it in machine.record.survivors}
    unknown = survivors.keys() - state.jobs.keys()
    for number in unknown.intersection(request.jobs):
        caller.must_own(job_id(number), survivors[number])
    own_jobs(context, caller, [number for number in request.jobs if number not in unknown])
    for number in sorted(request.jobs, reverse=True):  # so that none starts in the place of an older one
        context.cluster.apply(events.Stopped(number, caller.name, request.now))
        yield None


@handles(writes=True)
def stop_tasks(context: Context, caller: Caller, request: ask.StopTasks) -> Steps[None]:
    job = own_job(context, caller, request.job)
    for some in _chosen(context, job, request.tasks):
        if job.facts.kind == "task":
            context.cluster.apply(events.Stopped(request.job, caller.name, request.now))
        elif request.job in context.state.jobs:
            context.cluster.apply(events.TasksStopped(request.job, some, caller.name, request.now))
        yield None


@handles(writes=True)
def hold(context: Context, caller: Caller, request: ask.HoldJobs) -> list[str]:
    """Returns those that had not ended."""
    live = [job for job in own_jobs(context, caller, request.jobs) if isinstance(job, Job)]
    context.cluster.apply(events.Held([job.number for job in live], caller.name))
    return [job.id for job in live]


@handles(writes=True)
def release(context: Context, caller: Caller, request: ask.ReleaseJobs) -> Released:
    is_admin = caller.key.role == "admin"
    if request.jobs is None:
        live = context.state.jobs.values()
        held = [job for job in live if (is_admin if job.status.held else job.status.held_by == caller.name)]
    else:
        chosen = own_jobs(context, caller, list(set(request.jobs)))
        held = [job for job in chosen if isinstance(job, Job) and (job.status.held or job.status.held_by)]
    numbers = sorted(job.number for job in held)
    released: Released = context.cluster.apply(events.HoldsReleased(numbers, caller.name, is_admin))
    return released


@handles(writes=True, tasks=True)
def signal(context: Context, caller: Caller, request: ask.SignalTasks) -> int:
    check_signal(request.signal)
    _live_job(context, caller, request)
    return int(context.cluster.apply(events.Signalled(request, caller.name)))


@handles(writes=True, tasks=True)
def requeue(context: Context, caller: Caller, request: ask.Requeue) -> int:
    if _live_job(context, caller, request).facts.kind == "task":
        request.tasks = None
    return int(context.cluster.apply(events.Requeued(request, caller.name)))


@handles(writes=True)
def retry(context: Context, caller: Caller, request: ask.Retry) -> Steps[int]:
    """Returns how many of its tasks now wait; or, with a choice of tasks, how many of those."""
    require(len(request.token) < 100, "the token is too long")
    job, count = own_job(context, caller, request.job), 0
    slices = _chosen(context, job, request.tasks) if request.tasks is not None else None
    if job.status.retry_token == request.token or job.status.state == "success":
        count = job.tally.counts["waiting"]
    elif slices is None or job.facts.kind == "task":
        whole, outcomes = _whole(context, request.job)
        count = context.cluster.apply(events.Retried(whole, request.token, caller.name, outcomes))
    else:
        some: list[int] | None = next(slices)
        while some is not None:
            # A request that is cut off midway is sent again, and must not be taken for a repeat.
            following = next(slices, None)
            token = request.token if following is None else f"{request.token} in part"
            count += context.cluster.apply(
                events.TasksRetried(_whole(context, request.job)[0], some, token, caller.name)
            )
            some = following
            yield None
    yield from _revive_dependents(context, request.job, request.token)
    return count


def _revive_dependents(context: Context, retried: int, token: str) -> Steps[None]:
    """And theirs in turn."""
    history, line, seen = context.store.history, [retried], {retried}
    for after in line:  # grows as it goes
        context.cluster.flush()
        for number in history.dependents(after):
            context.cluster.flush()
            job = context.state.jobs.get(number) or history.summaries([number]).get(number)
            stop = job and (job.status.stop or job.status.rest)
            if (
                job
                and stop
                and stop.cause == "dependency"
                and history.outcomes([after]).get(after) in (None, "success")
            ):
                whole, outcomes = _whole(context, number)
                by_hand = history.count_stopped(number, job.status.round)
                context.cluster.apply(events.Revived(whole, after, by_hand, token, outcomes))
            if number in context.state.jobs and number not in seen:
                seen.add(number)
                line.append(number)
            yield None


def _whole(context: Context, number: int) -> tuple[int | StoredJob, events.Outcomes]:
    """The job as an event needs it, and what has become of those that it runs after."""
    context.cluster.flush()
    (job,), history = context.cluster.find(number), context.store.history
    if isinstance(job, Job):
        return number, history.outcomes(job.blockers)
    (stored,) = history.whole([number])
    return stored, history.outcomes(stored.blockers)


def _live_job(context: Context, caller: Caller, request: ask.SignalTasks | ask.Requeue) -> Job:
    require(len(request.token) < 100, "the token is too long")
    job = own_job(context, caller, request.job)
    if not isinstance(job, Job):
        raise BadInput(f"{job_id(request.job)} has ended; `gridden retry` runs again what did not succeed")
    if request.tasks is not None:
        _check_choice(request.job, job.ranges, request.tasks)
    return job


def _chosen(context: Context, job: Job | Summary, tasks: Ranges) -> Iterator[list[int]]:
    """Those of these indexes that the job has, a slice at a time."""
    its = views.ranges_of(context.store, job)
    _check_choice(job.facts.number, its, tasks)
    spanned = _spanned(its, tasks)
    slices = iter(lambda: list(islice(spanned, context.state.slice_size)), [])
    return ([index for index in some if indexes.contains(tasks, index)] for some in slices)


def _spanned(its: Ranges, tasks: Ranges) -> Iterator[int]:
    for first, last, _ in tasks:
        yield from takewhile(last.__ge__, indexes.walk(its, first))


def _check_choice(job: int, its: Ranges, tasks: Ranges) -> None:
    require(tasks, "no task is chosen")
    require(indexes.rising(tasks), "the indexes of --task must rise, from 0 or more")
    if next(_spanned(its, tasks), None) is None:
        raise NotFound(f"{job_id(job)} has no such task; its indexes are from {its[0][0]} to {its[-1][1]}")
