"""The names of output files, such as `logs/{name}-{index:04}.out`."""

import os
import re

from msgspec import Struct, structs

from gridden_core.errors import BadInput, hint

_PIECE = re.compile(r"\{\{|\}\}|\{(\w*)(?::(0?[1-9]\d?)d?)?\}|[{}]")


class Fields(Struct):
    """Those of one attempt. Besides these there is {job}, which is like J.12."""

    number: int = 0
    name: str = ""
    index: int = 0
    attempt: int = 0
    task_number: int = 0
    machine: str = ""


def check(pattern: bytes) -> None:
    if b"\0" in pattern or not 0 < len(pattern) < 4096 or os.path.basename(pattern) in (b"", b".", b".."):
        raise BadInput(f"{os.fsdecode(pattern[:99])!r} names no file; write it like logs/{{job}}.out")
    if re.match(rb"/+(dev/+(fd/|std(in|out|err)$|tty$)|proc/)", pattern):
        raise BadInput(
            "--output and --error are opened on the task's machine; `gridden run` shows output here"
        )
    expand(pattern, Fields())


def expand(pattern: bytes, fields: Fields) -> bytes:
    """A job's name stays within one component of the path."""
    harmless = re.sub(r"[/\0]|^\.\.?$", "_", fields.name)
    values: dict[str, object] = {"job": f"J.{fields.number}"} | structs.asdict(fields) | {"name": harmless}

    def fill(piece: re.Match[str]) -> str:
        field, width = piece.groups()
        if piece[0] in ("{{", "}}"):
            return piece[0][0]
        if field not in values:
            known = ", ".join(f"{{{name}}}" for name in values)
            remedy = hint(field or "", values) or f"; there are {known}, and {{{{ is a brace"
            raise BadInput(f"{piece[0][:50]} is no field of an output file's name{remedy}")
        if width and not isinstance(values[field], int):
            raise BadInput(f"{{{field}}} is no number, and takes no width")
        return format(values[field], width or "")

    return _PIECE.sub(fill, pattern.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def tells_tasks_apart(pattern: bytes, is_numbered: bool) -> bool:
    return expand(pattern, Fields(index=1, task_number=is_numbered)) != expand(pattern, Fields())
