"""Puts the output of several tasks or steps in the order in which this command shows it."""

import queue
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from gridden.job import Job

Pieces = Iterable[tuple[Literal["out", "err"], bytes]]

_LINE_BYTES = 1 << 16
_MOST_TASKS = 256  # that are followed at once


def follow(job: Job, streams: Sequence[Literal["out", "err"]], tail: int | None = None) -> Pieces:
    """In index order; but a person at a terminal sees the tasks of a gang or a service side by side."""
    info = job.info() if sys.stdout.isatty() else None
    if info and info.kind in ("gang", "service") and (count := sum(info.counts.values())) <= _MOST_TASKS:
        return side_by_side([job.stream(index + 1, streams, True, tail) for index in range(count)])
    return job.stream(None, streams, True, tail)


def side_by_side(sources: Sequence[Pieces]) -> Pieces:
    """As it comes, in whole lines. A progress bar's carriage return counts as the end of one."""
    pieces = queue.Queue[tuple[Literal["out", "err"], bytes] | Exception | None](len(sources))

    def copy(source: Pieces) -> None:
        try:
            for piece in in_lines(source):
                pieces.put(piece)
            pieces.put(None)
        except Exception as error:
            pieces.put(error)

    for source in sources:
        threading.Thread(target=copy, args=(source,), daemon=True).start()
    for _ in sources:
        while (piece := pieces.get()) is not None:
            if isinstance(piece, Exception):
                raise piece
            yield piece


def in_lines(source: Pieces) -> Iterator[tuple[Literal["out", "err"], bytes]]:
    held: dict[Literal["out", "err"], bytes] = {"out": b"", "err": b""}
    for stream, more in source:
        data = held[stream] + more
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        end = len(data) if len(data) - end > _LINE_BYTES else end
        held[stream] = data[end:]
        yield stream, data[:end]
    yield from held.items()
