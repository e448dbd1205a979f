"""Output in users' own files is read by a process for each user, so that a hung file system holds up nobody else.

Run as a program, this is such a process: python -m gridden_agent.readers STATE OWNER, with a socket as its input.
"""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from gridden_agent.channel import Channel
from gridden_agent.reading import Reading
from gridden_agent.runner import owner
from gridden_core.orders import Chunks, Read
from gridden_core.requests import PARKED_S

_HUNG_S = 10


@dataclass
class _Reader:
    process: subprocess.Popen[bytes]
    channel: Channel
    asked: float = 0


class Readers:
    def __init__(self, state: Path) -> None:
        self._state = state
        self._by_owner: dict[str, _Reader] = {}

    @property
    def channels(self) -> list[Channel]:
        return [reader.channel for reader in self._by_owner.values()]

    def ask(self, order: Read, now: float) -> None:
        if order.owner not in self._by_owner:
            ours, theirs = socket.socketpair()
            with theirs:
                command = [sys.executable, "-P", "-m", __name__, str(self._state.absolute()), order.owner]
                process = subprocess.Popen(command, stdin=theirs.fileno(), cwd="/", start_new_session=True)
            self._by_owner[order.owner] = _Reader(process, Channel(ours))
        reader = self._by_owner[order.owner]
        reader.asked = now
        reader.channel.send([order])

    def hear(self, ready: dict[object, int], now: float) -> list[Chunks]:
        """And end those that have had nothing to do."""
        answers: list[Chunks] = []
        for name, reader in list(self._by_owner.items()):
            messages: list[object] | None = []
            if reader.channel.fd in ready:
                reader.channel.flush()
                messages = reader.channel.receive()
            if messages is None or now > reader.asked + 2 * PARKED_S:
                del self._by_owner[name]
                reader.channel.socket.close()
                reader.process.kill()
            answers += msgspec.convert(messages, list[Chunks]) if messages else []
        return answers


def _serve(state: Path, name: str) -> None:
    rights = None
    with contextlib.suppress(owner.CannotStart):
        rights = partial(_acting_as, owner.find(name, shared_account=True))
    agent, reading = Channel(socket.socket(fileno=0)), Reading(state, rights)
    while True:
        sources, left_s = [fd for fd in (agent.fd, reading.fd) if fd >= 0], reading.due - time.monotonic()
        select.select(sources, [agent.fd] if agent.unsent else [], [], min(max(left_s, 0), PARKED_S))
        if (messages := agent.receive()) is None:
            return
        signal.alarm(_HUNG_S)  # which kills it
        now = time.monotonic()
        answers = [it for order in msgspec.convert(messages, list[Read]) for it in reading.ask(order, now)]
        if answers := answers + reading.news(now):
            agent.send(answers)
        agent.flush()
        signal.alarm(0)


@contextlib.contextmanager
def _acting_as(account: owner.Account) -> Iterator[None]:
    if account.groups is None:
        yield
        return
    os.setgroups(account.groups)
    os.setegid(account.gid)
    os.seteuid(account.uid)
    try:
        yield
    finally:
        os.seteuid(0)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), sys.argv[2])
