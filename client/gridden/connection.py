"""Asks the master and waits for its reply, asking again on a new link after any trouble."""

import itertools
import os
import threading
import time
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import msgspec

from gridden.exchange import Exchange
from gridden_core import limits, wire
from gridden_core.errors import BadInput, Unreachable
from gridden_core.keys import Credentials
from gridden_core.requests import Request

T = TypeVar("T")

ABSENT_S = 3.0  # how long to look for a master that has never answered
RESTART_S = 10.0  # and for one that has
REPLY_S = 5.0


@cache
def _decoder(kind: Any) -> Callable[[msgspec.Raw], Any]:
    return msgspec.msgpack.Decoder(kind).decode


class Connection:
    """Any number of threads share its one link."""

    def __init__(self, credentials: Credentials, vouch: Callable[[], object] | None = None) -> None:
        """`vouch` is for a task's own key, and comes before each new link. A task waits out any outage."""
        self.credentials, self._vouch = credentials, vouch
        # Told once for each outage that is waited out.
        self.on_trouble: Callable[[str], None] = lambda _: None
        self._exchange: Exchange | None = None
        self._lock, self._pid = threading.Lock(), os.getpid()
        self._serials = itertools.count(1)
        self._addresses = wire.in_turn(credentials.masters)
        self._reached = vouch is not None

    def tell(self, request: Request, patient: bool = False) -> None:
        self.ask(request, object, patient=patient)

    def ask(self, request: Request, reply: type[T], parked_s: float = 0, patient: bool = False) -> T:
        """A patient call waits for as long as it takes a master that has answered before to come back."""
        serial = next(self._serials)
        try:
            data = wire.wrap(0, serial, request)
        except (UnicodeError, OverflowError, TypeError) as error:
            raise BadInput(
                f"a name that is not UTF-8 text, or a number too large, cannot be sent: {error}"
            ) from None
        if len(data) > limits.MESSAGE_BYTES:
            raise BadInput(f"a request is at most {limits.MESSAGE_BYTES // limits.MIB} MiB; split the work")
        envelope = self._deliver(data, serial, parked_s, patient or self._vouch is not None)
        if failure := envelope.failure():
            raise failure
        answer: T = _decoder(reply)(envelope.body)  # type: ignore[arg-type]
        return answer

    def close(self) -> None:
        if self._exchange and self._pid == os.getpid():
            self._exchange.close()

    def _deliver(self, data: bytes, serial: int, parked_s: float, patient: bool) -> wire.Envelope:
        timeout_s = parked_s + REPLY_S + len(data) / limits.MIB
        since, told = time.monotonic(), False
        for attempt in itertools.count():
            exchange, began = None, time.monotonic()
            try:
                exchange = self._open_exchange()
                envelope = exchange.ask(data, serial, timeout_s, REPLY_S)
            except Unreachable as error:
                connected, now = bool(exchange and exchange.connected), time.monotonic()
                self._reached |= connected
                if connected:  # time that was spent waiting as planned is no part of the outage
                    since = since + min(now - began, parked_s) if attempt else now
                bound_s = RESTART_S if self._reached or patient else ABSENT_S
                if now - since > bound_s and attempt + 1 >= self._count_addresses():
                    if not (patient and self._reached):
                        raise
                    if not told:
                        self.on_trouble(f"{error} Waiting for it.")
                        told = True
                time.sleep(min(0.02 * (attempt + 1), 0.5))
            else:
                self._reached = True
                return envelope
        raise AssertionError

    def _count_addresses(self) -> int:
        return sum(len(wire.resolve(address)) or 1 for address in self.credentials.masters)

    def _open_exchange(self) -> Exchange:
        if self._pid != os.getpid():  # neither a socket nor a lock survives a fork
            self._exchange, self._lock, self._pid = None, threading.Lock(), os.getpid()
            self._addresses = wire.in_turn(self.credentials.masters)
        with self._lock:
            if self._exchange is None or self._exchange.trouble:
                if self._vouch:
                    self._vouch()
                self._exchange = Exchange(self.credentials, next(self._addresses))
            return self._exchange
