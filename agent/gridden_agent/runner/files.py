"""The files of --output and --error. Only a launcher calls this, as the owner.

A task writes straight to a file of its own. To one that it shares with other tasks it writes through the launcher,
which keeps lines whole, and passes a copy to the runner so that `logs` can tell the tasks apart.
"""

import contextlib
import fcntl
import os
import select
import stat
import threading

from gridden_agent.output import Extent, is_in_proc
from gridden_agent.runner.owner import CannotStart, show
from gridden_core import limits, patterns
from gridden_core.orders import Launch, OutputFile
from gridden_core.records import OUTPUT_CUT

_READ_BYTES = 1 << 16


class Files:
    def __init__(self) -> None:
        self.extents: list[Extent | None] = [None, None]  # of standard output and error, if written straight
        self.message = ""
        self._opened: dict[int, int] = {}  # by stream: the descriptor that the task gets
        self._copies: list[threading.Thread] = []
        self._is_over = False

    def open(self, launch: Launch, index: int, attempt: int, pipes: list[int]) -> list[int]:
        """Returns what the task writes to, in place of the runner's two pipes."""
        fds, first = list(pipes), None
        for stream, file in enumerate((launch.output, launch.error)):
            if file is None:
                fds[stream] = fds[0] if stream else fds[stream]  # errors go with the output
                continue
            path = os.path.join(
                launch.cwd, patterns.expand(file.pattern, launch.job, launch.name, index, attempt)
            )
            fd = self._opened[stream] = _open(path, fresh=attempt == 1 and not file.is_shared)
            found = os.fstat(fd)
            if first and os.path.samestat(first, found):
                fds[stream] = fds[0]
            else:
                fds[stream], first = (
                    self._serve(stream, file, Extent(path, found.st_size), pipes[stream]),
                    found,
                )
        return fds

    def close(self) -> None:
        """Call when the task's last process has ended."""
        self._is_over = True
        for stream, fd in self._opened.items():
            if extent := self.extents[stream]:
                self.extents[stream] = _finished(extent, fd)
            try:
                os.close(fd)
            except OSError as error:  # a network file system may tell only now that it is full
                self.message = f"{OUTPUT_CUT}: {error.strerror}"
        for thread in self._copies:
            thread.join()

    def _serve(self, stream: int, file: OutputFile, extent: Extent, runners: int) -> int:
        fd = self._opened[stream]
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            return fd
        if not file.is_shared:
            self.extents[stream] = extent
            return fd
        source, self._opened[stream] = os.pipe()
        thread = threading.Thread(target=self._copy, args=(source, fd, runners))
        try:
            thread.start()
        except RuntimeError as error:
            raise CannotStart(f"cannot write to {show(extent.path)}: {error}") from None
        self._copies.append(thread)
        return self._opened[stream]

    def _copy(self, source: int, file: int, runners: int) -> None:
        """It does not wait for a stranger who has been handed the pipe."""
        poll, held = select.poll(), b""
        poll.register(source, select.POLLIN)
        while (ready := poll.poll(1000)) or not self._is_over:
            data = os.read(source, _READ_BYTES) if ready else b""
            if ready and not data:
                break
            with contextlib.suppress(OSError):
                _write(runners, data)
            lines, newline, held = (held + data).rpartition(b"\n")
            if not ready or len(held) > limits.MIB:  # a prompt or a progress bar
                lines, newline, held = lines + newline, held, b""
            self._append(file, lines + newline)
        self._append(file, held)
        for fd in (source, file):
            with contextlib.suppress(OSError):
                os.close(fd)

    def _append(self, file: int, data: bytes) -> None:
        """Under a lock, since on NFS two machines that append would overwrite each other."""
        if data:
            with contextlib.suppress(OSError):
                fcntl.lockf(file, fcntl.LOCK_EX)
            try:
                _write(file, data)
            except OSError as error:
                self.message = f"{OUTPUT_CUT}: {error.strerror}"
            with contextlib.suppress(OSError):
                fcntl.lockf(file, fcntl.LOCK_UN)


def _open(path: bytes, fresh: bool) -> int:
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY | (os.O_TRUNC if fresh else 0)
    try:
        try:
            fd = os.open(path, flags, 0o666)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            fd = os.open(path, flags, 0o666)
    except OSError as error:
        raise CannotStart(f"cannot write to {show(path)}: {error.strerror}") from None
    if is_in_proc(fd):
        os.close(fd)
        raise CannotStart(f"cannot write to {show(path)}: Permission denied")
    return fd


def _finished(extent: Extent, fd: int) -> Extent:
    """A file that the task has cut short is taken from its beginning."""
    path, start, size, tail = extent.path, extent.start, 0, b""
    with contextlib.suppress(OSError):
        end = os.fstat(fd).st_size
        start = start if start <= end else 0
        size = end - start
        with open(f"/proc/self/fd/{fd}", "rb", 0) as file:
            tail = os.pread(file.fileno(), length := min(size, limits.LAST_BYTES), end - length)
    return Extent(path, start, size, tail)


def _write(fd: int, data: bytes) -> None:
    while data:
        data = data[os.write(fd, data) :]
