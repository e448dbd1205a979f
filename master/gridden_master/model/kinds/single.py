"""A job of one task. Like ones share a queue, so that a flood of them runs as fast as an array."""

from collections.abc import Hashable
from functools import lru_cache

from gridden_core import placement
from gridden_master.model import allocations, launch, queues, ranks, streaming
from gridden_master.model.kinds.base import Kind
from gridden_master.model.state import Allocation, AllocationPhase, Job, Machine, Queue, State


class Single(Kind):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._key = self._likeness()
        self.family = _family(job.facts.owner, job.facts.command.partition(" ")[0], self._key[-1])

    def unlist(self, state: State) -> None:
        queues.remove(state, self.job, 1)

    def queues_of(self, state: State, index: int) -> list[Queue]:
        return [queues.shared(state, self._key, queues.avoided_by(self.job, index))]

    def fullest_queue(self, state: State) -> Queue | None:
        """One that is queued at a runner has left its queue, but still waits."""
        key = queues.key_avoiding(self._key, queues.avoided_by(self.job, 1))
        return state.shared_queues.get(key) if self.job.tally.counts["waiting"] else None

    def is_known_to_fit(self, state: State) -> bool:
        """Its like have been placed."""
        return self._key in state.shared_queues and bool(state.shared_queues[self._key].allocations)

    def needs_no_placement(self) -> bool:
        """It names its machine and books nothing, like a grid's processing programs."""
        part = self.job.spec.parts[0]
        return bool(part.on) and not part.resources

    def machine_unasked(self, state: State, queue: Queue) -> Machine | None:
        machine, terms = state.machines.get(self.job.spec.parts[0].on or ""), self.terms(state, queue)
        takes_it = (
            machine
            and machine.host.usable
            and not placement.mismatch(machine.host, terms.group, terms.parts[0])
        )
        return machine if takes_it else None

    def feed(self, state: State, allocation: Allocation) -> None:
        """Outside a flood, it goes on to another job only where the algorithm has nothing to choose between."""
        queue = allocation.queue
        if queues.is_flood(queue):
            streaming.stream(state, allocation)
        elif allocation.phase is AllocationPhase.READY:
            streaming.run_one(state, allocation)
        elif allocation.attempts:
            return
        elif (
            allocation.serial
            and queues.is_quick(queue)
            and not (queue.offers or streaming.others_wait(state, queue))
        ):
            streaming.stream(state, allocation, queue_ahead=False)
        else:
            allocations.close(state, allocation)

    def shared_variables(self) -> bytes:
        grid = self.job.facts.grid
        return b"GRIDDEN_GRID=" + grid.encode() if grid else b""

    def rank_variables(self, allocation: Allocation) -> bytes:
        return launch.pack(ranks.roster([allocation])) + b"GRIDDEN_RANK=0"

    def standard_input(self, state: State) -> bytes | None:
        grid = state.grids.get(self.job.facts.grid or "")
        is_post = grid and grid.record.post and grid.record.job == self.job.number
        return grid.summary() if grid and is_post else self.job.spec.input

    def updated(self, state: State) -> None:
        """It is now like other jobs. An offer moves with it, and so keeps its age."""
        queues.unlist(state, self.job)
        self._key = self._likeness()
        for offer in self.job.offers:
            if not offer.allocations:
                del offer.queue.offers[offer]
                state.agenda.add(offer.queue)
                (offer.queue,) = self.queues_of(state, 1)
                offer.queue.offers[offer] = None
                state.agenda.add(offer.queue)

    def _likeness(self) -> tuple[Hashable, ...]:
        """All that an offer tells the algorithm, but for the command's text."""
        job, facts, part = self.job, self.job.facts, self.job.spec.parts[0]
        conditions = (
            tuple(part.envhard.items()),
            tuple(part.envsoft.items()),
            part.gpu_model,
            part.gpu_mem_mib,
            (tuple(part.among), tuple(part.not_on), part.exclusive),
        )
        needs = facts.group, part.on, part.ingress, conditions, *part.resources
        return _one_copy((facts.owner, facts.name, job.status.nice, job.time_limit_s(part), needs))


@lru_cache(maxsize=256)
def _one_copy(key: tuple[Hashable, ...]) -> tuple[Hashable, ...]:
    """For all the jobs that have it."""
    return key


@lru_cache(maxsize=256)
def _family(owner: str, program: str, needs: Hashable) -> str:
    """As text, which is quicker to look up."""
    return repr((owner, program, needs))
