"""What the master tells clients. `--json` prints these records as they are."""

from typing import NamedTuple

from msgspec import Struct

from gridden_core.indexes import Ranges
from gridden_core.jobs import Numbering
from gridden_core.resources import Triple

OUTPUT_CUT = "output was cut"  # in the message of an attempt whose output is not whole


class Receipt(Struct):
    id: str
    warning: str = ""
    obstacle: str = ""  # what keeps it from ever starting on the cluster as it is, if anything


class Usage(Struct):
    """Summed over the attempts that have ended."""

    run_seconds: float = 0
    cpu_seconds: float = 0
    peak_mem_mb: float | None = 0  # None if it was measured for none of them
    gpu_percent: float | None = None  # the mean use of its cards, sampled while it ran


class JobInfo(Struct):
    id: str
    name: str
    owner: str
    group: str
    nice: int
    state: str
    counts: dict[str, int]
    submitted: float
    started: float | None
    ended: float | None
    reason: str
    kind: str  # task, gang, array or service
    command: str  # empty for another user's job
    resources: list[Triple]  # for each task of the first part
    time_limit: float | None
    max_running: int | None
    after: list[str]
    usage: Usage
    held: bool = False
    gpu_model: str = ""
    gpu_mem_mb: int | None = None
    cwd: str = ""  # empty for another user's job
    machines: list[str] = []  # those that run its tasks; once it has ended, all that ever did
    begin: float | None = None
    after_any: list[str] = []
    after_failure: list[str] = []
    after_each: list[str] = []
    output: str = ""  # these two patterns are empty for another user's job
    error: str = ""
    labels: dict[str, str] = {}


class Entry(Struct, array_like=True, gc=False):
    """A line of the queue: a job; or, of an array, one task, or those that have not been started."""

    job: int
    name: str
    owner: str
    group: str
    labels: dict[str, str]
    nice: int
    submitted: float
    time_limit: float | None
    resources: list[Triple]  # of its first task: what that asks for, and later what it has got
    count: int  # of the tasks that it needs at once
    command: str  # these two are empty for another user's job
    cwd: str
    state: str
    # Why it waits: held, dependency, begin, max_running, requeue or room. Why it is or was stopped: user, requeue,
    # dependency, max_failures, gang or grid.
    cause: str
    tasks: Ranges | None = None  # the indexes, in an array
    numbering: Numbering | None = None
    max_running: int | None = None
    attempt: int = 0
    machines: tuple[str, ...] = ()
    started: float | None = None
    ended: float | None = None
    result: str | None = None  # of a gang, that of the task which failed
    cpu_seconds: float | None = None
    peak_mem_mb: float | None = None


class EntryPage(Struct):
    entries: list[Entry]
    rest: tuple[int, int] | None  # where the next page starts


class Span(NamedTuple):
    """How much an attempt printed. Short output lies at `offset` in its job's pack; None means own files."""

    stdout_bytes: int
    stderr_bytes: int
    offset: int | None


class LastLines(Struct, frozen=True, gc=False):
    """The end of what an attempt printed, which is kept with its result unless it succeeded."""

    stdout: str
    stderr: str


def last_words(lines: LastLines | None, count: int = 5) -> str:
    """Those that are most likely to tell the cause."""
    return "".join((lines.stderr or lines.stdout).splitlines(keepends=True)[-count:]) if lines else ""


class AttemptInfo(Struct, gc=False):
    attempt: int
    machine: str
    resources: list[Triple]
    started: float | None
    ended: float | None = None
    result: str | None = None  # None while it runs
    message: str = ""
    cpu_seconds: float | None = None
    peak_mem_mb: float | None = None
    output: Span | None = None
    last_lines: LastLines | None = None


class TaskInfo(Struct, gc=False):
    """With the figures of its latest attempt."""

    id: str
    index: int
    state: str
    result: str | None = None
    message: str = ""
    machine: str | None = None
    attempt: int = 0
    resources: list[Triple] = []
    started: float | None = None
    ended: float | None = None
    cpu_seconds: float | None = None
    peak_mem_mb: float | None = None
    output: Span | None = None
    last_lines: LastLines | None = None
    attempts: list[AttemptInfo] = []
    item: str | None = None  # its line, or its data id
    addresses: list[str] = []  # of its ports, while it runs


class Place(NamedTuple):
    """An attempt that runs."""

    task: int
    attempt: int
    machine: str


class JobEvent(Struct):
    """A moment in a job's story. `task` and `attempt` are set if it is about one attempt."""

    time: float
    event: str
    detail: str = ""
    by: str | None = None
    task: int | None = None
    attempt: int | None = None
    machine: str | None = None


class Story(Struct):
    events: list[JobEvent]
    complete: bool  # False if the job has too many attempts to tell


class Released(Struct):
    jobs: list[str]
    still_held: list[str]  # because an attempt from before the restore still runs


class Gpu(Struct):
    id: str
    uuid: str
    model: str
    mem_mb: int | None = None
    used_mem_mb: int | None = None
    use_percent: int | None = None
    withheld: str = ""  # why it takes no tasks
    jobs: list[str] = []
    owners: list[str] = []


class MachineInfo(Struct):
    name: str
    ip: str
    group: str
    roles: list[str]
    state: str
    reason: str
    resources: list[Triple]
    free: list[Triple]
    load: float
    tasks: int
    envhard: dict[str, str]
    envsoft: dict[str, str]
    enforcement: str  # cgroup or polling
    gpus: list[Gpu]
    version: str
    notes: list[str]
    services: int = 0  # how many of its tasks are copies of services
    upgrading: bool = False  # it waits for the tasks of an earlier release's runner
    device_filter: bool = False  # the kernel keeps tasks off the cards that they were not given


class KeyInfo(Struct):
    name: str
    role: str
    public_key: str
    added: float


class Status(Struct):
    version: str
    you: str
    role: str
    addresses: list[str]
    algorithm: str  # the one that runs
    algorithms: list[str]
    notice: str  # what is wrong with the master, if anything
    free_disk_mb: int
    groups: list[str] = []  # those that have a machine


class JobPage(Struct):
    jobs: list[JobInfo]
    notice: str


class Failure(Struct):
    """Tasks that ended alike."""

    result: str
    count: int
    machines: dict[str, int]
    example: int  # a task's index
    message: str
    last_lines: str = ""
    item: str | None = None  # the example's line, or its data id


class Why(Struct):
    cause: str
    lines: list[str]
    failures: list[Failure] = []
    retried: list[TaskInfo] = []  # the first few that have had, or are to have, several attempts


class Route(Struct):
    domain: str
    location: str
    group: str
    owner: str
    jobs: list[str]
    backends: list[str]
    through: list[str] = []  # the machines that serve it


class Sample(Struct):
    """The cluster at one moment."""

    time: float
    waiting: int
    running: int
    cpu: float  # shares that are booked, from 0 to 1
    mem: float
    gpu: float
