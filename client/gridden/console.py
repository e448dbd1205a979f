"""A process on a machine that this one drives: a step, a task on a terminal, or a task's live input."""

import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple, Self

from gridden.connection import RESTART_S, Connection
from gridden.results import exit_code
from gridden_core.consoles import (
    ABANDONED_S,
    Call,
    Claim,
    Claimed,
    Close,
    Give,
    Reply,
    Resize,
    SignalSteps,
    StartStep,
    StopSteps,
    Take,
    Target,
    Touch,
)
from gridden_core.errors import BadInput, GriddenError
from gridden_core.limits import INPUT_CHUNK_BYTES
from gridden_core.requests import PARKED_S, Relay

_LOST = "lost", "its task has ended, or its machine has gone"


class Completed(NamedTuple):
    """A step that has ended."""

    exit_code: int  # as `gridden exec` gives it
    stdout: bytes
    stderr: bytes
    result: str  # as a task's
    message: str


class Console:
    """One thread may write while another reads. Each method rides out a restart of the master or the agent."""

    def __init__(self, connection: Connection, target: Target, machine: str) -> None:
        self._connection, self._target = connection, target
        self.task, self.machine = target.index, machine
        self.result: str | None = None  # set when `read` has come to the end
        self.message = ""
        self._written, self._read = 0, [0, 0]
        self._closed = threading.Event()
        self._toucher: threading.Thread | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def exit_code(self) -> int | None:
        return None if self.result is None else exit_code(self.result)

    def start(self, step: StartStep) -> Self:
        if self._call(step).state == "gone":
            self.result, self.message = _LOST
        self.keep_in_touch()
        return self

    def claim(self, claim: Claim) -> Claimed:
        """It holds until this is closed."""
        self.keep_in_touch()
        reply = self._call(claim)
        if reply.claimed is None:
            raise BadInput((reply.ending or _LOST)[1])
        return reply.claimed

    def reach_steps(self, call: SignalSteps | StopSteps) -> None:
        self._call(call)

    def write(self, data: bytes) -> bool:
        """To its standard input, at its pace. False if it reads no more."""
        for at in range(0, len(data), INPUT_CHUNK_BYTES):
            piece = data[at : at + INPUT_CHUNK_BYTES]
            if self._call(Give(self._written, piece)).state == "gone":
                return False
            self._written += len(piece)
        return True

    def end_input(self) -> None:
        self._call(Give(self._written, b""))

    def is_there(self) -> bool:
        return self._call(Touch()).state != "gone"

    def resize(self, rows: int, columns: int) -> None:
        self._call(Resize((rows, columns)))

    def read(self) -> Iterator[tuple[Literal["out", "err"], bytes]]:
        """Its output in pieces, each with its stream, until it has ended. It waits while nobody reads."""
        self.keep_in_touch()
        while self.result is None:
            reply = self._call(Take(*self._read))
            if reply.out:
                self._read[0] += len(reply.out)
                yield "out", reply.out
            if reply.err:
                self._read[1] += len(reply.err)
                yield "err", reply.err
            if reply.state == "gone":
                self.result, self.message = ("stopped", "") if self._closed.is_set() else _LOST
            elif reply.ending:
                self.result, self.message = reply.ending
        self.close()

    def close(self) -> None:
        """If it still runs, it is stopped."""
        if not self._closed.is_set():
            self._closed.set()
            with suppress(GriddenError):  # the runner then stops it when it has missed us for long enough
                self._connection.tell(Relay(self._target, self.machine, Close()))

    def keep_in_touch(self) -> None:
        """So that the runner knows that we are still there, also while we neither read nor write."""

        def touch() -> None:
            while not self._closed.wait(ABANDONED_S / 4):
                with suppress(GriddenError):
                    self.is_there()

        if self._toucher is None:
            self._toucher = threading.Thread(target=touch, daemon=True)
            self._toucher.start()

    def _call(self, call: Call) -> Reply:
        request = Relay(self._target, self.machine, call)
        pause_s, tell_at = 0.002, time.monotonic() + RESTART_S
        parked_s = PARKED_S if isinstance(call, Take | Give | Claim) else RESTART_S
        while not self._closed.is_set():
            asked = time.monotonic()
            if (reply := self._connection.ask(request, Reply, parked_s, patient=True)).state != "later":
                return reply
            if time.monotonic() < asked + 1:  # or it has done its waiting at the master
                time.sleep(pause_s := min(2 * pause_s, 0.5))
            if isinstance(call, StartStep) and time.monotonic() > tell_at:
                tell_at = float("inf")
                self._connection.on_trouble(f"{self.machine} does not answer. Waiting for it.")
        return Reply("gone")
