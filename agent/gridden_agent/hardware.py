"""What this host has, and whether it is fit for work."""

import os
import platform
import shutil
import socket
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import psutil

from gridden_agent import output
from gridden_agent.config import Config
from gridden_core import limits, wire
from gridden_core.jobs import job_id
from gridden_core.resources import CORE, Triple
from gridden_core.units import format_size

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def _limits(controller: str, *names: str) -> Iterator[list[str]]:
    """The words in these files, for our cgroup and each of its ancestors, under v1 or v2."""
    for line in _OWN_CGROUPS.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            for folder in (own, *own.parents):
                paths = [_CGROUPS / controllers / folder / name for name in names]
                if all(path.exists() for path in paths):
                    yield [word for path in paths for word in path.read_text().split()]


def cores() -> float:
    quotas = [*_limits("cpu", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    shares = [int(quota) / int(period) for quota, period in quotas if quota.isdigit()]
    return min([len(os.sched_getaffinity(0)), *shares])


def mem_mib() -> int:
    caps = [*_limits("memory", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(int(cap) for (cap,) in caps if cap.isdigit())]) // limits.MIB


def free_mem_mib() -> int:
    return psutil.virtual_memory().available // limits.MIB


def resources(config: Config) -> list[Triple]:
    """All but the GPUs, which come and go."""
    which, agents = config.share
    whole_host = config.cpus is not None or agents == 1
    cpus = config.cpus or (cores() if agents == 1 else max((cores() + agents - 1 - which) // agents, 1))
    mem = config.mem_mib or mem_mib() // (1 if whole_host else agents)
    found: list[Triple] = [("CPU", "0", round(cpus * CORE)), ("MEM", "0", mem)]
    found += [("PORT", str(port), 1) for port in config.ports]
    declared = {kind for kind, _, _ in config.resources}
    return [triple for triple in found if triple[0] not in declared] + config.resources


def envhard() -> dict[str, str]:
    return {"arch": platform.machine(), "os": platform.system()}


@lru_cache(maxsize=1)
def interface_with(ip: str) -> str:
    """Empty if none has this address."""
    if ip.startswith("127."):
        return "lo"
    return next(
        (name for name, its in psutil.net_if_addrs().items() if any(it.address == ip for it in its)), ""
    )


def address_towards(master: str) -> str:
    """The local address on the route to the master. Connecting a UDP socket sends nothing."""
    family, kind, _, _, address = socket.getaddrinfo(*wire.split_address(master), type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(address)
        return str(probe.getsockname()[0])


def disk_trouble(state: Path) -> str:
    try:
        disk = shutil.disk_usage(state)
    except OSError as error:
        return f"its state folder cannot be used: {error.strerror}"
    if disk.free < min(100 * limits.MIB, disk.total / 20):
        remedy = (
            f"; `gridden delete {job_id(job)}` frees the most" if (job := output.largest_job(state)) else ""
        )
        return f"the disk of its state folder is full ({format_size(disk.free / limits.MIB)} free){remedy}"
    return ""
