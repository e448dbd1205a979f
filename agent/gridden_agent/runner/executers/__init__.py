"""The ways to run a task. An executer works inside a launcher, so it has the owner's rights and no others.

Its processes are the launcher's descendants, which is all that the runner needs to watch and signal them.
"""

from typing import Protocol

from gridden_agent.runner.executers.program import Program
from gridden_agent.runner.executers.script import Script
from gridden_core.orders import Launch


class Executer(Protocol):
    """Both `prepare` and `start` may be slow, and may raise CannotStart."""

    def start(self, variables: dict[bytes, bytes], stdout: int, stderr: int, stdin: int | None = None) -> int:
        """Start one task, with these variables on top of the others. Returns its first process."""

    def finish(self) -> None:
        """The task has ended, or could not be started."""

    def explain(self, exit_code: int) -> str:
        """The cause of a failure, if it lies in how the task was started."""


def prepare(launch: Launch, env: dict[bytes, bytes]) -> Executer:
    """For all the tasks of a launch. It is called in their directory."""
    return Program(launch, env) if launch.script is None else Script(launch, launch.script, env)
