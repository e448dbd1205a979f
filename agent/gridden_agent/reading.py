"""Reads output for clients. A read that follows a task is answered when its files have grown, and not before."""

import contextlib
import os
import stat
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import msgspec

from gridden_agent import output
from gridden_agent.inotify import Inotify
from gridden_agent.output import Extent
from gridden_core.orders import Chunks, Read
from gridden_core.requests import Chunk, Piece, file_name

_MOST_WAITING = 20_000
_UNWATCHED_S = 0.2  # for a read whose files the kernel will not watch
_MISSING = Chunk(b"", None)

Rights = Callable[[], AbstractContextManager[object]]


@dataclass(eq=False)
class _Waiting:
    order: Read
    until: float


class Reading:
    def __init__(self, state: Path, as_owner: Rights | None = None) -> None:
        """Without `as_owner`, in which a user's own files are opened, those count as missing."""
        self._root, self._as_owner = output.root(state), as_owner
        self._waiting: dict[_Waiting, None] = {}
        self._inotify = Inotify[_Waiting]()
        self.fd = self._inotify.fd  # call `news` when it is readable, and at `due`
        self.due = float("inf")

    def ask(self, order: Read, now: float) -> list[Chunks]:
        answer = Chunks(order.ticket, self._read(order))
        if not order.wait_s or _has_data(answer) or len(self._waiting) >= _MOST_WAITING:
            return [answer]
        self._waiting[waiting := _Waiting(order, now + order.wait_s)] = None
        return self._look([waiting], now)

    def news(self, now: float) -> list[Chunks]:
        woken = self._inotify.take()
        if now >= self.due:
            woken |= {it for it in self._waiting if now >= it.until}
            self.due = min((it.until for it in self._waiting if it not in woken), default=float("inf"))
        return self._look(list(woken), now)

    def _look(self, some: list[_Waiting], now: float) -> list[Chunks]:
        """It watches first and reads then, so that nothing slips between."""
        answers = []
        for waiting in some:
            try:
                self._watch(waiting)
            except OSError:
                waiting.until = min(waiting.until, now + _UNWATCHED_S)
            answer = Chunks(waiting.order.ticket, self._read(waiting.order))
            if _has_data(answer) or now >= waiting.until:
                self._inotify.forget(waiting)
                del self._waiting[waiting]
                answers.append(answer)
            else:
                self.due = min(self.due, waiting.until)
        return answers

    def _watch(self, waiting: _Waiting) -> None:
        for piece in waiting.order.pieces:
            path = self._root / waiting.order.folder / file_name(piece.file)
            self._inotify.watch(path, waiting)
            if self._as_owner:
                self._inotify.watch(path.with_name(output.extent_name(path.name)), waiting)
                if extent := _extent(path):
                    with self._as_owner():
                        self._inotify.watch(Path(os.fsdecode(extent.path)), waiting)

    def _read(self, order: Read) -> list[Chunk]:
        chunks = []
        for file, group in groupby(order.pieces, key=lambda piece: piece.file):
            path, pieces = self._root / order.folder / file_name(file), list(group)
            try:
                if self._as_owner and file and (extent := _extent(path)):
                    with self._as_owner():
                        chunks += _read_extent(extent, pieces)
                else:
                    chunks += _read_extent(Extent(bytes(path), 0), pieces)
            except OSError:
                chunks += [_MISSING] * len(pieces)
        return chunks


def _has_data(answer: Chunks) -> bool:
    return any(chunk.data for chunk in answer.chunks)


def _extent(path: Path) -> Extent | None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.msgpack.decode(path.with_name(output.extent_name(path.name)).read_bytes(), type=Extent)
    return None


def _read_extent(extent: Extent, pieces: list[Piece]) -> list[Chunk]:
    with open(os.open(extent.path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb", 0) as file:
        fd, found, tail = file.fileno(), os.fstat(file.fileno()), extent.tail
        size = max(found.st_size - extent.start, 0) if extent.size is None else extent.size
        if not stat.S_ISREG(found.st_mode) or output.is_in_proc(fd):
            raise PermissionError
        if tail and os.pread(fd, len(tail), extent.start + size - len(tail)) != tail:
            raise FileNotFoundError
        return [
            Chunk(os.pread(fd, max(min(it.length, size - it.offset), 0), extent.start + it.offset), size)
            for it in pieces
        ]
