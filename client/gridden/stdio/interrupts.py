"""How a command ends: it tidies up when it is told to, and its exit code tells how it went."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from gridden_core.errors import GriddenError


def exit_after(work: Callable[[], object], complain: Callable[[GriddenError | OSError], int]) -> NoReturn:
    """Each of the two returns the exit code."""
    try:
        code = work()
        sys.stdout.flush()
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    except SystemExit as exit_:
        code = exit_.code
    except BrokenPipeError:
        code = 128 + signal.SIGPIPE
    except (GriddenError, OSError) as error:
        code = complain(error)
    # An orderly shutdown of the interpreter and of ZeroMQ would take a tenth of a short command's time.
    os._exit(code if isinstance(code, int) else 0)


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
