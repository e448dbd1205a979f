"""What a job takes from the process that submits it."""

import os
import re
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from gridden_core import rlimits
from gridden_core.jobs import THREAD_VARIABLES, pack_env, threads

# These name the submitter's host, or its terminal, desktop and sockets, none of which a task has.
_OF_A_LOGIN = re.compile(
    rb"HOST|HOSTNAME|SSH_(AUTH_SOCK|AGENT_PID|CLIENT|CONNECTION|TTY)|GPG_(TTY|AGENT_INFO)|"
    rb"(WAYLAND_)?DISPLAY|XAUTHORITY|WINDOWID|SESSION_MANAGER|DBUS_SESSION_BUS_\w+|"
    rb"XDG_(RUNTIME_DIR|SESSION_\w+|SEAT\w*|VTNR)|TMUX|TMUX_PANE|STY|VSCODE_\w*IPC\w*|"
    rb"NOTIFY_SOCKET|JOURNAL_STREAM|INVOCATION_ID|WATCHDOG_(PID|USEC)|LISTEN_(PID|FDS|FDNAMES)|PMI_(FD|RANK|SIZE)"
)
# What a task that submits must not hand on, since the new job may not set them itself.
_OF_A_TASK = (
    rb"GRIDDEN_(ITEM|TASK_NUMBER|MACHINES|RANK|LOCAL_RANK|EVENT|SIZE|HOSTS|LEADER|GRID|STEP|PREVIOUS_EXIT)|"
    rb"UGPSM_DATA\w*"
)
_OF_A_GANG = (
    rb"|(LOCAL_|NODE_)?RANK|(LOCAL_)?WORLD_SIZE|(PET_)?MASTER_(ADDR|PORT)|PET_(NNODES|NODE_RANK)|"
    rb"GLOO_SOCKET_IFNAME"
)


class Surroundings(NamedTuple):
    cwd: bytes | None  # None if it no longer exists
    env: bytes
    umask: int
    rlimits: tuple[int, ...]


def surroundings() -> Surroundings:
    cwd = None
    with suppress(FileNotFoundError):
        cwd = os.getcwdb()
    # os.umask could only read it by changing it, under the feet of other threads.
    with open("/proc/self/status", "rb", buffering=0) as status:
        umask = int(status.read(256).partition(b"Umask:")[2].split()[0], 8)
    return Surroundings(cwd, _inherited(tuple(os.environb.items())), umask, rlimits.own())


@lru_cache(maxsize=1)
def _inherited(variables: tuple[tuple[bytes, bytes], ...]) -> bytes:
    """Cached, so that many jobs hold one copy."""
    env = {name: value for name, value in variables if not _OF_A_LOGIN.fullmatch(name)}
    if b"GRIDDEN_JOBID" in env:
        given = _threads_given(env)
        of_a_gang = _OF_A_GANG if b"GRIDDEN_LOCAL_RANK" in env else b""
        its_own = re.compile(_OF_A_TASK + of_a_gang + (rb"|PORT\d*" if b"PORT0" in env else b""))
        env = {
            name: value
            for name, value in env.items()
            if not (its_own.fullmatch(name) or (name in THREAD_VARIABLES and value == given))
        }
    return pack_env(env)


def _threads_given(env: dict[bytes, bytes]) -> bytes | None:
    """To the task that this process is part of."""
    with suppress(KeyError, ValueError, OverflowError):
        return threads(float(env[b"GRIDDEN_CPUS"]))
    return None
