"""The lines of an array, kept as one text with newlines between them, and never split all at once."""

import zlib
from collections.abc import Iterator

from gridden_core import limits
from gridden_core.errors import BadInput


def count(text: bytes) -> int:
    return text.count(b"\n") + 1


def digest(text: bytes) -> bytes:
    """Tells an owner's list from another of theirs."""
    return b"%d %d" % (len(text), zlib.crc32(text))


def pieces(text: bytes, size: int, first: int = 1) -> Iterator[tuple[int, bytes]]:
    """Runs of whole lines, of about `size` bytes, each with the number of its first line."""
    start = 0
    while start <= len(text):
        end = text.find(b"\n", start + size)
        piece = text[start:] if end < 0 else text[start:end]
        yield first, piece
        first, start = first + count(piece), start + len(piece) + 1


def check(text: bytes, first: int = 1) -> None:
    for number, piece in pieces(text, limits.VALUE_BYTES // 2, first):
        if (at := piece.find(b"\0")) >= 0:
            line = number + piece.count(b"\n", 0, at)
            raise BadInput(f"line {line} holds a NUL byte; save the file as UTF-8 text, an item on each line")
        if len(piece.rpartition(b"\n")[2]) > limits.VALUE_BYTES:  # only a piece's last line can be so long
            raise too_long(number + count(piece) - 1)


def too_long(line: int) -> BadInput:
    return BadInput(f"line {line} is over {limits.VALUE_BYTES:,} bytes")
