"""The Unix account that a task runs as."""

import os
import pwd
from typing import NamedTuple


class CannotStart(Exception):
    """The message is the task's."""


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    home: str
    groups: tuple[int, ...] | None  # None for the runner's own account

    def become(self) -> None:
        """For good."""
        if self.groups is not None:
            os.setgroups(self.groups)
            os.setresgid(self.gid, self.gid, self.gid)
            os.setresuid(self.uid, self.uid, self.uid)

    def hand_over(self, fds: list[int]) -> None:
        """Without this, the task could not open its own /dev/stdout."""
        for fd in fds if self.groups is not None else ():
            os.fchown(fd, self.uid, -1)


def find(owner: str, shared_account: bool) -> Account:
    me = os.getuid()
    shared = shared_account and me != 0
    try:
        entry = pwd.getpwuid(me) if shared else pwd.getpwnam(owner)
    except KeyError:
        if shared or owner == str(me):
            return Account(str(me), me, os.getgid(), "/", None)  # as in a container
        if me == 0:
            raise CannotStart(f"this machine has no Unix user {owner}") from None
        entry = None
    if entry is None or me not in (0, entry.pw_uid):
        raise CannotStart(
            f"this agent is not root, so it cannot run a task as {owner}; "
            "its admin can run it as root, or declare --shared-account"
        )
    groups = None if entry.pw_uid == me else tuple(os.getgrouplist(entry.pw_name, entry.pw_gid))
    return Account(entry.pw_name, entry.pw_uid, entry.pw_gid, entry.pw_dir, groups)


def show(path: bytes) -> str:
    return path.decode(errors="backslashreplace")
