"""Starts the tasks that the allocations hold, watches them, and takes their results."""

import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary

from gridden_agent import output, procfs, served
from gridden_agent.channel import Settings
from gridden_agent.runner import access, journal, launching, owner, predecessors, setting
from gridden_agent.runner.allocations import Allocation, Allocations, Attempt
from gridden_agent.runner.capture import Capture
from gridden_agent.runner.cgroups import Cgroups
from gridden_agent.runner.launchers import Launcher, Launchers
from gridden_agent.runner.launching import Ending, Opened
from gridden_agent.runner.poller import Poller
from gridden_agent.runner.setting import Setting
from gridden_agent.runner.stopping import STUCK_S, patience_s
from gridden_agent.runner.task import CLOSE_LOOK_S, FIRST_LOOK_S, Task
from gridden_agent.runner.wiring import Wiring
from gridden_core import daemon, limits
from gridden_core.consoles import StartStep, Target
from gridden_core.orders import MEETING_PORTS, Key, Result

SLOW_S = 0.2  # what is queued behind a task goes back to the master when it has run this long
NEVER = float("inf")

_SPARE_DESCRIPTORS = 24
_DESCRIPTORS = 6  # of a task or a step: its launcher's two, three pipes, and PMI
_STARTS_AT_ONCE = 32
_LOOK_PAUSE_S = 0.00005  # for each task


class Processes:
    def __init__(self, state: Path, poller: Poller, settings: Settings) -> None:
        self.settings = settings
        self._poller, self._output = poller, str(output.root(state))
        self._boot = procfs.boot_id()
        past = journal.recover(journal.read(state / "journal"), self._boot, os.urandom(8).hex(), time.time())
        if past.old_token:
            predecessors.kill_leftovers(past.old_token, past.processes)
        self.allocations = Allocations(past.token, past.results, served.load(state))
        self.tasks: dict[Key, Task] = {}
        self.wiring = Wiring(state, poller, self.allocations.tell, partial(self.stop, at_once=True))
        self.cgroups = Cgroups(state)
        self.taken_ports: list[int] = []
        self.busy_ports: list[int] = []
        self.due = 0.0
        self._launchers = Launchers(self.cgroups, poller)
        self._last_used: WeakKeyDictionary[Allocation, tuple[Setting, Launcher]] = WeakKeyDictionary()
        self._steps: dict[Task, None] = {}
        self._brisk: list[Task] = []  # those that have just begun, after a brief one
        self._next: dict[Task, Task] = {}  # by the task that each is lined up behind
        self._bereft: dict[Task, float] = {}  # those whose launcher was killed, and when
        self._most_tasks = max((daemon.raise_descriptor_limit() - _SPARE_DESCRIPTORS) // _DESCRIPTORS, 1)
        self._journal = journal.Journal(state / "journal", self._entries)
        self._journal.flush()
        launching.adopt_orphans()

    def everything(self) -> list[Task]:
        """The tasks, and their steps."""
        return [*self.tasks.values(), *self._steps]

    def start_ready(self) -> None:
        """A task waits here, rather than fails, while descriptors or the disk are short."""
        now, allocations, ports_known = time.monotonic(), self.allocations, False
        for _ in range(_STARTS_AT_ONCE):
            if (ready := allocations.next_ready(now)) is None:
                break
            if self._room <= 0:
                most = self._most_tasks
                allocations.hold_back(
                    f"its runner has open files for {most} tasks at once; raise its ulimit -n"
                )
                break
            # A gang's task cannot go back alone, since the others have been told its port.
            if ready.ports and ready not in self._last_used and ready.grant.gang_gpus is None:
                if not ports_known:
                    ports_known = True
                    self.look_at_ports()
                if not ready.ports.isdisjoint(self.taken_ports):
                    allocations.give_back(ready)
                    continue
            if not self._journal.flush(journal.Began(ready.queue[0].key)):
                allocations.hold_back("its runner cannot write to the disk of its state folder")
                self.due = min(self.due, now + 1)
                break
            self._start(ready)
        else:
            self.due = 0
        self._line_up(now)
        self._journal.flush()

    def start_step(self, task: Task, target: Target, order: StartStep) -> None:
        """Its console tells how that went. No task may be lined up behind this one."""
        most = min(limits.STEPS, len(task.steps) + self._room)
        if len(task.steps) >= most:
            self.wiring.refuse(target, f"this task cannot have more than {most} steps at once")
            return
        attempt, launcher = setting.of_step(task.attempt, order), None
        try:
            launcher = self._launchers.beside(task.launcher)
            step = Task(
                task.allocation, attempt, launcher, Capture(self._poller, "", 0, 0, 0), task, target.step
            )
            self.wiring.hand_over(step, self._last_used[task.allocation][0], order.world, order.has_input)
        except OSError as error:
            self.wiring.refuse(target, str(error))
            if launcher:
                self._give_back(launcher, reusable=False)
        else:
            task.steps.append(step)
            self._steps[step] = None
            self._watch_from_now(step)

    def recall_all(self) -> None:
        """Call before anything is taken out of a queue. Those that were lined up have then begun, or only wait."""
        for task in list(self._next):
            self._recall(task)

    def stop(self, task: Task, result: str, message: str = "", at_once: bool = False) -> None:
        task.stop(time.monotonic(), result, message, at_once)
        self.due = 0

    def look_again(self) -> None:
        self.due = 0
        for task in self.tasks.values():
            task.due = 0

    def look_at_ports(self) -> None:
        ports = range(*self.settings.ports)
        ours = {port for task in self.tasks.values() for port in task.allocation.ports}
        listening = procfs.listening_ports()
        self.taken_ports = sorted(port for port in listening - ours if port in ports)
        self.busy_ports = sorted(port for port in listening if port in MEETING_PORTS)

    def trespassers(self) -> dict[str, int]:
        """By GPU, a job that uses it and was not given it."""
        users = [(gpu.id, self.task_of(pid)) for gpu in self.settings.gpus for pid in gpu.pids]
        return {
            id_: task.attempt.launch.job
            for id_, task in users
            if task and id_ not in access.may_open(task.allocation.grant)
        }

    def task_of(self, pid: int) -> Task | None:
        """The task or step that this process is part of."""
        above = set(procfs.ancestors(pid))
        return next((task for task in self.everything() if task.launcher.pid in above), None)

    def reap(self) -> None:
        if busy := {launcher for launcher in self._launchers.reap() if launcher.on_news}:
            self.recall_all()
            self._bereft |= {task: time.monotonic() for task in self.everything() if task.launcher in busy}
        if self._bereft or self.cgroups.discarded:
            self.due = 0

    def watch(self, now: float) -> None:
        allocations = self.allocations
        self.due = allocations.lease_until if self.tasks and now < allocations.lease_until else NEVER
        self._finish_bereft(now)
        for task in self.everything():
            must_pause = allocations.must_pause(task.attempt, now)
            if (now >= task.due or must_pause != task.paused) and self._recall(task):
                if must_pause:
                    task.pause(now)
                elif task.paused:
                    task.resume(now)
                self._look(task, now)
            self.due = min(self.due, task.due)
        self._launchers.dismiss_idle(now)
        self.cgroups.remove_discarded()
        self.due = min(self.due, self._launchers.due, now + 1 if self.cgroups.discarded else NEVER)
        # Each look at the tasks costs as much as there are, so with many they are taken together.
        self.due = max(self.due, now + len(self.tasks) * _LOOK_PAUSE_S)

    def close(self) -> None:
        """Call when no task is left."""
        self._journal.flush()
        self._launchers.dismiss_idle(NEVER)
        deadline = time.monotonic() + STUCK_S
        while (self._launchers.by_pid or self.cgroups.discarded) and time.monotonic() < deadline:
            time.sleep(0.002)
            self._launchers.reap()
            self.cgroups.remove_discarded()

    @property
    def _room(self) -> int:
        """For how many more tasks or steps there are descriptors."""
        return self._most_tasks - len(self.tasks) - len(self._steps)

    def _start(self, allocation: Allocation) -> None:
        try:
            task = self._send(allocation, allocation.queue[0])
        except (owner.CannotStart, OSError) as error:
            attempt = self.allocations.begin(allocation, time.time())
            self._end(allocation, Result(attempt.key, "error", str(error), time.time()))
        else:
            self._begin(task)

    def _send(self, allocation: Allocation, attempt: Attempt, behind: Task | None = None) -> Task:
        """To a launcher that is idle, or to the one that runs the task which it is behind."""
        launch, told = attempt.launch, attempt.assignment
        its_setting, last = self._last_used.get(allocation) or (self._setting(allocation), None)
        launcher = behind.launcher if behind else self._launchers.take(its_setting.kind, last, self._room - 1)
        folder, limit_bytes = f"{self._output}/{launch.folder}", self.settings.max_output_bytes
        capture = Capture(self._poller, folder, told.index, told.attempt, limit_bytes)
        task, has_input = Task(allocation, attempt, launcher, capture), launch.live_input == "coming"
        try:
            self.wiring.hand_over(task, its_setting, setting.world_of(attempt), has_input, behind is not None)
        except OSError:
            if not behind:
                self._give_back(launcher, reusable=False)
            raise
        if launcher is not last:
            self._last_used[allocation] = its_setting, launcher
        if launcher is not last or launcher.prints_much:
            capture.listen()
        return task

    def _begin(self, task: Task) -> None:
        self.allocations.begin(task.allocation, time.time())
        self.tasks[task.attempt.key] = task
        self._watch_from_now(task)
        if task.allocation.is_brisk:
            self._brisk.append(task)

    def _watch_from_now(self, task: Task) -> None:
        task.begin(time.monotonic())
        self.wiring.begin(task)
        task.launcher.on_news = partial(self._heard, task)
        self.due = min(self.due, task.due)

    def _line_up(self, now: float) -> None:
        """A launcher of brief tasks is sent the next one ahead, so that it need not wait for the runner."""
        brisk, self._brisk = self._brisk, []
        for task in brisk if len(self.tasks) < self._most_tasks // 2 else ():
            allocation = task.allocation
            is_alone = allocation.running is task.attempt and not task.steps
            if allocation.queue and is_alone and task.launcher.takes_next:
                attempt = allocation.queue[0]
                may_start = not self.allocations.must_pause(attempt, now + FIRST_LOOK_S)
                if may_start and self._journal.flush(journal.Began(attempt.key)):
                    try:
                        self._next[task] = self._send(allocation, attempt, behind=task)
                    except OSError:
                        continue  # it is tried again in its turn

    def _recall(self, task: Task) -> bool:
        """The one that is lined up behind it. Returns whether this task still runs; if not, that one has begun."""
        if task in self._next:
            if task.launcher.recall():
                self.wiring.close(self._next.pop(task))
            else:
                task.launcher.hear()
        return task.attempt.key in self.tasks and (not task.parent or task in self._steps)

    def _setting(self, allocation: Allocation) -> Setting:
        return setting.of_allocation(allocation, self.settings, self.cgroups, self.allocations.token)

    def _heard(self, task: Task, ending: Opened | Ending) -> None:
        if ending.extents:
            task.capture.point_to(ending.extents)
        if isinstance(ending, Opened):
            return
        task.ending = ending
        if ending.others_left:
            task.linger(time.monotonic())
            self.due = 0
        else:
            self._finish(task, time.monotonic(), reusable=ending.status is not None)

    def _look(self, task: Task, now: float) -> None:
        before = task.seen
        task.look(now)
        new = [(pid, stat.start) for pid, stat in task.seen.items() if pid not in before]
        if new or not task.seen:  # a launcher that hangs could start its task much later
            self._journal.add(journal.Seen([*new, task.launcher.identity]))
        task.capture.listen()
        task.capture.spill()
        if task.is_stuck(now):
            task.launcher.dismiss()
            self._launchers.kill_strays()
            self._finish(task, now, reusable=False)
        elif now - task.began >= SLOW_S and not task.parent:
            self.allocations.found_slow(task.allocation)

    def _finish_bereft(self, now: float) -> None:
        """Their processes have come to the runner, which cannot tell whose each is."""
        strays = self._launchers.kill_strays() if self._bereft else []
        for task, since in list(self._bereft.items()):
            if strays and now < since + patience_s(strays):
                self.due = min(self.due, now + CLOSE_LOOK_S)
            elif task in self._bereft:  # or its last step has just finished it
                self._finish(task, now, reusable=False)

    def _finish(self, task: Task, now: float, reusable: bool) -> None:
        self._bereft.pop(task, None)
        if task.steps:  # the last of them finishes it
            task.is_over, self.due = True, 0
            task.stop(now, message="its task has ended")
            return
        result, launcher = task.result(now), task.launcher
        self.wiring.finish(task, result)
        if task.parent:
            self._finish_step(task, task.parent, result, now)
            return
        del self.tasks[task.attempt.key]
        launcher.prints_much |= result.output is not None and result.output.offset is None
        self._end(task.allocation, result)
        if following := self._next.pop(task, None):
            self._begin(following)
        else:
            self._give_back(launcher, reusable and result.result != "oom")

    def _finish_step(self, step: Task, task: Task, result: Result, now: float) -> None:
        del self._steps[step]
        task.steps.remove(step)
        task.steps_cpu_seconds += result.cpu_seconds or 0
        self._give_back(step.launcher, reusable=False)
        if task.is_over and not task.steps:
            self._finish(task, now, reusable=False)

    def _give_back(self, launcher: Launcher, reusable: bool) -> None:
        self._launchers.give_back(launcher, time.monotonic(), reusable)
        self.due = min(self.due, self._launchers.due if reusable else 0)

    def _end(self, allocation: Allocation, result: Result) -> None:
        self._journal.add(result)
        self.allocations.end(allocation, result)

    def _entries(self) -> Iterator[journal.Entry]:
        yield journal.Header(journal.FORMAT, self._boot, self.allocations.token)
        yield from self.allocations.results.values()
        for task in [*self.everything(), *self._next.values()]:
            yield journal.Began(task.attempt.key)
            yield journal.Seen(
                [*((pid, stat.start) for pid, stat in task.seen.items()), task.launcher.identity]
            )
