"""Where the output of a step's tasks goes: to srun's own streams, or to the files of --output and --error."""

import os
from collections.abc import Mapping

from gridden import stdio
from gridden_slurm import filenames
from gridden_slurm.arguments import Given
from gridden_slurm.errors import Failure


class Outputs:
    """srun writes the files, wherever the tasks run."""

    def __init__(self, given: Given, folder: str, values: list[Mapping[str, object]]) -> None:
        """`values` fill the patterns, for each rank."""
        mode = given.get("open-mode") or os.environ.get("SLURM_OPEN_MODE", "")
        self._flags = (
            os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if mode.lower().startswith("a") else os.O_TRUNC)
        )
        self._folder, self._files = folder, dict[str, int]()
        self._label_width = len(str(len(values) - 1)) if "label" in given else 0
        self._unfinished = set[tuple[int, str]]()  # these have begun a line
        patterns = {"out": given.get("output"), "err": given.get("error", given.get("output"))}
        self._targets = [
            {stream: self._open(pattern, rank, its) for stream, pattern in patterns.items()}
            for rank, its in enumerate(values)
        ]

    def write(self, rank: int, stream: str, data: bytes) -> None:
        if self._label_width and data:
            label = b"%*d: " % (self._label_width, rank)
            data = (
                label * ((rank, stream) not in self._unfinished)
                + data[:-1].replace(b"\n", b"\n" + label)
                + data[-1:]
            )
            (self._unfinished.discard if data.endswith(b"\n") else self._unfinished.add)((rank, stream))
        if (target := self._targets[rank][stream]) is None:
            stdio.write(data, stream)
        else:
            with open(target, "ab", closefd=False) as file:
                file.write(data)

    def _open(self, pattern: str | None, rank: int, values: Mapping[str, object]) -> int | None:
        """None is our own stream. A number in place of a name lets that rank alone through."""
        if pattern is None or pattern in ("all", "-", str(rank)):
            return None
        name = os.devnull if pattern == "none" or pattern.isdecimal() else filenames.expand(pattern, values)
        if (path := os.path.join(self._folder, name)) not in self._files:
            try:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                self._files[path] = os.open(path, self._flags, 0o666)
            except OSError as error:
                raise Failure(f"Could not open {path}: {error.strerror}") from None
        return self._files[path]
