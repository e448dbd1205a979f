"""The agent's loop. It keeps nothing of its own: it passes orders to the runner and reports to the master."""

import logging
import os
import random
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import msgspec
import zmq

from gridden_agent import hardware, ingress, output, served
from gridden_agent.channel import Greeting
from gridden_agent.config import Config
from gridden_agent.machine import Machine
from gridden_agent.readers import Readers
from gridden_agent.reading import Reading
from gridden_agent.runner_link import RunnerLink
from gridden_agent.session import Broken, Outgoing, Session
from gridden_core import daemon, files, wire
from gridden_core.errors import BadInput, Denied, GriddenError, NotFound
from gridden_core.link import Link
from gridden_core.orders import (
    Description,
    Dismiss,
    Drain,
    Export,
    Exported,
    Goodbye,
    Keep,
    Lease,
    Order,
    Read,
    Report,
    RunnerOrder,
    Serve,
    Switch,
    Switched,
)

log = logging.getLogger("agent")

_decode_orders = msgspec.msgpack.Decoder(list[Order]).decode


def run(config: Config) -> None:
    with files.claim(config.state, "agent"):
        if before := served.load(config.state):
            claim = served.Served(config.credentials.master_key, config.credentials.name, before.epoch)
            if objection := before.objection(claim):
                raise BadInput(f"{config.state}: {objection}")
        signals, systemd = daemon.Signals(), daemon.Systemd()
        agent = Agent(config, Machine(config), RunnerLink(config))
        systemd.ready()
        while True:
            poller = zmq.Poller()
            poller.register(signals.fd, zmq.POLLIN)
            agent.register(poller)
            ready = dict(poller.poll(int(max(agent.due() - time.monotonic(), 0) * 1000) + 1))
            if signals.fd in ready:
                log.info("stopping; the tasks run on")
                agent.leave()
                return
            agent.step(ready, time.monotonic())
            systemd.alive()


class Agent:
    def __init__(self, config: Config, machine: Machine, runner: RunnerLink) -> None:
        self._config, self._machine, self._runner = config, machine, runner
        home = config.state / "home"
        if not home.exists():
            files.write_private(home, os.urandom(8).hex().encode())
        self._home, self._run = home.read_text(), os.urandom(8).hex()
        self._link: Link | None = None
        self._session = Session(0)
        self._addresses = wire.in_turn(config.credentials.masters)
        self._tries = 0  # since the last session that opened
        self._connect_at = self._beat_at = 0.0
        self._described: Description | None = None
        self._accepted = self._removed = False
        self._complaint = ""
        # Slow chores run off the loop, each kind in order.
        self._chores = {kind: ThreadPoolExecutor(1) for kind in (Keep, Serve, Switch)}
        self._switching: list[Future[Switched]] = []
        self._routes: Serve | None = None
        self._reading, self._readers = Reading(config.state), Readers(config.state)

    def register(self, poller: zmq.Poller) -> None:
        if self._link:
            poller.register(self._link.socket, zmq.POLLIN)
            poller.register(self._link.monitor, zmq.POLLIN)
        if self._reading.fd >= 0:
            poller.register(self._reading.fd, zmq.POLLIN)
        for channel in filter(None, (self._runner.channel, *self._readers.channels)):
            poller.register(channel.fd, zmq.POLLIN | (zmq.POLLOUT if channel.unsent else 0))

    def due(self) -> float:
        if self._switching or not self._runner.channel:
            return time.monotonic() + 0.02
        due = min(self._beat_at, self._reading.due)
        return min(due, self._connect_at) if self._should_connect else due

    def step(self, ready: dict[object, int], now: float) -> None:
        try:
            if self._runner.channel is None:
                self._runner.connect(now)
                self._runner.ping(self._machine.settings())
            elif self._runner.channel.fd in ready:
                self._from_runner(now)
            if link := self._link:
                if link.socket in ready:
                    self._from_master(link.receive(), now)
                elif link.monitor in ready and (trouble := link.trouble()):
                    raise trouble
                self._session.tick(now)
            elif self._should_connect and now >= self._connect_at:
                self._connect(now)
            self._finish_reads(ready, now)
            self._finish_switches(now)
            if now >= self._beat_at:
                self._beat(now)
        except (Broken, GriddenError, OSError, *wire.Malformed) as error:
            if isinstance(error, Denied) and not self._accepted:
                raise
            self._disconnect(str(error), now)
            if isinstance(error, NotFound):  # removed. It stays, or systemd would start it again
                self._removed = True
                self._runner.send([Lease(0)])  # what may be replaced stands still at once
                self._runner.stop_tasks()

    def leave(self) -> None:
        if self._link and self._session.open:
            self._link.send(wire.wrap(*self._session.to_master([Goodbye()])))
            self._link.close(linger_ms=500)
            zmq.Context.instance().term()

    @property
    def _should_connect(self) -> bool:
        return not (self._link or self._removed) and self._runner.greeting is not None

    def _connect(self, now: float) -> None:
        address = next(self._addresses)
        ip = self._config.ip or hardware.address_towards(address)
        # A master that has both kinds of address must not make the machine's own flip between them.
        if not self._accepted or (":" in ip) == (":" in self._machine.ip):
            self._machine.ip = ip
        self._link, self._session = Link(self._config.credentials, address), Session(now)
        self._send(self._session.knock(self._home, self._run, self._runner.token))

    def _disconnect(self, reason: str, now: float) -> None:
        if reason != self._complaint:
            log.warning("not connected: %s", reason)
        if self._link:
            self._link.close()
        self._link, self._session, self._complaint = None, Session(now), reason
        self._connect_at = now + min(0.05 * 2 ** min(self._tries, 9), 1) * random.uniform(0.5, 1)
        self._tries += 1

    def _from_runner(self, now: float) -> None:
        was_open, greeting = self._session.open, self._runner.greeting
        reports: Sequence[Report] = self._session.from_runner(self._runner.receive(now))
        if self._runner.channel is None:
            raise Broken("the runner has ended")
        if reports and not was_open:
            log.info("connected as %s", self._config.credentials.name)
            self._tries, self._complaint, self._described, self._accepted = 0, "", None, True
            self._beat_at = now + self._session.beat_s * random.random()
            reports = [*self._state(now), *reports]
        elif was_open and greeting != self._runner.greeting:
            reports = [*self._state(now), *reports]
        self._report(reports)

    def _from_master(self, envelope: wire.Envelope, now: float) -> None:
        if failure := envelope.failure():
            raise failure
        forward: list[RunnerOrder] = []
        for order in self._session.from_master(
            now, envelope.session, envelope.serial, _decode_orders(envelope.body)
        ):
            if isinstance(order, Read) and order.owner:
                self._readers.ask(order, now)
            elif isinstance(order, Read):
                self._report(self._reading.ask(order, now))
            elif isinstance(order, Export):
                self._report([Exported(order.ticket, output.export(self._config.state, order))])
            elif isinstance(order, Drain):
                self._machine.drain(order)
                self._beat_at = min(self._beat_at, now + 0.5) if order.resumed else self._beat_at
            elif isinstance(order, Keep):
                self._chores[Keep].submit(output.prune, self._config.state, order)
            elif isinstance(order, Serve):
                self._routes = order
                self._chores[Serve].submit(self._serve, order)
            elif isinstance(order, Switch):
                self._switching.append(self._chores[Switch].submit(self._machine.envsoft.switch, order))
            elif isinstance(order, Dismiss):
                raise NotFound(order.reason)
            else:
                forward.append(order)
        if forward:
            self._runner.send(forward)

    def _serve(self, order: Serve) -> None:
        if order is self._routes:
            trouble = ingress.serve(self._config, order.routes)
            if trouble and trouble != self._machine.ingress_trouble:
                log.error("%s", trouble)
            self._machine.ingress_trouble = trouble

    def _finish_reads(self, ready: dict[object, int], now: float) -> None:
        answers = self._readers.hear(ready, now)
        if self._reading.fd in ready or now >= self._reading.due:
            answers += self._reading.news(now)
        for answer in answers if self._session.open else ():
            self._report([answer])

    def _finish_switches(self, now: float) -> None:
        while self._switching and self._switching[0].done():
            switched = self._switching.pop(0).result()
            if self._session.open:
                self._report([*self._state(now), switched])

    def _beat(self, now: float) -> None:
        self._beat_at = now + self._session.beat_s
        self._runner.ping(self._machine.settings())
        if self._session.open:
            self._report(self._state(now))
        if self._machine.ingress_trouble and self._routes:
            self._chores[Serve].submit(self._serve, self._routes)

    def _state(self, now: float) -> list[Report]:
        greeting = self._runner.greeting or Greeting(wire.PROTOCOL)
        description, beat = self._machine.report(greeting, self._runner.trouble(now))
        changed, self._described = description != self._described, description
        return [description, beat] if changed else [beat]

    def _report(self, reports: Sequence[Report]) -> None:
        if reports:
            self._send(self._session.to_master(reports))

    def _send(self, outgoing: Outgoing) -> None:
        if not (self._link and self._link.send(wire.wrap(*outgoing))):
            raise Broken("the master takes no more messages")
