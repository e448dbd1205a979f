"""The files of --output and --error. Only a launcher calls this, as the owner.

A task writes to a pipe, and the launcher appends to the file. If the task had the file itself, a line such as
`echo > /dev/stderr` would open it anew and empty it.
"""

import contextlib
import fcntl
import os
import select
import stat
import threading
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

from gridden_agent.output import Extent
from gridden_agent.runner.owner import CannotStart
from gridden_agent.runner.surroundings import open_file
from gridden_core import limits, patterns
from gridden_core.orders import Launch
from gridden_core.records import OUTPUT_CUT

_READ_BYTES = 1 << 16
_SILENCE_MS = 1000


class Files:
    def __init__(self) -> None:
        # Of standard output and error, where they go to files that are the task's alone.
        self.extents: list[Extent | None] = [None, None]
        self.message = ""
        self._files: dict[int, int] = {}  # by stream
        self._copies: dict[int, threading.Thread] = {}  # by the task's end of the pipe
        self._is_over = False

    def open(self, launch: Launch, fields: patterns.Fields, pipes: list[int]) -> list[int]:
        """Returns what the task writes to, in place of the runner's two pipes."""
        fds = list(pipes)
        for stream, file in enumerate((launch.output, launch.error)):
            if file is None:
                fds[stream] = fds[0]  # errors go with the output
                continue
            path = os.path.join(launch.cwd, patterns.expand(file.pattern, fields))
            truncates = file.mode == "truncate" if file.mode else fields.attempt == 1
            fresh = os.O_TRUNC if truncates and not file.is_shared else 0
            fd = self._files[stream] = open_file(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | fresh)
            found = os.fstat(fd)
            if stream and 0 in self._files and os.path.sameopenfile(self._files[0], fd):
                fds[stream] = fds[0]
            elif not stat.S_ISREG(found.st_mode):
                fds[stream] = fd
            elif file.is_shared:
                fds[stream] = self._start(partial(self._share, fd, pipes[stream]))
            else:
                self.extents[stream] = Extent(path, found.st_size)
                fds[stream] = self._start(partial(self._copy, fd))
        return fds

    def close(self) -> None:
        """Call when the task's last process has ended."""
        self._is_over = True
        for fd, thread in self._copies.items():
            os.close(fd)
            thread.join()
        for stream, fd in self._files.items():
            if extent := self.extents[stream]:
                self.extents[stream] = _finished(extent, fd)
            with self._noting_failure():  # a network file system may tell only now that it is full
                os.close(fd)

    def _start(self, copy: Callable[[Iterator[bytes]], None]) -> int:
        source, tasks_end = os.pipe()
        thread = threading.Thread(target=copy, args=(self._pieces(source),))
        try:
            thread.start()
        except RuntimeError as error:
            raise CannotStart(f"cannot write its output file: {error}") from None
        self._copies[tasks_end] = thread
        return tasks_end

    def _pieces(self, source: int) -> Iterator[bytes]:
        """An empty one after each silence. It does not wait for a stranger who has been handed the pipe."""
        poll = select.poll()
        poll.register(source, select.POLLIN)
        while (ready := poll.poll(_SILENCE_MS)) or not self._is_over:
            data = os.read(source, _READ_BYTES) if ready else b""
            if ready and not data:
                break
            yield data
        os.close(source)

    def _copy(self, file: int, pieces: Iterator[bytes]) -> None:
        for data in pieces:
            with self._noting_failure():
                _write(file, data)

    def _share(self, file: int, runners: int, pieces: Iterator[bytes]) -> None:
        """In whole lines, and with a copy for the runner, so that `logs` can tell the tasks apart."""
        held = b""
        for data in chain(pieces, [b""]):
            with contextlib.suppress(OSError):
                _write(runners, data)
            lines, newline, held = (held + data).rpartition(b"\n")
            if not data or len(held) > limits.MIB:  # a prompt or a progress bar
                newline, held = newline + held, b""
            if newline:
                with self._noting_failure(), _locked(file):
                    _write(file, lines + newline)

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.message = f"{OUTPUT_CUT}: {error.strerror}"


@contextlib.contextmanager
def _locked(file: int) -> Iterator[None]:
    """On NFS, two machines that append would overwrite each other. Some file systems have no locks."""
    with contextlib.suppress(OSError):
        fcntl.lockf(file, fcntl.LOCK_EX)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            fcntl.lockf(file, fcntl.LOCK_UN)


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
