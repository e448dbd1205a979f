"""Ends a task's processes from the top down, so that a program can save its work while its helpers still live."""

import contextlib
import os
import signal
from collections.abc import Iterable, Mapping

from gridden_agent import procfs
from gridden_agent.procfs import Stat

LAST_CALL = 0.8  # of the grace. Those that have had no SIGTERM by then get it, whoever their parent is

STUCK_S = 2.0  # what has not begun to exit by then, after SIGKILL, hangs in the kernel
EXITING_S = 60.0  # to give back much memory, or a GPU, takes a while

# A shell passes no signal on to its children.
_SHELLS = {
    "sh",
    "ash",
    "bash",
    "busybox",
    "csh",
    "bsd-csh",
    "dash",
    "fish",
    "ksh",
    "ksh93",
    "mksh",
    "tcsh",
    "zsh",
}

Process = tuple[int, int]  # pid, start time


class Stopping:
    def __init__(self, now: float, grace_s: float) -> None:
        self._last_call, self.kill_at = now + LAST_CALL * grace_s, now + grace_s
        self._present: set[Process] = set()  # when it began. Later ones are taken to be part of the clean-up
        self._warned: set[Process] = set()

    def warn(self, now: float, launcher: int, processes: Mapping[int, Stat]) -> None:
        """SIGTERM, once, to each whose turn has come. Parents must come before their children."""
        self._present = self._present or {(pid, stat.start) for pid, stat in processes.items()}
        due, shells = [], set()
        for pid, stat in processes.items():
            process = pid, stat.start
            is_orphan_or_first = stat.parent == launcher
            has_turn = process in self._present and (stat.parent in shells or now >= self._last_call)
            if process not in self._warned and (is_orphan_or_first or has_turn):
                self._warned.add(process)
                due.append(pid)
                if is_shell(pid):
                    shells.add(pid)
        send(due, signal.SIGTERM)


def is_shell(pid: int) -> bool:
    return procfs.program(pid) in _SHELLS


def patience_s(killed: Iterable[Stat]) -> float:
    """How long to wait for these to end, before their task is given up without that."""
    return EXITING_S if any(stat.is_exiting for stat in killed) else STUCK_S


def send_to_groups(pids: Iterable[int], number: int) -> None:
    """No fork slips past this. A launcher has a session of its own, so these groups have nobody else's processes."""
    send({-stat.group for pid in pids if (stat := procfs.stat(pid))}, number)


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
