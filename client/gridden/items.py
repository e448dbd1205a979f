"""Reads the lines of an --each-line file a block at a time, and sends many lines ahead of their job."""

import codecs
import io
import os
import sys
from typing import BinaryIO

from msgspec.structs import replace

from gridden.connection import Connection
from gridden_core import limits, lines
from gridden_core.errors import BadInput
from gridden_core.jobs import JobSpec, Upload, require
from gridden_core.requests import AddLines


def read(name: str) -> bytes:
    """Without blank lines, and with plain newlines between the others. The name `-` is standard input."""
    if name == "-":
        return _read(sys.stdin.buffer, "standard input")
    try:
        with open(name, "rb") as file:
            return _read(file, name)
    except OSError as error:
        raise BadInput(f"cannot read {name}: {error.strerror}") from None


def sent_ahead(connection: Connection, spec: JobSpec) -> JobSpec:
    """The spec as it is to be submitted."""
    if spec.items is None or len(spec.items) <= limits.VALUE_BYTES:
        return spec
    token = os.urandom(12).hex()
    for first, text in lines.pieces(spec.items, limits.LINES_BYTES):
        connection.tell(AddLines(token, first, text))
    return replace(spec, items=None, upload=Upload(token, lines.count(spec.items), lines.digest(spec.items)))


def _read(file: BinaryIO, name: str) -> bytes:
    kept, size, count = io.BytesIO(), 0, 0
    unread = file.read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8)
    while (block := file.read(limits.MIB)) or unread:
        whole = (unread + block).splitlines()
        unread = whole.pop() if block and block[-1] not in b"\r\n" else b""
        if whole := [line for line in whole if line.strip()]:
            kept.write(b"\n"[:count] + b"\n".join(whole))
        size, count = size + len(block), count + len(whole)
        if len(unread) > limits.VALUE_BYTES:
            raise lines.too_long(count + 1)
        if size > limits.INPUT_FILE_BYTES or count > limits.ARRAY_TASKS:
            most = f"{limits.INPUT_FILE_BYTES // limits.MIB} MiB or {limits.ARRAY_TASKS:,} lines"
            raise BadInput(f"{name} is over the limit of {most}; split it")
    require(count, f"{name} has no lines")
    return kept.getvalue()
