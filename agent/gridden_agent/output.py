"""Where output lies on its machine, and exporting and deleting it."""

import contextlib
import os
import shutil
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from gridden_core import limits
from gridden_core.jobs import job_of_folder
from gridden_core.orders import Export, Keep

_EXPORT_BYTES, _EXPORT_FILES = 4 * limits.MIB, 2000  # in one message
_WEIGHING_S = 0.2


def root(state: Path) -> Path:
    return state / "output"


class Extent(Struct, array_like=True, frozen=True):
    """Where one stream of an attempt lies in a file of its owner's. It is kept in place of the stream's own file."""

    path: bytes
    start: int
    size: int | None = None  # once the attempt has ended
    tail: bytes = b""  # its last bytes, which tell whether the file has been written anew since


def extent_name(name: str) -> str:
    return f"{name}.at"


def is_in_proc(fd: int) -> bool:
    """A process may always use its own corner of /proc, which in ours would give the agent's secrets away."""
    return os.fstat(fd).st_dev == os.stat("/proc/self").st_dev


def export(state: Path, order: Export) -> list[tuple[str, str, int, bytes]]:
    pieces, size = [], 0
    for piece in _pieces_from(state, order):
        pieces.append(piece)
        if (size := size + len(piece[3])) >= _EXPORT_BYTES or len(pieces) == _EXPORT_FILES:
            break
    return pieces


def _pieces_from(state: Path, order: Export) -> Iterator[tuple[str, str, int, bytes]]:
    for folder in _names(root(state)):
        if folder.startswith(f"{order.cluster}-") and folder >= order.start[0]:
            for name in (name for name in _names(root(state) / folder) if (folder, name) >= order.start[:2]):
                offset = order.start[2] if (folder, name) == order.start[:2] else 0
                with contextlib.suppress(FileNotFoundError), open(root(state) / folder / name, "rb") as file:
                    while data := os.pread(file.fileno(), limits.OUTPUT_CHUNK_BYTES, offset):
                        yield folder, name, offset, data
                        offset += len(data)


def _names(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except FileNotFoundError:
        return []


def largest_job(state: Path) -> int | None:
    """The one with the most output, among as many of the latest as can be weighed in a moment."""
    sizes, deadline = Counter[int](), time.monotonic() + _WEIGHING_S
    with contextlib.suppress(OSError):
        for folder in sorted(_names(root(state)), key=job_of_folder, reverse=True):
            for file in os.scandir(root(state) / folder):
                sizes[job_of_folder(folder)] += file.stat().st_size
                if time.monotonic() > deadline:
                    raise TimeoutError
    return max(sizes, key=sizes.__getitem__, default=None)


def prune(state: Path, order: Keep) -> None:
    for folder in root(state).glob(f"{order.cluster}-*"):
        job = job_of_folder(folder.name)
        at = bisect_right(order.jobs, job, key=lambda kept: kept[0]) - 1
        kept = at >= 0 and job in range(order.jobs[at][0], order.jobs[at][1] + 1, order.jobs[at][2])
        if job <= order.newest and not kept:
            shutil.rmtree(folder, ignore_errors=True)
