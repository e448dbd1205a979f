"""Catches a task's output. A short task's goes to the end of its job's pack, which saves creating two files."""

import contextlib
import os
import select
from dataclasses import dataclass, field

from gridden_agent import output
from gridden_core.records import Span
from gridden_core.units import format_size

_BUFFER_BYTES = 1 << 16
_SILENT = Span(0, 0, 0)


@dataclass(slots=True)
class _Stream:
    name: str
    read_fd: int
    write_fd: int  # kept open, so that the allocation's next task can use the same pipe
    buffer: bytearray = field(default_factory=bytearray)
    written: int = 0
    cut: bool = False


class Capture:
    def __init__(self, uid: int, cap_bytes: int) -> None:
        self._cap = cap_bytes
        self.out, self.err = _Stream("out", *os.pipe()), _Stream("err", *os.pipe())
        self.streams = {self.out.read_fd: self.out, self.err.read_fd: self.err}
        self.write_fds = self.out.write_fd, self.err.write_fd
        self._poll = select.poll()
        for fd in self.streams:
            os.set_blocking(fd, False)
            self._poll.register(fd, select.POLLIN)
            if uid != os.getuid():
                os.fchown(fd, uid, -1)  # or the task could not open /dev/stdout
        self.begin("", 0, 0)

    def is_written_by(self, pid: int) -> bool:
        with contextlib.suppress(OSError):
            theirs = [os.stat(f"/proc/{pid}/fd/{fd}") for fd in (1, 2)]
            return any(os.path.samestat(one, os.fstat(fd)) for one in theirs for fd in self.streams)
        return False

    def begin(self, folder: str, index: int, attempt: int) -> None:
        self._folder, self._index, self._attempt = folder, index, attempt
        self._own_files = False
        self.message = ""

    def read(self, fd: int) -> None:
        stream = self.streams[fd]
        try:
            data = os.read(fd, _BUFFER_BYTES)
        except BlockingIOError:  # the task has read its own pipe
            return
        if stream.cut:
            return
        room = self._cap - stream.written - len(stream.buffer)
        stream.buffer += data[:room]
        if len(data) > room:
            self._cut(stream, f"output was cut at {format_size(self._cap / 2**20)}")
            stream.buffer += f"\n[gridden: {self.message}]\n".encode()
        if self._own_files or len(stream.buffer) >= _BUFFER_BYTES:
            self.spill()

    def spill(self) -> None:
        """From now on write straight to the attempt's own files, where it can be followed."""
        for stream in (self.out, self.err):
            if stream.buffer:
                name = output.file_name(self._index, self._attempt, stream.name)
                stream.written += self._append(name, stream, stream.buffer, fresh=not stream.written)[1]
                stream.buffer.clear()
        self._own_files = True

    def finish(self) -> Span:
        """Call when the task's last process has ended."""
        for _ in range(32):  # more than a pipe holds, but bounded in case a stranger writes to it
            if not (readable := self._poll.poll(0)):
                break
            for fd, _ in readable:
                self.read(fd)
        out, err = self.out, self.err
        if out.written or err.written:
            span = Span(out.written, err.written, None)
        elif out.buffer or err.buffer:
            offset, size = self._append(output.PACK, out, out.buffer + err.buffer)
            span = Span(min(size, len(out.buffer)), max(size - len(out.buffer), 0), offset)
        else:
            span = _SILENT
        for stream in (out, err):
            stream.buffer.clear()
            stream.written, stream.cut = 0, False
        return span

    def close(self) -> None:
        for stream in (self.out, self.err):
            os.close(stream.read_fd)
            os.close(stream.write_fd)

    def _append(self, name: str, stream: _Stream, data: bytearray, fresh: bool = False) -> tuple[int, int]:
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
            self._cut(stream, f"output was cut: {error.strerror}")
        return offset, size

    def _cut(self, stream: _Stream, message: str) -> None:
        stream.cut, self.message = True, message
