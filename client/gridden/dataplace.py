"""Reads a data placement, as a program prints it or a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain, islice
from typing import NamedTuple

from gridden_core import files
from gridden_core.errors import BadInput, GridError
from gridden_core.grid import INFO_VALUES, MALFORMED_ROW, Row

_SEPARATORS = ",\t;"
_LOOK_AHEAD = 30  # rows, for the header and the separator
_FOOTER = 3  # rows, at most
_CLOSING = re.compile(r"(totals?|sum|合計|```):?", re.IGNORECASE)


class Record(NamedTuple):
    line: int  # its first
    cells: list[str]  # without the empty ones at the end
    after_blank: bool


def parse(data: bytes, machines: Collection[str]) -> list[Row]:
    """`machines` has the cluster's names and addresses. They tell a title from a row, and settle the separator."""
    try:
        text = files.decode(data, "the data placement")
    except BadInput as error:
        raise GridError(str(error), MALFORMED_ROW) from None
    spellings = {name.lower(): name for name in machines} | {name: name for name in machines}

    @cache
    def nodes(cell: str) -> tuple[str, ...]:
        names = cell.replace("|", " ").split()
        return (
            ()
            if "*" in names
            else tuple(spellings.get(name) or spellings.get(name.lower(), name) for name in names)
        )

    def is_row(cells: list[str]) -> bool:
        return len(cells) > 1 and all(name in spellings for name in nodes(cells[1]))

    def likelihood(separator: str) -> tuple[int, int]:
        """First by the rows that then make sense, and else by how early in its line the separator comes."""
        sample: list[Record] = []
        with suppress(GridError):
            sample.extend(islice(_records(text[:200_000], separator, trim=False), _LOOK_AHEAD))
        split = [cells for _, cells, _ in sample if len(cells) > 1]
        return sum(is_row(cells) or _is_header(cells) for cells in split), -len(
            split[-1][0]
        ) if split else -len(text)

    records = _records(text, max(_SEPARATORS, key=likelihood), trim=True)
    opening = list(islice(records, _LOOK_AHEAD))
    header = next((at for at, record in enumerate(opening) if _is_header(record.cells)), -1)
    for line, cells, _ in opening[: max(header, 0)]:
        if is_row(cells) and cells[1].strip():
            raise _malformed(
                line, f"this row stands above the header on line {opening[header].line}; move it below"
            )
    _check_separators(opening[header + 1 :], spellings)
    body: Iterable[Record] = chain(opening[header + 1 :], records)
    if header >= 0 and (order := _column_order(opening[header])):
        body = (_reordered(record, order) for record in body)
    rows, loose, last_blank = list[Row](), list[Row](), 0
    for line, cells, after_blank in body:
        last_blank = len(rows) if after_blank else last_blank
        rows.append(
            row := Row(cells[0].strip(), nodes(cells[1]) if len(cells) > 1 else (), tuple(cells[2:]), line)
        )
        if len(cells) == 1 or not cells[1].strip():
            loose.append(row)
    if stray := _stray(rows, loose, last_blank):
        raise _malformed(
            stray.line, "is this a title or a note? Put # before it; if it is a data id, give * as its nodes"
        )
    return rows


def _word(cell: str) -> str:
    word = re.sub(r"[\s_-]", "", cell).lower()
    return "nodes" if word == "node" else word


def _is_header(cells: list[str]) -> bool:
    words = set(map(_word, cells))
    return _word(cells[0]) == "dataid" or ("nodes" in words and not words.isdisjoint(("dataid", "id")))


def _column_order(header: Record) -> list[int | None] | None:
    """Where the id, the nodes and each info value stand; None if they stand in that order."""
    words = list(map(_word, header.cells))
    id_word = "dataid" if "dataid" in words else "id"
    others = [at for at, word in enumerate(words) if word not in (id_word, "nodes")]
    numbers = [
        int(it[1] or 1) if (it := re.fullmatch(r"(?:data)?info(\d\d?)?", words[at])) else 0 for at in others
    ]
    are_numbered = all(0 < number <= INFO_VALUES for number in numbers)
    if (
        words.count(id_word) > 1
        or words.count("nodes") > 1
        or (are_numbered and len(set(numbers)) < len(numbers))
    ):
        raise _malformed(header.line, "this header names a column twice")
    if "nodes" not in words and not are_numbered:
        raise _malformed(header.line, "this header has no column named nodes")
    by_number = dict(zip(numbers, others, strict=True)) if are_numbered else dict(enumerate(others, 1))
    info = [by_number.get(number) for number in range(1, max(by_number, default=0) + 1)]
    order = [words.index(id_word), words.index("nodes") if "nodes" in words else None, *info]
    return None if order == list(range(len(order))) or len(words) == 1 else order


def _reordered(record: Record, order: list[int | None]) -> Record:
    """Cells beyond the header's follow those that it names."""
    given, named = record.cells, len(order) - order.count(None)
    cells = [given[at] if at is not None and at < len(given) else "" for at in order] + given[named:]
    return record._replace(cells=cells[: _length(cells) or 1])


def _check_separators(records: list[Record], machines: Collection[str]) -> None:
    """A mistake that would otherwise pass as a data id which may run anywhere."""
    for line, cells, _ in records:
        if len(cells) == 1 and any(
            word in machines for word in re.split(r"[\s|:,;]+", cells[0].strip())[1:2]
        ):
            raise _malformed(
                line, "its cells must be apart by commas, tabs or semicolons, the same on every line"
            )


def _stray(rows: list[Row], loose: list[Row], last_blank: int) -> Row | None:
    """A title or a note, among the rows that leave their nodes empty. It is known by being unlike the others."""
    if 0 < len(loose) < len(rows) and all(" " in row.id and not row.info for row in loose):
        return loose[0]
    if 0 < len(loose) < len(rows) and loose[-1] is rows[-1] and _CLOSING.fullmatch(rows[-1].id):
        return rows[-1]
    if 0 < last_blank >= len(rows) - _FOOTER and (footer := rows[last_blank:]) == loose[-len(footer) :]:
        are_words = " " in footer[0].id and not any(" " in row.id for row in rows[:last_blank])
        return footer[0] if are_words or footer == loose else None
    return None


def _length(cells: list[str]) -> int:
    """Without the empty ones at the end."""
    end = len(cells)
    while end and not (cells[end - 1] if end > 2 else cells[end - 1].strip()):
        end -= 1
    return end


def _records(text: str, separator: str, trim: bool) -> Iterator[Record]:
    """A row that has a space after its first separator, or before a quote, is read without such spaces."""
    numbered, opening = enumerate(io.StringIO(text, newline=""), 1), list[str]()
    lines = iter(lambda: opening.pop() if opening else next(numbered, (0, ""))[1], "")
    plain, spaced = (
        csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=it) for it in (False, True)
    )
    is_spaced = re.compile(
        rf'^(?:"[^"]*"|[^{separator}"]*){separator} |{separator} +"[^"{separator}\r\n]'
    ).search
    after_blank = False
    for number, line in numbered:
        # A comment is dropped before the CSV reader sees it, since it may hold a lone quote.
        if line.lstrip()[:1] == "#" or (number == 1 and line[:4].lower() == "sep="):
            continue
        opening.append(line)
        try:
            cells = next(spaced if " " in line and is_spaced(line) else plain)
        except csv.Error as error:
            raise _malformed(number, f"{error}; check its quotes") from None
        end = _length(cells)
        if end > 1 or (end and not cells[0].startswith("# ")):  # a spreadsheet may put a comment in quotes
            yield Record(number, cells[:end] if trim else cells, after_blank)
        after_blank = not end


def _malformed(line: int, problem: str) -> GridError:
    return GridError(f"line {line}: {problem}", MALFORMED_ROW)
