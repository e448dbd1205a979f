"""The runner's model: whom it obeys, what is queued, what runs, and which results are not acknowledged yet."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import takewhile

from msgspec.structs import replace

from gridden_agent.served import Served
from gridden_core.orders import (
    Ack,
    Assignment,
    Batch,
    Challenge,
    Grant,
    HeldBack,
    Holdings,
    Key,
    Kill,
    Launch,
    Lease,
    Recall,
    Refusal,
    Release,
    Result,
    Retime,
    Returned,
    RunnerOrder,
    RunnerReport,
    Running,
    Start,
)
from gridden_core.resources import CORE, ids_of, total

_BRIEF_S = 0.02


class Haste(IntEnum):
    """How soon the master should have the reports."""

    LATER = 0  # each allocation has more to run
    SOON = 1  # a stream of tasks is running dry
    NOW = 2


@dataclass(slots=True, eq=False)
class Attempt:
    key: Key
    launch: Launch
    assignment: Assignment
    started: float = 0
    held_back: bool = False  # the master has been told that it waits


@dataclass(slots=True, eq=False, weakref_slot=True)
class Allocation:
    number: int
    grant: Grant
    launch: Launch  # the last that it was sent
    cpus: float
    mem_mib: float
    ports: frozenset[int]
    queue: deque[Attempt] = field(default_factory=deque)
    running: Attempt | None = None
    streams: bool = False  # it has had attempts queued behind one another
    is_brisk: bool = False  # its last task was brief, and succeeded
    returned: int = 0
    slow: bool = False  # the running task has proved long, so nothing may wait behind it


class Allocations:
    def __init__(self, token: str, results: Iterable[Result] = (), served: Served | None = None) -> None:
        self.token, self.served = token, served
        self.lease_until = 0.0
        self.by_number: dict[int, Allocation] = {}
        self.results = {result.key: result for result in results}
        self.reports: list[RunnerReport] = []
        self.haste = Haste.LATER
        self._ready: dict[Allocation, None] = {}  # those with a task to start, longest waiting first
        self._unleased: list[Allocation] = []  # those whose next task waits for a lease

    def obey(self, order: RunnerOrder) -> Attempt | None:
        """Returns the attempt to stop, if the order stops one."""
        match order:
            case Start():
                for batch in order.batches:
                    self._enqueue(order.launch, batch)
            case Ack():
                for key in order.keys:
                    self.results.pop(key, None)
            case Lease():
                self.lease_until, waiting, self._unleased = order.until, self._unleased, []
                for each in waiting:
                    self._note_if_ready(each)
            case Challenge():
                self._challenge(order)
            case Kill() if allocation := self.by_number.get(order.allocation):
                self.give_back(allocation, order.job)
                if (
                    (it := allocation.running)
                    and order.job in (None, it.launch.job)
                    and order.serial in (None, it.key[1])
                ):
                    return it
            case Recall() if allocation := self.by_number.get(order.allocation):
                self.give_back(allocation, order.job)
            case Retime() if allocation := self.by_number.get(order.allocation):
                for attempt in filter(None, (allocation.running, *allocation.queue)):
                    if attempt.launch.job == order.job:
                        attempt.launch = replace(attempt.launch, time_limit_s=order.time_limit_s)
            case Release() if allocation := self.by_number.get(order.allocation):
                if not allocation.running:  # a master that was restored may not know of all that runs
                    del self.by_number[allocation.number]
        return None

    def must_pause(self, attempt: Attempt, now: float) -> bool:
        """The master may soon replace it, and it must not run beside its replacement."""
        return attempt.assignment.pausable and now >= self.lease_until

    def next_ready(self, now: float) -> Allocation | None:
        """The one whose first queued attempt should begin now."""
        while allocation := next(iter(self._ready), None):
            if not self.must_pause(allocation.queue[0], now):
                return allocation
            del self._ready[allocation]
            self._unleased.append(allocation)
        return None

    def hold_back(self, reason: str) -> None:
        """None of those that are ready can begin for now."""
        untold = takewhile(lambda it: not it.queue[0].held_back, reversed(self._ready))
        if attempts := [allocation.queue[0] for allocation in untold]:
            for attempt in attempts:
                attempt.held_back = True
            self.tell(HeldBack([attempt.key for attempt in attempts], reason))

    def begin(self, allocation: Allocation, wall: float) -> Attempt:
        del self._ready[allocation]
        attempt = allocation.running = allocation.queue.popleft()
        attempt.started = wall
        if attempt.held_back:
            self.tell(HeldBack([attempt.key], ""))
        return attempt

    def end(self, allocation: Allocation, result: Result) -> None:
        allocation.running, allocation.slow = None, False
        allocation.is_brisk = result.result == "exit:0" and result.duration_s < _BRIEF_S
        self.results[result.key] = result
        self.reports.append(result)
        self._note_if_ready(allocation)
        if result.result != "exit:0":
            self.haste = Haste.NOW
        elif len(allocation.queue) < 2:
            self.haste = max(
                self.haste, Haste.SOON if allocation.streams and result.duration_s < _BRIEF_S else Haste.NOW
            )

    def found_slow(self, allocation: Allocation) -> None:
        allocation.slow = True
        self.give_back(allocation)

    def take_reports(self) -> list[RunnerReport]:
        reports, self.reports, self.haste = self.reports, [], Haste.LATER
        return reports

    def _enqueue(self, launch: Launch | None, batch: Batch) -> None:
        allocation = self.by_number.get(batch.allocation)
        if allocation is None:
            assert launch and batch.grant
            cpu, mem = (total(batch.grant.resources, kind) for kind in ("CPU", "MEM"))
            ports = frozenset(map(int, ids_of(batch.grant.resources, "PORT")))
            allocation = Allocation(batch.allocation, batch.grant, launch, cpu / CORE, mem, ports)
            self.by_number[batch.allocation] = allocation
        elif launch:
            allocation.launch = replace(launch, env=allocation.launch.env) if launch.env is None else launch
        new = [
            Attempt((batch.allocation, it.serial, it.attempt), allocation.launch, it)
            for it in batch.assignments
        ]
        if allocation.slow or batch.returned < allocation.returned:
            self._return(allocation, new)
        else:
            allocation.queue += new
            allocation.streams |= len(allocation.queue) > 1
            self._note_if_ready(allocation)

    def _note_if_ready(self, allocation: Allocation) -> None:
        if allocation.queue and not allocation.running:
            self._ready[allocation] = None
        else:
            self._ready.pop(allocation, None)

    def give_back(self, allocation: Allocation, job: int | None = None) -> None:
        """What is queued, of this job or of any."""
        if back := [attempt for attempt in allocation.queue if job in (None, attempt.launch.job)]:
            allocation.queue = deque(
                attempt for attempt in allocation.queue if job not in (None, attempt.launch.job)
            )
            self._return(allocation, back)
            self._note_if_ready(allocation)

    def _return(self, allocation: Allocation, attempts: list[Attempt]) -> None:
        allocation.returned += len(attempts)
        self.tell(Returned([attempt.key for attempt in attempts]))

    def _challenge(self, challenge: Challenge) -> None:
        claim = Served(challenge.cluster, challenge.machine, challenge.epoch)
        if self.served and (objection := self.served.objection(claim)):
            self.tell(Refusal(challenge.session, objection))
            return
        self.served = claim
        for allocation in self.by_number.values():
            allocation.queue.clear()
        running = [(allocation, it) for allocation in self.by_number.values() if (it := allocation.running)]
        self.by_number = {allocation.number: allocation for allocation, _ in running}
        self._ready.clear()
        self.reports.clear()
        details = [
            Running(
                it.key,
                it.launch.job,
                it.assignment.index,
                it.launch.owner,
                allocation.grant.resources,
                it.started,
                it.launch.is_idle,
            )
            for allocation, it in running
        ]
        self.tell(
            Holdings(
                challenge.session,
                self.token,
                [it.key for it in details],
                list(self.results.values()),
                details,
            )
        )

    def tell(self, report: RunnerReport) -> None:
        self.reports.append(report)
        self.haste = Haste.NOW
