"""Connects a task or a step to the runner: its output, its input or terminal, and its socket for MPI."""

import os
from collections.abc import Callable
from pathlib import Path

from gridden_agent.runner import feed
from gridden_agent.runner.console import Console
from gridden_agent.runner.pmi import Pmi
from gridden_agent.runner.poller import Poller
from gridden_agent.runner.setting import Setting, variables_of
from gridden_agent.runner.task import Task
from gridden_core.consoles import ABORTED, Target, World
from gridden_core.orders import Arrived, Result


class Wiring:
    def __init__(
        self,
        state: Path,
        poller: Poller,
        tell: Callable[[Arrived], None],
        kill: Callable[[Task, str, str], None],  # with a result and its message
    ) -> None:
        self._state, self._poller, self._kill = state, poller, kill
        self.pmi = Pmi(poller, tell)
        self.consoles: dict[Target, Console] = {}  # one with output stays until its client has that

    def hand_over(
        self, task: Task, setting: Setting, world: World | None, has_input: bool, is_next: bool = False
    ) -> None:
        """To its launcher, with its descriptors."""
        attempt, launch, fds = task.attempt, task.attempt.launch, list[int]()
        console = task.console = (
            Console(self._poller) if task.parent or has_input or launch.terminal else None
        )
        try:
            if console and launch.terminal:
                fds += [console.open_terminal(launch.terminal)] * 2
            else:
                open_output = console.open_output if console and task.parent else task.capture.open
                fds.append(open_output())
                fds.append(open_output())
                if launch.stdin_data is not None:
                    fds.append(feed.stored(launch.stdin_data, self._state))
                elif console and has_input:
                    fds.append(console.open_input())
            setting.kind.account.hand_over(fds)
            if world:
                task.rank, fd = self.pmi.open(
                    attempt, world, lambda code: self._kill(task, f"exit:{code}", ABORTED)
                )
                fds.append(fd)
            task.launcher.start(launch, setting, variables_of(attempt, world), fds, is_next)
        except OSError:
            self.close(task)
            raise
        finally:
            for fd in set(fds):
                os.close(fd)

    def begin(self, task: Task) -> None:
        if task.console:
            self.consoles[task.target] = task.console

    def refuse(self, step: Target, reason: str) -> None:
        self.consoles[step] = Console(self._poller)
        self.consoles[step].finish("error", reason)

    def finish(self, task: Task, result: Result) -> None:
        if task.console and task.console.has_output:
            task.console.finish(result.result, result.message)
        elif task.console:
            self.consoles.pop(task.target, None)
        self.close(task)

    def close(self, task: Task) -> None:
        task.capture.close()
        if task.console:
            task.console.close()
        if task.rank:
            self.pmi.close(task.rank)
