"""Each launcher's cgroups, where the runner can make them: for its memory, its share of the CPU and its devices."""

import contextlib
import errno
import itertools
import logging
import os
import zlib
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from gridden_agent.channel import Device
from gridden_agent.runner import devices

log = logging.getLogger(__name__)

ROOT = Path("/sys/fs/cgroup")
_LEAF = "gridden-runner"
_NO_DEVICE = (0, 0)

Deny = Callable[[Path, Iterable[Device]], None]


class Confinement(NamedTuple):
    cpus: float
    mem_mib: float
    denied: frozenset[Device]


class Cgroup:
    """A folder in each hierarchy that is needed, which may be none."""

    def __init__(self) -> None:
        self.folders: list[Path] = []
        self.memory: Path | None = None  # the one that has the memory controller
        self.limits_memory = False

    def enter(self) -> None:
        for folder in self.folders:
            (folder / "cgroup.procs").write_text("0")

    def ran_out_of_memory(self) -> bool:
        return bool(self._figures("memory.events").get("oom_kill"))

    def peak_mib(self) -> float:
        return sum(map(int, self._words("memory.peak"))) / 2**20

    def is_clean(self) -> bool:
        """Files that a task has left in /dev/shm would count against the next one."""
        return not (self.limits_memory and self._figures("memory.stat").get("shmem"))

    def _figures(self, name: str) -> dict[str, int]:
        words = self._words(name)
        return dict(zip(words[::2], map(int, words[1::2]), strict=True))

    def _words(self, name: str) -> list[str]:
        with contextlib.suppress(OSError):
            return (self.memory / name).read_text().split() if self.memory else []
        return []


class Cgroups:
    def __init__(self, state: Path) -> None:
        self.claimed = _claim()
        # The name tells this machine's from those of other runners under the same parent.
        self._prefix = f"task-{zlib.crc32(os.fsencode(state)):08x}-"
        self._numbers = itertools.count(os.getpid() * 1_000_000)
        self.discarded: list[Path] = []  # those that still have a process
        for parent in filter(None, {self.claimed, _own("cgroup2"), _own("cgroup", "devices")}):
            self.discarded += parent.glob("task-*" if parent == self.claimed else f"{self._prefix}*")

    @cached_property
    def device_filter(self) -> tuple[Path, Deny] | None:
        """Where one can be set, and how. It is tried, since a kernel or a container may refuse it."""
        ways: list[tuple[Path | None, Deny]] = [
            (self.claimed or _own("cgroup2"), devices.deny),
            (_own("cgroup", "devices"), _deny_in_v1),
        ]
        for parent, deny in ways:
            if parent and os.getuid() == 0:
                with contextlib.suppress(OSError):
                    (trial := parent / f"{self._prefix}{next(self._numbers)}").mkdir()
                    self.discarded.append(trial)
                    deny(trial, [_NO_DEVICE])
                    return parent, deny
        return None

    def create(self, confinement: Confinement) -> Cgroup:
        cgroup, name = Cgroup(), f"{self._prefix}{next(self._numbers)}"
        filter_ = self.device_filter if confinement.denied else None
        try:
            for parent in filter(None, {self.claimed, filter_[0] if filter_ else None}):
                (parent / name).mkdir()
                cgroup.folders.append(parent / name)
            if filter_:
                parent, deny = filter_
                deny(parent / name, confinement.denied)
        except OSError:
            self.discard(cgroup)
            raise
        if self.claimed:
            folder = cgroup.memory = self.claimed / name
            _set(folder, "cpu.weight", min(max(round(confinement.cpus * 100), 1), 10_000))
            if confinement.mem_mib:
                _set(folder, "memory.oom.group", 1)
                _set(folder, "memory.swap.max", 0)
                cgroup.limits_memory = _set(folder, "memory.max", round(confinement.mem_mib * 2**20))
        return cgroup

    def discard(self, cgroup: Cgroup) -> None:
        self.discarded += cgroup.folders

    def remove_discarded(self) -> None:
        """A killed process takes a moment to leave, so some may be left for the next call."""
        folders, self.discarded = self.discarded, []
        for folder in folders:
            try:
                folder.rmdir()
            except OSError as error:
                if error.errno == errno.EBUSY:
                    _set(folder, "cgroup.kill", 1)
                    self.discarded.append(folder)
                else:
                    log.warning("cannot remove %s: %s", folder, error.strerror)


def _own(file_system: str, controller: str = "") -> Path | None:
    """This process's folder in the v2 hierarchy, or in the v1 hierarchy that has this controller."""
    memberships = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = next((Path(path) for _, names, path in memberships if controller in names.split(",")), None)
    for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
        _, _, _, root, mount_point, *_, kind, _, options = line.split(" ")
        has_controller = not controller or controller in options.split(",")
        if own and kind == file_system and has_controller and own.is_relative_to(root):
            return Path(mount_point) / own.relative_to(root)
    return None


def _claim() -> Path | None:
    """Our cgroup, ready for tasks, if it has the memory controller and holds nobody but us and the agent."""
    base = _own("cgroup2")
    if base is None:
        return None
    if base.name == _LEAF:
        base = base.parent
    try:
        members = set(map(int, (base / "cgroup.procs").read_text().split()))
        if "memory" not in (controllers := (base / "cgroup.controllers").read_text().split()):
            return None
        if not members <= {os.getpid(), os.getppid()} or not os.access(base, os.W_OK):
            return None
        # A cgroup that hands controllers down may hold no process itself.
        (base / _LEAF).mkdir(exist_ok=True)
        for pid in members:
            _set(base / _LEAF, "cgroup.procs", pid)
        (base / "cgroup.subtree_control").write_text("+memory +cpu" if "cpu" in controllers else "+memory")
    except OSError:
        return None
    _set(base / _LEAF, "cpu.weight", 1000)
    return base


def _deny_in_v1(cgroup: Path, denied: Iterable[Device]) -> None:
    for major, minor in denied:
        (cgroup / "devices.deny").write_text(f"c {major}:{minor} rwm")


def _set(cgroup: Path, name: str, value: int) -> bool:
    """Older kernels lack some files."""
    try:
        (cgroup / name).write_text(str(value))
    except OSError:
        return False
    return True
