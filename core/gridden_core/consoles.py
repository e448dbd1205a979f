"""What a client and a runner tell each other about a process that the client drives.

A *console* is the runner's end of such a process's streams: a task's live input, a task's terminal, or a step.
The master only passes these on. Every call may be repeated, since bytes are known by their offsets.
"""

from typing import Literal

from msgspec import Struct

from gridden_core import limits
from gridden_core.indexes import LARGEST
from gridden_core.jobs import (
    Window,
    check_argv,
    check_command_size,
    check_path,
    check_signal,
    check_window,
    require,
)

ABANDONED_S = 60.0  # a terminal or a step whose client has been silent for so long is stopped
ABORTED = "it called MPI_Abort"


class Target(Struct, array_like=True, frozen=True):
    job: int
    index: int
    attempt: int
    step: str = ""  # chosen by its client; empty for the task itself

    @property
    def task(self) -> "Target":
        return Target(self.job, self.index, self.attempt)


class World(Struct, array_like=True, frozen=True):
    """Processes that make one MPI program, and one's place among them."""

    name: str  # tells it from the job's others
    rank: int
    size: int


class _Call(Struct, tag=True, array_like=True):
    def check(self) -> None:
        pass


class StartStep(_Call):
    argv: list[bytes]
    shell: bool = False
    variables: bytes = b""  # these go over the task's own
    cwd: bytes | None = None  # None for the task's
    has_input: bool = False
    terminal: Window | None = None
    world: World | None = None
    env: bytes | None = None  # in place of the job's environment

    def check(self) -> None:
        check_argv(self.argv)
        check_command_size(self.argv, len(self.variables) + len(self.env or b""))
        check_path(self.cwd or b"/")
        check_window(self.terminal)
        if world := self.world:
            require(len(world.name) < 100 and 0 <= world.rank < world.size <= limits.GANG_TASKS, "a bad rank")


class Take(_Call):
    """Answered when there is output past these offsets, or the process has ended. What lies before them is dropped."""

    out_offset: int
    err_offset: int


class Give(_Call):
    """Answered when there was room for this piece of the input. An empty one is the end."""

    offset: int
    data: bytes

    def check(self) -> None:
        require(len(self.data) <= limits.INPUT_CHUNK_BYTES and 0 <= self.offset < LARGEST, "too much input")


class Resize(_Call):
    window: Window

    def check(self) -> None:
        check_window(self.window)


class Touch(_Call):
    """The client is still there."""


class Close(_Call):
    """The client leaves. If the process still runs, it is stopped."""


class SignalSteps(_Call):
    """To the processes of the step that is named, and of those whose names go on from that with a dot."""

    number: int
    token: str  # the same if it is sent again

    def check(self) -> None:
        check_signal(self.number)
        require(len(self.token) < 100, "the token is too long")


class StopSteps(_Call):
    """Likewise. Their output can still be taken."""

    now: bool = False  # with no grace


class Share(Struct, array_like=True, frozen=True):
    """A part of what one task has."""

    cpus: float | None = None  # None for all
    gpus: int = 0


class Claim(_Call):
    """Answered when each share is free in another of these tasks. They stay taken until the client leaves."""

    shares: list[Share]
    among: list[int]

    def check(self) -> None:
        require(0 < len(self.shares) <= len(set(self.among)), "each share needs a task of its own")
        require(len(self.among) <= limits.GANG_TASKS, "too many tasks")
        require(all(0 <= (it.cpus or 0) < 1e9 and it.gpus >= 0 for it in self.shares), "a bad share")


class Spot(Struct, array_like=True, frozen=True):
    """Where a share lies."""

    task: int
    cards: list[int]  # by their positions in that task's $CUDA_VISIBLE_DEVICES


class Claimed(Struct, array_like=True):
    number: int  # the claims of an attempt count from 0
    spots: list[Spot]


Call = StartStep | Take | Give | Resize | Touch | Close | SignalSteps | StopSteps | Claim


class Reply(Struct, array_like=True):
    # later: ask again. gone: it never will. absent, from a runner alone: it does not run that attempt
    state: Literal["done", "later", "gone", "absent"] = "done"
    out: bytes = b""
    err: bytes = b""
    ending: tuple[str, str] | None = None  # the result and its message, with the last of the output
    claimed: Claimed | None = None
