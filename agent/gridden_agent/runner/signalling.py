"""Brings a user's signal to the processes that are meant: those that handle it, behind whatever has started them.

A shell or a wrapper would die of a signal such as USR1, and a helper that was forked would save a second checkpoint.
"""

import signal
from collections.abc import Callable

from gridden_agent import procfs
from gridden_agent.runner.stopping import is_shell, send

_FOR_ALL = (signal.SIGKILL, signal.SIGSTOP, signal.SIGTSTP, signal.SIGCONT)


def deliver(pids: list[int], number: int) -> None:
    """Parents must come before their children. If none handles it, it has its usual effect on all."""
    if number not in _FOR_ALL:
        handling = {pid: its for pid in pids if number in (its := procfs.handled_signals(pid))}
        pids = (
            _topmost(pids, lambda pid: pid in handling and _means_it(pid, number, handling[pid]))
            or _topmost(pids, lambda pid: pid in handling and number != signal.SIGINT)
            or pids
        )
    send(pids, number)


def _means_it(pid: int, number: int, handled: set[int]) -> bool:
    """A shell catches INT by itself, and every deadly signal if it has a trap for EXIT."""
    return not (is_shell(pid) and (number == signal.SIGINT or signal.SIGVTALRM in handled))


def _topmost(pids: list[int], counts: Callable[[int], bool]) -> list[int]:
    chosen, covered = [], set[int]()
    for pid in pids:
        if (stat := procfs.stat(pid)) and stat.parent in covered:
            covered.add(pid)
        elif counts(pid):
            covered.add(pid)
            chosen.append(pid)
    return chosen
