"""Lists of hosts, such as `a[08-10],b`."""

import itertools
import math
import re
from collections.abc import Iterable

from gridden_slurm.errors import Failure, insist

MOST = 100_000  # names in one list


def expand(text: str) -> list[str]:
    insist(re.fullmatch(r"(?:[^\[\]]|\[[^\[\]]+\])*+", text), f"Invalid hostlist: {text[:100]}")
    names: list[str] = []
    for item in re.findall(r"(?:[^\[,\s]|\[[^\]]+\])+", text):
        pieces = [
            _numbers(it) if at % 2 else [it] for at, it in enumerate(re.split(r"\[(.*?)\]", item, flags=re.S))
        ]
        insist(len(names) + math.prod(map(len, pieces)) <= MOST, f"a list has at most {MOST:,} hosts")
        names += map("".join, itertools.product(*pieces))
    return names


def compress(names: Iterable[str]) -> str:
    """The order is kept."""
    split = (re.fullmatch(r"(.*?)([0-9]{0,9})", name, re.S).groups() for name in names)  # type: ignore[union-attr]
    items = []
    for (stem, has_numbers), run in itertools.groupby(split, key=lambda pair: (pair[0], bool(pair[1]))):
        numbers = [digits for _, digits in run]
        if has_numbers and len(numbers) > 1:
            items.append(f"{stem}[{_ranges(numbers)}]")
        else:
            items += (stem + digits for digits in numbers)
    return ",".join(items)


def _numbers(text: str) -> list[str]:
    numbers: list[str] = []
    for piece in text.split(","):
        match = re.fullmatch("([0-9]{1,9})(?:-([0-9]{1,9}))?", piece)
        if not match or not (run := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise Failure(f"Invalid hostlist: [{text[:100]}]")
        insist(len(numbers) + len(run) <= MOST, f"a list has at most {MOST:,} hosts")
        numbers += (str(number).zfill(len(match[1])) for number in run)
    return numbers


def _ranges(numbers: list[str]) -> str:
    runs: list[list[str]] = []  # each its first and its last
    for digits in numbers:
        if runs and digits == str(int(runs[-1][1]) + 1).zfill(len(runs[-1][0])):
            runs[-1][1] = digits
        else:
            runs.append([digits, digits])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in runs)
