"""The `exec` executer: runs a program as a shell would, and names the cause if it cannot."""

import contextlib
import errno
import os
import shutil
import signal
import subprocess

from gridden_agent.runner.owner import CannotStart, show
from gridden_core.orders import Launch

_SIGNALS = [int(number) for number in signal.valid_signals()]
_NO_INPUT = os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0
_Stdio = tuple[int | None, int, int]
_SHELLS_FAILURES = (1, 2, 126, 127)  # the exit codes of a shell, or of env, that cannot run its script


class Program:
    def __init__(self, launch: Launch, env: dict[bytes, bytes]) -> None:
        self._env, self._spawn = env, _spawn_on_terminal if launch.terminal else _spawn
        self._argv = [_shell(), *launch.argv[1:]] if launch.shell else launch.argv
        if launch.setup:  # with -p, bash reads no start-up file, and leaves exported functions alone
            self._argv = [b"/bin/bash", b"-pc", launch.setup + b'\nexec "$@"', b"gridden", *self._argv]
        self._path = _find(self._argv[0], env[b"PATH"])

    def start(self, variables: dict[bytes, bytes], stdout: int, stderr: int, stdin: int | None = None) -> int:
        env = self._env | variables
        stdio = stdin, stdout, stderr
        try:
            try:
                return self._spawn(self._path, self._argv, env, stdio)
            except OSError as error:
                if error.errno != errno.ENOEXEC or b"\0" in _opening(self._path):
                    raise
                return self._spawn(_shell(), [_shell(), b"--", self._path, *self._argv[1:]], env, stdio)
        except OSError as error:
            cause = _script_flaw(self._path) or _file_flaw(self._path, error)
            raise CannotStart(f"cannot run {show(self._argv[0])}: {cause}") from None

    def finish(self) -> None:
        pass

    def explain(self, exit_code: int) -> str:
        flaw = exit_code in _SHELLS_FAILURES and _script_flaw(self._path)
        return f"{show(self._argv[0])}: {flaw}" if flaw else ""


def _spawn(path: bytes, argv: list[bytes], env: dict[bytes, bytes], stdio: _Stdio) -> int:
    stdin, stdout, stderr = stdio
    input_ = _NO_INPUT if stdin is None else (os.POSIX_SPAWN_DUP2, stdin, 0)
    actions = input_, (os.POSIX_SPAWN_DUP2, stdout, 1), (os.POSIX_SPAWN_DUP2, stderr, 2)
    return os.posix_spawn(
        path, argv, env, file_actions=actions, setpgroup=0, setsigmask=(), setsigdef=_SIGNALS
    )


def _spawn_on_terminal(path: bytes, argv: list[bytes], env: dict[bytes, bytes], stdio: _Stdio) -> int:
    """In a session of its own, which that terminal controls."""

    def enter_session() -> None:
        os.login_tty(stdio[1])
        for number in set(_SIGNALS) - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    process = subprocess.Popen(argv, executable=path, env=env, close_fds=False, preexec_fn=enter_session)
    process.returncode = 0  # the launcher reaps it, so this object must not
    return process.pid


def _shell() -> bytes:
    return b"/bin/bash" if os.access(b"/bin/bash", os.X_OK) else b"/bin/sh"


def _find(name: bytes, search_path: bytes) -> bytes:
    if b"/" in name:
        return name
    if path := shutil.which(name, path=os.fsdecode(search_path)):
        return path
    if os.path.isfile(name):
        remedy = f"; for the file in its directory, write ./{show(name)}"
    else:
        remedy = "; for a shell's text use --shell" if b" " in name else ""
    remedy = "; for a job file use -f" if name.endswith((b".yaml", b".yml", b".json")) else remedy
    raise CannotStart(f"cannot run {show(name)}: no such program in the task's PATH{remedy}")


def _opening(path: bytes) -> bytes:
    with contextlib.suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as file:
        return (file.read(256) or b"").partition(b"\n")[0]
    return b""


def _script_flaw(path: bytes) -> str:
    line = _opening(path)
    if b"\0" in line:
        return ""
    if line.endswith(b"\r"):
        return "it has Windows line ends; convert it with dos2unix"
    if line.startswith(b"\xef\xbb\xbf"):
        return "it begins with a byte order mark; save it without one"
    interpreter = line[2:].split()[:1] if line.startswith(b"#!") else []
    if interpreter and not os.path.exists(interpreter[0]):
        return (
            f"its first line names the interpreter {show(interpreter[0])}, which this machine does not have"
        )
    return ""


def _file_flaw(path: bytes, error: OSError) -> str | None:
    if os.path.isdir(path):
        return "it is a directory"
    if os.path.isfile(path):
        if error.errno == errno.EACCES and not os.access(path, os.X_OK):
            return "it is not executable; run chmod +x on it"
        if error.errno == errno.ENOENT:
            return "it was built for another system, and this machine lacks the loader that it needs"
        if error.errno == errno.ENOEXEC:
            return "it is no program for this kind of machine"
    return error.strerror
