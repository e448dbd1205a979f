"""What sinfo and scontrol can tell of a machine."""

import math
import re
from collections import Counter

from gridden import MachineInfo
from gridden_core.resources import CORE, total
from gridden_slurm import constraints

NULL = "(null)"
SHORT_STATES = {"allocated": "alloc", "mixed": "mix", "draining": "drng", "drained": "drain"}


def cpus(machine: MachineInfo) -> int:
    return int(total(machine.resources, "CPU") // CORE)


def booked_cpus(machine: MachineInfo) -> int:
    return min(math.ceil(_booked(machine, "CPU") / CORE), cpus(machine))


def memory(machine: MachineInfo) -> int:
    return int(total(machine.resources, "MEM"))


def booked_memory(machine: MachineInfo) -> int:
    return int(_booked(machine, "MEM"))


def state(machine: MachineInfo) -> str:
    if machine.state == "draining":
        return "draining" if machine.tasks else "drained"
    if not is_up(machine):
        return "down"
    if not (booked := booked_cpus(machine)):
        return "idle"
    return "allocated" if booked == cpus(machine) else "mixed"


def is_up(machine: MachineInfo) -> bool:
    return machine.state == "ready"


def reason(machine: MachineInfo) -> str:
    return "none" if is_up(machine) else machine.reason or machine.state


def features(machine: MachineInfo) -> str:
    return ",".join(constraints.features(machine)) or NULL


def gres(machine: MachineInfo, booked: bool = False) -> str:
    """The type of a card is its model, spelt so that --gres takes it."""
    kinds = Counter[str]()
    for gpu in machine.gpus:
        kinds["_".join(re.findall(r"[^\W_]+", gpu.model.lower()))] += bool(gpu.jobs) or not booked
    return ",".join(f"gpu:{kind}:{count}".replace("::", ":") for kind, count in kinds.items()) or NULL


def _booked(machine: MachineInfo, kind: str) -> float:
    return total(machine.resources, kind) - total(machine.free, kind)
