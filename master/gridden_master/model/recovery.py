"""Taking up what was stored, after a restart or from a backup."""

from gridden_core import protocol
from gridden_core.placement import Booking
from gridden_master.model import allocations, changes, events, jobs, machines, offers, queues, submission
from gridden_master.model.properties import Grid
from gridden_master.model.records import LiveAttempt, StoredGrid
from gridden_master.model.state import (
    Allocation,
    AllocationPhase,
    Attempt,
    AttemptPhase,
    Job,
    Offer,
    State,
    Task,
)


def load(state: State, event: events.Loaded) -> None:
    """Resources stay booked until their machines say what became of the attempts."""
    state.keys = {key.public_key: key for key in event.keys}
    for record in event.machines:
        if record.removed:
            state.removed[record.name] = record
        else:
            machines.add(state, record)
    state.grids = {stored.record.name: _grid(stored) for stored in event.grids}
    live: list[tuple[LiveAttempt, Task]] = []
    for stored in event.jobs:
        job = submission.build(state, stored)
        live += [(task.live, job.tasks[task.index]) for task in stored.tasks if task.live]
    gangs: dict[Job, Offer] = {}
    for it, task in sorted(live, key=lambda pair: pair[0].serial):
        machine = state.machines[it.machine]
        allocation = machine.allocations.get(it.allocation) or _allocation(state, it, task, gangs)
        task.attempt = allocation.attempts[it.serial] = Attempt(
            task,
            allocation,
            it.serial,
            task.attempts + 1,
            it.placed,
            AttemptPhase(it.phase),
            it.started,
            it.stop,
        )
        allocation.serial = it.serial
    for job in state.jobs.values():
        jobs.follow_blockers(state, job, event.outcomes)


def restore(state: State, event: events.Restored) -> None:
    """Any task that waits in a backup may have run since."""
    changes.skip_jobs(state, event.last_job)
    for machine in state.machines.values():
        changes.set_machine(state, machine, restored=True)
    for job in state.jobs.values():
        queues.unlist(state, job)
        changes.set_status(state, job, held=True)
        changes.note(state, job, "held", "the master was restored from a backup")


def _grid(stored: StoredGrid) -> Grid:
    grid = Grid(stored.record, stored.rows)
    for record in stored.record.steps:
        grid.add_step(record)
    for each in stored.subjobs:
        grid.steps[each.step].put(each.index, each.subjob)
    return grid


def _allocation(state: State, live: LiveAttempt, task: Task, gangs: dict[Job, Offer]) -> Allocation:
    job, host = task.job, state.machines[live.machine].host
    its_queues = job.kind.queues_of(state, task.index)
    queue = next((queue for queue in its_queues if queue.node == live.machine), its_queues[0])
    offer = gangs.get(job) or offers.make(state, job, queue)
    if offer.terms.tasks > 1:
        gangs[job] = offer
    part, rank = job.kind.place_in_offer(task.index)
    host.pool.book(live.resources)
    booking = Booking(protocol.task_id(offer.terms.jobid, rank + 1), part, host, live.resources)
    phase = AllocationPhase.MISSING if live.phase == AttemptPhase.MISSING else AllocationPhase.CLOSING
    allocation = allocations.create(state, offer, booking, rank, live.allocation, phase)
    allocation.placed = offer.since = live.started or live.placed
    return allocation
