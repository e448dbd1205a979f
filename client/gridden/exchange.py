"""One link on which many threads have requests open. Whichever of them is listening hands out the replies."""

import copy
import io
import os
import select
import threading
import time
from dataclasses import dataclass

import zmq

from gridden_core import wire
from gridden_core.errors import GriddenError, Unreachable
from gridden_core.keys import Credentials
from gridden_core.link import Link


@dataclass(slots=True)
class _Call:
    woken: threading.Condition
    reply: wire.Envelope | None = None


class Exchange:
    def __init__(self, credentials: Credentials, address: str) -> None:
        self._link = Link(credentials, address, queue=0)
        self.trouble: GriddenError | None = None  # once set, it is closed
        self._lock = threading.Lock()  # a ZeroMQ socket is for one thread at a time
        self._calls: dict[int, _Call] = {}
        self._listener: _Call | None = None
        reading, writing = os.pipe()
        self._bell, self._button = io.FileIO(reading), io.FileIO(writing, "w")
        self._sources = [(self._link.socket, int(zmq.POLLIN)), (self._link.monitor, int(zmq.POLLIN))]
        self._poll = select.poll()
        for fd in (self._link.socket.fileno(), self._link.monitor.fileno(), self._bell.fileno()):
            self._poll.register(fd, select.POLLIN)

    @property
    def connected(self) -> bool:
        return self._link.connected

    def ask(self, data: bytes, serial: int, timeout_s: float, handshake_s: float) -> wire.Envelope:
        call, sent = _Call(threading.Condition(self._lock)), time.monotonic()
        with self._lock:
            self._calls[serial] = call
            try:
                if not self.trouble:
                    self._link.send(data)
                while not (self._collect() or call.reply):
                    left_s = sent + (timeout_s if self.connected else handshake_s) - time.monotonic()
                    if left_s <= 0:
                        self._fail(self._link.silence())
                    elif self._listener:
                        call.woken.wait(left_s)
                    else:
                        self._listen(call, left_s)
            finally:
                del self._calls[serial]
                self._hand_over()
        if call.reply is None:
            raise copy.copy(self.trouble or self._link.silence())
        return call.reply

    def close(self) -> None:
        with self._lock:
            self._fail(Unreachable("the connection was closed"))
            self._hand_over()

    def _listen(self, call: _Call, timeout_s: float) -> None:
        """ZeroMQ's descriptors tell only of what has come since the socket was last used, by any thread."""
        self._listener = call
        self._lock.release()
        try:
            ready = self._poll.poll(timeout_s * 1000)
        finally:
            self._lock.acquire()
            self._listener = None
        if (self._bell.fileno(), select.POLLIN) in ready:
            self._bell.read(4096)

    def _collect(self) -> GriddenError | None:
        """Hand out the replies that have come. Returns the trouble, if there is any."""
        link = self._link
        while not self.trouble and (ready := zmq.zmq_poll(self._sources, 0)):
            if ready[0][0] is link.socket:
                self._hand_out(link.receive())
            elif trouble := link.trouble():
                self._fail(trouble)
        return self.trouble

    def _hand_out(self, reply: wire.Envelope) -> None:
        # The serial 0 answers a message that the master could not read.
        for serial in [reply.serial] if reply.serial else self._calls:
            if call := self._calls.get(serial):
                call.reply = reply
                self._wake(call)

    def _fail(self, trouble: GriddenError) -> None:
        if not self.trouble:
            self.trouble = trouble
            for call in self._calls.values():
                self._wake(call)

    def _wake(self, call: _Call) -> None:
        if call is self._listener:
            self._button.write(b"!")
        else:
            call.woken.notify()

    def _hand_over(self) -> None:
        """To another listener; or, after trouble, the last one out closes the link."""
        if call := next(iter(self._calls.values()), None):
            if not self._listener:
                call.woken.notify()
        elif self.trouble and not self._link.socket.closed:
            self._link.close()
            self._bell.close()
            self._button.close()
