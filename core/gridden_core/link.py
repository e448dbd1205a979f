"""One encrypted connection to a master. After any trouble, make a new one."""

import os
import sys
import weakref

import zmq

from gridden_core import wire
from gridden_core.errors import BadInput, Denied, GriddenError, Unreachable
from gridden_core.keys import Credentials

_BAD_HANDSHAKE = zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
_EVENTS = _BAD_HANDSHAKE | zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_SUCCEEDED
_EVENTS |= zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED
_DAY_MS = 86_400_000


class Link:
    def __init__(self, credentials: Credentials, address: str, queue: int = 1000) -> None:
        """`queue` is how many messages may wait to be sent; 0 is no limit."""
        self.credentials, self.address = credentials, address
        self.connected = False
        host, port = wire.split_address(address)
        self.socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        options: dict[int, int | bytes] = {
            zmq.LINGER: 0,
            zmq.SNDHWM: queue,
            # Each retry is an event, and events that nobody reads block every socket of the process in the end.
            zmq.RECONNECT_IVL: _DAY_MS,
            zmq.IPV6: ":" in host,
            # Unguessable, so that no other peer can take it over and receive our replies.
            zmq.ROUTING_ID: b"g" + os.urandom(15),
            zmq.CURVE_SERVERKEY: credentials.master_key.encode(),
            zmq.CURVE_PUBLICKEY: credentials.public_key.encode(),
            zmq.CURVE_SECRETKEY: credentials.secret_key.encode(),
        }
        try:
            for option, value in options.items():
                self.socket.set(option, value)
            events = f"inproc://{os.urandom(8).hex()}"
            self.monitor: zmq.Socket[bytes] = self.socket.get_monitor_socket(_EVENTS, events)
            self.socket.connect(f"tcp://{wire.join_address(host, port)}")
        except zmq.ZMQError as error:
            self.socket.close()
            raise BadInput(
                f"cannot use the credentials of {credentials.name} for {address}: {error}"
            ) from None
        self._when_dropped = weakref.finalize(self, _close, self.socket, self.monitor, os.getpid(), 0)
        self._when_dropped.atexit = False

    def send(self, data: bytes) -> bool:
        try:
            self.socket.send(data, zmq.NOBLOCK)
        except zmq.Again:
            return False
        return True

    def receive(self) -> wire.Envelope:
        return wire.unwrap(self.socket.recv())

    def trouble(self) -> GriddenError | None:
        """Call when `monitor` is readable."""
        event = int.from_bytes(self.monitor.recv_multipart()[0][:2], sys.byteorder)
        if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            self.connected = True
            return None
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            return unknown_key(self.credentials.name)
        if event & _BAD_HANDSHAKE:
            return Unreachable(
                f"the handshake with {self.address} failed; are the credentials of another cluster, "
                "with the wrong master key?"
            )
        if self.connected:
            return Unreachable(f"the connection to the master at {self.address} was lost")
        return self.silence()

    def silence(self) -> Unreachable:
        remedy = " `gridden up` starts a local cluster." if self.address.startswith("127.") else ""
        return Unreachable(f"no master answers at {self.address}; is it running?{remedy}")

    def close(self, linger_ms: int = 0) -> None:
        if self._when_dropped.detach():
            _close(self.socket, self.monitor, os.getpid(), linger_ms)


def _close(socket: zmq.Socket[bytes], monitor: zmq.Socket[bytes], pid: int, linger_ms: int) -> None:
    """In this order, since an event for a monitor that is closed blocks every socket of the process."""
    if pid == os.getpid() and not socket.closed:
        socket.disable_monitor()
        monitor.close(0)
        socket.close(linger_ms)


def unknown_key(name: str = "") -> Denied:
    return Denied(
        f"the master refused the key{name and ' of '}{name}: it is unknown or revoked; "
        "an admin makes a new one with `gridden key add`"
    )
