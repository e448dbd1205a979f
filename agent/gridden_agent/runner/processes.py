"""Starts the tasks that the allocations hold, watches them and reaps them."""

import contextlib
import os
import resource
import select
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from gridden_agent import output, procfs, served
from gridden_agent.channel import Settings
from gridden_agent.runner import cgroups, journal, orphans, predecessors
from gridden_agent.runner.allocations import Allocation, Allocations, Attempt
from gridden_agent.runner.capture import Capture
from gridden_agent.runner.cgroups import Cgroup
from gridden_agent.runner.executer import CannotStart, Program
from gridden_agent.runner.launcher import Launcher
from gridden_agent.runner.task import CLOSE_LOOK_S, Exit, Task
from gridden_core import daemon
from gridden_core.orders import Key, Launch, Result

SLOW_S = 0.2  # what is queued behind a task goes back to the master when it has run this long
NEVER = float("inf")

_SPARE_DESCRIPTORS = 24
_STARTS_AT_ONCE = 32
_LOOK_PAUSE_S = 0.00005  # for each task
_TASK_ENV = (
    b"%b\0GRIDDEN_JOBID=J.%d\0GRIDDEN_TASKID=T.%d.%03d\0GRIDDEN_INDEX=%d\0GRIDDEN_ATTEMPT=%d\0%b=%b:%d"
)


@dataclass(slots=True)
class Workspace:
    """What an allocation keeps from one task to the next."""

    DESCRIPTORS = 5

    program: Program
    capture: Capture
    launcher: Launcher | None = None


class Processes:
    def __init__(self, state: Path, epoll: select.epoll, settings: Settings) -> None:
        self.settings = settings
        self._epoll, self._output = epoll, str(output.root(state))
        self._boot = procfs.boot_id()
        past = journal.recover(journal.read(state / "journal"), self._boot, os.urandom(8).hex(), time.time())
        if past.old_token:
            predecessors.kill_leftovers(past.old_token, past.processes)
        self.allocations = Allocations(past.token, past.results, served.load(state))
        self.tasks: dict[Key, Task] = {}
        self.captures: dict[int, Capture] = {}  # by descriptor
        self.launching: dict[int, Workspace] = {}  # by their launcher's descriptor
        self.cgroup = cgroups.claim()
        self.due = NEVER
        self._journal = journal.Journal(state / "journal", self._entries)
        self._journal.flush()
        self._by_pid: dict[int, Task] = {}
        self._exited: list[Task] = []  # their first process has ended, but perhaps not the others
        self._workspaces: dict[Allocation, Workspace] = {}
        self._idle: dict[Allocation, None] = {}  # those that have a workspace and no task
        self._unreaped: dict[int, Launcher] = {}  # by pid
        self._orphans = orphans.Orphans()
        self._devnull = os.open(os.devnull, os.O_RDONLY)
        self._most_tasks = max(
            (daemon.raise_descriptor_limit() - _SPARE_DESCRIPTORS) // Workspace.DESCRIPTORS, 1
        )

    def start_ready(self, closing: bool) -> None:
        """A task waits here, rather than fails, while descriptors or the disk are short."""
        now, known = time.monotonic(), self.allocations.by_number
        self._finish_exited(now)
        for allocation in [it for it in self._idle if known.get(it.number) is not it]:
            self._take_down(allocation)
        for _ in range(_STARTS_AT_ONCE):
            ready = (
                None if closing or len(self.tasks) >= self._most_tasks else self.allocations.next_ready(now)
            )
            if ready is None:
                break
            if not self._journal.flush(journal.Began(ready.queue[0].key)):
                self.due = min(self.due, now + 1)
                return
            self._start(ready)
        else:
            self.due = 0
        self._journal.flush()

    def stop(self, attempts: Iterable[Attempt], result: str, message: str = "") -> None:
        self._adopt_orphans()
        for attempt in attempts:
            self.tasks[attempt.key].stop(time.monotonic(), result, message)
        self.due = 0

    def look_again(self) -> None:
        self.due = 0
        for task in self.tasks.values():
            task.due = 0

    def reap(self) -> None:
        now = time.monotonic()
        with contextlib.suppress(ChildProcessError):
            while (ending := Exit.of(*os.wait4(-1, os.WNOHANG))).pid:
                if task := self._by_pid.pop(ending.pid, None):
                    self._exited.append(task)
                if launcher := self._unreaped.pop(ending.pid, None):
                    launcher.reaped = True
                    ending = ending._replace(cpu_seconds=0)  # that was many tasks' time
                if task := task or self._orphans.reaped(ending.pid):
                    task.reaped(ending, now)

    def hear(self, fd: int) -> None:
        """Call when a launcher's descriptor is readable."""
        workspace = self.launching[fd]
        assert workspace.launcher
        ending = workspace.launcher.ending()
        if ending is None:
            self._dismiss_launcher(workspace)
        elif task := self._by_pid.pop(workspace.launcher.pid, None):
            if isinstance(ending, str):
                task.cannot_start(ending)
            else:
                task.pid = ending.pid
                task.reaped(ending, time.monotonic())
            self._exited.append(task)

    def watch(self, now: float) -> None:
        allocations = self.allocations
        self.due = allocations.lease_until if self.tasks and now < allocations.lease_until else NEVER
        self._adopt_orphans()
        self._finish_exited(now)
        for task in self.tasks.values():
            must_pause = allocations.must_pause(task.attempt, now)
            if now >= task.due or must_pause != task.paused:
                if must_pause:
                    task.pause(now)
                elif task.paused:
                    task.resume(now)
                self._look(task, now)
            self.due = min(self.due, task.due)
        # Each look at the tasks costs as much as there are, so with many they are taken together.
        self.due = max(self.due, now + len(self.tasks) * _LOOK_PAUSE_S)
        os.chdir("/")  # so that the runner keeps no file system busy

    def _start(self, allocation: Allocation) -> None:
        attempt = self.allocations.begin(allocation, time.time())
        launch, told, cgroup = attempt.launch, attempt.assignment, None
        mark = orphans.MARK, self.allocations.token.encode(), allocation.number
        env = _TASK_ENV % (
            told.variables,
            launch.job,
            launch.job,
            told.index,
            told.index,
            told.attempt,
            *mark,
        )
        try:
            workspace = self._workspaces.get(allocation) or self._set_up(allocation, launch)
            workspace.capture.begin(f"{self._output}/{launch.folder}", told.index, told.attempt)
            if self.cgroup and allocation.mem_mib:
                cgroup = Cgroup.create(self.cgroup, str(allocation.number), allocation.cpus)
                with cgroup.entered():
                    pid = _spawn(workspace, launch, env)
                cgroup.limit_memory(allocation.mem_mib)
            elif (launcher := self._launcher(allocation, workspace)) and launcher.start(launch, env):
                pid = launcher.pid
            else:
                pid = _spawn(workspace, launch, env)
        except (CannotStart, OSError) as error:
            if cgroup:
                cgroup.remove()
            self._end(allocation, Result(attempt.key, "error", str(error), time.time()))
            return
        task = Task(allocation, attempt, pid, workspace.program.uid, workspace.capture, cgroup)
        self.tasks[attempt.key] = self._by_pid[pid] = task
        task.by_launcher = pid in self._unreaped
        self._idle.pop(allocation, None)
        self.due = min(self.due, task.due)

    def _launcher(self, allocation: Allocation, workspace: Workspace) -> Launcher | None:
        """It pays for many short tasks, unless they are of the runner's own user and in few allocations."""
        many = len(allocation.queue) >= 4
        if (
            not workspace.launcher
            and many
            and (workspace.program.foreign or len(self.allocations.by_number) >= 4)
        ):
            launcher = workspace.launcher = Launcher(workspace.program, *workspace.capture.write_fds)
            self._unreaped[launcher.pid] = launcher
            self.launching[launcher.socket.fileno()] = workspace
            self._epoll.register(launcher.socket, select.EPOLLIN)
        return workspace.launcher

    def _look(self, task: Task, now: float) -> None:
        pids = task.processes()
        before, task.seen = task.seen, {pid: stat.start for pid in pids if (stat := procfs.stat(pid))}
        if new := list(task.seen.items() - before.items()):
            self._journal.add(journal.Seen(new))
            if self.cgroup and not task.allocation.mem_mib:
                # Moving a process takes milliseconds, so a task without --mem moves only once it has lasted.
                with contextlib.suppress(OSError):
                    name, cpus = str(task.allocation.number), task.allocation.cpus
                    task.cgroup = task.cgroup or Cgroup.create(self.cgroup, name, cpus)
                    task.cgroup.admit(pid for pid, _ in new)
        task.capture.spill()
        task.look(now, pids)
        if now - task.began >= SLOW_S:
            self.allocations.found_slow(task.allocation)

    def _finish_exited(self, now: float) -> None:
        if not self._exited:
            return
        self._adopt_orphans()
        runner_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024 + 1
        exited, self._exited = self._exited, []
        for task in exited:
            if task.orphans:
                task.stop(now)
            # An orphan that is in the middle of exec shows no mark for a moment.
            if task.orphans or (self._orphans.suspect(task) and now < task.exited + CLOSE_LOOK_S):
                self._exited.append(task)
                self.due = min(self.due, now + CLOSE_LOOK_S)
                continue
            self._orphans.acquit(task)
            del self.tasks[task.attempt.key]
            if not task.by_launcher:  # it may have been killed along with the task
                self._dismiss_launcher(self._workspaces[task.allocation])
            self._end(task.allocation, task.result(now, runner_mib))

    def _end(self, allocation: Allocation, result: Result) -> None:
        if allocation in self._workspaces:
            self._idle[allocation] = None
        self._journal.add(result)
        self.allocations.end(allocation, result)

    def _adopt_orphans(self) -> None:
        self._orphans.adopt(self._by_pid.keys() | self._unreaped.keys(), self.tasks.values())

    def _set_up(self, allocation: Allocation, launch: Launch) -> Workspace:
        program = Program(launch, allocation.grant, self.settings.shared_account, self._devnull)
        if self._idle and len(self._workspaces) >= self._most_tasks:
            self._take_down(next(iter(self._idle)))
        capture = Capture(program.uid, self.settings.max_output_bytes)
        workspace = self._workspaces[allocation] = Workspace(program, capture)
        for fd in capture.streams:
            self.captures[fd] = capture
            self._epoll.register(fd, select.EPOLLIN)
        return workspace

    def _take_down(self, allocation: Allocation) -> None:
        del self._idle[allocation]
        workspace = self._workspaces.pop(allocation)
        self._dismiss_launcher(workspace)
        for fd in workspace.capture.streams:
            del self.captures[fd]
            self._epoll.unregister(fd)
        workspace.capture.close()

    def _dismiss_launcher(self, workspace: Workspace) -> None:
        if launcher := workspace.launcher:
            workspace.launcher = None
            del self.launching[launcher.socket.fileno()]
            self._epoll.unregister(launcher.socket)
            launcher.close()

    def _entries(self) -> Iterator[journal.Entry]:
        yield journal.Header(journal.FORMAT, self._boot, self.allocations.token)
        yield from self.allocations.results.values()
        for task in self.tasks.values():
            yield journal.Began(task.attempt.key)
            yield journal.Seen(list(task.seen.items()))


def _spawn(workspace: Workspace, launch: Launch, env: bytes) -> int:
    if workspace.program.launch is not launch:
        workspace.program.load(launch)
    return workspace.program.start(env, *workspace.capture.write_fds)
