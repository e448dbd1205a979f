"""A count that the runner shares with one launcher. Whichever takes a permit decides whether a task starts."""

import ctypes
import os
import sys

_EFD_SEMAPHORE = 1
_ONE = (1).to_bytes(8, sys.byteorder)

_libc = ctypes.CDLL(None, use_errno=True)  # some builds of Python lack os.eventfd


class Permits:
    def __init__(self) -> None:
        self.fd: int = _libc.eventfd(0, _EFD_SEMAPHORE | os.O_NONBLOCK | os.O_CLOEXEC)
        if self.fd < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def give(self) -> None:
        os.write(self.fd, _ONE)

    def take(self) -> bool:
        try:
            return bool(os.read(self.fd, len(_ONE)))
        except BlockingIOError:
            return False

    def close(self) -> None:
        os.close(self.fd)
