"""The master's socket. Only a peer with a known key gets through the handshake."""

from collections.abc import Callable, Iterator

import zmq
from zmq.utils import z85

from gridden_core import limits, wire
from gridden_core.errors import BadInput, GriddenError

_BATCH = 500
_LAST, _MORE = int(zmq.NOBLOCK), int(zmq.NOBLOCK | zmq.SNDMORE)


class Listener:
    def __init__(self, listen: str, secret_key: str) -> None:
        context = zmq.Context()
        # Bound first and enforced: with nobody answering here, CURVE would let any key in.
        self.zap: zmq.Socket[bytes] = context.socket(zmq.REP)
        self.zap.bind("inproc://zeromq.zap.01")
        self.socket: zmq.Socket[bytes] = context.socket(zmq.ROUTER)
        self.socket.zap_domain, self.socket.zap_enforce_domain = b"gridden", True
        self.socket.curve_server, self.socket.curve_secretkey = True, secret_key.encode()
        self.socket.router_mandatory = True
        self.socket.maxmsgsize = limits.MESSAGE_BYTES + 1024
        self.socket.backlog, self.socket.rcvhwm, self.socket.tcp_keepalive = 4096, 100, 1
        self.socket.handshake_ivl = 10_000
        self.socket.linger = self.zap.linger = 0
        host, port = wire.split_address(listen)
        numbers = [host] if host == "*" else [wire.split_address(it)[0] for it in wire.resolve(listen)]
        if not numbers:
            raise BadInput(f"cannot listen on {listen}: there is no host {host}; write it as HOST:PORT")
        self.port = port
        errors = [error for number in numbers if (error := self._bind(number))]
        # A name may also have numbers that this host cannot use.
        if len(errors) == len(numbers) or any(error.errno == zmq.EADDRINUSE for error in errors):
            raise GriddenError(f"cannot listen on {listen}: {errors[0].strerror}; give another --listen")

    def _bind(self, number: str) -> zmq.ZMQError | None:
        self.socket.ipv6 = ":" in number
        try:
            self.socket.bind(f"tcp://{wire.join_address(number, self.port or '*')}")
        except zmq.ZMQError as error:
            return error
        self.port = int(self.socket.get_string(zmq.LAST_ENDPOINT).rpartition(":")[2])
        return None

    def admit(self, is_known: Callable[[str], bool]) -> Iterator[str]:
        """Answer the handshakes that wait. Yields the address of each peer that is refused."""
        for _ in range(_BATCH):
            if not self.zap.poll(0):
                return
            version, request, _, address, _, mechanism, *proof = self.zap.recv_multipart()
            key = z85.encode(proof[0]) if mechanism == b"CURVE" else b""
            known = is_known(key.decode())
            self.zap.send_multipart([version, request, b"200" if known else b"400", b"", key, b""])
            if not known:
                yield address.decode(errors="replace")

    def receive(self) -> Iterator[tuple[bytes, str, zmq.Frame]]:
        """A bounded batch, each message with its route and the key that its sender has proved."""
        size = 0
        for _ in range(_BATCH):
            try:
                route = self.socket.recv(zmq.NOBLOCK)
            except zmq.Again:
                return
            first = frame = self.socket.recv(copy=False)
            while frame.more:
                frame = self.socket.recv(copy=False)
            yield route, str(first.get("User-Id")), first
            if (size := size + len(first)) > 16 * limits.MIB:
                return

    def send(self, route: bytes, data: bytes) -> bool:
        """False if the peer has gone, or reads nothing."""
        try:
            self.socket.send(route, _MORE)
            self.socket.send(data, _LAST)
        except zmq.ZMQError:
            return False
        return True
