"""The local socket between the agent and the runner. Neither side ever waits for the other."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgpack
import msgspec
from msgspec import Struct

from gridden_core import VERSION, limits
from gridden_core.orders import Message

BUILD = f"{VERSION} in {sys.prefix}"

Device = tuple[int, int]  # major, minor


class GpuAccess(Struct, array_like=True, frozen=True):
    """How a task gets at one GPU of the host, and which processes are on it."""

    id: str
    uuid: str
    devices: tuple[Device, ...]  # its card's node, and then a slice's own. Empty if they are not known
    pids: tuple[int, ...]


class Settings(Message):
    """The agent's first word, repeated with each heartbeat to see that the runner is awake."""

    protocol: int
    build: str
    shared_account: bool = False
    max_output_bytes: int = limits.OUTPUT_BYTES
    ports: tuple[int, int] = (0, 0)  # the first, and the one after the last
    gpus: list[GpuAccess] = []  # all of the host's, in PCI order
    gpus_by_uuid: bool = False  # an index might name the wrong one
    interface: str = ""  # the one that has the machine's address
    masters: list[str] = []


class Greeting(Message):
    """The answer to Settings. It also comes unasked, when a port turns out to be taken."""

    protocol: int
    enforcement: str = "polling"
    device_filter: bool = False
    taken_ports: list[int] = []  # those that no task has booked, and that somebody listens on
    trespassers: dict[str, int] = {}  # by GPU: a job that uses it, and was not given it
    busy_ports: list[int] = []  # see Beat


@contextmanager
def socket_path(state: Path) -> Iterator[str]:
    """Through a descriptor, since a socket's path is limited to about 100 bytes."""
    folder = os.open(state, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/runner.sock"
    finally:
        os.close(folder)


class Channel:
    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self.socket, self.fd = sock, sock.fileno()
        self.unsent = bytearray()
        self._unpacker = msgpack.Unpacker(max_buffer_size=2 * limits.MESSAGE_BYTES)

    def send(self, messages: object) -> None:
        self.unsent += msgspec.msgpack.encode(messages)
        self.flush()

    def flush(self) -> None:
        try:
            del self.unsent[: self.socket.send(self.unsent, socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self.unsent.clear()  # `receive` reports it

    def receive(self) -> list[object] | None:
        """The messages that have come, still untyped; None once the other side has gone."""
        try:
            data = self.socket.recv(1 << 16)
        except BlockingIOError:
            return []
        except ConnectionError:
            return None
        if not data:
            return None
        self._unpacker.feed(data)
        return [message for batch in self._unpacker for message in batch]
