"""The lasting facts of the model. All but `Tally` are frozen, so none can change without being written."""

from functools import lru_cache
from typing import Literal

from msgspec import Struct

from gridden_core.grid import Row, Rules, Subjob
from gridden_core.jobs import JobSpec, Numbering
from gridden_core.orders import Description, Running
from gridden_core.records import KeyInfo, LastLines, Span
from gridden_core.resources import Triple

StopCause = Literal["user", "dependency", "max_failures", "gang", "grid", "requeue"]


class Outcome(Struct, frozen=True):
    """How an attempt ended."""

    kind: str  # exit, signal, timeout, oom, stopped, lost or error
    code: int | None = None  # of an exit or a signal

    def __str__(self) -> str:
        return self.kind if self.code is None else f"{self.kind}:{self.code}"

    @property
    def exit_code(self) -> int | None:
        return self.code if self.kind == "exit" else None


SUCCESS, STOPPED, LOST, ERROR = Outcome("exit", 0), Outcome("stopped"), Outcome("lost"), Outcome("error")


@lru_cache(maxsize=1024)
def parse_outcome(text: str) -> Outcome:
    kind, _, code = text.partition(":")
    if kind in ("exit", "signal") and code.isdecimal() and len(code) < 4:
        return Outcome(kind, int(code))
    return Outcome(text) if text in ("timeout", "oom", "stopped", "lost") else ERROR


class Stop(Struct, frozen=True):
    """Why a job or an attempt is stopped."""

    cause: StopCause
    text: str
    by: str | None = None
    time: float = 0  # set when it takes effect
    now: bool = False  # with no grace

    @property
    def is_for_gang(self) -> bool:
        return not self.now and (self.cause == "gang" or (self.cause == "requeue" and self.by is None))

    @property
    def job_state(self) -> str:
        return "failed" if self.cause in ("max_failures", "gang") else "stopped"


class Facts(Struct, frozen=True):
    """What is settled about a job when it is submitted."""

    number: int
    owner: str
    name: str
    group: str
    kind: str  # task, array, gang or service
    command: str
    submitted: float
    folder: str  # of its output, on each machine
    resources: list[Triple]  # of its first part
    time_limit_s: float | None  # likewise
    after: list[int]
    grid: str | None = None
    step: str | None = None  # None for a grid's pre- or post-processing program
    gpu_model: str = ""  # of its first part
    gpu_mem_mib: int = 0
    cwd: bytes = b""
    begin: float | None = None
    other_after: dict[str, list[int]] = {}  # by condition: any, failure, each
    grid_number: int | None = None
    notifies: int | None = None  # the job whose --notify this one runs
    output: bytes | None = None
    error: bytes | None = None
    labels: dict[str, str] = {}
    numbering: Numbering | None = None

    @property
    def last_number(self) -> int:
        """Of those that it takes up."""
        return self.number + self.numbering.span - 1 if self.numbering else self.number


class Status(Struct, frozen=True):
    """What changes about a job as a whole."""

    nice: int
    max_running: int | None
    max_failures: int | None
    time_limit_s: float | None = None  # replaces the parts' own; 0 is no limit
    state: str = "waiting"
    ready: float | None = None  # when the jobs that it runs after had succeeded
    started: float | None = None
    ended: float | None = None
    stop: Stop | None = None  # once set, nothing more starts
    held: bool = False  # since a restore
    round: int = 0  # how often it was retried. A task that did not succeed in an earlier round waits again
    retry_token: str = ""
    gang_attempts: int = 0
    gang_failures: int = 0
    events: int = 0
    first_started: float | None = None  # if `started` is that of a later round
    held_by: str | None = None
    begin: float | None = None  # until that time has come
    rest: Stop | None = None  # only some tasks were retried, and the others stay stopped for this reason
    excused_failures: int = 0  # those that were left as they are then, and no longer count for --max-failures
    gang_requeues: int = 0
    token: str = ""  # of the last signal or requeue
    start_told: bool = False  # to its --notify

    @property
    def unstarted_state(self) -> str:
        """Of a task that has no record, or that did not succeed in an earlier round."""
        return "stopped" if self.stop or self.rest else "waiting"


class Tally(Struct):
    """What a job's tasks add up to. It changes only with them, and is written with them."""

    counts: dict[str, int]  # tasks by state
    cursor: int = 0  # an array's tasks below this index have all been taken at least once
    run_seconds: float = 0
    cpu_seconds: float = 0
    peak_mem_mb: float = 0
    gpu_percent_sum: float = 0
    gpu_readings: int = 0
    machines: set[str] = set()


class Summary(Struct):
    """A job, as much as a listing needs."""

    facts: Facts
    status: Status
    tally: Tally


class EndedAttempt(Struct, frozen=True, gc=False):
    job: int
    index: int
    number: int
    machine: str
    resources: list[Triple]
    placed: float
    started: float | None  # None if it never did
    ended: float
    result: str
    message: str
    cpu_seconds: float | None
    peak_mem_mb: float | None
    output: Span | None
    stop: Stop | None
    last_lines: LastLines | None = None


class JobNote(Struct, frozen=True):
    """Something that happened to a job as a whole."""

    job: int
    serial: int
    time: float
    event: str
    detail: str
    by: str | None


class Unblocked(Struct, frozen=True):
    """A job that this one runs after has succeeded."""

    job: int
    after: int


class Roster(Struct, frozen=True):
    """The variables that tell a gang's tasks of each other."""

    job: int
    variables: bytes


class MachineRecord(Struct, frozen=True):
    name: str
    label: str  # its `ip` for the algorithm: the address, made unique where agents share one
    description: Description
    token: str = ""  # of its runner
    agent_run: str = ""
    draining: bool = False
    removed: bool = False
    restored: bool = False  # the record is from a backup, and the machine has not been heard since
    survivors: tuple[Running, ...] = ()  # attempts that the backup does not know, and that still run
    lost_after_s: float = 0  # as it was in its last session, on which the runner's lease rests


class StepRecord(Struct, frozen=True):
    name: str
    rules: Rules
    command: bytes  # tells the same command from another
    job: int | None = None
    seen: bool = False


class GridRecord(Struct, frozen=True):
    number: int  # tells it from an earlier property of the same name
    name: str
    owner: str
    origin: str
    steps: tuple[StepRecord, ...] = ()
    job: int | None = None  # the latest
    post: list[bytes] | None = None  # the latest job's command, if it is the post-processing program


class GridRows(Struct, frozen=True):
    grid: int
    rows: list[Row]


class SubjobRecord(Struct, frozen=True, gc=False):
    grid: int
    step: str
    index: int
    subjob: Subjob


class GridDropped(Struct, frozen=True):
    grid: int
    name: str
    time: float


class KeysChanged(Struct, frozen=True):
    """All the keys that this name has now."""

    name: str
    keys: list[KeyInfo]
    time: float


class Restore(Struct, frozen=True):
    """The numbers that may have gone to jobs which the backup does not know."""

    time: float
    first_job: int
    last_job: int


# What the store hands back


class LiveAttempt(Struct, frozen=True, gc=False):
    machine: str
    allocation: int
    serial: int
    phase: str
    resources: list[Triple]
    placed: float
    started: float | None
    stop: Stop | None


class StoredTask(Struct, gc=False):
    index: int
    state: str
    round: int = 0
    attempts: int = 0
    failures: int = 0
    requeues: int = 0
    result: str | None = None
    note: str = ""
    machine: str | None = None
    live: LiveAttempt | None = None
    last: EndedAttempt | None = None  # only for listings


class TaskRecord(Struct, gc=False):
    state: str
    round: int
    attempts: int


class StoredJob(Struct):
    summary: Summary
    spec: JobSpec  # with its environment
    blockers: set[int]
    roster: bytes
    tasks: list[StoredTask]  # those that wait or run


class StoredGrid(Struct):
    record: GridRecord
    rows: list[Row]
    subjobs: list[SubjobRecord]
