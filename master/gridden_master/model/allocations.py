"""An allocation's life, from its placement until its resources are free again."""

from gridden_core import protocol
from gridden_core.orders import Release
from gridden_core.placement import Booking
from gridden_core.resources import Pool, triples
from gridden_master.model.records import SUCCESS
from gridden_master.model.state import Allocation, Machine, Offer, State
from gridden_master.model.state import AllocationPhase as Phase

TRANSITIONS = {
    Phase.SWITCHING: {Phase.READY, Phase.CLOSING},
    Phase.READY: {Phase.OPEN, Phase.CLOSING},
    Phase.OPEN: {Phase.STALLED, Phase.CLOSING},
    Phase.STALLED: {Phase.OPEN, Phase.CLOSING},
    Phase.CLOSING: {Phase.MISSING, Phase.RELEASED},
    Phase.MISSING: {Phase.CLOSING, Phase.RELEASED},
    Phase.RELEASED: set(),
}
_UNFILLED = (Phase.SWITCHING, Phase.READY)
_GONE = (Phase.MISSING, Phase.RELEASED)


def create(state: State, offer: Offer, booking: Booking, rank: int, number: int, phase: Phase) -> Allocation:
    """For resources that have just been booked."""
    machine = state.machines[booking.host.hostname]
    allocation = Allocation(
        number=number,
        offer=offer,
        queue=offer.queue,
        demand=offer.terms.parts[booking.part],
        rank=rank,
        taskid=booking.taskid,
        machine=machine,
        resources=booking.resources,
        placed=state.wall,
        opened=state.now,
        phase=phase,
    )
    machine.allocations[number] = allocation
    offer.allocations[allocation] = offer.job.offers[offer] = None
    state.placed[offer.terms.jobid] = offer
    _file(state, allocation)
    return allocation


def move(state: State, allocation: Allocation, phase: Phase) -> None:
    assert phase in TRANSITIONS[allocation.phase], (
        f"an allocation cannot go from {allocation.phase} to {phase}"
    )
    allocation.phase = phase
    _file(state, allocation)


def close(state: State, allocation: Allocation) -> None:
    if Phase.CLOSING in TRANSITIONS[allocation.phase] and allocation.phase is not Phase.MISSING:
        move(state, allocation, Phase.CLOSING)


def set_idle(state: State, allocation: Allocation, until: float | None) -> None:
    """An idle one has no attempt, and waits for one until then. It is as good as released."""
    if until != allocation.idle_until:
        allocation.idle_until = until
        _keep_if(allocation.queue.idle, allocation, until is not None)
        _keep_if(state.idle, allocation, until is not None)
        if until is not None:
            state.agenda.add_at(until, allocation)


def release(state: State, allocation: Allocation) -> None:
    offer, machine = allocation.offer, allocation.machine
    close(state, allocation)
    move(state, allocation, Phase.RELEASED)
    del machine.allocations[allocation.number], offer.allocations[allocation]
    machine.host.pool.release(allocation.resources)
    allocation.queue.freed += 1
    if allocation.serial:
        state.order(machine, Release(allocation.number))
    if allocation.taskid:
        _tell_algorithm(state, allocation)
    elif allocation.resources:
        tell_resources(state, machine)
    if not offer.allocations:
        del state.placed[offer.terms.jobid], offer.job.offers[offer]


def stop_offer(state: State, offer: Offer) -> None:
    if not offer.stopped:
        offer.stopped = True
        state.effects.calls.append(protocol.call("stop", offer.terms.jobid))


def tell_resources(state: State, machine: Machine) -> None:
    """The algorithm hears of what the machine has, less what runs there without its knowledge."""
    if state.machines.get(machine.name) is machine:
        resources = machine.host.pool.resources
        unknown = [triple for survivor in machine.record.survivors for triple in survivor.resources]
        unknown += [triple for it in machine.allocations.values() if not it.taskid for triple in it.resources]
        if unknown:
            pool = Pool(resources)
            pool.book(unknown)
            resources = triples(pool.free)
        state.effects.calls.append(protocol.call("setResource", machine.host.ip, resources))
        state.machines_version += 1


def _tell_algorithm(state: State, allocation: Allocation) -> None:
    outcome, jobid = allocation.last_outcome, allocation.offer.terms.jobid
    if outcome != SUCCESS:
        stop_offer(state, allocation.offer)  # or it might be placed again; retries are the master's business
    used_s = round(state.now - allocation.opened, 3)
    state.effects.calls.append(
        protocol.stoped(jobid, allocation.taskid, outcome == SUCCESS, str(outcome), "", used_s)
    )


def _file(state: State, allocation: Allocation) -> None:
    """Put it in the sets that its phase calls for, and have all who care reviewed."""
    phase, queue, machine, agenda = allocation.phase, allocation.queue, allocation.machine, state.agenda
    if machine.switching or phase is Phase.SWITCHING:
        agenda.add(machine)
    _keep_if(machine.switching, allocation, phase is Phase.SWITCHING)
    _keep_if(queue.unfilled, allocation, phase in _UNFILLED)
    _keep_if(queue.allocations, allocation, phase not in _GONE)
    set_idle(state, allocation, None)
    agenda.add(allocation)
    agenda.add(queue)
    if job := queue.job:
        _keep_if(job.allocations, allocation, phase not in _GONE)
        agenda.add(job)


def _keep_if(members: dict[Allocation, None], allocation: Allocation, belongs: bool) -> None:
    if belongs:
        members[allocation] = None
    else:
        members.pop(allocation, None)
