"""The runner's loop: output, ended processes, orders from the agent, new tasks, reports."""

import contextlib
import logging
import os
import signal
import socket
import time
from pathlib import Path

import msgspec

from gridden_agent import channel, served
from gridden_agent.channel import Channel, Greeting, Settings
from gridden_agent.runner import predecessors
from gridden_agent.runner.allocations import Haste
from gridden_agent.runner.clients import Clients
from gridden_agent.runner.poller import READ, WRITE, Poller
from gridden_agent.runner.processes import NEVER, Processes
from gridden_agent.runner.vouching import Vouching
from gridden_core import daemon, wire
from gridden_core.orders import (
    Challenge,
    KeyKnown,
    Kill,
    Lease,
    Pass,
    Recall,
    Refusal,
    Relayed,
    Retime,
    RunnerOrder,
    Signal,
)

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
        self._poller = Poller()
        self._signals = daemon.Signals(_CAUGHT)
        systemd = daemon.Systemd()
        self._processes = Processes(state, self._poller, Settings(wire.PROTOCOL, channel.BUILD))
        self._allocations = self._processes.allocations
        self._clients, self._vouching = Clients(self._processes), Vouching(self._poller, self._processes)
        self._beacon = predecessors.announce(self._allocations.token)
        self._lock = (state / "runner.lock").stat()
        self._listener = socket.socket(socket.AF_UNIX)
        with channel.socket_path(state) as path:
            Path(path).unlink(missing_ok=True)
            self._listener.bind(path)
        self._listener.listen()
        self._poller.watch(
            self._listener.fileno(), lambda: self._connect(Channel(self._listener.accept()[0]))
        )
        self._poller.watch(self._signals.fd, self._take_signals)
        self._greeted_ports: list[int] = []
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
            self._poller.wait(None if due == NEVER else max(due - time.monotonic(), 0))
            now = time.monotonic()
            if now >= processes.due:
                processes.watch(now)
            if not (self._agent or self._closing or self._has_its_folder()):
                self._close("its runner's state folder was deleted")
            if not self._closing:
                processes.start_ready()
            if processes.taken_ports != self._greeted_ports:
                self._greet()  # ahead of the tasks that are returned for it
            self._report(now)
            if not processes.tasks and self._done(now):
                processes.close()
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

    def _take_signals(self) -> None:
        caught = self._signals.take()
        self._processes.reap()
        if signal.SIGTERM in caught or signal.SIGINT in caught:
            self._close("its runner was shut down")

    def _connect(self, agent: Channel | None) -> None:
        if self._agent:
            self._poller.forget(self._agent.fd)
            self._agent.socket.close()
        self._agent, self._blocked = agent, False
        self._leave_at = NEVER if agent else time.monotonic() + LONELY_S
        if agent:
            self._poller.watch(agent.fd, self._listen)

    def _listen(self) -> None:
        agent = self._agent
        assert agent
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
        for order in orders:
            self._obey(order)

    def _obey(self, order: RunnerOrder | Settings) -> None:
        processes = self._processes
        if isinstance(order, Kill | Recall | Challenge):
            processes.recall_all()
        if isinstance(order, Settings):
            processes.settings = order
            self._outdated = order.build != channel.BUILD
            processes.look_at_ports()
            self._greet()
        elif isinstance(order, Challenge):
            self._answer(order)
        elif isinstance(order, Signal):
            for each in filter(None, map(processes.tasks.get, order.keys)):
                each.signal(order.number, order.token, order.reach)
        elif isinstance(order, Relayed):
            self._clients.serve(order)
        elif isinstance(order, Pass):
            processes.wiring.pmi.let_pass(order)
        elif isinstance(order, KeyKnown):
            self._vouching.known(order)
        elif (attempt := self._allocations.obey(order)) and isinstance(order, Kill):
            # One that was paused and has been replaced must not even save its work.
            task = processes.tasks[attempt.key]
            if not (order.for_gang and task.keep_its_warning()):
                processes.stop(task, "stopped", at_once=order.now or (order.job is None and task.paused))
        elif isinstance(order, Retime):
            processes.look_again()
        elif isinstance(order, Lease):
            processes.due = 0 if processes.tasks else processes.due
            processes.wiring.pmi.tell_again(only_waiting=True)
            self._clients.master_is_there()

    def _greet(self) -> None:
        processes, cgroups = self._processes, self._processes.cgroups
        self._greeted_ports = processes.taken_ports
        filters = any(gpu.devices for gpu in processes.settings.gpus) and cgroups.device_filter is not None
        enforcement = "cgroup" if cgroups.claimed else "polling"
        if self._agent:
            greeting = Greeting(
                wire.PROTOCOL,
                enforcement,
                filters,
                processes.taken_ports,
                processes.trespassers(),
                processes.busy_ports,
            )
            self._agent.send([greeting])

    def _answer(self, challenge: Challenge) -> None:
        allocations, before = self._allocations, self._allocations.served
        allocations.obey(challenge)
        if isinstance(allocations.reports[-1], Refusal):
            return
        if allocations.served and allocations.served != before:
            with contextlib.suppress(OSError):  # a full disk must not keep its results from the master
                served.save(self._state, allocations.served)
        self._processes.wiring.pmi.tell_again(only_waiting=False)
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
            self._poller.watch(agent.fd, self._listen, READ | (WRITE if self._blocked else 0))

    def _close(self, reason: str) -> None:
        self._closing = True
        self._processes.recall_all()
        for task in self._processes.tasks.values():
            self._processes.stop(task, "lost", reason)
