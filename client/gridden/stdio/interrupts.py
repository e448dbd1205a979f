"""Lets a command tidy up when it is told to end."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def interrupt_on(*numbers: int) -> None:
    """Like Ctrl-C, unless the signal is ignored, as under nohup."""
    for number in numbers:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))


@contextmanager
def uninterrupted() -> Iterator[None]:
    """One signal that comes meanwhile takes effect at the end. A second one does so at once."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    caught = list[int]()

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def defer(number: int, _: object) -> None:
        caught.append(number)
        restore()

    for number in (number for number, handler in handlers.items() if handler != signal.SIG_IGN):
        signal.signal(number, defer)
    try:
        yield
    finally:
        restore()
    if caught:
        signal.raise_signal(caught[0])
