"""Checks a host and its way to the master. Each failure comes with its remedy."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from gridden import places
from gridden.client import Client
from gridden_core import VERSION, keys, limits
from gridden_core.errors import Denied, GriddenError, Unreachable
from gridden_core.records import MachineInfo
from gridden_core.units import format_size, plural

_LOW_DISK_MIB = 1024
_MACHINE_REMEDIES = {
    "unreachable": "start its agent, or read its log: journalctl -u gridden-agent",
    "sick": "mend what the reason names; it then comes back by itself",
}


class Finding(Struct):
    check: str
    verdict: Literal["ok", "warn", "FAIL"]
    detail: str
    remedy: str = ""


def examine(credentials: str | None, state: Path | None) -> list[Finding]:
    disk = [_disk_here(state)] if state else []
    return [*_cluster(credentials), *disk, _cgroups(), *_logind(), _nvml()]


def _cluster(given: str | None) -> Iterator[Finding]:
    try:
        path = Path(given or places.credentials())
        credentials = keys.load(path)
    except GriddenError as error:
        problem, _, remedy = str(error).partition("; ")
        yield Finding("credentials", "FAIL", problem, remedy or "give --credentials FILE")
        return
    if path.stat().st_mode & 0o077:
        yield Finding(
            "credentials", "FAIL", f"others can read {path}", f"chmod 600 {path}, and replace the key"
        )
    else:
        yield Finding("credentials", "ok", f"{credentials.role} {credentials.name}, in {path}")
    with Client(path) as client:
        try:
            status = client.status()
            machines = [] if credentials.role == "agent" else client.machines(ports=False)
        except GriddenError as error:
            problem, _, advice = str(error).partition("; ")
            if isinstance(error, Unreachable) and "handshake" not in problem:
                advice = "start the master, and check its --listen and any firewall on the way"
            yield Finding("key" if isinstance(error, Denied) else "reach", "FAIL", problem, advice)
            return
    yield Finding("reach", "ok", f"the master answers at {', '.join(credentials.masters)}")
    if status.notice:
        yield Finding("master", "FAIL", status.notice, "read its log: journalctl -u gridden-master")
    versions = {"the master": status.version} | {machine.name: machine.version for machine in machines}
    if others := [f"{name} has {version}" for name, version in versions.items() if version != VERSION]:
        yield Finding(
            "versions", "warn", f"this is {VERSION}, but {', '.join(others[:5])}", "run the playbook again"
        )
    else:
        yield Finding("versions", "ok", VERSION)
    yield _disk("the master's disk", status.free_disk_mb, "free some space there, or shorten its --retention")
    if credentials.role != "agent":
        yield from _machines(machines)


def _machines(machines: list[MachineInfo]) -> Iterator[Finding]:
    ready = sum(machine.state == "ready" for machine in machines)
    if ready:
        yield Finding("machines", "ok", f"{ready} of {plural(len(machines), 'machine')} ready")
    else:
        yield Finding(
            "machines", "FAIL", "no machine is ready", "start an agent, or `gridden machine resume NAME`"
        )
    for machine in machines:
        if remedy := _MACHINE_REMEDIES.get(machine.state):
            yield Finding(machine.name, "FAIL", f"{machine.state}: {machine.reason}", remedy)
        for note in machine.notes:
            yield Finding(
                machine.name, "warn", note, "run `gridden doctor` on that host, and read its agent's log"
            )


def _disk(check: str, free_mib: float, remedy: str) -> Finding:
    detail = f"{format_size(free_mib)} free"
    return (
        Finding(check, "ok", detail) if free_mib >= _LOW_DISK_MIB else Finding(check, "FAIL", detail, remedy)
    )


def _disk_here(state: Path) -> Finding:
    try:
        return _disk("disk", shutil.disk_usage(state).free / limits.MIB, f"free some space under {state}")
    except OSError as error:
        return Finding("disk", "FAIL", f"{state}: {error.strerror}", "give the daemon's --state folder")


def _cgroups() -> Finding:
    from gridden_agent.runner.cgroups import ROOT

    controllers = ROOT / "cgroup.controllers"
    if os.path.exists(controllers) and "memory" in controllers.read_text().split():
        return Finding(
            "cgroups", "ok", "v2 has the memory controller; a runner in a unit with Delegate=yes uses it"
        )
    detail = "cgroup v2 has no memory controller here, so --mem is enforced by polling and CPU shares are not"
    return Finding("cgroups", "warn", detail, "boot with systemd.unified_cgroup_hierarchy=1")


def _logind() -> Iterator[Finding]:
    bus = "org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"
    with suppress(OSError, subprocess.SubprocessError):
        answer = subprocess.run(["busctl", "get-property", *bus, "RemoveIPC"], capture_output=True, timeout=5)
        if answer.stdout.split() == [b"b", b"true"]:
            detail = "it deletes the shared memory of a user's tasks when that user logs out of this host"
            yield Finding("logind", "warn", detail, "set RemoveIPC=no in logind.conf, as the playbook does")


def _nvml() -> Finding:
    from gridden_agent.gpus.watcher import Watcher

    gpus, _, _, note = Watcher().cards
    if problems := [
        *filter(None, [note]),
        *(f"GPU {g.id}: {g.withheld}" for g in gpus if g.withheld),
    ]:
        return Finding("NVML", "FAIL", "; ".join(problems), "see nvidia-smi; after a driver upgrade, reboot")
    return Finding("NVML", "ok", plural(len(gpus), "GPU") if gpus else "no NVIDIA GPU on this host")
