"""Puts the commands in a folder, under their own names."""

import os
import shlex
import sys
from pathlib import Path

from gridden import BadInput
from gridden_slurm import COMMANDS

_MARK = b"gridden_slurm"


def launcher(python: str) -> str:
    """`bin` has these too, for jobs. Unlike sh, bash -p passes every variable on, and reads no start-up file."""
    return (
        "#!/bin/bash -p\n"
        'set -- "${0##*/}" "$@"\n'
        f'[[ -x {python} ]] || exec gridden slurm "$@"  # an upgrade may have moved it\n'
        f"exec {python} -EPc 'from gridden_slurm.main import main; main()' \"$@\"\n"
    )


def install(folder: Path) -> list[Path]:
    """Returns those that were missing or out of date. It replaces no program but its own."""
    text, paths = os.fsencode(launcher(shlex.quote(sys.executable))), [folder / name for name in COMMANDS]
    try:
        found = {path: _opening(path) for path in paths if os.path.lexists(path)}
        for path in (path for path, opening in found.items() if _MARK not in opening):
            raise BadInput(f"{path} is there already, and is not gridden's; choose another folder")
        folder.mkdir(parents=True, exist_ok=True)
        for path in (changed := [path for path in paths if found.get(path) != text]):
            draft = path.with_name(f".{path.name}.new")
            draft.write_bytes(text)
            draft.chmod(0o755)
            draft.replace(path)
    except OSError as error:
        raise BadInput(f"cannot write {error.filename}: {error.strerror}") from None
    return changed


def _opening(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(5000)
