"""Runs a script that has come with its job. Each task has a copy in a private folder."""

import os
import shutil
import tempfile

from msgspec.structs import replace

from gridden_agent.runner.executers.program import Program
from gridden_agent.runner.owner import CannotStart, show
from gridden_core.orders import Launch

_PLACE = b"/dev/shm"  # on a disk, the folder would take as long as a short task does


class Script:
    def __init__(self, launch: Launch, text: bytes, env: dict[bytes, bytes]) -> None:
        self._launch, self._text, self._env = launch, text, env
        self._folder: bytes | None = None

    def start(self, variables: dict[bytes, bytes], stdout: int, stderr: int, stdin: int | None = None) -> int:
        """Its interpreter is called as the kernel would, since that file system may forbid programs."""
        name, *arguments = self._launch.argv
        try:
            self._folder = tempfile.mkdtemp(prefix=b"gridden-", dir=_PLACE)
            path = os.path.join(self._folder, os.path.basename(name).strip(b".") or b"script")
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o700), "wb") as file:
                file.write(self._text)
        except OSError as error:
            raise CannotStart(f"cannot copy its script to {show(_PLACE)}: {error.strerror}") from None
        interpreter = self._text[2:].partition(b"\n")[0].strip().split(maxsplit=1)
        launch = replace(self._launch, argv=[*interpreter, path, *arguments])
        return Program(launch, self._env).start(variables, stdout, stderr, stdin)

    def finish(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
        self._folder = None

    def explain(self, exit_code: int) -> str:
        return ""
