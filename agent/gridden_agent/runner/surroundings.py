"""A task's directory, environment and files. Only a launcher calls these, as the owner."""

import contextlib
import errno
import os
import time
from functools import lru_cache

from gridden_agent.output import is_in_proc
from gridden_agent.runner.owner import Account, CannotStart, show
from gridden_core.jobs import unpack_env
from gridden_core.orders import Launch

# Python would keep what is printed in its buffer, and lose it when the task is stopped.
_DEFAULTS = {b"PATH": b"/usr/local/bin:/usr/bin:/bin", b"PYTHONUNBUFFERED": b"1"}
_TEMPORARY = (b"TMPDIR", b"TMP", b"TEMP")


def enter(launch: Launch) -> None:
    try:
        os.chdir(launch.cwd)
    except OSError as error:
        raise CannotStart(f"cannot enter the directory {show(launch.cwd)}: {error.strerror}") from None


def environment(launch: Launch, account: Account, defaults: bytes, granted: bytes) -> dict[bytes, bytes]:
    """What the job sets by name is left as it is."""
    inherited = _inherited(launch.env or b"", launch.owner, account, defaults, int(time.monotonic() * 20))
    return inherited | _unpacked(launch.variables) | _unpacked(granted)


@lru_cache(maxsize=1)
def _inherited(
    packed: bytes, owner: str, account: Account, defaults: bytes, _moment: int
) -> dict[bytes, bytes]:
    """The submitter's, less what is wrong on this machine. A flood of jobs has its folders looked at every 50 ms."""
    env = _DEFAULTS | unpack_env(defaults) | _unpacked(packed)
    for name in _TEMPORARY:
        if name in env and not os.access(env[name] + b"/.", os.W_OK):
            del env[name]
    home = os.fsencode(account.home)
    if env.setdefault(b"HOME", home) != home and not os.access(env[b"HOME"] + b"/.", os.X_OK):
        env[b"HOME"] = home
    if env.get(b"USER") != os.fsencode(owner):
        env[b"USER"] = env[b"LOGNAME"] = os.fsencode(account.name)
    return env


def open_input(launch: Launch) -> int | None:
    """None if the task has no input."""
    if (
        launch.live_input == "gone"
    ):  # reading then fails, as under nohup, and does not pass for an empty input
        return os.open(os.devnull, os.O_WRONLY)
    return None if launch.stdin is None else open_file(launch.stdin, os.O_RDONLY)


def open_file(path: bytes, flags: int) -> int:
    """For one that may be created, the missing folders are made."""
    try:
        if flags & os.O_CREAT:
            with contextlib.suppress(FileNotFoundError):
                return _open(path, flags)
            os.makedirs(os.path.dirname(path), exist_ok=True)
        return _open(path, flags)
    except OSError as error:
        verb = "write to" if flags & os.O_WRONLY else "read"
        raise CannotStart(f"cannot {verb} {show(path)}: {error.strerror}") from None


def _open(path: bytes, flags: int) -> int:
    if is_in_proc(fd := os.open(path, flags | os.O_NOCTTY, 0o666)):
        os.close(fd)
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    return fd


@lru_cache(maxsize=16)
def _unpacked(variables: bytes) -> dict[bytes, bytes]:
    """Like jobs share theirs."""
    return unpack_env(variables)
