"""The envelope around everything that crosses ZeroMQ.

A message grows by gaining fields at its end, with defaults, and a reader ignores those that it does not know.
Any other change, such as a new kind of message, needs a new PROTOCOL.
"""

import itertools
import re
from collections.abc import Iterator

import msgspec
from msgspec import Raw, Struct

from gridden_core import errors

PROTOCOL = 2
DEFAULT_PORT = 7411

Malformed = (msgspec.DecodeError, UnicodeError, RecursionError, OverflowError)

_ERRORS = {
    kind.__name__: kind for kind in (errors.BadInput, errors.NotFound, errors.Denied, errors.Unreachable)
}


class Envelope(Struct, array_like=True):
    """These fields keep their places in every version, so that any two peers can explain a mismatch."""

    protocol: int
    session: int  # an agent's; 0 for a client
    serial: int
    body: Raw = Raw()
    error: tuple[str, str, int] | None = None  # class, message, exit code

    def failure(self) -> errors.GriddenError | None:
        if self.error is None:
            return None
        kind, message, code = self.error
        if kind == "GridError":
            return errors.GridError(message, code)
        return _ERRORS.get(kind, errors.GriddenError)(message)


_encode = msgspec.msgpack.Encoder().encode
unwrap = msgspec.msgpack.Decoder(Envelope).decode


def wrap(session: int, serial: int, body: object) -> bytes:
    return _encode((PROTOCOL, session, serial, body))


def wrap_error(serial: int, error: errors.GriddenError) -> bytes:
    return _encode((PROTOCOL, 0, serial, None, (type(error).__name__, str(error), error.exit_code)))


def split_address(address: str) -> tuple[str, int]:
    """From HOST:PORT, [IPV6]:PORT or a host alone."""
    host, colon, port = address.rpartition(":")
    if not colon or address.endswith("]"):
        host, port = address, str(DEFAULT_PORT)
    if not (host and port.isdecimal() and len(port) < 6 and int(port) < 65536) or "/" in host:
        raise errors.BadInput(f"{address!r} is not an address; write it like 10.0.0.1:{DEFAULT_PORT}")
    return host.strip("[]"), int(port)


def resolve(address: str) -> list[str]:
    """The same with each number that its host's name has, those of IPv4 first. None, if it has none."""
    host, port = split_address(address)
    if re.fullmatch(r"\d+\.\d+\.\d+\.\d+", host):
        return [join_address(host, port)]
    import socket  # only here, since it takes a twentieth of a short command's time

    try:
        found = socket.getaddrinfo(host.encode(), port, type=socket.SOCK_STREAM)
    except (OSError, ValueError):
        return []
    numbers = dict.fromkeys(str(entry[4][0]) for entry in sorted(found, key=lambda entry: entry[0]))
    return [join_address(number, port) for number in numbers]


def in_turn(addresses: list[str]) -> Iterator[str]:
    """For ever, each number of each address. One that has none comes as it is, to be named in the error."""
    for address in itertools.cycle(addresses):
        yield from resolve(address) or [address]


def join_address(host: str, port: int | str) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
