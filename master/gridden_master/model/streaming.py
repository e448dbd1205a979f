"""Feeds an allocation from its queue, and gives it back when its turn is over."""

from itertools import groupby

from gridden_master.model import allocations, attempts, avoidance, holds, launch, queues
from gridden_master.model.state import Allocation, AttemptPhase, Queue, State
from gridden_master.model.state import AllocationPhase as Phase

TURN_S = 1.0  # how long an allocation takes further tasks before the algorithm decides again
AHEAD_S = 0.1  # how much work is queued at the runner, behind a task
LEAST_AHEAD_S = 0.01  # less is not worth waking another allocation for
MOST_AHEAD = 128
LULL_S = 0.05  # how long a flood's allocation may stand idle while other queues wait

_FED = (Phase.READY, Phase.OPEN, Phase.STALLED)


def review_allocation(state: State, allocation: Allocation) -> None:
    if allocation.phase in _FED:
        host = allocation.machine.host
        if host.usable and not (
            host.pool.overdrawn(allocation.resources) or avoidance.is_avoided(state, allocation)
        ):
            allocation.offer.job.kind.feed(state, allocation)
        else:
            allocations.close(state, allocation)
    if first := next(iter(allocation.attempts.values()), None):
        if first.phase is AttemptPhase.QUEUED:
            attempts.run(state, first)
    elif allocation.phase in (Phase.CLOSING, Phase.MISSING):
        allocations.release(state, allocation)


def review_queue(state: State, queue: Queue) -> None:
    """See that its tasks get allocations, and that it keeps none which it has no use for."""
    if state.now < queue.gathers_until:
        return  # it is reviewed again then
    if queue.size:
        while queue.size and queue.idle:
            review_allocation(state, next(reversed(queue.idle)))
        if queue.size and not queue.offers:
            release_idle(state)  # so that the algorithm places it on the whole of what is free
    else:
        for allocation in list(queue.unfilled):
            allocations.close(state, allocation)
    if queue.size or queue.offers or (queue.job and queue.job.kind.max_running()):
        state.changed_queues[queue] = None
        state.effects.wants_round |= _needs_round(queue)
    if not (queue.size or queue.offers or queue.allocations) and (queue.avoid or not queue.job):
        siblings = queue.job.queues if queue.job else state.shared_queues
        if siblings.get(queue.key) is queue:
            del siblings[queue.key]


def release_idle(state: State) -> None:
    for allocation in list(state.idle):
        allocations.release(state, allocation)


def others_wait(state: State, queue: Queue) -> bool:
    """Whether any task is on offer, or is about to be, that is not one of this queue's or their equals in its job."""
    own = (
        {it for it in queue.job.queues.values() if it.avoid == queue.avoid} | {queue}
        if queue.job
        else {queue}
    )
    if len(state.offers) > sum(len(its.offers) for its in own):
        return True
    return any(it.size and it not in own for it in state.changed_queues)


def run_one(state: State, allocation: Allocation) -> None:
    """Run the task that was placed, and nothing behind it."""
    if allocation.queue.size and not _is_surplus(allocation):
        task = queues.take(state, allocation.queue, allocation.offer.job)
        launch.send(state, [attempts.create(state, allocation, task)])
    allocation.renewed = state.now
    allocations.move(state, allocation, Phase.OPEN)


def stream(state: State, allocation: Allocation, queue_ahead: bool = True) -> None:
    """Run the queue's tasks one after the other, for one turn or as long as nobody else waits."""
    queue = allocation.queue
    if allocation.phase is Phase.READY:
        allocation.renewed = state.now
        allocations.move(state, allocation, Phase.OPEN)
    if _is_surplus(allocation) or not _keeps_its_turn(state, allocation):
        allocations.close(state, allocation)
        return
    wanted = min(1 + (_ahead(allocation) if queue_ahead else 0) - len(allocation.attempts), queue.size)
    new = [attempts.create(state, allocation, queues.take(state, queue)) for _ in range(wanted)]
    for _, of_one_job in groupby(new, key=lambda attempt: attempt.task.job):
        launch.send(state, list(of_one_job))
    if allocation.attempts:
        allocations.set_idle(state, allocation, None)
    elif allocation.idle_until is None and not queue.job:
        # More like jobs may come, and then need not wait for a placement.
        allocations.set_idle(state, allocation, state.now + (LULL_S if others_wait(state, queue) else TURN_S))
    elif state.now >= (allocation.idle_until or 0):
        allocations.close(state, allocation)


def _needs_round(queue: Queue) -> bool:
    """An algorithm that has left a job's offers unplaced would not place more of them, nor more of a flood's."""
    if not queue.offers:
        return True
    return queue.size < len(queue.offers) if queue.job else not queues.is_flood(queue)


def _is_surplus(allocation: Allocation) -> bool:
    """Its job has more than --max-running allows, not counting those that are about to be released."""
    job = allocation.queue.job
    if job is None or holds.room(job) >= 0:
        return False
    leaving = sum(other.phase is Phase.CLOSING and not other.attempts for other in job.allocations)
    return holds.room(job) + leaving < 0


def _keeps_its_turn(state: State, allocation: Allocation) -> bool:
    if state.now - allocation.renewed < TURN_S:
        return True
    allocation.renewed = state.now
    # With nobody else waiting, the algorithm would only hand it back. But it plans by time limits.
    return not (
        others_wait(state, allocation.queue) or allocation.machine.switching or allocation.demand.timelimit
    )


def _ahead(allocation: Allocation) -> int:
    queue = allocation.queue
    if queue.task_s is None or allocation.phase is Phase.STALLED:
        return 0
    # Less towards the end, so that the last tasks are spread over all the allocations.
    fair, per_second = queue.size // (1 + len(queue.allocations)), 1 / max(queue.task_s, 1e-6)
    return min(max(fair, int(LEAST_AHEAD_S * per_second)), int(AHEAD_S * per_second), MOST_AHEAD)
