"""Passes this command's standard input on to a job's tasks, at their pace. Each attempt gets all of it."""

import os
import select
import stat
import threading
import time

from gridden.cli import show
from gridden.job import Job
from gridden_core.errors import GriddenError
from gridden_core.limits import INPUT_CHUNK_BYTES

_PIECES_IN_TURN = 16  # to one attempt, before the next has its turn
_GATHER_S = 0.005  # a pipe holds little, and each message costs a round trip
_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 0.002, 0.5

Attempt = tuple[int, int]  # index, number


class Piping:
    def __init__(self, may_repeat: bool) -> None:
        """`may_repeat` says that several attempts may want it, so that what has passed must be kept."""
        self._may_repeat = may_repeat
        # A file is read in place. That leaves it to a loop such as `while read ...; done < list`.
        self._file: int | None = 0 if stat.S_ISREG(os.fstat(0).st_mode) else None
        self._file_start = os.lseek(0, 0, os.SEEK_CUR) if self._file == 0 else 0
        self._latest, self._latest_start = b"", 0
        self._has_ended = self._file == 0

    def whole(self) -> bytes | None:
        """All of it, if it is short and has ended already."""
        if self._file is not None:
            data = self._piece(0) or b""
            return None if self._piece(len(data)) else data
        self._read(0)
        return self._latest if self._has_ended else None

    def start(self, job: Job) -> None:
        threading.Thread(target=self._send_or_stop, args=(job,), daemon=True).start()

    def _send_or_stop(self, job: Job) -> None:
        try:
            self._send(job)
        except OSError as error:
            show.say(f"gridden: cannot pass standard input on ({error.strerror}); stopping {job.id}")
            job.stop()
        except GriddenError:
            pass  # the command meets the same

    def _send(self, job: Job) -> None:
        offsets: dict[Attempt, int | None] = {}  # None once it has had the end
        pause_s = _SHORTEST_PAUSE_S
        while self._may_repeat or None not in offsets.values():
            if not (self._has_ended or self._latest or self._latest_start):
                self._read(None)
            before = {attempt: offsets.get(attempt, 0) for attempt in job.running_attempts()}
            after = {it: None if at is None else self._push(job, it, at) for it, at in before.items()}
            offsets |= after
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S) if after == before else _SHORTEST_PAUSE_S
            if not self._has_ended and self._latest_start + len(self._latest) in after.values():
                self._read(_LONGEST_PAUSE_S)
            elif after == before:
                time.sleep(pause_s)

    def _push(self, job: Job, attempt: Attempt, offset: int) -> int | None:
        for _ in range(_PIECES_IN_TURN):
            data = self._piece(offset)
            if data is None or not job.send_input(*attempt, offset, data):
                break
            if not data:
                return None
            offset += len(data)
        return offset

    def _piece(self, offset: int) -> bytes | None:
        """Empty at the end; None if it has yet to be read."""
        if self._file is not None and (self._file == 0 or offset < self._latest_start):
            return os.pread(self._file, INPUT_CHUNK_BYTES, self._file_start + offset)
        return self._latest[offset - self._latest_start :] or (b"" if self._has_ended else None)

    def _read(self, timeout_s: float | None) -> None:
        """What has come, in place of the latest piece."""
        data, send_at = bytearray(), 0.0
        while len(data) < INPUT_CHUNK_BYTES and select.select([0], [], [], timeout_s)[0]:
            if not (more := os.read(0, INPUT_CHUNK_BYTES - len(data))):
                self._has_ended = True
                break
            data += more
            send_at = send_at or time.monotonic() + _GATHER_S
            timeout_s = max(send_at - time.monotonic(), 0)
        if data:
            if self._may_repeat and self._latest:
                self._keep(self._latest)
            self._latest, self._latest_start = bytes(data), self._latest_start + len(self._latest)

    def _keep(self, data: bytes) -> None:
        if self._file is None:
            from tempfile import TemporaryFile

            with TemporaryFile() as file:
                self._file = os.dup(file.fileno())
        with open(self._file, "ab", closefd=False) as spool:
            spool.write(data)
