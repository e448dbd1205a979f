"""Processes that lose their parent become the runner's children. This finds the task that each came from."""

import contextlib
import ctypes
import os
import signal
from collections.abc import Collection

from gridden_agent import procfs
from gridden_agent.runner.task import Task

MARK = b"GRIDDEN_RUNNER"  # each task's environment has this, as TOKEN:ALLOCATION

_PR_SET_CHILD_SUBREAPER = 36


class Orphans:
    def __init__(self) -> None:
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._children = os.open(f"/proc/self/task/{os.getpid()}/children", os.O_RDONLY)
        self._known: dict[int, Task] = {}
        self._doubtful: dict[int, set[Task]] = {}  # with the tasks that each may have come from

    def adopt(self, first_pids: Collection[int], tasks: Collection[Task]) -> None:
        listing = b""
        while data := os.pread(self._children, 1 << 16, len(listing)):
            listing += data
        new = [pid for pid in map(int, listing.split()) if pid not in first_pids and pid not in self._known]
        by_group = {task.pid: task for task in tasks} if new else {}
        for pid in new:
            stat = procfs.stat(pid)
            if (task := by_group.get(stat.group if stat else 0)) and task.uid == procfs.real_uid(pid):
                self._assign(pid, {task})
            else:
                self._assign(pid, _narrow(pid, self._doubtful.get(pid) or set(tasks)))

    def reaped(self, pid: int) -> Task | None:
        self._doubtful.pop(pid, None)
        if task := self._known.pop(pid, None):
            task.orphans.discard(pid)
        return task

    def suspect(self, task: Task) -> bool:
        return any(task in suspects for suspects in self._doubtful.values())

    def acquit(self, task: Task) -> None:
        """An orphan of unknown origin falls to the last of its suspects, and ends with that one."""
        for pid, suspects in list(self._doubtful.items()):
            if task in suspects:
                self._assign(pid, suspects - {task})

    def _assign(self, pid: int, suspects: set[Task]) -> None:
        self._doubtful.pop(pid, None)
        if len(suspects) > 1:
            self._doubtful[pid] = suspects
        elif suspects:
            (self._known[pid],) = suspects
            self._known[pid].orphans.add(pid)
        else:
            with contextlib.suppress(PermissionError):
                os.kill(pid, signal.SIGKILL)


def _narrow(pid: int, suspects: set[Task]) -> set[Task]:
    stat, uid = procfs.stat(pid), procfs.real_uid(pid)
    allocation = (procfs.variable(pid, MARK) or b"").rpartition(b":")[2]
    # The owner comes first, since a process can forge the rest to put its memory on another's bill.
    suspects = {task for task in suspects if task.uid == uid} or suspects
    clear = {
        task for task in suspects if stat and (task.pid == stat.group or task.seen.get(pid) == stat.start)
    }
    clear = clear or {task for task in suspects if b"%d" % task.allocation.number == allocation}
    return clear or {task for task in suspects if task.capture.is_written_by(pid)} or suspects
