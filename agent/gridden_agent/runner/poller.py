"""The descriptors that the runner waits on, each with what to do when it is ready."""

import select
from collections.abc import Callable

READ, WRITE = select.EPOLLIN, select.EPOLLOUT


class Poller:
    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._handlers: dict[int, Callable[[], object]] = {}

    def watch(self, fd: int, handler: Callable[[], object], events: int = READ) -> None:
        """A handler must not block, and must bear being called when there is nothing to do."""
        (self._epoll.modify if fd in self._handlers else self._epoll.register)(fd, events)
        self._handlers[fd] = handler

    def forget(self, fd: int) -> None:
        """Call before closing it: a launcher that is being born may have a copy, which would keep it here."""
        if self._handlers.pop(fd, None):
            self._epoll.unregister(fd)

    def wait(self, timeout_s: float | None) -> None:
        for fd, _ in self._epoll.poll(timeout_s):
            if handler := self._handlers.get(fd):
                handler()
