"""What the master and a machine tell each other."""

import re
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from gridden_core import jobs, limits
from gridden_core.cards import Card
from gridden_core.consoles import Call, Reply, Target, World
from gridden_core.indexes import LARGEST
from gridden_core.records import Gpu, LastLines, Route, Span
from gridden_core.requests import Chunk, Piece
from gridden_core.resources import Triple

BEAT_S = 3.0
SILENCE_S = 10.0
MEETING_PORTS = range(25000, 29000)  # on one of these, the ranks of a gang call the first

Key = tuple[int, int, int]  # one attempt: its allocation, its serial number there, its number in its task


class Message(Struct, tag=True, array_like=True, gc=False):
    pass


class OutputFile(Struct, array_like=True, frozen=True):
    pattern: bytes
    is_shared: bool  # other tasks of the job write there too
    mode: jobs.OpenMode | None = None


class Launch(Struct, omit_defaults=True):
    """What all the tasks of one part of a job have in common."""

    job: int
    folder: str  # for output
    owner: str
    argv: list[bytes]
    cwd: bytes
    env: bytes | None = None  # None if it is that of the allocation's last launch
    variables: bytes = b""
    umask: int = 0o077
    stdin: bytes | None = None
    stdin_data: bytes | None = None
    time_limit_s: float | None = None
    grace_s: float = 10
    shell: bool = False
    rlimits: tuple[int, ...] = ()
    live_input: Literal["coming", "gone"] | None = None  # gone: the command that sent it has ended
    warn: jobs.Warn | None = None
    name: str = ""  # the job's, if it has output files
    output: OutputFile | None = None
    error: OutputFile | None = None
    terminal: jobs.Window | None = None
    ranks: int = 0  # if its tasks make one world for MPI, how many they are
    script: bytes | None = None
    setup: bytes | None = None
    is_idle: bool = False  # it only keeps a place for steps

    def for_another_command(self, argv: list[bytes]) -> "Launch":
        """With the same owner, directory, environment and limits, and none of the input and output."""
        dropped = ("stdin", "stdin_data", "live_input", "output", "error", "terminal", "script", "setup")
        return replace(self, argv=argv, shell=False, is_idle=False, **dict.fromkeys(dropped))


class Grant(Struct, array_like=True):
    """What an allocation has, and the variables that tell its tasks so."""

    resources: list[Triple]
    variables: bytes
    gang_gpus: list[str] | None = None  # for a gang's task: the GPUs that the gang has on this machine


class Assignment(Struct, array_like=True, gc=False):
    """One attempt to run."""

    serial: int
    index: int
    attempt: int
    pausable: bool  # the master would replace it if this machine fell silent
    variables: bytes


class Batch(Struct, array_like=True):
    """Attempts to run one after the other, behind what the allocation already has."""

    allocation: int
    grant: Grant | None  # given the first time
    assignments: list[Assignment]
    returned: int  # how many the master knows to have come back; if more have, these would jump the queue


# From the master to the runner


class Start(Message):
    launch: Launch | None  # None if it is each allocation's last
    batches: list[Batch]


class Kill(Message):
    """Stop what runs in the allocation and return what is queued there: of this job, or of any."""

    allocation: int
    job: int | None = None
    now: bool = False  # with no grace
    serial: int | None = None  # stop what runs only if it is this attempt
    for_gang: bool = False  # another rank has ended, so one that has been warned may use its time


class Recall(Message):
    """Return what is queued of this job."""

    allocation: int
    job: int


class Signal(Message):
    keys: list[Key]
    number: int
    token: str  # the same if it is sent again
    reach: jobs.Reach = "handlers"


class Release(Message):
    allocation: int


class Retime(Message):
    allocation: int
    time_limit_s: float | None
    job: int


class Ack(Message):
    """These results are on the master's disk."""

    keys: list[Key]


class Challenge(Message):
    """Opens a session: drop what has not started, and say what is left."""

    session: int
    beat_s: float
    cluster: str  # the master's public key
    machine: str
    epoch: int
    token: str  # of the runner that the master knows for this machine


class Lease(Message):
    """The answer to a Beat. Until this time on the machine's own clock, no attempt of it is replaced."""

    until: float


class Relayed(Message):
    ticket: int
    target: Target
    call: Call


class Pass(Message):
    """All the ranks of this world have come to this barrier, and have brought these values."""

    job: int
    world: str
    barrier: int
    values: dict[bytes, bytes]


class KeyKnown(Message):
    public_key: str


# From the master to the agent


class Read(Message):
    ticket: int
    folder: str
    pieces: list[Piece]
    owner: str = ""  # set if some of the output lies in that user's own files
    wait_s: float = 0  # for any of them to have data


class Export(Message):
    """Send the next pieces of all of this cluster's output."""

    ticket: int
    cluster: str
    start: tuple[str, str, int]  # folder, file, offset


class Drain(Message):
    """Whether an admin has drained the machine. Its cards are then left alone, so that they can be reset."""

    draining: bool
    resumed: bool = False  # just now, which clears the errors of its cards


class Keep(Message):
    """Delete the output of every job up to `newest` but these, given as ranges of job numbers."""

    cluster: str
    jobs: list[tuple[int, int, int]]
    newest: int


class Serve(Message):
    routes: list[Route]


class Switch(Message):
    key: str
    value: str


class Dismiss(Message):
    reason: str


# From the runner to the master


class Result(Message):
    key: Key
    result: str
    message: str = ""
    started: float = 0
    duration_s: float = 0
    cpu_seconds: float | None = None
    peak_mem_mb: float | None = None
    output: Span | None = None
    last_lines: LastLines | None = None  # unless it succeeded
    warned: bool = False  # it has had its signal before the time limit


class Returned(Message):
    """These attempts have not started and never will."""

    keys: list[Key]


class HeldBack(Message):
    """These attempts are next in their allocations, but cannot start. With no reason, they have started now."""

    keys: list[Key]
    reason: str


class Replied(Message):
    ticket: int
    reply: Reply


class Arrived(Message):
    """A rank is at a barrier of its world, and brings what it has to tell the others."""

    key: Key
    world: World
    barrier: int
    values: dict[bytes, bytes]


class TaskKey(Message):
    """A process of this attempt has made itself a key."""

    key: Key
    public_key: str


class Running(Struct, array_like=True, frozen=True):
    """What a master must know of an attempt that is not in its backup."""

    key: Key
    job: int
    index: int
    owner: str
    resources: list[Triple]
    started: float
    is_idle: bool = False


class Holdings(Message):
    """The answer to a Challenge. While `token` stays, what is neither listed nor acknowledged never ran."""

    session: int
    token: str
    running: list[Key]
    results: list[Result]
    details: list[Running] = []

    def check(self) -> None:
        for it in self.details:
            jobs.check_resources(it.resources, limits.TASK_RESOURCES)
            jobs.require(all(0 <= n < LARGEST for n in (it.index, *it.key[1:])), "that is no attempt")


class Refusal(Message):
    """The answer to the Challenge of a master that this runner must not obey. It goes no further than the agent."""

    session: int
    reason: str


# From the agent to the master


class Knock(Message):
    home: str  # tells one state folder from another
    run: str  # and one start of the agent from the next
    token: str  # of its runner


class Description(Message):
    ip: str
    group: str
    roles: list[str]
    resources: list[Triple]
    envhard: dict[str, str] = {}
    envsoft: dict[str, str] = {}
    switchable: bool = True
    switches: list[str] = []  # the envsoft keys that it has a program for
    sick: str = ""
    notes: list[str] = []
    enforcement: str = "polling"
    version: str = ""
    upgrading: bool = False  # its runner speaks an earlier protocol, and ends with its last task
    cards: list[Card] = []
    cards_resting: bool = False  # they have not been looked at since it was drained
    device_filter: bool = False

    def check(self) -> None:
        jobs.require(
            re.fullmatch(r"[0-9A-Za-z][\w.:-]{0,252}|::1", self.ip, re.ASCII), "its --ip is no address"
        )
        for name in (self.group, *self.roles):
            jobs.check_name("a group or a role", name)
        jobs.check_resources(self.resources, limits.MACHINE_RESOURCES)
        jobs.require(len(self.cards) <= limits.TASK_RESOURCES, "it has too many cards")
        jobs.check_pairs("envhard", self.envhard)
        jobs.check_pairs("envsoft", self.envsoft)
        for kind, id_, _ in self.resources:
            jobs.require(
                id_ != "." and (kind != "PORT" or id_.isdecimal()), f"{id_!r} cannot be the id of a {kind}"
            )


class Beat(Message):
    load: float = 0
    free_mem_mib: int = 0
    gpus: list[Gpu] = []
    sent: float = 0  # on the machine's monotonic clock
    busy_ports: list[int] = []  # those of MEETING_PORTS that somebody listens on


class Goodbye(Message):
    pass


class Chunks(Message):
    ticket: int
    chunks: list[Chunk]


class Exported(Message):
    ticket: int
    pieces: list[tuple[str, str, int, bytes]]  # folder, file, offset, data; none when all has been sent


class Switched(Message):
    key: str
    value: str
    error: str


Control = Kill | Release | Retime | Ack | Challenge  # a runner of any protocol obeys these
RunnerOrder = Control | Start | Recall | Signal | Lease | Relayed | Pass | KeyKnown
Order = RunnerOrder | Read | Export | Drain | Keep | Serve | Switch | Dismiss
RunnerReport = Result | Returned | HeldBack | Replied | Arrived | TaskKey | Holdings | Refusal
Answer = Chunks | Replied | Exported  # each for the request that waits for its ticket
Aside = Answer | Arrived | TaskKey  # these are not for the model
Report = Result | Returned | HeldBack | Holdings | Knock | Description | Beat | Goodbye | Switched | Aside
