"""One running task: its processes, its limits and how it ended."""

import contextlib
import os
import resource
import signal
import time
from typing import NamedTuple

from gridden_agent import procfs
from gridden_agent.runner.allocations import Allocation, Attempt
from gridden_agent.runner.capture import Capture
from gridden_agent.runner.cgroups import Cgroup
from gridden_core.orders import Result
from gridden_core.units import format_time

FIRST_LOOK_S = 0.05  # a task that ends sooner costs no look at /proc
CLOSE_LOOK_S = 0.02  # while it is being stopped, or is young and has its memory polled


class Exit(NamedTuple):
    pid: int
    status: int
    cpu_seconds: float
    peak_mib: float

    @classmethod
    def of(cls, pid: int, status: int, usage: resource.struct_rusage) -> "Exit":
        return cls(pid, status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


class Task:
    def __init__(
        self,
        allocation: Allocation,
        attempt: Attempt,
        pid: int,
        uid: int,
        capture: Capture,
        cgroup: Cgroup | None,
    ) -> None:
        self.allocation, self.attempt, self.pid, self.uid = allocation, attempt, pid, uid
        self.capture, self.cgroup = capture, cgroup
        self.began = time.monotonic()
        self._polled = bool(allocation.mem_mib) and not cgroup
        self.due = self.began + (CLOSE_LOOK_S if self._polled else FIRST_LOOK_S)
        self.status: int | None = None  # of its first process, once that has been reaped
        self.exited = 0.0
        self.by_launcher = False  # `pid` is then the launcher's, until it tells how the task ended
        self.orphans: set[int] = set()  # its processes that have become the runner's children
        self.seen: dict[int, int] = {}  # pid -> start time
        self._verdict: tuple[str, str] | None = None
        self._kill_at: float | None = None
        self._warned = False
        self._paused_at: float | None = None
        self._paused_s = 0.0  # which does not count against its time limit
        self._cpu_seconds = self._peak_mib = self._weighed_mib = self._reaped_mib = 0.0

    def processes(self) -> list[int]:
        if self.status is not None:
            return procfs.tree(self.orphans)
        return procfs.tree([self.pid, *self.orphans])[1 if self.by_launcher else 0 :]

    def reaped(self, ending: Exit, now: float) -> None:
        self._cpu_seconds += ending.cpu_seconds
        self._reaped_mib = max(self._reaped_mib, ending.peak_mib)
        if ending.pid == self.pid and self.status is None:
            self.status, self.exited = ending.status, now

    def cannot_start(self, reason: str) -> None:
        self.status, self._verdict = 0, ("error", reason)

    def stop(self, now: float, result: str | None = None, message: str = "") -> None:
        """SIGTERM to all its processes, and SIGKILL after the grace. The first reason stands."""
        if self._kill_at is None:
            if result and self.status is None:
                self._verdict = (result, message)
            self._kill_at = now + self.attempt.launch.grace_s
            self.due = now + CLOSE_LOOK_S
        if not self._warned:  # a launcher may not have started it yet
            self._warned = self._signal(signal.SIGTERM, *([] if self.paused else [signal.SIGCONT]))

    def kill(self) -> None:
        self.by_launcher = False  # it goes too, in case its owner has stopped it
        self._signal(signal.SIGKILL)
        if self.cgroup:
            self.cgroup.kill()

    @property
    def paused(self) -> bool:
        return self._paused_at is not None

    def pause(self, now: float) -> None:
        """Again at each look, for a process that was being born the first time."""
        self._paused_at = self._paused_at or now
        self._signal(signal.SIGSTOP)

    def resume(self, now: float) -> None:
        self._paused_s, self._paused_at = self._paused_s + now - (self._paused_at or now), None
        self._signal(signal.SIGCONT)

    def look(self, now: float, pids: list[int]) -> None:
        launch, age = self.attempt.launch, now - self.began
        self._measure(pids, now)
        self.due = now + (min(max(age / 20, CLOSE_LOOK_S), 0.5) if self._polled else min(age, 2))
        if launch.time_limit_s is not None and self._kill_at is None and not self.paused:
            deadline = self.began + self._paused_s + launch.time_limit_s
            self.due = min(self.due, deadline)
            if now >= deadline:
                self.stop(now, "timeout", f"it reached its time limit of {format_time(launch.time_limit_s)}")
        if self._kill_at is not None:
            self.due = max(min(self.due, self._kill_at), now + CLOSE_LOOK_S)
            if now < self._kill_at:
                self.stop(now)
            else:
                self.kill()

    def result(self, now: float, runner_mib: float) -> Result:
        assert self.status is not None
        # The kernel's figure starts from the size of the runner, out of which the task was spawned.
        reaped_mib = self._reaped_mib if self._reaped_mib > runner_mib or not self._peak_mib else 0
        peak = max(self._peak_mib, reaped_mib)
        code = os.waitstatus_to_exitcode(self.status)
        if self.cgroup:
            if code and self.cgroup.ran_out_of_memory():
                peak = max(peak, self.cgroup.peak_mib())
                self._out_of_memory(peak)
            self.cgroup.remove()
        result, message = self._verdict or (f"exit:{code}" if code >= 0 else f"signal:{-code}", "")
        span = self.capture.finish()
        if self.capture.message:
            message = "; ".join(filter(None, (message, self.capture.message)))
        return Result(
            self.attempt.key,
            result,
            message,
            self.attempt.started,
            now - self.began,
            self._cpu_seconds,
            peak,
            span,
        )

    def _measure(self, pids: list[int], now: float) -> None:
        used = sum(procfs.resident_mib(pid)[0] for pid in pids)
        limit = self.allocation.mem_mib if self._polled else 0
        # The quick sum counts shared pages many times, so the slow one decides whenever it matters.
        if (limit and used > limit) or (len(pids) > 1 and used > 1.1 * self._weighed_mib):
            self._weighed_mib, used = used, sum(map(procfs.own_mib, pids))
        elif len(pids) > 1:
            return
        self._peak_mib = max(self._peak_mib, used)
        if limit and used > limit:
            self._out_of_memory(used)
            self._kill_at = now

    def _out_of_memory(self, peak: float) -> None:
        limit = self.allocation.mem_mib
        cause = f"its limit is {limit:,.0f} MiB" if limit else "its machine ran out of memory"
        self._verdict = self._verdict or ("oom", f"{cause}, and its peak was {peak:,.0f} MiB")

    def _signal(self, *numbers: int) -> bool:
        """Once to each process: through its group if that is the task's own, since no fork slips past that."""
        groups = {pid: stat.group for pid in self.processes() if (stat := procfs.stat(pid))}
        own = {self.pid, *groups}
        for target in {-group if group in own else pid for pid, group in groups.items()}:
            for number in numbers:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(target, number)
        return bool(groups)
