"""PMI-1, by which the processes of an MPICH program find each other. Each rank has a socket to its runner.

A request is a line of `name=value` words. What ranks put is seen by all after the next barrier, which the master holds.
"""

import contextlib
import socket
from collections import deque
from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakValueDictionary

from gridden_agent.runner.allocations import Attempt
from gridden_agent.runner.poller import Poller
from gridden_core import limits
from gridden_core.consoles import World
from gridden_core.orders import Arrived, Pass

_LINE_BYTES = 4096
_PUT_BYTES = limits.MIB  # by one rank in all
_FIXED = {
    b"init": b"cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0",
    b"get_maxes": b"cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=1024",
    b"get_appnum": b"cmd=appnum appnum=0",
    b"finalize": b"cmd=finalize_ack",
}


def parse(line: bytes) -> dict[bytes, bytes]:
    """A `value` runs to the end of the line."""
    words, found, value = line.partition(b" value=")
    pairs = (word.partition(b"=") for word in words.split())
    return {name: text for name, _, text in pairs} | ({b"value": value} if found else {})


class _Values(dict[bytes, bytes]):
    """A world's, which its ranks on this machine share."""


class Rank:
    """One rank's side of the talk, with no socket."""

    def __init__(self, attempt: Attempt, world: World, values: dict[bytes, bytes]) -> None:
        self.world, self._attempt, self._values = world, attempt, values
        self.arrivals = deque[Arrived](maxlen=2)  # another rank may still wait at the one before the last
        self.is_waiting = False
        self.abort_code: int | None = None
        self._put: dict[bytes, bytes] = {}
        self._put_bytes = 0

    @property
    def barriers(self) -> int:
        """How many it has come to."""
        return self.arrivals[-1].barrier + 1 if self.arrivals else 0

    def answer(self, line: bytes) -> bytes | None:
        """Empty if there is none yet. None ends the talk, which a program takes as fatal."""
        words = parse(line)
        key, value = words.get(b"key", b""), words.get(b"value", b"")
        match words.get(b"cmd", b""):
            case b"abort":  # it expects to be killed, and would run on after any answer
                code = words.get(b"exitcode", b"")
                self.abort_code = (int(code) % 256 if code.isdigit() else 0) or 1
                return b""
            case _ if self.is_waiting:
                return None
            case b"get_my_kvsname":
                # MPICH names its shared memory after this, and fails on what an earlier program has left.
                name = f"{self._attempt.launch.folder}-{self.world.name.encode().hex()}-{self.barriers}"
                return b"cmd=my_kvsname kvsname=" + name.encode()
            case b"get_universe_size":
                return b"cmd=universe_size size=%d" % self.world.size
            case b"put" if self._put_bytes < _PUT_BYTES:
                self._put[key], self._put_bytes = value, self._put_bytes + len(line)
                return b"cmd=put_result rc=0 msg=success"
            case b"get":
                if (found := self._put.get(key, self._values.get(key))) is None:
                    return b"cmd=get_result rc=-1 msg=key_not_found value=unknown"
                return b"cmd=get_result rc=0 msg=success value=" + found
            case b"barrier_in":
                self.arrivals.append(Arrived(self._attempt.key, self.world, self.barriers, self._put))
                self._put, self.is_waiting = {}, True
                return b""
            case command:
                return _FIXED.get(command)

    def to_tell_again(self, only_waiting: bool) -> list[Arrived]:
        if only_waiting:
            return [self.arrivals[-1]] if self.is_waiting else []
        return list(self.arrivals)

    def passes(self, order: Pass) -> bool:
        is_ours = (order.job, order.world) == (self._attempt.launch.job, self.world.name)
        if not (is_ours and self.is_waiting and order.barrier == self.arrivals[-1].barrier):
            return False
        self._values.update(order.values)
        self.is_waiting = False
        return True


class _Talk(NamedTuple):
    socket: socket.socket
    received: bytearray  # of the next line
    abort: Callable[[int], None]


class Pmi:
    def __init__(self, poller: Poller, tell: Callable[[Arrived], None]) -> None:
        self._poller, self._tell = poller, tell
        self._talks: dict[Rank, _Talk] = {}
        self._values = WeakValueDictionary[tuple[int, str], _Values]()

    def open(self, attempt: Attempt, world: World, abort: Callable[[int], None]) -> tuple[Rank, int]:
        """Also returns the process's end, which the caller closes."""
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        rank = Rank(attempt, world, self._values.setdefault((attempt.launch.job, world.name), _Values()))
        self._talks[rank] = _Talk(ours, bytearray(), abort)
        self._poller.watch(ours.fileno(), lambda: self._hear(rank))
        return rank, theirs.detach()

    def close(self, rank: Rank) -> None:
        if talk := self._talks.pop(rank, None):
            self._poller.forget(talk.socket.fileno())
            talk.socket.close()

    def let_pass(self, order: Pass) -> None:
        for rank in [rank for rank in self._talks if rank.passes(order)]:
            self._say(rank, b"cmd=barrier_out")

    def tell_again(self, only_waiting: bool) -> None:
        for rank in self._talks:
            for arrived in rank.to_tell_again(only_waiting):
                self._tell(arrived)

    def _hear(self, rank: Rank) -> None:
        sock, received, abort = self._talks[rank]
        try:
            data = sock.recv(_LINE_BYTES)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        *lines, received[:] = bytes(received + data).split(b"\n")
        for line in lines:
            if (answer := rank.answer(line)) is None or (answer and not self._say(rank, answer)):
                data = b""
                break
            if rank.abort_code:
                abort(rank.abort_code)
            elif not answer:
                self._tell(rank.arrivals[-1])
        if not data or len(received) > _LINE_BYTES:
            self.close(rank)

    def _say(self, rank: Rank, line: bytes) -> bool:
        """A rank reads each answer before it asks again, so there is always room."""
        with contextlib.suppress(OSError):
            return self._talks[rank].socket.send(line + b"\n", socket.MSG_NOSIGNAL) > len(line)
        return False
