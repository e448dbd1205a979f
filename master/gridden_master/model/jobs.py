"""A job's life once it is in memory: held, listed, changed, stopped, ended, reopened."""

from msgspec.structs import replace

from gridden_core import protocol
from gridden_core.errors import BadInput
from gridden_core.jobs import job_id
from gridden_core.orders import Kill, Retime
from gridden_core.units import format_time
from gridden_master.model import allocations, attempts, changes, events, holds, offers, queues
from gridden_master.model.records import STOPPED, Stop
from gridden_master.model.state import Allocation, Job, State

_WALL_CLOCK_S = 30  # how often a start time is looked at, since that clock may jump


def review(state: State, job: Job) -> None:
    """Draw the consequences of whatever has happened to it."""
    if state.jobs.get(job.number) is not job:
        return
    if not job.status.stop and (verdict := job.kind.verdict()):
        stop(state, job, verdict)
    if job.status.begin:
        _watch_begin(state, job, job.status.begin)
    if not (job.listed or holds.on_job(job)):
        job.listed = True
        job.kind.list_ready(state)
    if job.spec.notify and job.status.started and not job.status.start_told:
        changes.set_status(state, job, start_told=True)
        state.effects.to_notify.append((job, "start"))
    counts = job.tally.counts
    if job.kind.review(state):
        state.agenda.add_at(state.now, job)  # with the next event, since that was a whole slice
    elif not (counts["waiting"] or counts["running"] or job.allocations):
        _finish(state, job)
        return
    if (now := "running" if job.kind.is_running() else "waiting") != job.status.state:
        changes.set_status(state, job, state=now)


def stop_by_user(state: State, event: events.Stopped) -> None:
    if job := state.jobs.get(event.job):
        stop(state, job, Stop("user", f"{event.by} stopped it", event.by, now=event.now))
    for machine in state.machines.values() if job is None or job.status.held else ():
        for survivor in machine.record.survivors:
            if survivor.job == event.job:
                state.order(machine, Kill(survivor.key[0], event.job, event.now))


def stop(state: State, job: Job, reason: Stop) -> None:
    """The first reason stands, unless it is one after which the job would run again."""
    if job.status.stop and not job.kind.will_try_again():
        if reason.now and not job.status.stop.now:
            changes.set_status(state, job, stop=replace(job.status.stop, now=True))
            changes.note(state, job, "stopped", "with no more grace", reason.by)
        if reason.cause == "user":
            _kill(state, job, reason)
        return
    reason = replace(reason, time=state.wall)
    changes.set_status(state, job, stop=reason)
    changes.note(state, job, "requeued" if reason.cause == "requeue" else "stopped", reason.text, reason.by)
    queues.unlist(state, job)
    changes.move_unrecorded(state, job, "waiting", "stopped", job.unstarted)
    _kill(state, job, reason)
    for allocation in list(job.allocations):
        allocations.close(state, allocation)
    for task in list(job.tasks.values()):
        if task.attempt:
            attempts.stop(state, task.attempt, reason)
        else:
            changes.move_task(state, task, "stopped", STOPPED)


def update(state: State, event: events.Updated) -> None:
    change = event.change
    job, told = state.jobs[change.job], []
    job.kind.check_update(change.max_running)
    if change.nice is not None:
        changes.set_status(state, job, nice=change.nice)
        told.append(f"nice is {change.nice}")
        for offer in job.offers:
            offer.terms.nice = change.nice
            state.effects.calls.append(protocol.call("setJobAttr", offer.terms.jobid, "nice", change.nice))
    if (limit_s := change.time_limit_s) is not None:
        changes.set_status(state, job, time_limit_s=limit_s)
        told.append(f"the time limit is {format_time(limit_s) if limit_s else 'lifted'}")
        job.launches.clear()
        offers.withdraw_all(state, job)
        for allocation in allocations_in_use(job):
            state.order(allocation.machine, Retime(allocation.number, limit_s or None, job.number))
    for name in ("max_running", "max_failures"):
        if (most := getattr(change, name)) is not None:
            changes.set_status(state, job, **{name: most or None})
            told.append(f"--{name.replace('_', '-')} is {most or 'lifted'}")
    changes.note(state, job, "updated", ", ".join(told), event.by)
    job.kind.updated(state)
    state.agenda.add(job)
    for queue in job.queues.values():
        state.agenda.add(queue)


def resume(state: State, job: Job) -> None:
    """Undo its end or its stop. The caller says which tasks wait again."""
    status = job.status
    queues.unlist(state, job)
    job.launches.clear()
    if status.ended:
        first_started = status.first_started or status.started
        changes.set_status(
            state, job, first_started=first_started, started=None, ended=None, start_told=False
        )
    now = "running" if job.tally.counts["running"] else "waiting"
    changes.set_status(state, job, stop=None, ready=state.wall, state=now)


def reopen(state: State, job: Job) -> None:
    """Begin a new round, in which the tasks that did not succeed wait again."""
    resume(state, job)
    changes.set_status(state, job, round=job.status.round + 1, rest=None, excused_failures=0)
    for ended in ("failed", "stopped"):
        changes.move_unrecorded(state, job, ended, "waiting", job.tally.counts[ended])
    job.kind.reopened(state)


def follow_blockers(state: State, job: Job, outcomes: events.Outcomes) -> None:
    for number in sorted(job.blockers):
        if number in job.kind.chained_to:
            state.chained.setdefault(number, {})[job] = None
        if number in outcomes:
            _blocker_ended(state, job, number, outcomes[number])
        elif number not in job.kind.chained_to:
            state.dependents.setdefault(number, {})[job] = None


def check_blockers(job: Job, outcomes: events.Outcomes) -> None:
    for number in job.blockers.intersection(outcomes) - job.kind.chained_to:
        if reason := _unmet(job, number, outcomes[number]):
            raise BadInput(f"{job.id} cannot run: {reason.text}")


def _watch_begin(state: State, job: Job, begin: float) -> None:
    if state.wall >= begin:
        changes.set_status(state, job, begin=None, ready=state.wall)
    elif state.now >= job.begin_checked_at:
        job.begin_checked_at = state.now + min(begin - state.wall + 0.001, _WALL_CLOCK_S)
        state.agenda.add_at(job.begin_checked_at, job)


def _kill(state: State, job: Job, reason: Stop) -> None:
    for allocation in allocations_in_use(job):
        state.order(
            allocation.machine, Kill(allocation.number, job.number, reason.now, for_gang=reason.is_for_gang)
        )


def allocations_in_use(job: Job) -> dict[Allocation, None]:
    return dict.fromkeys(task.attempt.allocation for task in job.tasks.values() if task.attempt)


def _finish(state: State, job: Job) -> None:
    if job.kind.tries_again(state):
        reopen(state, job)
        return
    counts, status = job.tally.counts, job.status
    reason = status.stop or (status.rest if counts["stopped"] else None)
    if counts["success"] == sum(counts.values()):
        outcome = "success"
    elif reason and reason.cause != "dependency":
        outcome = reason.job_state
    else:
        outcome = "failed" if counts["failed"] else "stopped"
    ended = max(state.wall, status.started or job.facts.submitted)
    changes.set_status(state, job, state=outcome, ended=ended, stop=reason)
    changes.note(state, job, "finished", outcome)
    del state.jobs[job.number]
    state.ingress.jobs.pop(job, None)
    state.effects.ended.append(job)
    if job.spec.notify:
        state.effects.to_notify.append((job, "end"))
    for number in job.blockers:
        _stop_following(state, job, number)
    for dependent in [*state.dependents.pop(job.number, ()), *state.chained.get(job.number, ())]:
        _blocker_ended(state, dependent, job.number, outcome)


def _stop_following(state: State, job: Job, number: int) -> None:
    followers = state.chained if number in job.kind.chained_to else state.dependents
    followers.get(number, {}).pop(job, None)
    if not followers.get(number, True):
        del followers[number]


def _blocker_ended(state: State, job: Job, number: int, outcome: str) -> None:
    state.agenda.add(job)
    if reason := _unmet(job, number, outcome):
        if number not in job.kind.chained_to:  # or it first runs the tasks that it can
            stop(state, job, reason)
        return
    _stop_following(state, job, number)
    changes.unblock(state, job, number)
    if not (job.blockers or job.status.started):
        changes.set_status(state, job, ready=state.wall)


def _unmet(job: Job, number: int, outcome: str) -> Stop | None:
    spec = job.spec
    if outcome == "success":
        if number in spec.after_failure:
            return Stop("dependency", f"it was to run after a failure of {job_id(number)}, which succeeded")
    elif number in spec.after or number in spec.after_each:
        what = "failed" if outcome == "failed" else "was stopped"
        return Stop("dependency", f"it was to run after {job_id(number)}, which {what}")
    return None
