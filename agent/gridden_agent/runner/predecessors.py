"""Ends what an earlier runner of this machine has left, so that no task runs beside its retry."""

import contextlib
import os
import signal
import socket
import struct
import time

from gridden_agent import procfs
from gridden_agent.runner import stopping

MARK = b"GRIDDEN_RUNNER"  # each task's environment has this, as TOKEN:ALLOCATION


def announce(token: str) -> socket.socket:
    """While this socket is open, a later runner can find this one by its token, even if its folder is gone."""
    beacon = socket.socket(socket.AF_UNIX)
    with contextlib.suppress(OSError):  # a copy of its folder is in use
        beacon.bind(_address(token))
        beacon.listen()
    return beacon


def kill_runner(token: str) -> None:
    """The runner that has or had this token, if it is on this host, with all that it has started."""
    seen = set()
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as probe:
        if not probe.connect_ex(_address(token)):
            pid, uid, _ = struct.unpack("3i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            if uid == os.getuid() and (stat := procfs.stat(pid)):
                seen.add((pid, stat.start))
    kill_leftovers(token, seen)


def kill_leftovers(token: str, seen: set[tuple[int, int]]) -> None:
    """End the processes that are known by the mark, or by pid and start time, and their children."""
    prefix = token.encode() + b":"
    for _ in range(100):
        alive = {pid: stat for pid in procfs.everyone() if (stat := procfs.stat(pid)) and not stat.zombie}
        ours = [
            pid
            for pid, stat in alive.items()
            if (pid, stat.start) in seen or (procfs.variable(pid, MARK) or b"").startswith(prefix)
        ]
        if not (doomed := set(procfs.tree(ours)) - {os.getpid()}):
            return
        stopping.send(doomed, signal.SIGKILL)
        time.sleep(0.02)


def _address(token: str) -> str:
    return f"\0gridden-runner-{token[:64]}"
