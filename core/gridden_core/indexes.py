"""The indexes of a job's tasks: rising ranges, so that a million cost as little as ten."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from operator import itemgetter

from gridden_core import limits
from gridden_core.errors import BadInput

Ranges = list[tuple[int, int, int]]  # first, last, step

LARGEST = 10**15


def parse(text: str) -> Ranges:
    """From `1-100` or `0-99:5,200`, in any order. An index given twice counts once."""
    ranges = []
    for piece in text.replace(" ", "").split(","):
        match = re.fullmatch(r"(\d{1,15})(?:-(\d{1,15})(?::(\d{1,15}))?)?", piece)
        if not match:
            raise BadInput(f"{piece!r} is not a range of indexes; write it like 1-100 or 0-99:5,200")
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if last < first or not step:
            raise BadInput(f"the range {piece} is empty; it must rise, by a step of at least 1")
        ranges.append((first, last, step))
    check_size(size(ranges))
    ranges.sort()
    return ranges if rising(ranges) else compress(sorted(set(walk(ranges))))


def of(given: str | Iterable[int]) -> Ranges:
    if isinstance(given, range) and given and given.step > 0:
        return [(given.start, given[-1], given.step)]
    return parse(given) if isinstance(given, str) else compress(sorted(set(given)))


def check_size(tasks: int) -> None:
    if tasks > limits.ARRAY_TASKS:
        raise BadInput(f"an array has at most {limits.ARRAY_TASKS:,} tasks, not {tasks:,}; split it")


def rising(ranges: Ranges) -> bool:
    return all(0 <= first <= last < LARGEST and 0 < step < LARGEST for first, last, step in ranges) and all(
        before[1] < after[0] for before, after in pairwise(ranges)
    )


def compress(indexes: Iterable[int], onto: Ranges | None = None) -> Ranges:
    """From rising indexes. They are added to `onto`, if that has lower ones."""
    ranges = onto or []
    for index in indexes:
        if ranges and index == ranges[-1][1] + ranges[-1][2]:
            ranges[-1] = (ranges[-1][0], index, ranges[-1][2])
        elif ranges and ranges[-1][0] == ranges[-1][1]:
            ranges[-1] = (ranges[-1][0], index, index - ranges[-1][0])
        else:
            ranges.append((index, index, 1))
    return ranges


def _from(ranges: Ranges, start: int) -> Iterator[range]:
    for at in range(bisect_left(ranges, start, key=itemgetter(1)), len(ranges)):
        first, last, step = ranges[at]
        yield range(first if first >= start else start + (first - start) % step, last + 1, step)


def contains(ranges: Ranges, index: int) -> bool:
    return index in next(_from(ranges, index), ())


def first_missing(ranges: Ranges, among: Ranges) -> int | None:
    """It takes a step for each range, and not for each index."""
    for first, last, step in ranges:
        while first <= last:
            theirs = next(_from(among, first), range(0))
            if first not in theirs:
                return first
            first += step if step % theirs.step else (theirs[-1] - first) // step * step + step
    return None


def clip(ranges: Ranges, start: int) -> Ranges:
    return [(it[0], it[-1], it.step) for it in _from(ranges, start) if it]


def size(ranges: Ranges, start: int = 0) -> int:
    return sum(map(len, _from(ranges, start)))


def walk(ranges: Ranges, start: int = 0) -> Iterator[int]:
    return chain.from_iterable(_from(ranges, start))
