"""Finds an algorithm, starts it, and talks to it without ever blocking."""

import contextlib
import errno
import os
import select
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from gridden_core import limits
from gridden_core.errors import BadInput, GriddenError, hint
from gridden_core.protocol import Call, Placement, call

DEFAULT = "lachesis"
BUILT_IN = ("clotho", "easy", "lachesis")

_encode = msgspec.json.Encoder().encode_lines
_decode = msgspec.json.Decoder(list[Placement] | dict[str, Any], strict=False).decode


class AlgorithmFault(GriddenError):
    """The algorithm broke the protocol. The message says how, and reads on from its name."""


def installed(folder: Path | None = None) -> list[str]:
    programs = (path for place in _search_path() for path in Path(place).glob("gridden-*"))
    names = {*BUILT_IN, *(path.name.removeprefix("gridden-") for path in programs)}
    if folder:
        names.update(path.name for path in folder.glob("*") if shutil.which(path))
    return sorted(names)


def find(name: str, folder: Path | None = None) -> list[str]:
    """The command for a path, a file in the algorithm folder, or the program gridden-NAME."""
    path = Path(name) if "/" in name or not folder else folder / name
    if "/" not in name and not (folder and path.is_file()):
        if name in BUILT_IN:
            return [sys.executable, "-P", "-m", f"gridden_algorithms.{name}"]
        if program := shutil.which(f"gridden-{name}", path=os.pathsep.join(_search_path())):
            return [program]
    if not path.is_file():
        known = installed(folder)
        raise BadInput(
            f"there is no algorithm {name}{hint(name, known) or '; there are ' + ', '.join(known)}"
        )
    if not os.access(path, os.X_OK):
        raise BadInput(f"the algorithm {path} is not executable; run chmod +x on it")
    return [str(path.absolute())]


def _search_path() -> list[str]:
    return [sysconfig.get_path("scripts"), *os.get_exec_path()]


class Pipe:
    """One run of an algorithm. `ask`, then `pump` whenever a descriptor is ready, until the answer comes."""

    def __init__(self, command: list[str], transcripts: Path | None = None) -> None:
        self.transcript = _new_transcript(transcripts) if transcripts else None
        self._logs = [open(f"{self.transcript}.{end}", "wb") for end in ("in", "out") if transcripts]  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, process_group=0
            )
        except OSError as error:
            for log in self._logs:
                log.close()
            why = "; a script needs a first line like #!/usr/bin/env python3, naming a program that exists"
            why = why if error.errno in (errno.ENOEXEC, errno.ENOENT) else ""
            raise AlgorithmFault(f"cannot be started: {error.strerror}{why}") from error
        assert self._process.stdin and self._process.stdout
        self.write_fd, self.read_fd = self._process.stdin.fileno(), self._process.stdout.fileno()
        os.set_blocking(self.write_fd, False)
        os.set_blocking(self.read_fd, False)
        self.unsent = bytearray()
        self._line = bytearray()
        self._placements: list[Placement] = []
        self._echoes_due = 0
        self._question_bytes = self._answer_bytes = 0
        self._time: float | None = None

    @property
    def asking(self) -> bool:
        return self._echoes_due > 0

    @property
    def round_bytes(self) -> int:
        """Of the last question, and of its answer so far."""
        return self._question_bytes + self._answer_bytes

    def ask(self, now: float, calls: Iterable[Call]) -> None:
        """Tell the time and the news, then `apply`. A second `time` marks the end of the answer."""
        clock = call("time", now)
        opening = [clock] if now != self._time else []
        lines = _encode([*opening, *calls, call("apply"), clock])
        self._time, self._echoes_due, self._answer_bytes = now, len(opening) + 1, 0
        self._question_bytes = len(lines)
        self.unsent += lines
        self._log(0, lines)
        self._write()

    def pump(self) -> list[Placement] | None:
        """Move what bytes can move. Returns the answer once it is whole."""
        self._write()
        try:
            data = os.read(self.read_fd, 1 << 16)
        except BlockingIOError:
            return None
        if not data:
            raise AlgorithmFault(self._ending())
        self._log(1, data)
        self._answer_bytes += len(data)
        if self._answer_bytes > limits.ALGORITHM_ANSWER_BYTES:
            raise AlgorithmFault(
                f"printed over {limits.ALGORITHM_ANSWER_BYTES // limits.MIB} MiB in one answer"
            )
        self._line += data
        if b"\n" not in data:
            return None
        was_asking = self.asking
        *lines, self._line = self._line.split(b"\n")
        for line in filter(bytearray.strip, lines):
            self._take(line)
        if self.asking or not was_asking:
            return None
        answer, self._placements = self._placements, []
        return answer

    def answer(self, timeout_s: float) -> list[Placement]:
        """Wait for the answer. For callers that have nothing else to do."""
        deadline = time.monotonic() + timeout_s
        while (left := deadline - time.monotonic()) > 0:
            select.select([self.read_fd], [self.write_fd] if self.unsent else [], [], left)
            if (answer := self.pump()) is not None:
                return answer
        raise silence(timeout_s)

    def close(self) -> None:
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
        with self._process:  # closes the pipes and reaps
            for log in self._logs:
                log.close()

    def _take(self, line: bytearray) -> None:
        try:
            value = _decode(line)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise AlgorithmFault(
                f"printed {_excerpt(line)}, which is no array of placements: {error}"
            ) from None
        if not self.asking:
            raise AlgorithmFault(f"printed {_excerpt(line)} unasked; it may answer only `apply` and `time`")
        if isinstance(value, list):
            self._placements += value
        elif value.get("name") == "time":
            self._echoes_due -= 1
        else:
            raise AlgorithmFault(
                f"printed {_excerpt(line)}, which is neither an array nor the echo of `time`"
            )

    def _write(self) -> None:
        if self.unsent:
            # A closed pipe shows as the end of its output, or else as silence.
            try:
                del self.unsent[: os.write(self.write_fd, self.unsent)]
            except BlockingIOError:
                pass
            except BrokenPipeError:
                self.unsent.clear()

    def _log(self, direction: int, data: bytes) -> None:
        if self._logs:
            self._logs[direction].write(data)
            self._logs[direction].flush()

    def _ending(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            code = self._process.wait(0.05)
            return f"exited with code {code}" if code >= 0 else f"was killed by signal {-code}"
        return "closed its output"


def silence(timeout_s: float) -> AlgorithmFault:
    return AlgorithmFault(f"did not print `time` back within {timeout_s:g} s; does it flush its output?")


def _excerpt(line: bytearray) -> str:
    return repr(line[:120].decode(errors="replace"))


def _new_transcript(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    stamp = time.strftime("%Y%m%d_%H%M%S")
    return folder / f"{stamp}.{len(list(folder.glob(f'{stamp}.*.in'))) + 1:04}"
