"""What must hold of the state. The simulation checks it after every commit."""

from collections import Counter

from gridden_core import indexes, resources
from gridden_master.model import fit, holds
from gridden_master.model.state import AllocationPhase, AttemptPhase, Job, Machine, State


def check(state: State) -> None:
    for machine in state.machines.values():
        _check_machine(state, machine)
    for job in state.jobs.values():
        _check_job(state, job)
    for jobid, offer in state.offers.items():
        assert offer in offer.queue.offers and not offer.allocations and jobid not in state.placed
    if not state.agenda and state.agenda.next_timer > state.now:
        for job in state.jobs.values():
            _check_settled(state, job)


def _check_machine(state: State, machine: Machine) -> None:
    room = fit.capacity(machine.host)
    for held in [it.resources for it in machine.allocations.values()] + [
        it.resources for it in machine.record.survivors
    ]:
        resources.add(room, held, -1)
    assert {*resources.triples(room)} == {*resources.triples(machine.host.pool.free)}, (
        f"{machine.name} has a wrong sum"
    )
    assert machine.session or not machine.host.usable, f"{machine.name} is away, yet on offer"
    for allocation in machine.allocations.values():
        assert state.placed[allocation.offer.terms.jobid] is allocation.offer
        assert machine.session or allocation.phase in (AllocationPhase.CLOSING, AllocationPhase.MISSING)
        assert sum(it.phase is AttemptPhase.RUNNING for it in allocation.attempts.values()) <= 1
        for attempt in allocation.attempts.values():
            task = attempt.task
            assert task.attempt is attempt and state.jobs[task.job.number].tasks[task.index] is task
            assert (attempt.phase is AttemptPhase.MISSING) == (allocation.phase is AllocationPhase.MISSING)


def _check_job(state: State, job: Job) -> None:
    counts, in_memory = job.tally.counts, Counter(task.state for task in job.tasks.values())
    assert sum(counts.values()) == indexes.size(job.ranges) and min(counts.values()) >= 0
    assert (counts["waiting"], counts["running"]) == (
        in_memory["waiting"] + job.unstarted,
        in_memory["running"],
    )
    assert not (job.listed and holds.on_job(job)), f"{job.id} is on offer, though something holds it"
    awaited = job.blockers - job.kind.chained_to
    assert job.status.stop or awaited <= state.jobs.keys(), f"{job.id} waits for a job that has ended"
    assert not (job.unstarted and job.status.unstarted_state == "stopped")
    for task in job.tasks.values():
        if attempt := task.attempt:
            assert attempt.number == task.attempts + 1
            assert attempt.allocation.machine.allocations[attempt.allocation.number] is attempt.allocation
            assert (attempt.phase is AttemptPhase.STOPPING) == bool(attempt.stop)
            assert attempt.stop or not job.status.stop
        else:
            assert task.state == "waiting" and not job.status.stop


def _check_settled(state: State, job: Job) -> None:
    counts = job.tally.counts
    assert counts["waiting"] or counts["running"] or job.allocations, f"{job.id} should have ended"
    assert job.listed or holds.on_job(job), f"{job.id} is not on offer, though nothing holds it"
    for queue in job.queues.values():
        assert all(
            index not in job.tasks or holds.is_ready(state, job.tasks[index]) for _, index in queue.entries
        )
    for allocation in job.allocations:
        assert allocation.attempts or allocation in allocation.queue.unfilled, "an allocation is left empty"
