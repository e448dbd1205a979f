"""Standard input that does not come from a file of the owner's."""

import os
import tempfile
from pathlib import Path

from gridden_agent.runner.poller import WRITE, Poller
from gridden_core import limits


def stored(data: bytes, state: Path) -> int:
    """A descriptor that reads this."""
    with tempfile.TemporaryFile(dir=state) as file:
        file.write(data)
        file.seek(0)
        return os.dup(file.fileno())


class Feed:
    """Input that arrives while the task runs. It holds little, so its sender goes at the task's pace."""

    def __init__(self, poller: Poller) -> None:
        self._poller = poller
        self.tasks_end, fd = os.pipe()
        os.set_blocking(fd, False)
        self._fd: int | None = fd
        self._buffer = bytearray()
        self._received, self._is_whole = 0, False

    def take(self, offset: int, data: bytes) -> bool:
        """No data is the end. What was taken before is passed over."""
        if self._is_whole or (data and offset + len(data) <= self._received):
            return True
        if offset > self._received or (data and len(self._buffer) > limits.INPUT_CHUNK_BYTES):
            return False
        self._buffer += data[self._received - offset :]
        self._received, self._is_whole = offset + len(data), not data
        if self._fd is not None:
            self._poller.watch(self._fd, self._write, WRITE)
        return True

    def close(self) -> None:
        if self._fd is not None:
            self._poller.forget(self._fd)
            os.close(self._fd)
        self._fd = None

    def _write(self) -> None:
        assert self._fd is not None
        try:
            del self._buffer[: os.write(self._fd, self._buffer)]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self.close()
            return
        if not self._buffer and self._is_whole:
            self.close()
        elif not self._buffer:
            self._poller.forget(self._fd)
