"""Keeps `submit` and `run` from running a script of Slurm's, whose directives would be ignored."""

import codecs
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from gridden_core.errors import BadInput
from gridden_slurm import directives

_OPENING_BYTES = 1 << 16
_INTERPRETER = re.compile(
    r"(?:ba|da|z|k|t?c)?sh|python[\d.]*|perl|Rscript|julia|source|\.|exec|env|time|nohup"
)


def refuse(command: tuple[str, ...], given: dict[str, Any]) -> None:
    shell = given["shell"] or ""
    if _has_directives(os.fsencode(shell)):
        raise _refusal("the text of --shell", "SCRIPT")
    programs = list(_programs(command or shell.split(maxsplit=20)))
    for name in filter(None, (*programs, given["file"], None if programs else given["stdin"])):
        path = os.path.join(given["cwd"] or ".", name)
        if _has_directives(_opening(path) or _opening(shutil.which(name) or "")):
            raise _refusal(name, name)


def _has_directives(script: bytes) -> bool:
    return any(directives.lines(script.removeprefix(codecs.BOM_UTF8)))


def _opening(path: str) -> bytes:
    """Not of a pipe, which would lose it."""
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return file.read(_OPENING_BYTES)
    return b""


def _programs(words: Iterable[str]) -> Iterator[str]:
    """The first, and what an interpreter is given to run."""
    for word in (word.strip("'\";") for word in words if not re.match(r"-|\w+=", word)):
        if not _INTERPRETER.fullmatch(os.path.basename(word)):
            yield word
            return


def _refusal(what: str, script: str) -> BadInput:
    return BadInput(
        f"{what} has #SBATCH lines, which this command would ignore; use `gridden slurm sbatch {script}`"
    )
