"""What a launcher does: the one way in which a task is started.

A launcher is a fork of the runner that has entered its cgroups and become the owner. It starts one task at a time,
and reaps all of that task's processes. It may hang on a file system, and its owner can kill it, so the runner
never waits for it.
"""

import array
import ctypes
import fcntl
import gc
import os
import resource
import signal
import socket
import time
import traceback
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NoReturn

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gridden_agent import procfs
from gridden_agent.output import Extent
from gridden_agent.runner import executers, surroundings
from gridden_agent.runner.files import Files
from gridden_agent.runner.owner import Account, CannotStart
from gridden_agent.runner.permits import Permits
from gridden_core import rlimits
from gridden_core.jobs import unpack_env
from gridden_core.orders import Launch
from gridden_core.patterns import Fields

LENGTH_BYTES = 4  # each message begins with its length

_PR_SET_DUMPABLE, _PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 4, 15, 36
_prctl = ctypes.CDLL(None).prctl
_FIRST_PMI_FD = 20  # scripts use the low numbers for their own ends
_ALL_SIGNALS = signal.valid_signals()
_DESCRIPTORS_BYTES = socket.CMSG_SPACE(4 * array.array("i").itemsize)


class Request(Struct, array_like=True, gc=False):
    """It comes with descriptors: standard output and error, the input if the runner gives that, and a rank's PMI."""

    launch: Launch | None  # None if it is the last one again, in the same allocation
    defaults: bytes  # these two are its Setting's
    granted: bytes
    variables: dict[bytes, bytes]  # this task's own
    needs_permit: bool  # it is sent while another task runs, and the runner may recall it


class Opened(Struct, tag=True, array_like=True):
    """Sent before the start of a task that writes to files of its owner's."""

    extents: list[Extent | None]


class Ending(Struct, tag=True, array_like=True, gc=False):
    """Sent when the task's last process has ended, and before that if its first one leaves others behind."""

    status: int | None  # of the first process; None if there never was one
    message: str = ""
    cpu_seconds: float = 0
    peak_mib: float = 0  # 0 if the kernel's figure tells nothing
    others_left: bool = False
    started: float = 0  # these are in the last one alone
    duration_s: float = 0
    extents: list[Extent | None] | None = None


_decode = msgspec.msgpack.Decoder(Request).decode
_encode = msgspec.msgpack.Encoder().encode


def frame(message: Request | Opened | Ending) -> bytes:
    data = _encode(message)
    return len(data).to_bytes(LENGTH_BYTES) + data


def adopt_orphans() -> None:
    """From now on, a descendant that loses its parent becomes this process's child."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def serve(runner: socket.socket, permits: Permits, account: Account, confine: Callable[[], None]) -> NoReturn:
    """Call right after the fork."""
    try:
        _detach(*sorted((runner.fileno(), permits.fd)))
        try:
            confine()
            account.become()
        except OSError as error:
            runner.sendall(frame(Ending(None, f"cannot set up the task's account and cgroups: {error}")))
        else:
            _prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)  # its memory has other users' environments
            _Launcher(runner, permits, account).run()
    except ConnectionError:
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _detach(*kept_fds: int) -> None:
    gc.disable()  # the runner's objects must not close descriptors that have been reused
    signal.pthread_sigmask(signal.SIG_BLOCK, _ALL_SIGNALS)
    for below, above in pairwise((2, *kept_fds, procfs.descriptor_slots())):
        os.closerange(below + 1, above)
    os.setsid()
    adopt_orphans()
    _prctl(_PR_SET_NAME, b"gridden-launch", 0, 0, 0)  # or `killall python` would hit it


class _Launcher:
    def __init__(self, runner: socket.socket, permits: Permits, account: Account) -> None:
        self._runner, self._permits, self._account = runner, permits, account
        self._limits = self._runners_limits = rlimits.own()
        self._launch = Launch(0, "", "", [], b"/")
        self._defaults = self._granted = b""
        self._own_mib = 0.0
        self._executer: executers.Executer | None = None

    def run(self) -> None:
        for request, fds in self._requests():
            if launch := request.launch:
                self._launch = replace(launch, env=self._launch.env) if launch.env is None else launch
                self._defaults, self._granted, self._executer = request.defaults, request.granted, None
            if not request.needs_permit or self._permits.take():
                self._runner.sendall(frame(self._run_task(request.variables, fds)))
            for fd in fds:  # only now, so that the end of the output does not wake the runner first
                os.close(fd)

    def _run_task(self, variables: dict[bytes, bytes], fds: list[int]) -> Ending:
        started, began = time.time(), time.monotonic()
        files = Files() if self._launch.output or self._launch.error else None
        try:
            ending = self._reap(self._start(variables, fds, files))
        except (CannotStart, OSError, ValueError) as error:
            ending = Ending(None, str(error)[:2000])
        if self._executer:
            self._executer.finish()
        if files:
            files.close()
            ending.extents, ending.message = files.extents, ending.message or files.message
        ending.started, ending.duration_s = started, time.monotonic() - began
        os.chdir("/")  # so that it keeps no file system busy
        return ending

    def _requests(self) -> Iterator[tuple[Request, list[int]]]:
        while True:
            header, control, _, _ = self._runner.recvmsg(
                LENGTH_BYTES, _DESCRIPTORS_BYTES, socket.MSG_CMSG_CLOEXEC
            )
            data = self._runner.recv(length := int.from_bytes(header), socket.MSG_WAITALL)
            if not control or len(data) < length:
                return
            yield _decode(data), array.array("i", control[0][2]).tolist()

    def _start(self, variables: dict[bytes, bytes], fds: list[int], files: Files | None) -> int:
        """What it opens is added to `fds`, to be closed with them."""
        launch = self._launch
        surroundings.enter(launch)
        if self._executer is None:
            os.umask(launch.umask)
            if (limits := launch.rlimits or self._runners_limits) != self._limits:
                rlimits.take_on(limits)
                self._limits = limits
            env = surroundings.environment(launch, self._account, self._defaults, self._granted)
            self._executer = executers.prepare(launch, env)
        stdio = list(fds)
        if launch.ranks:
            fds.append(fcntl.fcntl(stdio.pop(), fcntl.F_DUPFD, _FIRST_PMI_FD))  # which the task inherits
            variables[b"PMI_FD"] = b"%d" % fds[-1]
        if len(stdio) == 2 and (stdin := surroundings.open_input(launch)) is not None:
            fds.append(stdin)
            stdio.append(stdin)
        if files:
            stdio[:2] = files.open(launch, self._fields(variables), stdio[:2])
            self._runner.sendall(frame(Opened(files.extents)))
        return self._executer.start(variables, *stdio)

    def _fields(self, variables: dict[bytes, bytes]) -> Fields:
        launch = self._launch
        index, attempt = int(variables[b"GRIDDEN_INDEX"]), int(variables[b"GRIDDEN_ATTEMPT"])
        number, machine = variables.get(b"GRIDDEN_TASK_NUMBER"), unpack_env(self._granted)[b"GRIDDEN_MACHINE"]
        return Fields(launch.job, launch.name, index, attempt, int(number or launch.job), machine.decode())

    def _reap(self, first: int) -> Ending:
        ending, flags = Ending(None), 0
        while True:
            try:
                pid, status, usage = os.wait4(-1, flags)
            except ChildProcessError:
                break
            if not pid:
                self._runner.sendall(frame(replace(ending, others_left=True)))
                flags = 0
                continue
            ending.cpu_seconds += usage.ru_utime + usage.ru_stime
            ending.peak_mib = max(ending.peak_mib, usage.ru_maxrss / 1024)
            if pid == first and ending.status is None:
                ending.status, flags = status, os.WNOHANG
        # The kernel's figure starts from the size of the process that spawned the task.
        if ending.peak_mib > self._own_mib:
            self._own_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024 + 1
        if ending.peak_mib <= self._own_mib:
            ending.peak_mib = 0
        if ending.status and self._executer:
            ending.message = self._executer.explain(os.waitstatus_to_exitcode(ending.status))
        return ending
