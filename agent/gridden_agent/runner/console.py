"""The runner's end of the streams of a process that a client drives. Output is kept until the client has it."""

import fcntl
import os
import struct
import termios
from dataclasses import dataclass, field
from functools import partial

from gridden_agent.runner.feed import Answer, Feed
from gridden_agent.runner.poller import Poller
from gridden_core import limits
from gridden_core.consoles import Give, Reply, Take
from gridden_core.jobs import Window

_READ_BYTES = 1 << 16
_TERMINAL_BYTES = 1 << 16  # little, so that a flood ends soon after Ctrl-C
_IUTF8, _END_OF_FILE = 0o40000, b"\x04"


@dataclass(slots=True)
class _Outlet:
    fd: int
    room: int  # when it holds so much, it is not read, and the process has to wait
    buffer: bytearray = field(default_factory=bytearray)
    start: int = 0  # the offset of the buffer in the stream
    is_open: bool = True


class Console:
    """Each `open_` method returns the process's end, which the caller closes."""

    def __init__(self, poller: Poller) -> None:
        self._poller = poller
        self._feed: Feed | None = None
        self._outlets: list[_Outlet] = []
        self._terminal: int | None = None
        self._taker: Answer | None = None
        self.ending: tuple[str, str] | None = None
        self.silent_s = 0.0  # since its client was last heard

    @property
    def has_output(self) -> bool:
        return bool(self._outlets or self.ending)

    def open_input(self) -> int:
        theirs, ours = os.pipe()
        self._feed = Feed(self._poller, ours)
        return theirs

    def open_output(self) -> int:
        """Call for standard output, and then for standard error."""
        ours, theirs = os.pipe()
        self._add_outlet(ours, 2 * limits.OUTPUT_CHUNK_BYTES)
        return theirs

    def open_terminal(self, window: Window) -> int:
        self._terminal, theirs = os.openpty()
        self._add_outlet(self._terminal, _TERMINAL_BYTES)
        try:
            self._feed = Feed(self._poller, os.dup(self._terminal), _END_OF_FILE)
            os.fchmod(theirs, 0o600)  # or `write` and `wall` could print on it
            modes = termios.tcgetattr(theirs)
            modes[0] |= _IUTF8
            termios.tcsetattr(theirs, termios.TCSANOW, modes)
            self.resize(window)
        except OSError:
            os.close(theirs)
            raise
        return theirs

    def resize(self, window: Window) -> None:
        if self._terminal is not None:
            fcntl.ioctl(self._terminal, termios.TIOCSWINSZ, struct.pack("4H", *window, 0, 0))

    def give(self, piece: Give, answer: Answer) -> None:
        if self._feed:
            self._feed.give(piece, answer)
        else:
            answer(Reply("gone"))

    def take(self, call: Take, answer: Answer) -> None:
        for outlet, offset in zip(self._outlets, (call.out_offset, call.err_offset), strict=False):
            if not outlet.start <= offset <= outlet.start + len(outlet.buffer):
                answer(Reply("gone"))  # another client has had it
                return
            del outlet.buffer[: offset - outlet.start]
            outlet.start = offset
            self._listen(outlet)
        self._taker = answer
        self._tell_taker()

    def finish(self, result: str, message: str) -> None:
        """Call when the last of its processes has ended."""
        for outlet in self._outlets:
            for _ in range(32):  # more than a pipe holds, but bounded in case a stranger writes to it
                if not self._read(outlet):
                    break
        self.ending = result, message
        self.close()
        self._tell_taker()

    def hang_up(self) -> None:
        """Nobody will take its output. Input from a pipe stays open, lest a part of it pass for the whole."""
        if self._terminal is not None:
            self.close()
        self._close_outlets()
        if self._taker:
            self._taker(Reply("gone"))
        self._taker = None

    def close(self) -> None:
        """What has been read can still be taken."""
        if self._feed:
            self._feed.close()
        self._close_outlets()

    def _close_outlets(self) -> None:
        for outlet in self._outlets:
            if outlet.fd >= 0:
                self._poller.forget(outlet.fd)
                os.close(outlet.fd)
            outlet.fd, outlet.is_open = -1, False
        self._terminal = None

    def _add_outlet(self, fd: int, room: int) -> None:
        os.set_blocking(fd, False)
        self._outlets.append(outlet := _Outlet(fd, room))
        self._listen(outlet)

    def _listen(self, outlet: _Outlet) -> None:
        if outlet.is_open and len(outlet.buffer) < outlet.room:
            self._poller.watch(outlet.fd, partial(self._hear, outlet))
        else:
            self._poller.forget(outlet.fd)

    def _hear(self, outlet: _Outlet) -> None:
        self._read(outlet)
        if not outlet.is_open or len(outlet.buffer) >= outlet.room:
            self._listen(outlet)
        self._tell_taker()

    def _read(self, outlet: _Outlet) -> int:
        try:
            data = os.read(outlet.fd, _READ_BYTES) if outlet.is_open else b""
        except BlockingIOError:
            return 0
        except OSError:  # a terminal's way to say that nobody has it open
            data = b""
        outlet.buffer += data
        outlet.is_open = bool(data)
        return len(data)

    def _tell_taker(self) -> None:
        buffers = [outlet.buffer for outlet in self._outlets]
        if self._taker and (self.ending or any(buffers)):
            answer, self._taker = self._taker, None
            out, err, *_ = (bytes(it[: limits.OUTPUT_CHUNK_BYTES]) for it in (*buffers, b"", b""))
            answer(Reply("done", out, err, self.ending if len(out + err) == sum(map(len, buffers)) else None))
