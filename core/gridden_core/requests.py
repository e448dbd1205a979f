"""What a client can ask. Any request may be sent twice, since a reply can be lost."""

from typing import Literal

from msgspec import Struct

from gridden_core.consoles import Call, Target
from gridden_core.indexes import Ranges
from gridden_core.jobs import JobSpec, Reach
from gridden_core.records import Place

Role = Literal["agent", "user", "admin"]

PARKED_S = 60.0  # the longest that a request about streams waits for news


class Request(Struct, tag=True):
    pass


class Submit(Request):
    jobs: list[JobSpec]
    token: str  # the same when sent again


class AddLines(Request):
    """A piece of an upload: the lines from the number `first` on."""

    token: str
    first: int
    text: bytes


class ListJobs(Request):
    """Newest first."""

    before: int | None = None
    limit: int = 1000
    state: str | None = None
    owner: str | None = None
    name: str | None = None  # a shell's pattern
    machine: str | None = None
    since: float | None = None  # Unix time


class ListEntries(Request):
    """Oldest first."""

    jobs: list[int] | None = None  # a task's own number stands for that task
    owners: list[str] | None = None
    names: list[str] | None = None
    ended_since: float | None = None  # Unix time. None leaves out all that has ended
    start: tuple[int, int] = (0, 0)  # a job, and an index in it


class Wait(Request):
    """Answered when all have ended, or after the timeout."""

    jobs: list[int]
    timeout_s: float = 0


class ListTasks(Request):
    job: int
    start: int = 0
    limit: int = 1000
    state: str | None = None
    retried: bool = False  # only those that have had, or are to have, several attempts
    attempts: bool = True  # whether to list them
    attempt: int | None = None  # list this one alone
    items: bool = False  # whether to give their lines
    unless: tuple[str, int] | None = None  # wait while the task `start` has this state and this attempt


class ListRunning(Request):
    """Answered with the attempts that run, once those are not the known ones; with nil once the job has ended."""

    job: int
    known: list[Place]
    wait_s: float = 0


class Piece(Struct, array_like=True):
    """Bytes of a job's pack, or of an attempt's own file."""

    file: tuple[int, int, Literal["out", "err"]] | None  # index, attempt, stream
    offset: int
    length: int


def file_name(file: tuple[int, int, str] | None) -> str:
    """Of a Piece's file, in its job's folder."""
    return "{}.{}.{}".format(*file) if file else "pack"


class Chunk(Struct, array_like=True):
    data: bytes
    file_bytes: int | None  # None if there is no such file


class ReadOutput(Request):
    job: int
    machine: str
    pieces: list[Piece]
    follow: bool = False  # they are of one attempt. While that runs, wait until one of them has data


class Relay(Request):
    """Answered with the runner's `consoles.Reply`."""

    target: Target
    machine: str
    call: Call

    @property
    def job(self) -> int:
        return self.target.job


class Stop(Request):
    jobs: list[int]
    now: bool = False


class StopTasks(Request):
    job: int
    tasks: Ranges
    now: bool = False


class SignalTasks(Request):
    """Those that run: all, or those among these. Answered with how many got it."""

    job: int
    tasks: Ranges | None
    signal: int
    token: str
    reach: Reach = "handlers"


class Requeue(Request):
    """Likewise."""

    job: int
    tasks: Ranges | None
    token: str


class HoldJobs(Request):
    jobs: list[int]


class Delete(Request):
    job: int


class Retry(Request):
    job: int
    token: str
    tasks: Ranges | None = None


class Update(Request):
    """None leaves a setting as it is; 0 lifts a limit."""

    job: int
    nice: int | None = None
    time_limit_s: float | None = None
    max_running: int | None = None
    max_failures: int | None = None


class ReleaseJobs(Request):
    """Let held jobs run: these, or all that the caller has held and, for an admin, that a restore has."""

    jobs: list[int] | None


class ListEvents(Request):
    job: int
    task: int | None = None


class Explain(Request):
    job: int


class ListMachines(Request):
    ports: bool = True


class ChangeMachine(Request):
    """Answered with False while a machine's output is still being copied; it is then sent again."""

    name: str
    action: Literal["drain", "resume", "remove"]
    force: bool = False


class AddKey(Request):
    name: str
    role: Role
    public_key: str


class ListKeys(Request):
    pass


class RevokeKey(Request):
    name: str


class UseAlgorithm(Request):
    name: str


class GetStatus(Request):
    pass


class ListRoutes(Request):
    pass


class ListSamples(Request):
    seconds: float


class ListPastJobs(Request):
    """Oldest first."""

    seconds: float
    job: int = 0  # from this job on
    start: int = 0  # and in that one, from this index


class Backup(Request):
    """Answered with the next bytes of a copy of the state, or nil while the copy is being made."""

    token: str
    offset: int
