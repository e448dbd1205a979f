"""The runner's loop: output, ended processes, orders from the agent, new tasks, reports."""

import contextlib
import logging
import os
import select
import signal
import socket
import time
from pathlib import Path

import msgspec

from gridden_agent import channel, served
from gridden_agent.channel import Channel, Greeting, Settings
from gridden_agent.runner import predecessors
from gridden_agent.runner.allocations import Haste
from gridden_agent.runner.processes import NEVER, Processes
from gridden_core import daemon, wire
from gridden_core.orders import Challenge, Kill, Lease, Refusal, Retime, RunnerOrder

log = logging.getLogger("runner")

GATHER_S = 0.04  # results wait this long for company while their allocations have more to run
PACE_S = 0.01  # and otherwise, a stream's results go no more often than this
LONELY_S = 2.0

# A caught signal is reset in a child and an ignored one is not, so all that may be ignored are caught.
_CAUGHT = (
    signal.SIGCHLD,
    signal.SIGTERM,
    signal.SIGINT,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGPIPE,
    signal.SIGXFSZ,
)


class _Orders(msgspec.Struct, array_like=True):
    """A class, because msgspec caches how to convert one."""

    orders: list[RunnerOrder | Settings]


class Runner:
    def __init__(self, state: Path, stay: bool) -> None:
        os.umask(0o077)
        self._state, self._stay = state, stay
        self._epoll = select.epoll()
        self._signals = daemon.Signals(_CAUGHT)
        systemd = daemon.Systemd()
        self._processes = Processes(state, self._epoll, Settings(wire.PROTOCOL, channel.BUILD))
        self._allocations = self._processes.allocations
        self._beacon = predecessors.announce(self._allocations.token)
        self._lock = (state / "runner.lock").stat()
        self._listener = socket.socket(socket.AF_UNIX)
        with channel.socket_path(state) as path:
            Path(path).unlink(missing_ok=True)
            self._listener.bind(path)
        self._listener.listen()
        self._epoll.register(self._listener, select.EPOLLIN)
        self._epoll.register(self._signals.fd, select.EPOLLIN)
        self._agent: Channel | None = None
        self._blocked = False
        self._report_at, self._reported = NEVER, 0.0
        self._leave_at = time.monotonic() + 5 * LONELY_S
        self._closing = self._outdated = False
        systemd.ready()

    def run(self) -> None:
        processes = self._processes
        while True:
            due = min(
                processes.due, self._report_at, NEVER if self._agent else time.monotonic() + LONELY_S / 4
            )
            self._handle(self._epoll.poll(-1 if due == NEVER else max(due - time.monotonic(), 0)))
            now = time.monotonic()
            if now >= processes.due:
                processes.watch(now)
            if not (self._agent or self._closing or self._has_its_folder()):
                self._close("its runner's state folder was deleted")
            processes.start_ready(self._closing)
            self._report(now)
            if not processes.tasks and self._done(now):
                return

    def _done(self, now: float) -> bool:
        """Results that nobody has taken are in the journal, for the next runner."""
        return self._closing or self._outdated or (now >= self._leave_at and not self._stay)

    def _has_its_folder(self) -> bool:
        """Without it no agent can ever reach this runner again."""
        try:
            return os.path.samestat(self._lock, (self._state / "runner.lock").stat())
        except OSError as error:
            return not isinstance(error, FileNotFoundError)

    def _handle(self, events: list[tuple[int, int]]) -> None:
        captures = self._processes.captures
        # A launcher's last word first, and then its death.
        for fd, _ in events:
            if fd in captures:
                captures[fd].read(fd)
            elif fd in self._processes.launching:
                self._processes.hear(fd)
        for fd, _ in events:
            if fd == self._signals.fd:
                caught = self._signals.take()
                self._processes.reap()
                if signal.SIGTERM in caught or signal.SIGINT in caught:
                    self._close("its runner was shut down")
            elif self._agent and fd == self._agent.fd:
                self._listen(self._agent)
            elif fd == self._listener.fileno():
                self._connect(Channel(self._listener.accept()[0]))

    def _connect(self, agent: Channel | None) -> None:
        if self._agent:
            self._epoll.unregister(self._agent.fd)
            self._agent.socket.close()
        self._agent, self._blocked = agent, False
        self._leave_at = NEVER if agent else time.monotonic() + LONELY_S
        if agent:
            self._epoll.register(agent.fd, select.EPOLLIN)

    def _listen(self, agent: Channel) -> None:
        if agent.unsent:
            agent.flush()
        messages = agent.receive()
        if messages is None:
            self._connect(None)
            return
        try:
            orders = msgspec.convert([messages], _Orders).orders
        except msgspec.ValidationError as error:
            log.warning("the agent speaks another protocol (%s); finishing the running tasks", error)
            self._outdated = True
            agent.send([Greeting(wire.PROTOCOL)])
            return
        processes, stopped = self._processes, []
        for order in orders:
            if isinstance(order, Settings):
                processes.settings = order
                self._outdated = order.build != channel.BUILD
                agent.send([Greeting(wire.PROTOCOL, "cgroup" if processes.cgroup else "polling")])
            elif isinstance(order, Challenge):
                self._answer(order)
            elif attempt := self._allocations.obey(order):
                stopped.append(attempt)
                task = processes.tasks[attempt.key]
                if isinstance(order, Kill) and order.job is None and task.paused:
                    task.kill()  # it has been replaced, so it must not even save its work
            elif isinstance(order, Retime):
                processes.look_again()
            elif isinstance(order, Lease) and processes.tasks:
                processes.due = 0
        if stopped:
            processes.stop(stopped, "stopped")

    def _answer(self, challenge: Challenge) -> None:
        allocations, before = self._allocations, self._allocations.served
        allocations.obey(challenge)
        if isinstance(allocations.reports[-1], Refusal):
            return
        if allocations.served and allocations.served != before:
            with contextlib.suppress(OSError):  # a full disk must not keep its results from the master
                served.save(self._state, allocations.served)
        if challenge.token and challenge.token != allocations.token:
            predecessors.kill_runner(challenge.token)

    def _report(self, now: float) -> None:
        allocations, agent = self._allocations, self._agent
        if allocations.reports:
            due = {Haste.NOW: now, Haste.SOON: self._reported + PACE_S, Haste.LATER: now + GATHER_S}[
                allocations.haste
            ]
            self._report_at = min(self._report_at, due)
            if now >= self._report_at:
                reports, self._report_at, self._reported = allocations.take_reports(), NEVER, now
                if agent:
                    agent.send(reports)
        if agent and self._blocked != bool(agent.unsent):
            self._blocked = not self._blocked
            self._epoll.modify(agent.fd, select.EPOLLIN | (select.EPOLLOUT if self._blocked else 0))

    def _close(self, reason: str) -> None:
        self._closing = True
        self._processes.stop([task.attempt for task in self._processes.tasks.values()], "lost", reason)
