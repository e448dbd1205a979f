"""Brings a user's signal to the processes that are meant: by default, the topmost of those that handle it.

A shell or a wrapper would die of a signal such as USR1, and a helper that was forked would save a second checkpoint.
"""

import signal
from collections.abc import Callable

from gridden_agent import procfs
from gridden_agent.runner.stopping import is_shell, send
from gridden_core.jobs import Reach

_FOR_ALL = (signal.SIGKILL, signal.SIGSTOP, signal.SIGTSTP, signal.SIGCONT)


def deliver(own: list[int], inside_steps: list[int], number: int, reach: Reach) -> None:
    """To a task's own processes or those of its steps. In each list, parents must come before their children."""
    match reach:
        case "command":
            chosen = own[:1]
        case "steps":
            chosen = inside_steps
        case "handlers" if number not in _FOR_ALL:
            chosen = _handlers(own + inside_steps, number)
        case _:
            chosen = own + inside_steps
    send(chosen, number)


def _handlers(pids: list[int], number: int) -> list[int]:
    """If none handles it, it has its usual effect on all."""
    handling = {pid: its for pid in pids if number in (its := procfs.handled_signals(pid))}
    return (
        _topmost(pids, lambda pid: pid in handling and _means_it(pid, number, handling[pid]))
        or _topmost(pids, lambda pid: pid in handling and number != signal.SIGINT)
        or pids
    )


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
