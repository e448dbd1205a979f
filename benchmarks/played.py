"""Agents that this process plays: real sockets and keys, and tasks that end at once or never."""

import threading
import time
from contextlib import contextmanager

import msgspec
import zmq

from gridden_agent.session import Session
from gridden_core import daemon, keys, orders, wire
from gridden_core.link import Link
from gridden_core.requests import Chunk

ENDLESS, FAILING = "endless", "failing"


class PlayedAgent:
    """A task of the command ENDLESS never ends, and one of FAILING fails. Of the rest, one in a hundred fails."""

    def __init__(self, path, ip, resources, gpus):
        credentials = keys.load(path)
        self.link, self._session = Link(credentials, credentials.masters[0], queue=0), Session(0)
        self._description, self._gpus = orders.Description(ip, "default", ["slave"], resources), gpus
        self._commands, self._running = {}, {}  # by allocation
        self.link.send(wire.wrap(*self._session.knock(ip, "run", "")))

    def beat(self):
        if self._session.number:
            self._send([orders.Beat(gpus=self._gpus)])

    def answer(self):
        envelope, reports = self.link.receive(), []
        if failure := envelope.failure():
            raise failure
        given = msgspec.msgpack.decode(envelope.body, type=list[orders.Order])
        for order in self._session.from_master(0, envelope.session, envelope.serial, given):
            if isinstance(order, orders.Challenge):
                reports += [
                    self._description,
                    orders.Beat(gpus=self._gpus),
                    orders.Holdings(order.session, "", [], []),
                ]
            elif isinstance(order, orders.Start):
                reports += [result for batch in order.batches for result in self._run(order.launch, batch)]
            elif isinstance(order, orders.Kill) and order.allocation in self._running:
                reports.append(orders.Result(self._running.pop(order.allocation), "stopped", "", time.time()))
            elif isinstance(order, orders.Read):
                reports.append(orders.Chunks(order.ticket, [Chunk(b"", 0) for _ in order.pieces]))
        if reports:
            self._send(reports)

    def _run(self, launch, batch):
        if launch:
            self._commands[batch.allocation] = launch.argv[0].decode()
        command = self._commands[batch.allocation]
        for it in batch.assignments:
            key = batch.allocation, it.serial, it.attempt
            if command == ENDLESS:
                self._running[batch.allocation] = key
            else:
                yield orders.Result(
                    key, f"exit:{command == FAILING or it.index % 100 == 0:d}", "", time.time()
                )

    def _send(self, reports):
        self.link.send(wire.wrap(*self._session.to_master(reports)))


@contextmanager
def agents(cluster, count, resources, gpus=()):
    """node0, node1, ..., for as long as the block lasts."""
    daemon.raise_descriptor_limit()
    paths = [cluster.home / f"node{number}.toml" for number in range(count)]
    for path in paths:
        if not path.exists():
            cluster.add_user(path.stem, "agent")
    played = [
        PlayedAgent(path, f"127.1.{at // 250}.{at % 250 + 1}", resources, gpus)
        for at, path in enumerate(paths)
    ]
    done = threading.Event()
    thread = threading.Thread(target=_play, args=(played, done))
    thread.start()
    try:
        cluster.wait_connected(*(path.stem for path in paths))
        yield
    finally:
        done.set()
        thread.join()
        for agent in played:
            agent.link.close()


def _play(played, done):
    by_socket, poller, beat_at = {agent.link.socket: agent for agent in played}, zmq.Poller(), 0.0
    for socket in by_socket:
        poller.register(socket, zmq.POLLIN)
    while not done.is_set():
        for socket, _ in poller.poll(100):
            by_socket[socket].answer()
        if time.monotonic() > beat_at:
            beat_at = time.monotonic() + orders.BEAT_S
            for agent in played:
                agent.beat()


zmq.Context.instance().max_sockets = 10_000  # it counts only if set before the first socket is made
