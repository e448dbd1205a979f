"""Joins this command's terminal to one on a machine."""

import os
import queue
import signal
import sys
import termios
import threading
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gridden import stdio
from gridden.console import Console
from gridden.stdio.piping import Piping
from gridden_core.errors import GriddenError
from gridden_core.jobs import Window

_STUCK_S = 5.0  # when keys have waited so long, Ctrl-C is meant for this command
_CTRL_C = b"\x03"


def window() -> Window:
    for fd in range(3):
        with suppress(OSError):
            columns, rows = os.get_terminal_size(fd)
            return rows or 24, columns or 80
    return 24, 80


def own_shell() -> tuple[str]:
    return (os.environ.get("SHELL") or "/bin/sh",)


class Terminal:
    """One serves each attempt of a job in turn."""

    def __init__(self) -> None:
        self._keys = queue.SimpleQueue[bytes]()  # an empty entry is a change of the window
        self._console: Console | None = None
        self._sending_since: float | None = None

    def join(self, console: Console) -> None:
        """Until its process has ended."""
        is_first, self._console = self._console is None, console
        with _raw():
            if not os.isatty(0):
                Piping(may_repeat=False).send_to(console, console.close)
            elif is_first:
                signal.signal(signal.SIGWINCH, lambda *_: self._keys.put(b""))
                for work in (self._read_keys, self._send_keys):
                    threading.Thread(target=work, daemon=True).start()
            self._keys.put(b"")
            for _, data in console.read():
                stdio.write(data)

    def _read_keys(self) -> None:
        with suppress(OSError):
            while keys := os.read(0, 1 << 16):
                since = self._sending_since
                if _CTRL_C in keys and since and time.monotonic() > since + _STUCK_S:
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
                self._keys.put(keys)

    def _send_keys(self) -> None:
        told = None
        while True:
            keys = self._keys.get()
            while not self._keys.empty():
                keys += self._keys.get()
            console, self._sending_since = self._console, time.monotonic()
            assert console
            with suppress(GriddenError):  # the main thread meets the same
                if told != (told := (console, window())):
                    console.resize(*told[1])
                console.write(keys)
            self._sending_since = None


@contextmanager
def _raw() -> Iterator[None]:
    """Every key goes to the other terminal, Ctrl-C and Ctrl-Z too."""
    if not os.isatty(0):
        yield
        return
    sys.stdout.flush()
    modes = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        with suppress(termios.error):  # it has hung up
            termios.tcsetattr(0, termios.TCSADRAIN, modes)
