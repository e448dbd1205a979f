"""The tables of squeue and sinfo, whose columns are given by --format or --Format."""

import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from gridden import stdio
from gridden_slurm.arguments import Given
from gridden_slurm.errors import Failure

_LONG_WIDTH = 20


class Kind(NamedTuple):
    """Of column."""

    letter: str  # for --format; empty if it has none
    names: str  # for --Format
    title: str
    value: Callable[[Any], object]


class Column(NamedTuple):
    kind: Kind
    width: int | None  # 0 is any; None is that of the widest cell
    is_right: bool
    suffix: str


class Table:
    def __init__(self, given: Given, default: str, kinds: Sequence[Kind]) -> None:
        self._is_dated = "long" in given and "noheader" not in given
        self._has_header, self._prefix = "noheader" not in given, ""
        self.by_letter = {kind.letter: kind for kind in kinds}
        if "Format" in given:
            by_name = {name: kind for kind in kinds for name in kind.names.lower().split()}
            self.columns = [_long_column(item, by_name) for item in given["Format"].split(",") if item]
        else:
            text = given.get("format", default)
            text = "|".join(f"%{letter}" for letter in self.by_letter if letter) if text == "%all" else text
            self._prefix, *items = text.split("%")
            self.columns = [_short_column(item, self.by_letter) for item in items]

    def show(self, rows: Sequence[object]) -> None:
        stdio.lines([time.ctime()] * self._is_dated)
        stdio.write(self.text(rows))

    def text(self, rows: Sequence[object]) -> bytes:
        """Column by column, since there may be very many rows. The format may have tabs, but no cell."""
        cells, template = [], self._prefix
        for column in self.columns:
            texts = [column.kind.title] * self._has_header + list(map(str, map(column.kind.value, rows)))
            texts = texts if "".join(texts).isprintable() else list(map(stdio.safe, texts))
            width = max(map(len, [column.kind.title, *texts])) if column.width is None else column.width
            template += f"%{'' if column.is_right else '-'}{width}.{width}s" if width else "%s"
            template += column.suffix.replace("%", "%%")
            cells.append(texts)
        return os.fsencode("".join(map(f"{template}\n".__mod__, zip(*cells, strict=True))))


def _short_column(item: str, kinds: Mapping[str, Kind]) -> Column:
    match = re.fullmatch(r"([.-]?)(#|[0-9]{0,4})([A-Za-z])(.*)", item, re.S)
    if not match or match[3] not in kinds:
        known = " ".join(f"%{letter}" for letter in sorted(kinds) if letter)
        raise Failure(f"Invalid format specification: %{item[:20]}; gridden has {known}")
    return Column(kinds[match[3]], None if match[2] == "#" else int(match[2] or 0), match[1] == ".", match[4])


def _long_column(item: str, kinds: Mapping[str, Kind]) -> Column:
    match = re.fullmatch(r"([\w-]+)(?:(:)(\.?)([0-9]{0,4})(.*))?", item.strip(), re.S)
    if not match or match[1].lower() not in kinds:
        raise Failure(f"Invalid format specification: {item[:50]}; gridden has {', '.join(sorted(kinds))}")
    name, colon, dot, width, suffix = match.groups("")
    return Column(kinds[name.lower()], int(width or 0) if colon else _LONG_WIDTH, dot == ".", suffix)
