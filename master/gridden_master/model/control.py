"""What users do to a job short of stopping it whole: hold, release, signal, requeue, and stop some of its tasks."""

from gridden_core import indexes
from gridden_core.errors import Denied, Unreachable
from gridden_core.indexes import Ranges
from gridden_core.jobs import job_id
from gridden_core.orders import Key, Recall, Signal
from gridden_core.records import Released
from gridden_core.units import plural
from gridden_master.model import attempts, changes, events, jobs, queues
from gridden_master.model.records import STOPPED, Stop
from gridden_master.model.state import Attempt, Job, Machine, State


def hold(state: State, event: events.Held) -> None:
    for job in filter(None, map(state.jobs.get, event.jobs)):
        if not job.status.held_by:
            changes.set_status(state, job, held_by=event.by)
            changes.note(state, job, "held", by=event.by)
            queues.unlist(state, job)
            for allocation in jobs.allocations_in_use(job) if job.kind.independent else ():
                state.order(allocation.machine, Recall(allocation.number, job.number))


def release(state: State, event: events.HoldsReleased) -> Released:
    """Not a job of which an attempt from before a restore still runs unknown, since it would run beside that."""
    surviving = {survivor.job for machine in state.machines.values() for survivor in machine.record.survivors}
    chosen, released = [state.jobs[number] for number in event.jobs], Released([], [])
    for job in chosen:
        if job.status.held and not event.is_admin:
            raise Denied(f"{job.id} is held since a restore; only an admin may release it")
    for job in chosen:
        if job.status.held and job.number in surviving:
            released.still_held.append(job_id(job.number))
            continue
        held_by = job.status.held_by if job.status.held and job.status.held_by != event.by else None
        ready = job.status.ready if job.status.started else state.wall
        changes.set_status(state, job, held=False, held_by=held_by, ready=ready)
        changes.note(state, job, "released", by=event.by)
        state.agenda.add(job)
        released.jobs.append(job.id)
    return released


def signal(state: State, event: events.Signalled) -> int:
    """A repeat is sent on too, and it is the runner that knows whether the first one came."""
    request = event.request
    job, keys = state.jobs[request.job], dict[Machine, list[Key]]()
    for attempt in (chosen := running(job, request.tasks)):
        keys.setdefault(attempt.allocation.machine, []).append(attempt.key)
    for machine in keys:
        if not machine.session or machine.record.description.upgrading:
            cause = "has a runner of an earlier release" if machine.session else "does not answer"
            raise Unreachable(f"no task was signalled, since {machine.name} {cause}")
    for machine, its in keys.items():
        state.order(machine, Signal(its, request.signal, request.token, request.reach))
    if chosen and job.status.token != request.token:
        changes.set_status(state, job, token=request.token)
        changes.note(state, job, "signalled", f"{request.signal} to {plural(len(chosen), 'task')}", event.by)
    return len(chosen)


def requeue(state: State, event: events.Requeued) -> int:
    request = event.request
    job = state.jobs[request.job]
    if request.tasks:
        job.kind.check_choice_of_tasks()
    chosen = [it for it in running(job, request.tasks) if not it.stop or it.stop.cause == "requeue"]
    if chosen and job.status.token != request.token and not job.status.stop:
        changes.set_status(state, job, token=request.token)
        reason = Stop("requeue", f"{event.by} requeued it", event.by, state.wall)
        if job.kind.runs_whole:
            jobs.stop(state, job, reason)
        else:
            changes.note(state, job, "requeued", plural(len(chosen), "task"), event.by)
            for attempt in chosen:
                attempts.kill(state, attempt, reason)
    return len(chosen)


def stop_tasks(state: State, event: events.TasksStopped) -> None:
    job, count = state.jobs[event.job], 0
    job.kind.check_choice_of_tasks()
    reason = Stop("user", f"{event.by} stopped it", event.by, state.wall, event.now)
    for index, its_state in queues.states(state, job, event.indexes).items():
        if its_state in ("waiting", "running"):
            task, count = queues.recall(state, job, index), count + 1
            if task.attempt:
                attempts.kill(state, task.attempt, reason)
            else:
                changes.move_task(state, task, "stopped", STOPPED, reason.text)
    if count:
        changes.note(state, job, "stopped", plural(count, "task"), event.by)
        queues.unlist(state, job)


def running(job: Job, among: Ranges | None = None) -> list[Attempt]:
    return [
        task.attempt
        for task in job.tasks.values()
        if task.attempt and task.state == "running" and (among is None or indexes.contains(among, task.index))
    ]
