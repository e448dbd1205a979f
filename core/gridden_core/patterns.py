"""The names of output files, such as `logs/{name}-{index:04}.out`."""

import os
import re

from gridden_core.errors import BadInput, hint

FIELDS = ("job", "name", "index", "attempt")

_PIECE = re.compile(r"\{\{|\}\}|\{(\w*)(?::(0?[1-9]\d?)d?)?\}|[{}]")


def check(pattern: bytes) -> None:
    if b"\0" in pattern or not 0 < len(pattern) < 4096 or os.path.basename(pattern) in (b"", b".", b".."):
        raise BadInput(f"{os.fsdecode(pattern[:99])!r} names no file; write it like logs/{{job}}.out")
    if re.match(rb"/+(dev/+(fd/|std(in|out|err)$|tty$)|proc/)", pattern):
        raise BadInput(
            "--output and --error are opened on the task's machine; `gridden run` shows output here"
        )
    expand(pattern, 0, "", 0, 0)


def expand(pattern: bytes, job: int, name: str, index: int, attempt: int) -> bytes:
    """A job's name stays within one component of the path."""
    harmless = re.sub(r"[/\0]|^\.\.?$", "_", name)
    values: dict[str, object] = {"job": f"J.{job}", "name": harmless, "index": index, "attempt": attempt}

    def fill(piece: re.Match[str]) -> str:
        field, width = piece.groups()
        if piece[0] in ("{{", "}}"):
            return piece[0][0]
        if field not in values:
            remedy = (
                hint(field or "", FIELDS)
                or "; there are {job}, {name}, {index} and {attempt}, and {{ is a brace"
            )
            raise BadInput(f"{piece[0][:50]} is no field of an output file's name{remedy}")
        if width and not isinstance(values[field], int):
            raise BadInput(f"{{{field}}} is no number, and takes no width")
        return format(values[field], width or "")

    return _PIECE.sub(fill, pattern.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def tells_tasks_apart(pattern: bytes) -> bool:
    return expand(pattern, 0, "", 1, 0) != expand(pattern, 0, "", 2, 0)
