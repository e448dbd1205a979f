"""Tasks that start together or not at all, fail together, and share their attempts' numbers."""

from functools import cached_property

from gridden_core import placement, resources
from gridden_core.jobs import require, unpack_env
from gridden_core.protocol import Demand
from gridden_master.model import allocations, attempts, avoidance, changes, fit, launch, queues, ranks
from gridden_master.model.kinds.base import Kind
from gridden_master.model.records import STOPPED, Outcome, Stop
from gridden_master.model.state import WHOLE_MACHINE, Allocation, AllocationPhase, Attempt, Queue, State, Task


class Gang(Kind):
    """Its queue has one entry, which stands for all its tasks."""

    independent, runs_whole = False, True
    _is_out_of_time = False  # its first failure was that
    _failure = "one of its tasks failed"
    _failed_on: str | None = None
    _positions: dict[int, dict[str, str]] = {}

    @property
    def _size(self) -> int:
        return self.job.ranges[0][1]

    @property
    def _under_way(self) -> bool:
        job = self.job
        return job.tally.counts["waiting"] < self._size or any(task.attempt for task in job.tasks.values())

    def list_ready(self, state: State) -> None:
        if not self._under_way:
            queues.add(state, self.job, 1)

    def queues_of(self, state: State, index: int) -> list[Queue]:
        return [queues.own(self.job, 0)]

    def attempts_so_far(self, state: State, index: int) -> int:
        return self.job.status.gang_attempts

    def demands(self, state: State, queue: Queue) -> list[Demand]:
        return [self.demand(state, part, part.count) for part in self.job.spec.parts]

    def max_running(self) -> int:
        return 0

    def place_in_offer(self, index: int) -> tuple[int, int]:
        return self.part_of(index), index - 1

    def part_in(self, allocation: Allocation) -> int:
        return self.part_of(allocation.rank + 1)

    def feed(self, state: State, allocation: Allocation) -> None:
        """`review` starts all of them at once."""

    def review(self, state: State) -> bool:
        """If one of its allocations has closed before the start, all do, and it is offered again."""
        queue = queues.own(self.job, 0)
        unfilled = list(queue.unfilled)
        if not (
            queue.size and len(unfilled) == self._size and all(it.machine.host.usable for it in unfilled)
        ):
            for allocation in unfilled:
                allocations.close(state, allocation)
        elif all(allocation.phase is AllocationPhase.READY for allocation in unfilled):
            roster = launch.pack(ranks.roster(unfilled)) + self._more_of_roster(unfilled)
            changes.set_roster(state, self.job, roster)
            self._positions = ranks.positions(unfilled)
            for attempt in self._begin(state):
                launch.send(state, [attempt])
                attempts.run(state, attempt)
        return False

    def cannot_start(self, state: State, allocation: Allocation, reason: str) -> None:
        if not (allocation.queue.size and len(allocation.queue.unfilled) == self._size):
            allocations.close(state, allocation)
            return
        members = self._begin(state)
        attempts.end_unstarted(state, members.pop(allocation.rank), message=reason)
        for attempt in members:
            attempts.end_unstarted(state, attempt, STOPPED)

    def never_started(self, state: State, attempt: Attempt) -> None:
        """The rest have started, so it cannot go back to wait. It is sent again, now or in the next session."""
        allocation = attempt.allocation
        if self.job.status.stop or attempt.stop:
            attempts.end_unstarted(state, attempt, STOPPED)
        elif allocation.machine.record.description.upgrading:
            attempts.lose(state, attempt, f"{allocation.machine.name} was upgraded before it could start")
        else:
            allocation.launch, allocation.returned = None, 0
            launch.send(state, [attempt])
            attempts.hold_back(state, attempt, "")

    def replaceable(self, task: Task) -> bool:
        return False

    def pausable(self, task: Task) -> bool:
        return self.job.status.gang_failures < self.job.spec.retries

    def adopts(self) -> bool:
        return False

    def world_size(self) -> int:
        return self._size

    def shared_variables(self) -> bytes:
        return self.roster

    def rank_variables(self, allocation: Allocation) -> bytes:
        if allocation.rank not in self._positions:  # the master has restarted since the gang was placed
            self._positions = ranks.positions(sorted(allocation.offer.allocations, key=lambda it: it.rank))
        return self._unless_set(self._positions[allocation.rank]) + b"GRIDDEN_RANK=%d" % allocation.rank

    def gang_gpus(self, allocation: Allocation) -> list[str] | None:
        machine = allocation.machine
        neighbours = machine.allocations.values() if machine.host.cards and self._has_gpus else ()
        return sorted(
            {id_ for it in neighbours if it.offer is allocation.offer for id_ in launch.ids(it, "GPU")}
        )

    def goes_on_after_its_limit(self, task: Task) -> bool:
        """Not alone: its verdict requeues all."""
        self._is_out_of_time |= not self.verdict()
        return False

    def judge(self, state: State, task: Task, outcome: Outcome, duration_s: float) -> str:
        if not (self.succeeded(state, outcome) or self.verdict()):
            self._failure = f"task {task.index} ended with {outcome}"
            self._failed_on = task.machine
        return super().judge(state, task, outcome, duration_s)

    def verdict(self) -> Stop | None:
        job = self.job
        if not job.tally.counts["failed"]:
            return None
        if self._is_out_of_time and job.status.gang_requeues < job.spec.requeues:
            return Stop("requeue", "it reached its time limit, and has --requeue left")
        return Stop("gang", f"{self._failure}, so the rest of its gang was stopped")

    def check_update(self, max_running: int | None) -> None:
        require(not max_running, "a gang starts whole; --max-running is for arrays")

    def check_retry(self) -> None:
        require(self.job.status.ended, f"{self.job.id} has not ended; wait for it first")

    def reopened(self, state: State) -> None:
        """Those that succeeded run again too."""
        job, self._is_out_of_time = self.job, False
        changes.move_unrecorded(state, job, "success", "waiting", job.tally.counts["success"])
        for index in range(1, self._size + 1) if job.status.gang_attempts else ():
            changes.move_task(state, queues.recall(state, job, index), "waiting")

    def will_try_again(self) -> bool:
        status = self.job.status
        cause = status.stop.cause if status.stop else None
        return cause == "requeue" or (cause == "gang" and status.gang_failures < self.job.spec.retries)

    def tries_again(self, state: State) -> bool:
        job, status = self.job, self.job.status
        if not (status.stop and self.will_try_again()):
            return False
        if status.stop.cause == "gang":
            changes.set_status(state, job, gang_failures=status.gang_failures + 1)
            changes.note(state, job, "retried", "it has --retries left")
            self._avoid_failed_machine(state)
        elif status.stop.by is None:
            changes.set_status(state, job, gang_requeues=status.gang_requeues + 1)
        return True

    def _avoid_failed_machine(self, state: State) -> None:
        """If the gang fits without it now."""
        scores = avoidance.scores_of(state, self.job)
        others = (it for it in state.machines.values() if it.host.usable and it.name != self._failed_on)
        rooms = ((it.host, resources.copy(fit.spare(it))) for it in others)
        if self._failed_on and placement.fits(self.first_terms(state), rooms):
            scores.avoided[self._failed_on, WHOLE_MACHINE] = state.now + avoidance.PATIENCE_S

    def _more_of_roster(self, places: list[Allocation]) -> bytes:
        return self._unless_set(ranks.for_torch(places[0], self._size))

    def _unless_set(self, variables: dict[str, str]) -> bytes:
        return launch.pack(
            {name: it for name, it in variables.items() if name.encode() not in self._set_by_name}
        )

    @cached_property
    def _set_by_name(self) -> dict[bytes, bytes]:
        return unpack_env(self.job.spec.variables)

    @cached_property
    def _has_gpus(self) -> bool:
        parts = self.job.spec.parts
        return any(part.exclusive or resources.total(part.resources, "GPU") for part in parts)

    def _begin(self, state: State) -> list[Attempt]:
        job, members = self.job, []
        queues.remove(state, job, 1)
        for allocation in list(queues.own(job, 0).unfilled):
            task = queues.recall(state, job, allocation.rank + 1)
            task.attempts = job.status.gang_attempts
            members.append(attempts.create(state, allocation, task))
            allocations.close(state, allocation)
        changes.set_status(state, job, gang_attempts=job.status.gang_attempts + 1)
        return members
