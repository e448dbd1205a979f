"""Catches a task's output. A short task's goes to the end of its job's pack, which saves creating two files."""

import os
import select
from dataclasses import dataclass, field
from functools import partial

import msgspec

from gridden_agent.output import Extent, extent_name
from gridden_agent.runner.poller import Poller
from gridden_core import limits
from gridden_core.limits import LAST_BYTES, LAST_LINES
from gridden_core.records import OUTPUT_CUT, LastLines, Span
from gridden_core.requests import file_name
from gridden_core.units import format_size

_BUFFER_BYTES = 1 << 16
_END_BYTES = limits.MIB  # that is kept of a stream which is over its limit
_SILENT = Span(0, 0, 0)
_NAMES = ("out", "err")


@dataclass(slots=True)
class _Stream:
    name: str
    fd: int
    room: int  # for its beginning
    buffer: bytearray = field(default_factory=bytearray)
    end: bytearray = field(default_factory=bytearray)  # the latest of what came after there was no more room
    last: bytes = b""
    written: int = 0
    is_cut: bool = False
    disk_is_full: bool = False


class Capture:
    """The pipes are new for each task, since a task can change a pipe's flags, or hand it to a process that stays."""

    def __init__(self, poller: Poller, folder: str, index: int, attempt: int, limit_bytes: int) -> None:
        self._poller, self._folder, self._index, self._attempt = poller, folder, index, attempt
        self._limit_bytes = limit_bytes
        self._fds: list[int] = []
        self._streams: list[_Stream] = []  # once something is read
        self._has_own_files = self._listens = False
        self._extents: list[Extent | None] = []  # of the streams, if the task has files of its owner's
        self._noted: list[Extent | None] = []
        self.message = ""

    def open(self) -> int:
        """Call for standard output, and then for standard error. Returns the task's end, which the caller closes."""
        read_fd, write_fd = os.pipe()
        self._fds.append(read_fd)
        return write_fd

    def listen(self) -> None:
        """Until this is called, output waits in the pipes. That saves work for a task that is short and says little."""
        if not self._listens:
            self._listens = True
            for stream in self._open_streams():
                self._poller.watch(stream.fd, partial(self._read, stream))

    def point_to(self, extents: list[Extent | None]) -> None:
        self._extents = extents
        if self._has_own_files:
            self.spill()

    def spill(self) -> None:
        """From now on write straight to the attempt's own files, where it can be followed."""
        for stream in self._streams:
            if stream.buffer and not stream.disk_is_full:
                name = file_name((self._index, self._attempt, stream.name))
                size = self._append(name, stream.buffer, fresh=not stream.written)[1]
                stream.written, stream.disk_is_full = stream.written + size, size < len(stream.buffer)
            stream.buffer.clear()
        for name, extent in zip(_NAMES, self._extents if self._extents != self._noted else (), strict=False):
            if extent and extent.size != 0:
                file = extent_name(file_name((self._index, self._attempt, name)))
                self._append(file, msgspec.msgpack.encode(extent), fresh=True)
        self._has_own_files, self._noted = True, self._extents

    def finish(self) -> Span | None:
        """Call when the task's last process has ended. None if it is not known how much it has written."""
        poll = select.poll()
        for fd in self._fds:
            poll.register(fd, select.POLLIN)
        for fd, events in poll.poll(0):
            if events & select.POLLIN:
                stream = self._open_streams()[self._fds.index(fd)]
                for _ in range(32):  # more than a pipe holds, but bounded in case a stranger writes to it
                    if not self._read(stream):
                        break
        if not (self._streams or any(self._extents)):
            return _SILENT
        out, err = self._open_streams()
        out.buffer += out.end
        err.buffer += err.end
        if out.written or err.written or out.disk_is_full or err.disk_is_full or any(self._extents):
            self.spill()
            for stream, extent in zip(self._streams, self._extents, strict=False):
                if extent and extent.size is None:
                    return None
                if extent:
                    stream.written, stream.last = extent.size or 0, extent.tail
            return Span(out.written, err.written, None)
        if not (out.buffer or err.buffer):
            return _SILENT
        offset, size = self._append(file_name(None), out.buffer + err.buffer)
        return Span(min(size, len(out.buffer)), max(size - len(out.buffer), 0), offset)

    def last_lines(self) -> LastLines | None:
        if not any(stream.last for stream in self._streams):
            return None
        out, err = (b"".join(stream.last.splitlines(keepends=True)[-LAST_LINES:]) for stream in self._streams)
        return LastLines(out.decode(errors="replace"), err.decode(errors="replace"))

    def close(self) -> None:
        for fd in self._fds:
            if self._listens:
                self._poller.forget(fd)
            os.close(fd)

    @property
    def _end_bytes(self) -> int:
        return min(_END_BYTES, self._limit_bytes // 2)

    def _open_streams(self) -> list[_Stream]:
        for name, fd in () if self._streams else zip(_NAMES, self._fds, strict=False):
            os.set_blocking(fd, False)  # the task can read its own pipe
            self._streams.append(_Stream(name, fd, self._limit_bytes - self._end_bytes))
        return self._streams

    def _read(self, stream: _Stream) -> int:
        try:
            data = os.read(stream.fd, _BUFFER_BYTES)
        except BlockingIOError:
            return 0
        if not data:
            self._poller.forget(stream.fd)
        stream.last = (stream.last + data[-LAST_BYTES:])[-LAST_BYTES:]
        stream.buffer += data[: stream.room]
        if len(data) > stream.room:
            self._keep_end(stream, data[stream.room :])
        stream.room = max(stream.room - len(data), 0)
        if self._has_own_files or len(stream.buffer) >= _BUFFER_BYTES:
            self.spill()
        return len(data)

    def _keep_end(self, stream: _Stream, data: bytes) -> None:
        stream.end += data
        if (excess := len(stream.end) - self._end_bytes) > 0:
            del stream.end[:excess]
            if not stream.is_cut:
                limit = format_size(self._limit_bytes / limits.MIB)
                stream.is_cut, self.message = (
                    True,
                    f"{OUTPUT_CUT} at {limit}; its beginning and its end are kept",
                )
                stream.buffer += f"\n[gridden: {self.message}]\n".encode()

    def _append(self, name: str, data: bytes | bytearray, fresh: bool = False) -> tuple[int, int]:
        """Returns where the data begins in the file, and how much of it the disk took."""
        path, offset, size = f"{self._folder}/{name}", 0, 0
        flags = os.O_WRONLY | os.O_CREAT | (os.O_TRUNC if fresh else 0)
        try:
            try:
                fd = os.open(path, flags, 0o600)
            except FileNotFoundError:
                os.makedirs(self._folder, 0o700, exist_ok=True)
                fd = os.open(path, flags, 0o600)
            try:
                offset = os.lseek(fd, 0, os.SEEK_END)
                while size < len(data):
                    size += os.write(fd, data[size:])
            finally:
                os.close(fd)
        except OSError as error:
            self.message = f"{OUTPUT_CUT}: {error.strerror}"
        return offset, size
