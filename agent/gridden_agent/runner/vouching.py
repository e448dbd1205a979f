"""Vouches to the master for a key that a task's process has made. The kernel tells who is asking."""

import contextlib
import socket
import struct

import msgspec

from gridden_agent.runner.poller import Poller
from gridden_agent.runner.processes import Processes
from gridden_core import keys
from gridden_core.orders import KeyKnown, TaskKey

_SENDER = struct.Struct("3i")  # pid, uid, gid
_MOST_WAITING = 10_000


class Vouching:
    """An empty datagram asks where the master is. One with a public key is answered when the master knows that."""

    def __init__(self, poller: Poller, processes: Processes) -> None:
        self._processes = processes
        self._waiting: dict[str, bytes] = {}  # by public key: where to answer
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        with contextlib.suppress(OSError):  # a copy of its folder is in use
            self._socket.bind(keys.runner_address(processes.allocations.token))
            poller.watch(self._socket.fileno(), self._hear)

    def known(self, order: KeyKnown) -> None:
        if address := self._waiting.pop(order.public_key, None):
            self._answer(address, b"known")

    def _hear(self) -> None:
        processes, allocations = self._processes, self._processes.allocations
        try:
            data, control, _, address = self._socket.recvmsg(100, socket.CMSG_SPACE(_SENDER.size))
        except BlockingIOError:
            return
        processes.recall_all()  # so that it is known what each launcher runs
        task = processes.task_of(_SENDER.unpack(control[0][2])[0])
        if not (task and allocations.served):
            self._answer(address, b"")
        elif not data:
            self._answer(
                address, msgspec.json.encode((processes.settings.masters, allocations.served.cluster))
            )
        else:
            self._waiting[public_key := data.decode(errors="replace")] = address
            allocations.tell(TaskKey(task.attempt.key, public_key))
            if len(self._waiting) > _MOST_WAITING:
                del self._waiting[next(iter(self._waiting))]

    def _answer(self, address: bytes | str | None, data: bytes) -> None:
        """Only to an address that the kernel has chosen: a path could lead to a socket that the asker may not use."""
        if isinstance(address, bytes):
            with contextlib.suppress(OSError):
                self._socket.sendto(data, address)
