"""Facts about one process. psutil would scan every process on the host to find one's children."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_PAGE_MIB = os.sysconf("SC_PAGE_SIZE") / 2**20
_EXITING, _FORKED_WITHOUT_EXEC = 0x4, 0x40
_TCP_LISTEN = b"0A"


class Stat(NamedTuple):
    parent: int
    group: int
    start: int
    zombie: bool
    has_own_program: bool  # False from its fork until its exec
    is_exiting: bool


def _read(pid: int | str, name: str) -> bytes:
    """Empty once the process has gone."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def boot_id() -> str:
    return _read("sys", "kernel/random/boot_id").decode().strip()


def everyone() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def stat(pid: int) -> Stat | None:
    fields = _read(pid, "stat").rpartition(b")")[2].split()
    if not fields:
        return None
    parent, group, flags, start = (int(fields[at]) for at in (1, 2, 6, 19))
    return Stat(
        parent, group, start, fields[0] == b"Z", not flags & _FORKED_WITHOUT_EXEC, bool(flags & _EXITING)
    )


def program(pid: int) -> str:
    """The name of the file that it runs; for a script, that is the interpreter."""
    try:
        return os.path.basename(os.readlink(f"/proc/{pid}/exe")).removesuffix(" (deleted)")
    except OSError:
        return ""


def handled_signals(pid: int) -> set[int]:
    """Those that it catches."""
    mask = int(_read(pid, "status").partition(b"\nSigCgt:")[2].partition(b"\n")[0] or b"0", 16)
    return {bit + 1 for bit in range(mask.bit_length()) if mask >> bit & 1}


def ancestors(pid: int) -> Iterator[int]:
    while pid and (found := stat(pid)):
        yield (pid := found.parent)


def children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [int(child) for thread in threads for child in _read(pid, f"task/{thread}/children").split()]


def tree(roots: Iterable[int]) -> list[int]:
    pids = list(roots)
    for pid in pids:  # grows as it goes
        pids += children(pid)
    return pids


def variable(pid: int, name: bytes) -> bytes | None:
    _, found, rest = (b"\0" + _read(pid, "environ")).partition(b"\0" + name + b"=")
    return rest.partition(b"\0")[0] if found else None


def _fields(pid: int, name: str) -> dict[bytes, int]:
    lines = (line.split() for line in _read(pid, name).splitlines())
    return {words[0].rstrip(b":"): int(words[1]) for words in lines if words[1:] and words[1].isdigit()}


def descriptor_slots() -> int:
    """All of this process's descriptors are below this."""
    return _fields(os.getpid(), "status")[b"FDSize"]


def listening_ports() -> set[int]:
    """Of TCP, and those that UDP sockets are bound to."""
    ports = set()
    for table in ("tcp", "tcp6", "udp", "udp6"):
        with contextlib.suppress(FileNotFoundError), open(f"/proc/net/{table}", "rb") as file:
            file.readline()
            for line in file:
                _, local, remote, state, _ = line.split(maxsplit=4)
                if "tcp" in table and state != _TCP_LISTEN:
                    break  # the listeners come first, and the connections may be a great many
                if remote.endswith(b":0000"):
                    ports.add(int(local[-4:], 16))
    return ports


def peak_mib(pid: int) -> float:
    return _fields(pid, "status").get(b"VmHWM", 0) / 1024


def resident_mib(pid: int) -> tuple[float, float]:
    """All of it, and the part that is files or shared. Quick, but pages that processes share count for each."""
    pages = _read(pid, "statm").split()
    return (int(pages[1]) * _PAGE_MIB, int(pages[2]) * _PAGE_MIB) if pages else (0, 0)


def own_mib(pid: int) -> float:
    """Its fair share of the memory that the kernel could not just drop. Slow for a large process."""
    kib = _fields(pid, "smaps_rollup")
    if not kib:  # a process can hide this file
        resident, shared = resident_mib(pid)
        return resident - shared
    return (kib.get(b"Pss", 0) - kib.get(b"Pss_File", 0)) / 1024
