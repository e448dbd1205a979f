"""What the next runner must know if this one is killed.

The journal is not synced. It is therefore complete only within one boot, and after a reboot the token changes:
the master then counts as lost every attempt that has no result.
"""

import contextlib
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import msgpack
import msgspec

from gridden_core import files, limits
from gridden_core.orders import Key, Message, Result

FORMAT = 1

_DAMAGE = (OSError, ValueError, TypeError, msgspec.ValidationError, msgpack.UnpackException)


class Header(Message):
    format: int
    boot: str
    token: str


class Began(Message):
    """Written before the process exists."""

    key: Key


class Seen(Message):
    """Processes of a task, by pid and start time."""

    processes: list[tuple[int, int]]


Entry = Header | Began | Seen | Result


@dataclass
class Recovered:
    token: str
    results: list[Result]
    old_token: str | None = None  # set when the last runner's processes may still be alive
    processes: set[tuple[int, int]] = field(default_factory=set)


def recover(entries: Iterable[Entry], boot: str, new_token: str, now: float) -> Recovered:
    header, results, processes = None, {}, set()
    for entry in entries:
        match entry:
            case Header():
                header = entry
            case Began():
                results[entry.key] = Result(
                    entry.key, "lost", "its runner was killed, or its host restarted", now
                )
            case Seen():
                processes.update(entry.processes)
            case Result():
                results[entry.key] = entry
    if header and header.format == FORMAT and header.boot == boot:
        return Recovered(header.token, list(results.values()), header.token, processes)
    return Recovered(new_token, list(results.values()))


def read(path: Path) -> list[Entry]:
    """Up to a torn end. After any other damage the header is left out, since entries may be missing."""
    entries: list[Entry] = []
    try:
        with path.open("rb") as file:
            for entry in msgpack.Unpacker(file):
                entries.append(msgspec.convert(entry, Entry))
    except _DAMAGE:
        return entries[1:]
    return entries


def token(path: Path) -> str:
    with contextlib.suppress(*_DAMAGE), path.open("rb") as file:
        return msgspec.convert(msgpack.Unpacker(file).unpack(), Header).token
    return ""


class Journal:
    def __init__(self, path: Path, everything: Callable[[], Iterable[Entry]]) -> None:
        self._path, self._everything = path, everything
        self._encoder = msgspec.msgpack.Encoder()
        self._pending = bytearray()
        self._fd = -1
        self._room = 0  # bytes that may be appended before it is written afresh

    def add(self, entry: Entry) -> None:
        self._encoder.encode_into(entry, self._pending, -1)

    def flush(self, entry: Entry | None = None) -> bool:
        """Write what was added, and then this entry. False if the disk would not take it."""
        if self._room <= 0 and not self._rewrite():
            return False
        if entry:
            self.add(entry)
        elif not self._pending:
            return True
        data, self._pending = self._pending, bytearray()
        try:
            is_whole = os.write(self._fd, data) == len(data)
        except OSError:
            is_whole = False
        self._room = self._room - len(data) if is_whole else 0
        return is_whole

    def _rewrite(self) -> bool:
        self._pending.clear()
        data = b"".join(map(self._encoder.encode, self._everything()))
        draft = self._path.with_suffix(".new")
        try:
            draft.unlink(missing_ok=True)
            with files.create_private(draft) as file:
                file.write(data)
            fd = os.open(draft, os.O_WRONLY | os.O_APPEND)
        except OSError:
            return False
        draft.replace(self._path)
        if self._fd >= 0:
            os.close(self._fd)
        self._fd, self._room = fd, limits.MIB + len(data)
        return True
