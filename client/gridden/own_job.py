"""How a task reaches the master with no credentials file. Its runner vouches for a key that it makes on the spot."""

import os
import socket
import struct

import msgspec

from gridden.connection import Connection
from gridden_core import keys
from gridden_core.errors import Denied, Unreachable

_SENDER = struct.Struct("3i")  # pid, uid, gid
_ANSWER_S = 2.0


def connect(mark: str) -> Connection:
    """`mark` is the task's $GRIDDEN_RUNNER."""
    address, (public, secret) = keys.runner_address(mark.partition(":")[0]), keys.new_pair()
    masters, master_key = msgspec.json.decode(_ask(address, b"", 5 * _ANSWER_S), type=tuple[list[str], str])
    credentials = keys.Credentials("this task", "user", masters, master_key, public, secret)
    return Connection(credentials, vouch=lambda: _ask(address, public.encode(), _ANSWER_S))


def _ask(address: str, question: bytes, timeout_s: float) -> bytes:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)  # which also gives it an address
        sock.settimeout(timeout_s)
        try:
            sock.connect(address)
            sock.send(question)
            answer, control, _, _ = sock.recvmsg(1 << 16, socket.CMSG_SPACE(_SENDER.size))
        except TimeoutError:
            raise Unreachable("this task's machine cannot reach the master.") from None
        except OSError:
            answer = b""
    if not answer or _SENDER.unpack(control[0][2])[1] not in (0, os.getuid()):
        raise Denied(
            "there are no credentials, and this process is no part of a running task on this machine"
        )
    return answer
