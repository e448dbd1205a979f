"""Standard input that does not come from a file of the owner's."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from gridden_agent.runner.poller import WRITE, Poller
from gridden_core import limits
from gridden_core.consoles import Give, Reply

Answer = Callable[[Reply], None]


def stored(data: bytes, state: Path) -> int:
    """A descriptor that reads this."""
    with tempfile.TemporaryFile(dir=state) as file:
        file.write(data)
        file.seek(0)
        return os.dup(file.fileno())


class Feed:
    """Input that arrives while the task runs. It holds little, so its sender goes at the task's pace."""

    def __init__(self, poller: Poller, fd: int, end_mark: bytes = b"") -> None:
        """It takes the descriptor over. A terminal has no end, but a key that stands for one."""
        os.set_blocking(fd, False)
        self._poller, self._end_mark = poller, end_mark
        self._fd: int | None = fd
        self._buffer = bytearray()
        self._received, self._is_whole = 0, False
        self._in_a_line = False  # then the key only sends that off, and is needed twice
        self._waiting: tuple[Give, Answer] | None = None

    def give(self, piece: Give, answer: Answer) -> None:
        """What was taken before is passed over."""
        if self._is_whole or (piece.data and piece.offset + len(piece.data) <= self._received):
            answer(Reply())
        elif self._fd is None or piece.offset > self._received:
            answer(Reply("gone"))
        elif len(self._buffer) > limits.INPUT_CHUNK_BYTES:
            self._waiting = piece, answer
        else:
            end = self._end_mark * (2 if self._in_a_line else 1)
            self._buffer += piece.data[self._received - piece.offset :] or end
            self._in_a_line = not piece.data.endswith(b"\n")
            self._received, self._is_whole = piece.offset + len(piece.data), not piece.data
            answer(Reply())
            self._write()

    def close(self) -> None:
        if self._fd is not None:
            self._poller.forget(self._fd)
            os.close(self._fd)
        self._fd, self._buffer = None, bytearray()
        self._go_on()

    def _write(self) -> None:
        assert self._fd is not None
        try:
            del self._buffer[: os.write(self._fd, self._buffer)]
        except BlockingIOError:
            pass
        except OSError:  # nobody reads any more
            self.close()
            return
        if self._buffer:
            self._poller.watch(self._fd, self._write, WRITE)
        elif self._is_whole:
            self.close()
        else:
            self._poller.forget(self._fd)
        self._go_on()

    def _go_on(self) -> None:
        if self._waiting and len(self._buffer) <= limits.INPUT_CHUNK_BYTES:
            (piece, answer), self._waiting = self._waiting, None
            self.give(piece, answer)
