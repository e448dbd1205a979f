"""Tells who has been waiting for a file that has changed, or for a part of its path that has appeared."""

import contextlib
import ctypes
import os
import struct
from pathlib import Path
from typing import Generic, TypeVar

_MODIFY, _MOVED_TO, _CREATE, _OVERFLOW = 0x2, 0x80, 0x100, 0x4000
_EVENT = struct.Struct("iIII")  # watch, mask, cookie, length of the name

_libc = ctypes.CDLL(None, use_errno=True)

T = TypeVar("T")


class Inotify(Generic[T]):
    def __init__(self) -> None:
        self.fd: int = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)  # below 0 if the user has too many
        self._waiters: dict[int, dict[bytes, set[T]]] = {}  # by watch, and by the name in a folder
        self._watched: dict[T, set[tuple[int, bytes]]] = {}

    def watch(self, path: Path, waiter: T) -> None:
        """From the top down, so that a part which appears meanwhile is either seen or found."""
        missing = [part for part in (path, *path.parents) if not part.exists()]
        for part in reversed(missing):
            self._add(part.parent, _CREATE | _MOVED_TO, os.fsencode(part.name), waiter)
            if not part.exists():
                return
        self._add(path, _MODIFY, b"", waiter)

    def forget(self, waiter: T) -> None:
        for watch, name in self._watched.pop(waiter, ()):
            names = self._waiters[watch]
            names[name].remove(waiter)
            if not names[name]:
                del names[name]
            if not names:
                del self._waiters[watch]
                _libc.inotify_rm_watch(self.fd, watch)

    def take(self) -> set[T]:
        events, at, woken = b"", 0, set[T]()
        with contextlib.suppress(OSError):
            events = os.read(self.fd, 1 << 16)
        while at < len(events):
            watch, mask, _, length = _EVENT.unpack_from(events, at)
            at += _EVENT.size + length
            name = events[at - length : at].rstrip(b"\0")
            woken.update(self._watched if mask & _OVERFLOW else self._waiters.get(watch, {}).get(name, ()))
        return woken

    def _add(self, path: Path, mask: int, name: bytes, waiter: T) -> None:
        if (watch := _libc.inotify_add_watch(self.fd, bytes(path), mask)) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self._waiters.setdefault(watch, {}).setdefault(name, set()).add(waiter)
        self._watched.setdefault(waiter, set()).add((watch, name))
