"""The runner's side of its launchers. An idle one is kept a while, since a fork costs more than a short task."""

import array
import contextlib
import os
import signal
import socket
from collections.abc import Callable
from functools import cached_property

import msgspec
from msgspec.structs import replace

from gridden_agent import procfs
from gridden_agent.runner import launching, stopping
from gridden_agent.runner.cgroups import Cgroup, Cgroups
from gridden_agent.runner.launching import LENGTH_BYTES, Ending, Opened, Request
from gridden_agent.runner.permits import Permits
from gridden_agent.runner.poller import READ, WRITE, Poller
from gridden_agent.runner.setting import Kind, Setting
from gridden_core.orders import Launch

IDLE_S = 5.0

_decode = msgspec.msgpack.Decoder(Opened | Ending).decode


class Launcher:
    def __init__(self, kind: Kind, cgroup: Cgroup, poller: Poller, owns_cgroup: bool = True) -> None:
        self.kind, self.cgroup, self._poller, self.owns_cgroup = kind, cgroup, poller, owns_cgroup
        self._socket, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as on_failure:
            self._permits = on_failure.enter_context(contextlib.closing(Permits()))
            self.pid = os.fork()
            if not self.pid:
                launching.serve(theirs, self._permits, kind.account, cgroup.enter)
            on_failure.pop_all()
        self._socket.setblocking(False)
        self.on_news: Callable[[Opened | Ending], None] | None = None  # set while it has a task
        self.alive = True  # it has been neither dismissed nor heard to end
        self.reaped = self.is_spent = False
        self.prints_much = False  # a task of it has
        self._last: tuple[Launch, Setting] | None = None
        self._unsent, self._received = memoryview(b""), b""
        poller.watch(self._socket.fileno(), self.hear)

    @cached_property
    def identity(self) -> tuple[int, int]:
        """Its pid and its start time."""
        stat = procfs.stat(self.pid)
        return self.pid, stat.start if stat else 0

    def start(
        self, launch: Launch, setting: Setting, variables: dict[bytes, bytes], fds: list[int], is_next: bool
    ) -> None:
        """With `is_next` it starts this when its task has ended. What it has from the last one is left out."""
        if is_next:
            self._permits.give()
        last, self._last = self._last, (launch, setting)
        if last and last[0] is launch and last[1] is setting:
            request = Request(None, b"", b"", variables, is_next)
        else:
            news = replace(launch, env=None) if last and last[0].env == launch.env else launch
            news = replace(news, stdin_data=None) if launch.stdin_data else news
            request = Request(news, setting.defaults, setting.granted, variables, is_next)
        data, rights = launching.frame(request), (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", fds))
        try:
            sent = self._socket.sendmsg([data], [rights], socket.MSG_NOSIGNAL)
        except OSError as error:
            if is_next:
                self.recall()
            elif isinstance(error, ConnectionError):
                return  # it is dead, and the task ends when it is reaped
            raise
        if sent < len(data):
            self._unsent = memoryview(data)[sent:]
            self._poller.watch(self._socket.fileno(), self._send_more, READ | WRITE)

    def recall(self) -> bool:
        """The task that is next. False if it has been started, and then the last one's ending is there to hear."""
        recalled = self._permits.take()
        self.is_spent |= recalled  # the request is still on its way, and would take a later one's permit
        return recalled

    @property
    def takes_next(self) -> bool:
        """Not if its cgroup must be looked at between two tasks."""
        return self.alive and not (self.is_spent or self._unsent or self.cgroup.limits_memory)

    def hear(self) -> None:
        try:
            data = self._socket.recv(1 << 16) if self.alive else b""
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        if not data:
            self.dismiss()
        self._received += data
        while len(self._received) >= (end := LENGTH_BYTES + int.from_bytes(self._received[:LENGTH_BYTES])):
            message, self._received = self._received[LENGTH_BYTES:end], self._received[end:]
            if self.on_news:
                self.on_news(_decode(message))

    def processes(self) -> list[int]:
        """Those of its task, each parent before its children."""
        return [] if self.reaped else procfs.tree([self.pid])[1:]

    def signal(self, number: int) -> None:
        if not self.reaped:
            os.kill(self.pid, number)

    def dismiss(self) -> None:
        if self.alive:
            self.alive = False
            self._poller.forget(self._socket.fileno())
            self._socket.close()
            self.signal(signal.SIGKILL)
            stopping.send_to_groups(self.processes(), signal.SIGKILL)

    def close(self) -> None:
        self.dismiss()
        self._permits.close()

    def _send_more(self) -> None:
        with contextlib.suppress(BlockingIOError, ConnectionError):
            self._unsent = self._unsent[self._socket.send(self._unsent, socket.MSG_NOSIGNAL) :]
        if not self._unsent:
            self._poller.watch(self._socket.fileno(), self.hear)
        self.hear()


class Launchers:
    def __init__(self, cgroups: Cgroups, poller: Poller) -> None:
        self._cgroups, self._poller = cgroups, poller
        self.by_pid: dict[int, Launcher] = {}  # until they are reaped
        self._idle: dict[Launcher, float] = {}  # with the time at which each is dismissed; the earliest first
        self._idle_by_kind: dict[Kind, dict[Launcher, None]] = {}

    @property
    def due(self) -> float:
        return next(iter(self._idle.values()), float("inf"))

    def take(self, kind: Kind, preferred: Launcher | None, most_idle: int) -> Launcher:
        while idle := self._idle_by_kind.get(kind):
            launcher = preferred if preferred and preferred in idle else next(reversed(idle))
            self._unlist(launcher)
            if launcher.alive:
                return launcher
            self._retire(launcher)
        while len(self._idle) > most_idle:
            self._dismiss_oldest()
        cgroup = self._cgroups.create(kind.confinement)
        try:
            launcher = Launcher(kind, cgroup, self._poller)
        except OSError:
            self._cgroups.discard(cgroup)
            raise
        self.by_pid[launcher.pid] = launcher
        return launcher

    def beside(self, other: Launcher) -> Launcher:
        """For a step, which runs in the cgroups of its task. It cannot be used again."""
        launcher = Launcher(other.kind, other.cgroup, self._poller, owns_cgroup=False)
        self.by_pid[launcher.pid] = launcher
        return launcher

    def give_back(self, launcher: Launcher, now: float, reusable: bool) -> None:
        launcher.on_news = None
        if reusable and launcher.alive and not launcher.is_spent and launcher.cgroup.is_clean():
            self._idle[launcher] = now + IDLE_S
            self._idle_by_kind.setdefault(launcher.kind, {})[launcher] = None
        else:
            self._retire(launcher)

    def dismiss_idle(self, now: float) -> None:
        while self._idle and now >= self.due:
            self._dismiss_oldest()

    def reap(self) -> list[Launcher]:
        """Returns those that have ended."""
        ended = []
        with contextlib.suppress(ChildProcessError):
            while pid := os.waitpid(-1, os.WNOHANG)[0]:
                if launcher := self.by_pid.pop(pid, None):
                    launcher.reaped = True
                    launcher.hear()  # its last word
                    launcher.dismiss()
                    ended.append(launcher)
        for launcher in filter(self._idle.__contains__, ended):
            self._unlist(launcher)
            self._retire(launcher)
        return ended

    def kill_strays(self) -> list[procfs.Stat]:
        """The processes of a launcher that was killed become the runner's children. Returns those that are left."""
        strays = procfs.tree(pid for pid in procfs.children(os.getpid()) if pid not in self.by_pid)
        stopping.send(strays, signal.SIGKILL)
        return list(filter(None, map(procfs.stat, strays)))

    def _dismiss_oldest(self) -> None:
        self._unlist(launcher := next(iter(self._idle)))
        self._retire(launcher)

    def _retire(self, launcher: Launcher) -> None:
        launcher.close()
        if launcher.owns_cgroup:
            self._cgroups.discard(launcher.cgroup)

    def _unlist(self, launcher: Launcher) -> None:
        del self._idle[launcher], self._idle_by_kind[launcher.kind][launcher]
        if not self._idle_by_kind[launcher.kind]:
            del self._idle_by_kind[launcher.kind]
