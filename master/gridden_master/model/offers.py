"""The conversation with the algorithm: what it is offered, and what becomes of its placements."""

from collections import Counter

from gridden_core import placement, protocol
from gridden_core.placement import Booking
from gridden_core.protocol import Placement
from gridden_master.model import allocations, envsoft, events, holds, queues, steering, streaming
from gridden_master.model.state import AllocationPhase, Job, Offer, Queue, State

NARROWEST = 4
WIDEST = 4096


def begin_round(state: State, event: events.Round) -> None:
    """Bring the offers of each queue that has changed to their right number."""
    if event.fresh:
        streaming.release_idle(state)
    changed = state.changed_queues
    for job in {queue.job: None for queue in changed if queue.job and queue.job.kind.max_running()}:
        changed |= dict.fromkeys(job.queues.values())
    choices: steering.Choices = {}
    new = [offer for queue in list(changed) for offer in _refresh(state, queue, choices)]
    # Which machine is best for a steered queue changes with every other queue's placements.
    state.changed_queues = {queue: None for queue in changed if queue.steered and queue.size}
    if event.fresh:
        _tell_everything(state)
    else:
        # A steered job is offered anew for each change of machines, and must not lose its age by that.
        state.effects.calls += [
            protocol.submit_job(it.terms, it.since if it.queue.steered else None)
            for it in sorted(new, key=_age)
        ]


def place(state: State, event: events.Placed) -> list[str]:
    """Make an allocation of each placement that passes. Returns the refusals that the algorithm is to blame for."""
    faults, placed = [], Counter[Queue]()
    for jobid, its in placement.by_job(event.placements).items():
        offer = state.offers.get(jobid)
        try:
            if offer is None:
                raise placement.Refused(f"{jobid} is not waiting for a place")
            bookings = placement.book(offer.terms, its, state.hosts)
        except placement.Refused as refusal:
            if offer:
                withdraw(state, offer)
                if isinstance(refusal, placement.Overlooked):
                    offer.queue.steered = True
                elif event.machines_version == state.machines_version:
                    faults.append(str(refusal))
            _refuse(state, jobid, its, str(refusal))
            continue
        _unlist(state, offer)
        _allocate(state, offer, bookings)
        placed[offer.queue] += 1
    for queue, count in placed.items():
        queue.width = min(count if queue.offers else 2 * max(count, queue.width, NARROWEST), WIDEST)
    return faults


def withdraw(state: State, offer: Offer) -> None:
    _unlist(state, offer)
    allocations.stop_offer(state, offer)


def withdraw_all(state: State, job: Job) -> None:
    """Whatever the job still needs is offered afresh."""
    for offer in [offer for offer in job.offers if not offer.allocations]:
        withdraw(state, offer)


def make(state: State, job: Job, queue: Queue, terms: protocol.Offer | None = None) -> Offer:
    """Each has an id of its own, so that a late word about an old one cannot be mistaken."""
    job.offers_made += 1
    state.offers_made = max(state.offers_made, job.offers_made)
    terms = terms or job.kind.terms(state, queue)
    terms.jobid = job.id if job.offers_made == 1 else f"{job.id}.{job.offers_made}"
    # A job that has had its turn goes to the back, or an array would be the oldest for as long as it lasts.
    since = state.wall if job.status.started else job.status.ready or job.facts.submitted
    return Offer(terms, job, queue, since)


def _refresh(state: State, queue: Queue, choices: steering.Choices) -> list[Offer]:
    """Withdraw the offers that the queue no longer needs, and return new ones."""
    wanted = _wanted(state, queue)
    queue.freed = 0
    if first := next(iter(wanted), None):
        if first.kind.needs_no_placement():
            _refresh_unasked(state, queue, wanted)
            return []
        queue.steered = queue.steered or first.kind.needs_steering()
        if queue.steered:
            return _refresh_steered(state, queue, first, choices)
    for offer in list(queue.offers):
        if wanted[offer.job] > 0:
            wanted[offer.job] -= 1
        else:
            withdraw(state, offer)
    return [_list(state, make(state, job, queue)) for job in wanted.elements()]


def _wanted(state: State, queue: Queue) -> Counter[Job]:
    """How many offers each of the queue's jobs should have."""
    if job := queue.job:
        # Each allocation that was released needs an offer in its place, or a lesser job would get the room.
        width = max(queue.width, queue.freed, len(queue.offers), NARROWEST)
        return +Counter({job: min(width, queue.size - len(queue.unfilled), holds.room(job))})
    width = max(queues.FLOOD, queue.freed, queue.width) if queues.is_flood(queue) else WIDEST
    placed = {allocation.offer.job.number for allocation in queue.unfilled}
    first = (number for number, _ in queue.entries[: width + len(placed)])
    return Counter(state.jobs[number] for number in first if number not in placed)


def _refresh_steered(state: State, queue: Queue, job: Job, choices: steering.Choices) -> list[Offer]:
    """It has one offer at a time, which names its machines."""
    current = next((offer for offer in queue.offers if offer.job is job), None)
    terms = steering.pin(state, job.kind.terms(state, queue), current.terms if current else None, choices)
    for offer in list(queue.offers):
        if offer.terms is not terms:
            withdraw(state, offer)
    return [_list(state, make(state, job, queue, terms))] if terms and not queue.offers else []


def _refresh_unasked(state: State, queue: Queue, wanted: Counter[Job]) -> None:
    queue.steered = True  # so that it is looked at again until its machine takes work
    for job in wanted.elements():
        if (machine := job.kind.machine_unasked(state, queue)) is None:
            return
        _allocate(state, make(state, job, queue), [Booking("", 0, machine.host, [])])


def _allocate(state: State, offer: Offer, bookings: list[Booking]) -> None:
    for rank, booking in enumerate(bookings):
        needs = envsoft.needs(state.machines[booking.host.hostname], offer.terms.parts[booking.part])
        phase = AllocationPhase.SWITCHING if needs else AllocationPhase.READY
        allocations.create(state, offer, booking, rank, state.new_number(), phase)


def _list(state: State, offer: Offer) -> Offer:
    state.offers[offer.terms.jobid] = offer
    offer.queue.offers[offer] = offer.job.offers[offer] = None
    return offer


def _unlist(state: State, offer: Offer) -> None:
    queue = offer.queue
    del state.offers[offer.terms.jobid], queue.offers[offer], offer.job.offers[offer]
    state.changed_queues[queue] = None
    if not (queue.size or queue.offers):
        state.agenda.add(queue)


def _refuse(state: State, jobid: str, placements: list[Placement], reason: str) -> None:
    # A placement that is repeated gets no `stoped`, or the algorithm would free what the first one holds.
    held = (
        {allocation.taskid for allocation in state.placed[jobid].allocations} if jobid in state.placed else ()
    )
    for taskid in dict.fromkeys(str(each.taskid) for each in placements):
        if taskid not in held:
            state.effects.calls.append(protocol.stoped(jobid, taskid, False, "error", reason))


def _tell_everything(state: State) -> None:
    """In place of the news, for an algorithm that has just started."""
    calls = state.effects.calls = [protocol.set_machine(host) for host in state.hosts.values()]
    for machine in state.machines.values():
        allocations.tell_resources(state, machine)
    placed = [offer for offer in state.placed.values() if next(iter(offer.allocations)).taskid]
    calls += [
        protocol.submit_job(offer.terms, offer.since)
        for offer in sorted([*placed, *state.offers.values()], key=_age)
    ]
    for offer in placed:
        calls += [
            protocol.load_task(offer.terms, it.demand, it.taskid, it.machine.host.ip, it.resources, it.placed)
            for it in offer.allocations
        ]
    for offer in placed:
        offer.stopped = False
        if len(offer.allocations) < offer.terms.tasks:  # those that have ended must not be placed again
            allocations.stop_offer(state, offer)


def _age(offer: Offer) -> tuple[float, int]:
    return offer.since, offer.job.number
