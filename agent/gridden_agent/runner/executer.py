"""The `exec` executer: starts a program as its owner, with its owner's rights only."""

import contextlib
import os
import pwd
import re
import shutil
import stat
import subprocess
from collections.abc import Iterator
from functools import lru_cache

from gridden_core.jobs import unpack_env
from gridden_core.orders import Grant, Launch

_PATH = b"/usr/local/bin:/usr/bin:/bin"
_NOT_A_PROGRAM = "; for a shell's text use --shell, and for a job file -f"


class CannotStart(Exception):
    pass


def _show(path: bytes) -> str:
    return path.decode(errors="backslashreplace")


def _account(owner: str, shared: bool) -> pwd.struct_passwd:
    me = os.getuid()
    try:
        account = pwd.getpwuid(me) if shared and me != 0 else pwd.getpwnam(owner)
    except KeyError:
        if (shared and me != 0) or owner == str(me):
            return pwd.struct_passwd((str(me), "", me, os.getgid(), "", "/", "/bin/sh"))  # as in a container
        if me == 0:
            raise CannotStart(f"this machine has no Unix user {owner}") from None
        account = None
    if account is None or me not in (0, account.pw_uid):
        raise CannotStart(
            f"this agent is not root, so it cannot run a task as {owner}; "
            "its admin can run it as root, or declare --shared-account"
        )
    return account


@lru_cache(maxsize=16)
def _unpacked(variables: bytes) -> dict[bytes, bytes]:
    """A gang's tasks, and like jobs, share theirs."""
    return unpack_env(variables)


class Program:
    """What can be worked out once for all the tasks of an allocation, which have one owner."""

    def __init__(self, launch: Launch, grant: Grant, shared_account: bool, devnull: int) -> None:
        account = _account(launch.owner, shared_account)
        self.devnull = devnull
        self.uid, self._gid = account.pw_uid, account.pw_gid
        self.foreign = self.uid != os.getuid()
        self._groups = os.getgrouplist(account.pw_name, self._gid) if self.foreign else None
        name, home = os.fsencode(account.pw_name), os.fsencode(account.pw_dir)
        self._defaults = {b"PATH": _PATH, b"HOME": home, b"USER": name, b"LOGNAME": name}
        self._granted = unpack_env(grant.variables)
        self.load(launch)

    def load(self, launch: Launch) -> None:
        """The tasks from here on are of this launch."""
        self.launch = launch
        self._env = (
            self._defaults | _unpacked(launch.env or b"") | _unpacked(launch.variables) | self._granted
        )
        self._path: bytes | None = None
        self._cwd = None if self.foreign else launch.cwd

    def become_owner(self) -> None:
        """For good. The process then cannot be traced or read by its new user, as it was root's."""
        if self._groups is not None:
            os.chdir("/")
            os.setgroups(self._groups)
            os.setresgid(self._gid, self._gid, self._gid)
            os.setresuid(self.uid, self.uid, self.uid)
            self._groups = None

    def start(self, own_env: bytes, stdout: int, stderr: int) -> int:
        launch, stdin, env = self.launch, self.devnull, self._env | unpack_env(own_env)
        umask = os.umask(launch.umask)
        try:
            if self._groups is None:
                path, stdin = self._enter()
                actions = [(os.POSIX_SPAWN_DUP2, fd, to) for to, fd in enumerate((stdin, stdout, stderr))]
                return os.posix_spawn(path, launch.argv, env, file_actions=actions, setpgroup=0)
            os.chdir("/")  # or /proc/self/cwd would lead into the last task's directory
            with self._owners_rights(self._groups):
                path, stdin = self._enter()
            child = subprocess.Popen(
                launch.argv,
                executable=path,
                env=env,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                user=self.uid,
                group=self._gid,
                extra_groups=self._groups,
                process_group=0,
            )
            child.returncode = 0  # the runner is the one reaper
            return child.pid
        except (OSError, ValueError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise CannotStart(f"cannot run {_show(launch.argv[0])}: {reason}") from None
        finally:
            os.umask(umask)
            if stdin != self.devnull:
                os.close(stdin)

    @contextlib.contextmanager
    def _owners_rights(self, groups: list[int]) -> Iterator[None]:
        """Only the effective ids change: with the real one, the owner could signal the runner."""
        own_groups, own_gid = os.getgroups(), os.getegid()
        try:
            os.setgroups(groups)
            os.setegid(self._gid)
            os.seteuid(self.uid)
            yield
        finally:
            os.seteuid(0)
            os.setegid(own_gid)
            os.setgroups(own_groups)

    def _enter(self) -> tuple[bytes, int]:
        """Go to the task's directory, which it inherits. Returns the program and its standard input."""
        launch = self.launch
        try:
            self._cwd = self._cwd or _outside_proc(launch.cwd)
            os.chdir(self._cwd)
        except OSError as error:
            raise CannotStart(f"cannot enter the directory {_show(launch.cwd)}: {error.strerror}") from None
        if self._path is None:
            name = launch.argv[0]
            self._path = name if b"/" in name else shutil.which(name, path=os.fsdecode(self._env[b"PATH"]))
            if self._path is None:
                remedy = _NOT_A_PROGRAM if re.search(rb"[ .]", name) else ""
                raise CannotStart(f"cannot run {_show(name)}: no such program in the task's PATH{remedy}")
        return self._path, self._open_stdin()

    def _open_stdin(self) -> int:
        launch = self.launch
        if launch.stdin_data is not None:
            with open(os.memfd_create("stdin"), "w+b") as file:
                file.write(launch.stdin_data)
                file.seek(0)
                return os.dup(file.fileno())
        if launch.stdin is None:
            return self.devnull
        try:
            # Without O_NONBLOCK, a named pipe would hang the runner.
            fd = os.open(_outside_proc(launch.stdin), os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        except OSError as error:
            raise CannotStart(f"cannot read {_show(launch.stdin)}: {error.strerror}") from None
        opened = os.fstat(fd)
        if not _is_users_file(opened):
            os.close(fd)
            raise CannotStart(f"cannot read {_show(launch.stdin)}: it is not a file")
        os.set_blocking(fd, True)
        return fd


# The runner opens these paths itself, and a process may always see its own corner of /proc, whatever its ids.


def _outside_proc(path: bytes) -> bytes:
    real = os.path.realpath(path, strict=True)
    if real.startswith(b"/proc/"):
        raise PermissionError(13, "Permission denied")
    return real


def _is_users_file(opened: os.stat_result) -> bool:
    """Checked on the descriptor too, since a link can change between the look and the open."""
    is_file = stat.S_ISREG(opened.st_mode) or stat.S_ISCHR(opened.st_mode)
    return is_file and opened.st_dev != os.stat("/proc/self").st_dev
