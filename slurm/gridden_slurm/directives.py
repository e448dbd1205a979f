"""Finds the #SBATCH lines of a script."""

import io
import os
from collections.abc import Iterator

from gridden_slurm.errors import USAGE, Failure, insist


def check(script: bytes) -> None:
    insist(script.strip(), "Batch script is empty!")
    insist(
        not script.startswith(b"\xef\xbb\xbf"),
        "Batch script begins with a byte order mark; save it without one",
    )
    insist(
        script.startswith(b"#!") and script[2:].partition(b"\n")[0].strip(),
        "This does not look like a batch script. The first line must be #! and an interpreter, like #!/bin/bash",
    )
    insist(b"\0" not in script, "The script has NUL bytes; save it as plain text")
    insist(b"\r\n" not in script, "Batch script contains DOS line breaks (\\r\\n); convert it with dos2unix")
    insist(
        b"\r" not in script.partition(b"\n")[0],
        "The script's lines end with \\r; save it with Unix line ends",
    )


def lines(script: bytes, mark: bytes = b"#SBATCH") -> Iterator[tuple[int, str]]:
    """Each with its number. They begin in the first column, and count only above the first command."""
    for number, line in enumerate(io.BytesIO(script), start=1):
        if line.startswith(mark):
            yield number, os.fsdecode(line.removeprefix(mark))
        elif line.strip() and not line.lstrip().startswith(b"#"):
            return


def words(line: str) -> list[str]:
    import shlex

    try:
        return shlex.split(line, comments=True)
    except ValueError as error:
        raise Failure(str(error).lower(), USAGE) from None
