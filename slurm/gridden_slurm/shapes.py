"""How many nodes a job has, and what it needs on each. It books the same on all: what the fullest one needs."""

import math
import re
from collections.abc import Callable, Iterator
from itertools import chain

from msgspec import Struct

from gridden import MachineInfo
from gridden_core.limits import GANG_TASKS
from gridden_core.resources import CORE, total
from gridden_slurm import spellings
from gridden_slurm.arguments import Given
from gridden_slurm.errors import Failure, insist

_GPU_MEMORY = ("vram", "gpumem", "gpu_mem")  # what sites call it in --gres


class Gpus(Struct):
    per_node: int = 0
    per_task: int = 0
    in_all: int = 0
    type: str = ""
    mem_mib: int = 0
    other_gres: dict[str, float] = {}

    def on_a_node(self, tasks: int, nodes: int) -> int:
        return max(self.per_node, self.per_task * tasks, math.ceil(self.in_all / nodes))


class Shape(Struct):
    tasks: list[int]  # on each node
    cpus_per_task: int
    cpus: int
    mem_mib: int
    gpus: int


def count(given: Given, name: str, default: int = 0) -> int:
    return spellings.number(given[name], name) if name in given else default


def node_range(given: Given) -> range | None:
    if "nodes" not in given:
        return None
    least, _, most = given["nodes"].partition("-")
    nodes = range(spellings.number(least, "nodes"), spellings.number(most or least, "nodes") + 1)
    insist(nodes and nodes.start <= GANG_TASKS, f"Invalid node count specification: {given['nodes']}")
    return nodes


def spread(tasks: int, nodes: int) -> list[int]:
    return [tasks // nodes + (node < tasks % nodes) for node in range(nodes)]


def gpus_of(given: Given) -> Gpus:
    gpus, types = Gpus(), set()
    for option, field in (("gpus", "in_all"), ("gpus-per-node", "per_node"), ("gpus-per-task", "per_task")):
        if option in given:
            insist("," not in given[option], f"gridden cannot honour several types in --{option}")
            kind, _, amount = given[option].rpartition(":")
            setattr(gpus, field, spellings.number(amount, option, least=0))
            types.add(kind)
    for item in filter(None, given.get("gres", "").lower().replace("none", "").split(",")):
        match = re.fullmatch(
            r"(?:gres[:/])?([\w.-]+)(?::([\w.+-]+?))??(?:[:=]([0-9]{1,12})(?:([kmgt])b?)?)?", item
        )
        if not match:
            raise Failure(f"Invalid generic resource (gres) specification: {item[:50]}")
        name, kind, amount, unit = match.groups("")
        if name == "gpu":
            gpus.per_node += int(amount or 1)
            types.add(kind)
        elif name in _GPU_MEMORY:
            gpus.mem_mib = spellings.mebibytes(amount + unit, "gres")
        else:
            gpus.other_gres[name] = int(amount or 1) * 1024 ** " kmgt".index(unit or " ")
    insist(len(types - {""}) < 2, "gridden cannot honour GPUs of several types in one job")
    gpus.type = max(types, default="")
    return gpus


def of_job(given: Given, gpus: Gpus, named_nodes: int, machines: Callable[[], list[MachineInfo]]) -> Shape:
    """Where the script leaves the number of nodes open, it has the fewest on which it can fit."""
    shapes = (_with_nodes(given, gpus, nodes) for nodes in _node_counts(given, gpus, named_nodes))
    first, second = next(shapes), next(shapes, None)
    if second is None:
        return first
    sizes = [[total(it.resources, kind) for kind in ("CPU", "MEM", "GPU")] for it in machines()]
    widest = first  # to be refused, if none fits
    for shape in chain([first, second], shapes):
        if len(shape.tasks) > len(sizes):
            break
        able = sum(
            cpu >= shape.cpus * CORE and mem >= shape.mem_mib and gpu >= shape.gpus for cpu, mem, gpu in sizes
        )
        if able >= len(shape.tasks):
            return shape
        widest = shape
    return widest


def _node_counts(given: Given, gpus: Gpus, named_nodes: int) -> Iterator[int]:
    tasks, per_node, asked = count(given, "ntasks"), count(given, "ntasks-per-node"), node_range(given)
    needed = math.ceil(tasks / per_node) if tasks and per_node else 1
    if asked:
        insist(
            needed < asked.stop,
            f"{tasks} tasks do not fit on {asked[-1]} nodes with --ntasks-per-node={per_node}",
        )
        insist(
            not 0 < named_nodes < asked.start,
            "gridden cannot honour a --nodelist that names only some of the nodes; name all, or none",
        )
        least, most = max(asked.start, needed), asked[-1]
    elif gpus.in_all and gpus.per_node:
        least = most = math.ceil(gpus.in_all / gpus.per_node)
    else:
        least = max(named_nodes, needed)
        most = least if named_nodes or (per_node and tasks) else tasks or gpus.in_all or 1
    insist(least <= GANG_TASKS, f"a job has at most {GANG_TASKS:,} nodes")
    return iter(range(min(least, tasks or least), min(most, tasks or most) + 1))


def _with_nodes(given: Given, gpus: Gpus, nodes: int) -> Shape:
    per_gpu, cpus_per_task = count(given, "ntasks-per-gpu"), count(given, "cpus-per-task", 1)
    by_gpus = per_gpu * (gpus.in_all or gpus.per_node * nodes) or (
        gpus.per_task and gpus.in_all // gpus.per_task
    )
    tasks = spread(
        count(given, "ntasks") or count(given, "ntasks-per-node") * nodes or max(by_gpus, nodes), nodes
    )
    cards = gpus.on_a_node(tasks[0], nodes) or (per_gpu and math.ceil(tasks[0] / per_gpu))
    for option in given.keys() & {"cpus-per-gpu", "mem-per-gpu"}:
        insist(cards, f"--{option} needs GPUs; ask for them with --gpus or --gres")
    busy = 1 if "overcommit" in given else tasks[0]
    cpus = max(busy * cpus_per_task, cards * count(given, "cpus-per-gpu"), count(given, "mincpus"))
    times = {"mem": 1, "mem-per-cpu": cpus, "mem-per-gpu": cards}
    mem_mib = sum(
        spellings.mebibytes(given[option], option) * times[option] for option in times.keys() & given
    )
    return Shape(tasks, cpus_per_task, cpus, mem_mib, cards)
