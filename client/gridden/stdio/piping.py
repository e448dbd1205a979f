"""Passes this command's standard input on to tasks or steps, at their pace. Each gets all of it."""

import errno
import os
import select
import stat
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from gridden import stdio
from gridden.console import Console
from gridden.job import Job
from gridden_core.errors import GriddenError
from gridden_core.limits import INPUT_CHUNK_BYTES

_GATHER_S = 0.005  # a pipe holds little, and each message costs a round trip
_CHECK_S = 5.0  # how often a sender with nothing to send looks whether its reader is still there


class Piping:
    def __init__(self, may_repeat: bool) -> None:
        """`may_repeat` says that several readers may want it, so that what has passed must be kept."""
        self._may_repeat = may_repeat
        # A file is read in place. That leaves it to a loop such as `while read ...; done < list`.
        self._file: int | None = 0 if stat.S_ISREG(os.fstat(0).st_mode) else None
        self._file_start = os.lseek(0, 0, os.SEEK_CUR) if self._file == 0 else 0
        self._latest, self._latest_start = b"", 0
        self._has_ended = self._file == 0
        self._news = threading.Condition()
        self._is_reading = False

    def whole(self) -> bytes | None:
        """All of it, if it is short and has ended already."""
        data = self._piece(0, 0)
        if self._file == 0:
            return None if self._piece(len(data or b""), 0) else data
        return data if self._has_ended else None

    def send_to_job(self, job: Job) -> None:
        def send_to_each() -> None:
            self._piece(0, None)
            for console in job.consoles():
                self.send_to(console, job.stop)

        self._in_thread(send_to_each, job.stop)

    def send_to(self, console: Console, stop: Callable[[], None]) -> None:
        def send() -> None:
            offset = 0
            while (data := self._piece(offset, _CHECK_S)) != b"":
                if data is None:
                    if self._may_repeat and not console.is_there():
                        return
                elif console.write(data):
                    offset += len(data)
                else:
                    return
            console.end_input()

        self._in_thread(send, stop)

    def _in_thread(self, work: Callable[[], None], stop: Callable[[], None]) -> None:
        def guarded() -> None:
            with suppress(GriddenError):  # the command meets the same
                try:
                    work()
                except OSError as error:
                    stdio.say(f"gridden: cannot pass standard input on ({error.strerror}); stopping")
                    stop()

        threading.Thread(target=guarded, daemon=True).start()

    def _piece(self, offset: int, timeout_s: float | None) -> bytes | None:
        """Empty at the end; None if nothing has come in this time."""
        with self._news:
            if not self._has_ended and offset == self._latest_start + len(self._latest):
                if self._is_reading:
                    self._news.wait(timeout_s)
                else:
                    self._read_more(timeout_s)
            if self._file != 0 and offset >= self._latest_start:
                return self._latest[offset - self._latest_start :] or (b"" if self._has_ended else None)
        if self._file is None:
            raise OSError(errno.ESPIPE, "an earlier attempt has had it")
        return os.pread(self._file, INPUT_CHUNK_BYTES, self._file_start + offset)

    def _read_more(self, timeout_s: float | None) -> None:
        """In place of the latest piece. Meanwhile those who are behind can go on."""
        self._is_reading = True
        self._news.release()
        try:
            data, has_ended = _gather(timeout_s)
        finally:
            self._news.acquire()
            self._is_reading = False
            self._news.notify_all()
        if data:
            if self._may_repeat and self._latest:
                self._keep(self._latest)
            self._latest, self._latest_start = data, self._latest_start + len(self._latest)
        self._has_ended = has_ended

    def _keep(self, data: bytes) -> None:
        if self._file is None:
            from tempfile import TemporaryFile

            with TemporaryFile() as file:
                self._file = os.dup(file.fileno())
        with open(self._file, "ab", closefd=False) as spool:
            spool.write(data)


def _gather(timeout_s: float | None) -> tuple[bytes, bool]:
    """What comes, and whether that was the end."""
    data, send_at = bytearray(), 0.0
    while len(data) < INPUT_CHUNK_BYTES and select.select([0], [], [], timeout_s)[0]:
        if not (more := os.read(0, INPUT_CHUNK_BYTES - len(data))):
            return bytes(data), True
        data += more
        send_at = send_at or time.monotonic() + _GATHER_S
        timeout_s = max(send_at - time.monotonic(), 0)
    return bytes(data), False
