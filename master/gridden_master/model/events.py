"""All that can happen to the model. `reactor` has the function for each."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from gridden_core.grid import Row, Rules
from gridden_core.jobs import JobSpec
from gridden_core.orders import Knock, Order, Report
from gridden_core.protocol import Placement
from gridden_core.records import KeyInfo
from gridden_core.requests import Requeue, SignalTasks, Update
from gridden_master.model.records import MachineRecord, StoredGrid, StoredJob
from gridden_master.model.state import Session

Outcomes = Mapping[int, str]  # the states of those jobs, among the ones to run after, that have ended


class Event(Struct, frozen=True):
    pass


# From the master itself


class Loaded(Event, frozen=True):
    keys: list[KeyInfo]
    machines: list[MachineRecord]
    grids: list[StoredGrid]
    jobs: list[StoredJob]
    outcomes: Outcomes


class Restored(Event, frozen=True):
    last_job: int  # no job has had a higher number


class Clock(Event, frozen=True):
    """Time has passed, or work that was left may go on."""

    now: float
    wall: float


# From the algorithm's supervisor


class Round(Event, frozen=True):
    """The algorithm is about to be asked."""

    fresh: bool  # it has just started, and must hear everything


class Placed(Event, frozen=True):
    placements: Sequence[Placement]
    machines_version: int  # that it was last told of


# From agents


class Knocked(Event, frozen=True):
    name: str
    route: bytes
    knock: Knock


class Reported(Event, frozen=True):
    name: str
    route: bytes
    session: int
    serial: int
    reports: Sequence[Report]


class TurnedAway(Event, frozen=True):
    """The agent lives, but speaks another protocol."""

    name: str
    reason: str


class Undelivered(Event, frozen=True):
    session: Session
    orders: Sequence[Order]


class PassedOn(Event, frozen=True):
    """An order that must follow a commit, for one machine or for all. The model only passes it on."""

    machine: str | None
    order: Order


# From users


class Submitted(Event, frozen=True):
    owner: str
    specs: list[tuple[JobSpec, str]]  # each with the key that finds it again
    outcomes: Outcomes


class Stopped(Event, frozen=True):
    job: int
    by: str
    now: bool = False


class TasksStopped(Event, frozen=True):
    job: int
    indexes: list[int]
    by: str
    now: bool


class Signalled(Event, frozen=True):
    request: SignalTasks
    by: str


class Requeued(Event, frozen=True):
    request: Requeue
    by: str


class Held(Event, frozen=True):
    jobs: list[int]
    by: str


class Updated(Event, frozen=True):
    change: Update
    by: str


class Retried(Event, frozen=True):
    job: int | StoredJob  # the second if it has ended
    token: str
    by: str
    outcomes: Outcomes


class TasksRetried(Event, frozen=True):
    job: int | StoredJob
    indexes: list[int]
    token: str
    by: str


class Revived(Event, frozen=True):
    """It was stopped for the failure of a job that has now been retried."""

    job: int | StoredJob
    after: int
    stopped_by_hand: int  # so many of its tasks, which stay so
    token: str
    outcomes: Outcomes


class HoldsReleased(Event, frozen=True):
    jobs: list[int]
    by: str
    is_admin: bool


class GridBegun(Event, frozen=True):
    owner: str
    name: str
    pre: JobSpec | None
    origin: str
    resume: bool


class RowsRegistered(Event, frozen=True):
    grid: str
    rows: list[Row]


class StepPrepared(Event, frozen=True):
    grid: str
    step: str
    spec: JobSpec
    rules: Rules


class SubjobsReset(Event, frozen=True):
    grid: str
    step: str
    indexes: range


class StepStarted(Event, frozen=True):
    grid: str
    step: str
    spec: JobSpec


class OutcomeSeen(Event, frozen=True):
    grid: str
    step: str | None


class GridEnded(Event, frozen=True):
    grid: str
    post: JobSpec | None


class GridRemoved(Event, frozen=True):
    grid: str
    by: str


# From admins


class Drained(Event, frozen=True):
    machine: str
    draining: bool


class MachineRemoved(Event, frozen=True):
    machine: str
    force: bool


class KeysSet(Event, frozen=True):
    name: str
    keys: list[KeyInfo]
