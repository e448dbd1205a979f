"""A fork of the runner that starts one allocation's short tasks, one after the other, as their owner.

posix_spawn cannot change the user, and a fork for each task costs more than a short task does. The launcher
has dropped its rights for good, so its owner can signal it: nothing in the runner may wait for it.
"""

import contextlib
import gc
import os
import signal
import socket
from itertools import pairwise
from typing import NoReturn

import msgspec
from msgspec.structs import replace

from gridden_agent.runner.executer import CannotStart, Program
from gridden_agent.runner.task import Exit
from gridden_core.orders import Launch

_MESSAGE_BYTES = 32_768

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Exit | str).decode
_decode_start = msgspec.msgpack.Decoder(tuple[Launch | None, bytes]).decode


class Launcher:
    def __init__(self, program: Program, stdout: int, stderr: int) -> None:
        self.socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            self.pid = os.fork()
            if not self.pid:
                _serve(theirs, program, stdout, stderr)
        self.socket.setblocking(False)
        self.reaped = False
        self._launch = program.launch

    def start(self, launch: Launch, env: bytes) -> bool:
        """False if that is too much to tell it."""
        last = self._launch
        news = None if launch is last else replace(launch, env=None) if launch.env is last.env else launch
        if len(message := _encode((news, env))) > _MESSAGE_BYTES:
            return False
        self._launch = launch
        with contextlib.suppress(OSError):  # it is dead, and the task ends when it is reaped
            self.socket.send(message, socket.MSG_NOSIGNAL)
        return True

    def ending(self) -> Exit | str | None:
        """How the task ended, or why it could not start. None if the launcher itself has ended."""
        try:
            data = self.socket.recv(_MESSAGE_BYTES)
        except OSError:
            return None
        ending: Exit | str | None = _decode(data) if data else None
        return ending

    def close(self) -> None:
        self.socket.close()
        if not self.reaped:
            os.kill(self.pid, signal.SIGKILL)


def _serve(runner: socket.socket, program: Program, stdout: int, stderr: int) -> NoReturn:
    try:
        gc.disable()  # the runner's objects must not close descriptors that have been reused
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        kept = sorted({2, runner.fileno(), program.devnull, stdout, stderr, os.sysconf("SC_OPEN_MAX")})
        for below, above in pairwise(kept):
            os.closerange(below + 1, above)
        program.become_owner()
        while message := runner.recv(_MESSAGE_BYTES):
            launch, env = _decode_start(message)
            if launch:
                program.load(replace(launch, env=program.launch.env) if launch.env is None else launch)
            try:
                ending: Exit | str = Exit.of(*os.wait4(program.start(env, stdout, stderr), 0))
            except CannotStart as error:
                ending = str(error)[:2000]
            runner.send(_encode(ending))
    finally:
        os._exit(1)
