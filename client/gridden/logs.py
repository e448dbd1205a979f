"""Pulls output from the machines that hold it, a bounded piece at a time."""

import sys
import time
from collections.abc import Iterator
from typing import Literal, NamedTuple

from gridden.connection import Connection
from gridden_core import limits
from gridden_core.errors import GriddenError, NotFound, Unreachable
from gridden_core.jobs import ENDED, job_id
from gridden_core.records import JobInfo, Span, TaskInfo
from gridden_core.requests import PARKED_S, Chunk, ListTasks, Piece, ReadOutput, Wait

Stream = Literal["out", "err"]

PAGE_PAUSE_S = 0.1  # between two listings of an array that is followed
READ_PAUSE_S = 0.01  # between two short pieces
AGENT_PATIENCE_S = 4.0  # an agent takes a moment to come back after a restart of the master

_CHUNK = limits.OUTPUT_CHUNK_BYTES


class _Wanted(NamedTuple):
    machine: str
    stream: Stream
    piece: Piece
    last_lines: bytes  # what there is to show if the machine does not answer

    @property
    def is_at_hand(self) -> bool:
        """The last lines are all of it. They are text, so not if a byte of it was none."""
        return len(self.last_lines) == self.piece.length and "\ufffd".encode() not in self.last_lines


class Reader:
    def __init__(
        self,
        connection: Connection,
        job: int,
        streams: list[Stream],
        follow: bool,
        tail: int | None,
        tail_bytes: int | None,
        attempt: int | None,
    ) -> None:
        self._attempt, self._has_attempt = attempt, attempt is None
        self._connection, self._job, self._streams = connection, job, streams
        self._follow, self._tail, self._tail_bytes = follow, tail, tail_bytes or sys.maxsize
        self._missing: dict[str, GriddenError] = {}  # by machine
        self._complaint: GriddenError | None = None

    def read(self, index: int | None) -> Iterator[tuple[Stream, bytes]]:
        """In index order. Output that cannot be reached is reported after all the rest has been given."""
        self._connection.tell(ReadOutput(self._job, "", []), self._follow)  # refused here if it is another's
        start = index or 0
        while page := self._tasks(start, 1000 if index is None else 1):
            if index not in (None, page[0].index):
                break
            batch: list[_Wanted] = []
            room, listed = _CHUNK, time.monotonic()
            for task in page:
                start, size = task.index + 1, sum(task.output[:2]) if task.output else 0
                quick = task.state in ENDED and (task.output or not task.machine) and size <= _CHUNK
                if not quick or size > room:
                    yield from self._fetch_all(batch)
                    batch, room = [], _CHUNK
                if quick:
                    batch += [w for stream in self._streams if (w := _wanted(task, stream, 0, _CHUNK))]
                    room -= size
                    continue
                yield from self._one(task)
                if self._follow and task.state not in ENDED:
                    if task is not page[-1] and (left_s := listed + PAGE_PAUSE_S - time.monotonic()) > 0:
                        self._connection.ask(Wait([self._job], left_s), list[JobInfo], patient=True)
                    break  # the rest of the page is out of date
            yield from self._fetch_all(batch)
            if index is not None:
                index = None
                break
        if index is not None:
            raise NotFound(f"{job_id(self._job)} has no task {index}")
        if not self._has_attempt:
            raise NotFound(
                f"{job_id(self._job)} has had no attempt {self._attempt}; `gridden job` lists them"
            )
        if self._complaint:
            raise self._complaint

    def _tasks(self, start: int, limit: int) -> list[TaskInfo]:
        return [_as_in(self._attempt, task) for task in self._list(start, limit, self._attempt)]

    def _list(
        self, start: int, limit: int, attempt: int | None, unless: tuple[str, int] | None = None
    ) -> list[TaskInfo]:
        request = ListTasks(
            self._job, start, limit, attempts=attempt is not None, attempt=attempt, unless=unless
        )
        tasks = self._connection.ask(request, list[TaskInfo], PARKED_S if unless else 0, patient=self._follow)
        self._has_attempt |= any(task.attempts for task in tasks)
        return tasks

    def _one(self, task: TaskInfo) -> Iterator[tuple[Stream, bytes]]:
        """A task that is large or has not ended. Nothing is polled: each request waits for its news."""
        offsets = {stream: self._tail_offset(task, stream) for stream in self._streams}
        given = set[Stream]()
        while True:
            is_awaited = self._follow and task.state == "running" and task.machine and not task.output
            for stream, data in (self._await if is_awaited else self._rest)(task, offsets):
                given.add(stream)
                yield stream, data
            if task.state in ENDED:
                unread = (stream for stream in self._streams if stream not in given)
                yield from (
                    (stream, data) for stream in unread if (data := self._cut(_last_lines(task, stream)))
                )
            if task.state in ENDED or not self._follow:
                return
            if self._missing.pop(task.machine or "", None) is self._complaint:
                self._complaint = None
            last, task = task, self._changed(task, wait=not is_awaited)
            ended_meanwhile = () if self._attempt else range(last.attempt, task.attempt)
            for number in ended_meanwhile:
                if number:
                    yield from self._rest(_as_in(number, self._list(task.index, 1, number)[0]), offsets)
                offsets, given = dict.fromkeys(self._streams, 0), set()

    def _changed(self, task: TaskInfo, wait: bool) -> TaskInfo:
        (now,) = self._list(task.index, 1, self._attempt)
        if wait and _as_in(self._attempt, now) == task:
            (now,) = self._list(task.index, 1, self._attempt, unless=(now.state, now.attempt))
        return _as_in(self._attempt, now)

    def _rest(self, task: TaskInfo, offsets: dict[Stream, int]) -> Iterator[tuple[Stream, bytes]]:
        """What there is now."""
        for stream in self._streams:
            while data := self._fetch(task, stream, offsets[stream], _CHUNK).data:
                offsets[stream] += len(data)
                yield stream, data
                if len(data) < _CHUNK:
                    break

    def _await(self, task: TaskInfo, offsets: dict[Stream, int]) -> Iterator[tuple[Stream, bytes]]:
        """What a running attempt prints, until it has moved or has been silent for long."""
        length = _CHUNK // len(offsets)
        while True:
            pieces = [Piece((task.index, task.attempt, it), offset, length) for it, offset in offsets.items()]
            request = ReadOutput(self._job, task.machine or "", pieces, follow=True)
            chunks = self._connection.ask(request, list[Chunk], PARKED_S, patient=True)
            for stream, chunk in zip(self._streams, chunks, strict=True):
                if chunk.data:
                    offsets[stream] += len(chunk.data)
                    yield stream, chunk.data
            if not (size := max(len(chunk.data) for chunk in chunks)):
                return
            if size < _CHUNK // 64:
                time.sleep(READ_PAUSE_S)

    def _tail_offset(self, task: TaskInfo, stream: Stream) -> int:
        if self._tail is None:
            return 0
        end = _size(task.output, stream) if task.output else self._fetch(task, stream, 0, 1).file_bytes or 0
        if not self._tail:
            return end
        earliest = max(end - self._tail_bytes, 0)
        lines, end = self._tail, end - 1  # the last byte begins no line
        while end > earliest:
            start = max(end - _CHUNK, earliest)
            data = self._fetch(task, stream, start, end - start).data
            if (found := data.count(b"\n")) >= lines:
                return start + len(data.rsplit(b"\n", lines)[0]) + 1
            lines, end = lines - found, start
        return earliest

    def _fetch(self, task: TaskInfo, stream: Stream, offset: int, length: int) -> Chunk:
        wanted = _wanted(task, stream, offset, length)
        return self._ask([wanted], task.output is not None)[0] if wanted else Chunk(b"", 0)

    def _fetch_all(self, batch: list[_Wanted]) -> Iterator[tuple[Stream, bytes]]:
        by_machine: dict[str, list[_Wanted]] = {}
        for wanted in batch:
            if not wanted.is_at_hand:
                by_machine.setdefault(wanted.machine, []).append(wanted)
        chunks = {machine: iter(self._ask(its, True)) for machine, its in by_machine.items()}
        for wanted in batch:
            data = b"" if wanted.is_at_hand else next(chunks[wanted.machine]).data
            yield wanted.stream, self._cut(data or wanted.last_lines)

    def _cut(self, data: bytes) -> bytes:
        if self._tail is None:
            return data
        if data[:-1].count(b"\n") >= self._tail:
            data = data[len(data[:-1].rsplit(b"\n", self._tail)[0]) + 1 :]
        return data[-self._tail_bytes :]

    def _ask(self, wanted: list[_Wanted], expected: bool) -> list[Chunk]:
        """They are all on one machine."""
        machine, pieces = wanted[0].machine, [it.piece for it in wanted]
        give_up = time.monotonic() + AGENT_PATIENCE_S * (3 if self._follow else 1)
        while machine not in self._missing:
            try:
                request = ReadOutput(self._job, machine, pieces)
                chunks = self._connection.ask(request, list[Chunk], parked_s=5, patient=self._follow)
            except GriddenError as error:
                if not isinstance(error, Unreachable) or time.monotonic() > give_up:
                    note = (
                        "; of a failure, the last lines are shown"
                        if any(it.last_lines for it in wanted)
                        else ""
                    )
                    self._missing[machine] = self._complaint = type(error)(f"{error}{note}")
                time.sleep(PAGE_PAUSE_S)
                continue
            if expected and any(len(c.data) < p.length for c, p in zip(chunks, pieces, strict=True)):
                self._complaint = GriddenError(
                    f"some of the output is no longer on {machine}, or has been written over"
                )
            return chunks
        return [Chunk(b"", None)] * len(pieces)


def _as_in(attempt: int | None, task: TaskInfo) -> TaskInfo:
    """As if this attempt, which alone is listed, were its last; or as if it had not run, if it has had no such."""
    if attempt is None:
        return task
    if not task.attempts:
        return TaskInfo(task.id, task.index, task.state)
    (it,) = task.attempts
    state = "running" if it.result is None else ENDED[0]
    return TaskInfo(
        task.id,
        task.index,
        state,
        machine=it.machine,
        attempt=it.attempt,
        output=it.output,
        last_lines=it.last_lines,
    )


def _last_lines(task: TaskInfo, stream: Stream) -> bytes:
    lines = task.last_lines
    return (lines.stdout if stream == "out" else lines.stderr).encode() if lines else b""


def _size(span: Span, stream: Stream) -> int:
    return span.stdout_bytes if stream == "out" else span.stderr_bytes


def _wanted(task: TaskInfo, stream: Stream, offset: int, length: int) -> _Wanted | None:
    span, piece = task.output, Piece((task.index, task.attempt, stream), offset, length)
    if span:
        piece.length = min(length, _size(span, stream) - offset)
        if span.offset is not None:
            piece.file, piece.offset = (
                None,
                span.offset + offset + (span.stdout_bytes if stream == "err" else 0),
            )
    return (
        _Wanted(task.machine, stream, piece, _last_lines(task, stream))
        if task.machine and piece.length > 0
        else None
    )
