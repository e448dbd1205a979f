"""Everything that the master holds in memory. Dicts with no values are sets that keep their order."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import TYPE_CHECKING, ClassVar, Protocol
from weakref import WeakValueDictionary

from sortedcontainers import SortedList

from gridden_core import protocol
from gridden_core.errors import GriddenError
from gridden_core.indexes import Ranges
from gridden_core.jobs import JobSpec, Part, job_id
from gridden_core.orders import Beat, Key, Launch, Order
from gridden_core.protocol import Call, Demand, Host
from gridden_core.records import KeyInfo, Route
from gridden_core.resources import Triple
from gridden_master.model.properties import Grid
from gridden_master.model.records import (
    SUCCESS,
    Facts,
    MachineRecord,
    Outcome,
    Status,
    Stop,
    Tally,
    TaskRecord,
)
from gridden_master.model.timers import Agenda

if TYPE_CHECKING:
    from gridden_master.model.kinds.base import Kind


class Archive(Protocol):
    """What is too large to hold, and is read as it is needed. The model only reads it."""

    def unstarted(
        self, job: int, ranges: Ranges, round_: int, cursor: int, start: int, limit: int
    ) -> list[int]:
        """From `start` on, the tasks that have no record, or that did not succeed in an earlier round."""

    def records(self, job: int, among: Iterable[int]) -> dict[int, TaskRecord]:
        """Of those of these tasks that have one."""

    def attempts(self, job: int, index: int) -> int:
        """How many of this task's have ended."""

    def line(self, owner: str, token: str, index: int) -> bytes: ...


@dataclass(eq=False)
class Environment:
    """Shared by all the jobs that have the same."""

    packed: bytes


@dataclass(eq=False, slots=True)
class Job:
    RANK: ClassVar[int] = 2

    number: int
    facts: Facts
    status: Status
    tally: Tally
    spec: JobSpec  # without its environment
    environment: Environment
    ranges: Ranges
    blockers: set[int]
    unstarted: int  # tasks that wait, and are not in `tasks`
    kind: Kind = field(init=False)
    tasks: dict[int, Task] = field(default_factory=dict)  # those that have been taken, and have not ended
    listed: bool = False  # nothing holds it, so its ready tasks are in their queues
    queues: dict[Hashable, Queue] = field(default_factory=dict)  # those that it has to itself
    allocations: dict[Allocation, None] = field(default_factory=dict)  # of those queues
    offers: dict[Offer, None] = field(default_factory=dict)  # placed ones too
    offers_made: int = 0
    launches: dict[int, Launch] = field(default_factory=dict)  # by part
    begin_checked_at: float = 0  # when its start time is next compared with the wall clock
    gpu_use: tuple[float, int] = (0, 0)  # the sum and count of readings that are not in the tally yet

    @property
    def id(self) -> str:
        return job_id(self.number)

    def time_limit_s(self, part: Part) -> float | None:
        return part.time_limit_s if self.status.time_limit_s is None else self.status.time_limit_s or None


@dataclass(eq=False, slots=True)
class Task:
    RANK: ClassVar[int] = 2

    job: Job
    index: int
    attempts: int  # that have ended
    state: str = "waiting"
    round: int = 0
    failures: int = 0
    requeues: int = 0  # after a time limit
    attempt: Attempt | None = None  # the one that has not ended
    machine: str | None = None  # of its latest attempt
    outcome: Outcome | None = None  # once it has ended
    note: str = ""  # why it is held back; or why it ended, if not by an attempt
    rest_until: float = 0
    avoid: frozenset[str] = frozenset()  # machines on which it has failed
    avoid_until: float = 0


class AttemptPhase(StrEnum):
    QUEUED = auto()  # sent to the runner, behind another
    HELD_BACK = auto()  # it is next, but the runner lacks something to start it
    RUNNING = auto()
    STOPPING = auto()
    MISSING = auto()  # its machine is lost; it goes on if that returns before it is replaced
    ENDED = auto()
    RETURNED = auto()  # it never started, and does not count


@dataclass(eq=False, slots=True)
class Attempt:
    task: Task
    allocation: Allocation
    serial: int
    number: int
    placed: float
    phase: AttemptPhase = AttemptPhase.QUEUED
    started: float | None = None
    stop: Stop | None = None

    @property
    def key(self) -> Key:
        return self.allocation.number, self.serial, self.number


class AllocationPhase(StrEnum):
    SWITCHING = auto()  # waits for its machine's envsoft
    READY = auto()  # waits for its first attempt
    OPEN = auto()  # takes further attempts
    STALLED = auto()  # likewise, but none is queued behind the one that runs
    CLOSING = auto()  # takes no more
    MISSING = auto()  # its machine is lost
    RELEASED = auto()


@dataclass(eq=False, slots=True)
class Allocation:
    """Booked resources on a machine, in which the tasks of a queue run one after the other."""

    RANK: ClassVar[int] = 1

    number: int
    offer: Offer
    queue: Queue
    demand: Demand
    rank: int  # in its gang
    taskid: str  # the algorithm's name for it; empty if the algorithm was not told
    machine: Machine
    resources: list[Triple]
    placed: float  # on the wall clock
    opened: float
    phase: AllocationPhase
    attempts: dict[int, Attempt] = field(default_factory=dict)  # by serial; the first runs
    serial: int = 0  # of the last attempt that it was given
    returned: int = 0
    renewed: float = 0  # when its turn began
    idle_until: float | None = None
    launch: Launch | None = None  # the last that the runner was sent
    last_outcome: Outcome = SUCCESS

    @property
    def job(self) -> Job:
        """Whose task runs in it, or else whom it was placed for."""
        for attempt in self.attempts.values():
            return attempt.task.job
        return self.offer.job


@dataclass(eq=False, slots=True)
class Queue:
    """Ready tasks that the algorithm cannot tell apart: some of one job's, or those of like one-task jobs."""

    RANK: ClassVar[int] = 4

    key: Hashable
    job: Job | None  # None if it is shared
    part: int = 0
    node: str | None = None  # the machine that a step's subjobs need
    avoid: frozenset[str] = frozenset()  # its tasks have failed on these machines
    entries: SortedList = field(default_factory=SortedList)  # job numbers and indexes
    unlisted: int = 0  # an array's further tasks, which are listed a page at a time
    arrivals: int = 0  # since it was last at rest
    gathers_until: float = 0
    offers: dict[Offer, None] = field(default_factory=dict)  # not placed yet
    allocations: dict[Allocation, None] = field(default_factory=dict)
    unfilled: dict[Allocation, None] = field(default_factory=dict)  # those that have had no attempt yet
    idle: dict[Allocation, None] = field(default_factory=dict)
    width: int = 0  # how many offers to make at once
    freed: int = 0  # allocations released since the last round
    task_s: float | None = None  # how long its tasks have lately taken
    steered: bool = False  # its offers name their machines

    @property
    def size(self) -> int:
        return len(self.entries) + self.unlisted


@dataclass(eq=False, slots=True)
class Offer:
    """What the algorithm sees as a job: a whole gang, or one task of a queue."""

    terms: protocol.Offer
    job: Job
    queue: Queue
    since: float  # when its wait began, on the wall clock
    allocations: dict[Allocation, None] = field(default_factory=dict)
    stopped: bool = False


@dataclass(eq=False, slots=True)
class Session:
    route: bytes
    number: int
    home: str
    agent_run: str
    contested: dict[str, float] = field(default_factory=dict)  # when other agents first asked for its name
    received: int = 0
    sent: int = 0  # counted by whoever sends the orders


Place = tuple[str, str]  # a machine's name, and one of its cards or WHOLE_MACHINE
WHOLE_MACHINE = ""


@dataclass(slots=True)
class Score:
    successes: int = 0
    failures: int = 0  # quick ones
    streak: int = 0  # of those, since the last success
    relapses: int = 0

    def count(self, succeeded: bool) -> None:
        self.successes += succeeded
        self.failures += not succeeded
        self.streak = 0 if succeeded else self.streak + 1


@dataclass(eq=False, slots=True)
class Scores:
    """How the tasks of one family have done in each place."""

    RANK: ClassVar[int] = 0

    family: Hashable  # a job's number, or what separate jobs have in common
    owner: str
    heard: float
    latest: Allocation | None = None  # of the last failure
    at: dict[Place, Score] = field(default_factory=dict)
    avoided: dict[Place, float] = field(default_factory=dict)  # until when


@dataclass(eq=False, slots=True)
class Machine:
    RANK: ClassVar[int] = 3

    record: MachineRecord
    host: Host
    heard: float
    session: Session | None = None  # once it has opened
    beat: Beat = field(default_factory=Beat)
    lost: bool = False
    refusal: str = ""  # why its agent is not let in
    allocations: dict[int, Allocation] = field(default_factory=dict)
    switching: dict[Allocation, None] = field(default_factory=dict)
    switch_ordered: bool = False
    stale: set[Key] = field(default_factory=set)  # attempts that were given up as lost, yet still run
    complaints: dict[str, dict[Scores, str]] = field(
        default_factory=dict
    )  # by card: whose tasks fail, and a job
    aside: dict[str, str] = field(default_factory=dict)  # by card: why it is taken from everybody
    told_load: float = float("-inf")
    routes: list[Route] | None = None  # as last sent

    @property
    def name(self) -> str:
        return self.record.name


@dataclass(eq=False, slots=True)
class Ingress:
    RANK: ClassVar[int] = 5

    jobs: dict[Job, None] = field(default_factory=dict)  # those that have a domain


@dataclass(slots=True)
class Effects:
    """What an event has led to. The writes must be committed before any order or reply is sent."""

    writes: list[object] = field(default_factory=list)  # records, and the jobs and tasks that have moved
    orders: dict[Session, list[Order]] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)  # for the algorithm's next round
    wants_round: bool = False
    ended: list[Job] = field(default_factory=list)
    moved: list[Task] = field(default_factory=list)
    to_notify: list[tuple[Job, str]] = field(default_factory=list)  # with the event; for the reactor
    log: list[str] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)  # for metrics
    waits: list[float] = field(default_factory=list)  # likewise
    reply: object = None
    error: GriddenError | None = None


@dataclass(eq=False)
class State:
    name: str
    public_key: str
    epoch: int
    lost_after_s: float
    archive: Archive
    last_job: int
    last_number: int  # begins at random, so that no number comes twice, not even after a restore
    now: float  # for every decision. It never goes back, and it leaves out the master's stalls
    wall: float  # for records only
    slice_size: int  # how much work one event may lead to; the rest waits for the next

    jobs: dict[int, Job] = field(default_factory=dict)  # those that have not ended
    dependents: dict[int, dict[Job, None]] = field(default_factory=dict)
    chained: dict[int, dict[Job, None]] = field(default_factory=dict)  # likewise, task by task
    environments: WeakValueDictionary[bytes, Environment] = field(default_factory=WeakValueDictionary)
    shared_queues: dict[Hashable, Queue] = field(default_factory=dict)
    idle: dict[Allocation, None] = field(default_factory=dict)
    scores: dict[Hashable, Scores] = field(default_factory=dict)  # by family
    ingress: Ingress = field(default_factory=Ingress)
    grids: dict[str, Grid] = field(default_factory=dict)
    keys: dict[str, KeyInfo] = field(default_factory=dict)  # by public key

    machines: dict[str, Machine] = field(default_factory=dict)
    removed: dict[str, MachineRecord] = field(default_factory=dict)
    hosts: dict[str, Host] = field(default_factory=dict)  # by label
    sessions: dict[str, Session] = field(default_factory=dict)  # by name; also those that have yet to open
    machines_version: int = 0  # tells whether an answer was made from what is still true

    offers: dict[str, Offer] = field(default_factory=dict)  # not placed yet
    placed: dict[str, Offer] = field(default_factory=dict)
    offers_made: int = 0
    changed_queues: dict[Queue, None] = field(default_factory=dict)  # since the last round

    agenda: Agenda = field(default_factory=Agenda)
    watch_at: float = 0
    effects: Effects = field(default_factory=Effects)

    def new_number(self) -> int:
        """For an allocation, a session or a grid property."""
        self.last_number += 1
        return self.last_number

    def order(self, machine: Machine, order: Order) -> None:
        """An order to a machine that is away is dropped: the next session makes up for it."""
        if machine.session:
            self.effects.orders.setdefault(machine.session, []).append(order)
