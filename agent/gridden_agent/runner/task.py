"""One running task, or one step of it: its processes, its limits and how it ended.

A step shares its task's memory and time, is paused and stopped with it, and ends before it does.
"""

import os
import time
from collections import deque
from signal import SIGCONT, SIGHUP, SIGKILL, SIGSTOP

from gridden_agent import procfs
from gridden_agent.procfs import Stat
from gridden_agent.runner import signalling
from gridden_agent.runner.allocations import Allocation, Attempt
from gridden_agent.runner.capture import Capture
from gridden_agent.runner.console import Console
from gridden_agent.runner.launchers import Launcher
from gridden_agent.runner.launching import Ending
from gridden_agent.runner.pmi import Rank
from gridden_agent.runner.stopping import Stopping, is_shell, patience_s, send, send_to_groups
from gridden_core.consoles import Target
from gridden_core.jobs import Reach
from gridden_core.orders import Result
from gridden_core.units import format_time

FIRST_LOOK_S = 0.05  # a task that ends sooner costs no look at /proc
CLOSE_LOOK_S = 0.02  # while it is being stopped, or is young and has its memory polled
_SKEW_S = 2.0  # between the starts of a gang's tasks
LINGER_S = 1.0  # for what its first process leaves behind to end by itself, as a `tee` or a `gzip` does


class Task:
    def __init__(
        self,
        allocation: Allocation,
        attempt: Attempt,
        launcher: Launcher,
        capture: Capture,
        parent: "Task | None" = None,
        step: str = "",
    ) -> None:
        self.allocation, self.attempt, self.launcher = allocation, attempt, launcher
        self.capture, self.parent, self._step = capture, parent, step
        self.console: Console | None = None
        self.rank: Rank | None = None
        self.steps: list[Task] = []
        self.steps_cpu_seconds = 0.0
        self.is_over = False  # nothing of it is left but steps
        self._polled = bool(allocation.mem_mib) and not (launcher.cgroup.limits_memory or parent)
        self.began = self.due = 0.0
        self.ending: Ending | None = None  # once its first process has ended
        self.seen: dict[int, Stat] = {}  # its processes at the last look
        self._verdict: tuple[str, str] | None = None
        self._stopping: Stopping | None = None
        self._unheeded_since: float | None = None  # since when there is nothing left but to wait for its end
        self._linger_until: float | None = None
        self._note = ""
        self._paused_at: float | None = None
        self._paused_s = 0.0  # which does not count against its time limit
        self._peak_mib = self._weighed_mib = 0.0
        self._warned_of: float | None = None  # the time limit that it has had its signal for
        self._spared_for: float | None = None  # the time limit until which a stop is put off
        self._signals: deque[str] = deque(maxlen=16)  # the tokens of the latest

    @property
    def target(self) -> Target:
        told = self.attempt.assignment
        return Target(self.attempt.launch.job, told.index, told.attempt, self._step)

    def begin(self, now: float) -> None:
        self.began, self.due = now, now + (CLOSE_LOOK_S if self._polled else FIRST_LOOK_S)

    def linger(self, now: float) -> None:
        """Its first process has ended, and others have not."""
        self._linger_until, self.due = now + LINGER_S, now

    def stop(self, now: float, result: str | None = None, message: str = "", at_once: bool = False) -> None:
        """SIGTERM, and SIGKILL after the grace. The first reason stands."""
        if self._stopping is None:
            if result and self.ending is None:
                self._verdict = self._verdict or (result, message)
            self._stopping = Stopping(now, self.attempt.launch.grace_s)
            if not self.paused:  # it may have stopped itself
                send(self.launcher.processes(), SIGCONT)
        if at_once:
            self._stopping.kill_at = min(self._stopping.kill_at, now)
        for step in self.steps:
            step.stop(now, "stopped", message or "its task was stopped", at_once)
        self.due = now

    def keep_its_warning(self) -> bool:
        """In place of a stop, if it has been warned or is about to be: it may be the rank that saves for all."""
        limit_s, warn = self.attempt.launch.time_limit_s, self.attempt.launch.warn
        if self.attempt.launch.is_idle:
            return False
        if limit_s and warn and time.monotonic() >= self._deadline(limit_s) - warn.before_s - _SKEW_S:
            self._spared_for = limit_s
        return self._spared_for is not None

    def signal(self, number: int, token: str, reach: Reach) -> None:
        if token not in self._signals:
            self._signals.append(token)
            self._deliver(number, reach)

    @property
    def paused(self) -> bool:
        return self._paused_at is not None

    def pause(self, now: float) -> None:
        """Again at each look, for a process that was being born the first time."""
        self._paused_at = self._paused_at or now
        send_to_groups(self.launcher.processes(), SIGSTOP)

    def resume(self, now: float) -> None:
        self._paused_s, self._paused_at = self._paused_s + now - (self._paused_at or now), None
        send(self.launcher.processes(), SIGCONT)

    def look(self, now: float) -> None:
        launch, age = self.attempt.launch, now - self.began
        self.launcher.signal(SIGCONT)  # its owner may have stopped it
        self.seen = {pid: stat for pid in self.launcher.processes() if (stat := procfs.stat(pid))}
        if not self.parent:
            self._measure(now)
        self.due = now + (min(max(age / 20, CLOSE_LOOK_S), 0.5) if self._polled else min(age, 2))
        if self._spared_for not in (None, launch.time_limit_s):
            self.stop(now, "stopped")
        if launch.time_limit_s is not None and self._stopping is None and not self.paused:
            deadline = self._deadline(launch.time_limit_s)
            self.due = min(self.due, deadline)
            if launch.warn and self._warned_of != launch.time_limit_s:
                if now < (warn_at := deadline - launch.warn.before_s):
                    self.due = min(self.due, warn_at)
                else:
                    self._warned_of = launch.time_limit_s
                    self._deliver(launch.warn.signal, launch.warn.reach)
            if now >= deadline:
                self.stop(now, "timeout", f"it reached its time limit of {format_time(launch.time_limit_s)}")
        if self._linger_until and self._stopping is None:
            self.due = min(self.due, self._linger_until)
            if now >= self._linger_until:
                self._note = (
                    "it left processes behind, which were stopped; a script waits for its own with `wait`"
                )
                self.stop(now)
        if stopping := self._stopping:
            self.due = now + CLOSE_LOOK_S
            if now < stopping.kill_at:
                stopping.warn(now, self.launcher.pid, self.seen)
                if launch.terminal:  # a shell at its prompt ignores SIGTERM
                    send([pid for pid in self.seen if is_shell(pid) and not procfs.children(pid)], SIGHUP)
            else:
                send_to_groups(self.seen, SIGKILL)
            has_work = now < stopping.kill_at and self._running()
            self._unheeded_since = None if has_work else self._unheeded_since or now

    def is_stuck(self, now: float) -> bool:
        """It is being stopped and does not end, as on a hung file system."""
        since = None if self.is_over else self._unheeded_since
        return since is not None and now > since + patience_s(self.seen.values())

    def result(self, now: float) -> Result:
        ending, cgroup = self.ending, self.launcher.cgroup
        peak = max(self._peak_mib, ending.peak_mib if ending else 0)
        if (ending is None or ending.status) and cgroup.ran_out_of_memory():
            peak = max(peak, cgroup.peak_mib())
            self._out_of_memory(peak)
        result, message = self._verdict or _outcome(ending)
        started, duration_s = self.attempt.started, now - self.began
        if ending and ending.started:
            started, duration_s = ending.started, ending.duration_s
        span = self.capture.finish()
        warned = self._warned_of is not None and self._warned_of == self.attempt.launch.time_limit_s
        if warned and not message and result not in ("exit:0", "stopped"):
            message = "it ended after the warning of its time limit"
        if self.capture.message or self._note:
            message = "; ".join(filter(None, (message, self.capture.message, self._note)))
        return Result(
            self.attempt.key,
            result,
            message,
            started,
            duration_s,
            ending.cpu_seconds + self.steps_cpu_seconds if ending else None,
            peak or None,
            span,
            None if result == "exit:0" else self.capture.last_lines(),
            warned and result != "oom",
        )

    def _deadline(self, limit_s: float) -> float:
        return self.began + self._paused_s + limit_s

    def _deliver(self, number: int, reach: Reach) -> None:
        """Not to a step that is a person's terminal."""
        own = [] if self.attempt.launch.is_idle else self.launcher.processes()
        steps = (step for step in self.steps if not step.attempt.launch.terminal)
        signalling.deliver(own, [pid for step in steps for pid in step.launcher.processes()], number, reach)

    def _running(self) -> list[int]:
        """Its processes; none while the first is still being started, and shows the launcher's memory."""
        has_started = self.ending or any(stat.has_own_program for stat in self.seen.values())
        return list(self.seen) if has_started else []

    def _measure(self, now: float) -> None:
        pids = [pid for it in (self, *self.steps) for pid in it._running()]
        used = sum(procfs.resident_mib(pid)[0] for pid in pids)
        limit = self.allocation.mem_mib if self._polled else 0
        # The quick sum counts shared pages many times, so the slow one decides whenever it matters.
        if (limit and used > limit) or (len(pids) > 1 and used > 1.1 * self._weighed_mib):
            self._weighed_mib, used = used, sum(map(procfs.own_mib, pids))
            self._peak_mib = max(self._peak_mib, used, *map(procfs.peak_mib, pids))
            if limit and used > limit:
                self._out_of_memory(used)
                self.stop(now, message="its task ran out of memory", at_once=True)
        elif len(pids) == 1:
            self._peak_mib = max(self._peak_mib, procfs.peak_mib(pids[0]))

    def _out_of_memory(self, peak: float) -> None:
        limit = self.allocation.mem_mib
        cause = f"its limit is {limit:,.0f} MiB" if limit else "its machine ran out of memory"
        self._verdict = self._verdict or ("oom", f"{cause}, and its peak was {peak:,.0f} MiB")


def _outcome(ending: Ending | None) -> tuple[str, str]:
    if ending is None:
        return f"signal:{SIGKILL}", "its parent, the process gridden-launch, was killed"
    if ending.status is None:
        return "error", ending.message
    code = os.waitstatus_to_exitcode(ending.status)
    return f"exit:{code}" if code >= 0 else f"signal:{-code}", ending.message
