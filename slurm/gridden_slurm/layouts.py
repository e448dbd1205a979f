"""How the tasks of a step lie on the nodes of its job, and what each node gives them."""

import math
import os
from typing import NamedTuple

from gridden import Entry, Share
from gridden_core.resources import total
from gridden_slurm import bindings, fields, hostlists, shapes, spellings, variables
from gridden_slurm.arguments import Given
from gridden_slurm.errors import Failure, insist

# What a step takes from its job, unless its own options say otherwise.
_INHERITED = (
    "ntasks ntasks-per-node ntasks-per-gpu cpus-per-task gpus-per-task gpu-bind distribution overcommit"
)
_GPU_OPTIONS = {"gres", "gpus", "gpus-per-node", "gpus-per-task"}


class Layout(NamedTuple):
    among: list[str]  # the machines that it may use
    ranks: list[list[int]]  # on each of its nodes
    shares: list[Share]  # likewise
    cpus_per_task: int
    gpus: list[int]  # how many it has on each node
    binding: bindings.Binding | None
    remark: str


def of_step(given: Given, entry: Entry) -> Layout:
    inherited = {it: value for it in _INHERITED.split() if (value := os.environ.get(variables.name_of(it)))}
    if "ntasks-per-node" in given:
        inherited.pop("ntasks", None)
    if given.keys() & _GPU_OPTIONS:
        inherited.pop("gpus-per-task", None)
    options, among = inherited | given, _candidates(given, entry)
    tasks, remark = _tasks(given, options, entry, len(among))
    has_cpus, cpus_per_task = fields.cpus_per_node(entry), shapes.count(options, "cpus-per-task", 1)
    if "cpus-per-task" not in given:
        cpus_per_task = max(min(cpus_per_task, has_cpus // tasks[0]), 1)
    unable = f"Unable to create step for job {entry.job}"
    insist(
        "overcommit" in options or tasks[0] * cpus_per_task <= has_cpus,
        f"{unable}: More processors requested than permitted",
    )
    wanted = shapes.gpus_of(options)
    # One that names no cards sees all, and claims none.
    has_gpus, names_gpus = math.ceil(total(entry.resources, "GPU")), options.keys() & _GPU_OPTIONS
    gpus = [wanted.on_a_node(it, len(tasks)) if names_gpus else has_gpus for it in tasks]
    insist(gpus[0] <= has_gpus, f"{unable}: Invalid generic resource (gres) specification")
    if given.keys() & {"overlap", "external-launcher", "pty"}:
        shares = [Share(0)] * len(tasks)
    else:
        is_exact = "whole" not in given and given.keys() & {"exact", "exclusive", "cpus-per-task"}
        cpus = [it * cpus_per_task if is_exact and it * cpus_per_task < has_cpus else None for it in tasks]
        shares = list(map(Share, cpus, gpus if names_gpus else [0] * len(tasks)))
    return Layout(
        among,
        _ranks(tasks, is_cyclic(options)),
        shares,
        cpus_per_task,
        gpus,
        bindings.of_step(options),
        remark,
    )


def is_cyclic(given: Given) -> bool:
    """What follows a colon is about sockets and cores."""
    way = given.get("distribution", "").lower().partition(":")[0].partition(",")[0]
    insist(
        way in ("", "*", "block", "cyclic", "pack", "nopack"),
        f"gridden cannot honour --distribution={way[:50]}",
    )
    return way == "cyclic"


def _candidates(given: Given, entry: Entry) -> list[str]:
    named, excluded = (set(hostlists.expand(given.get(option, ""))) for option in ("nodelist", "exclude"))
    for stranger in named.difference(entry.machines):
        raise Failure(f"Unable to create step for job {entry.job}: {stranger} is not one of its nodes")
    first = spellings.number(given.get("relative", "0"), "relative", least=0)
    return [it for it in entry.machines[first:] if it not in excluded and (not named or it in named)]


def _tasks(given: Given, options: Given, entry: Entry, available: int) -> tuple[list[int], str]:
    """How many on each node, and a remark if that is on fewer nodes than was to be expected."""
    tasks, per_node = shapes.count(options, "ntasks"), shapes.count(options, "ntasks-per-node")
    if asked := shapes.node_range(given):
        insist(asked.start <= available, f"Only allocated {available} nodes asked for {asked.start}")
        nodes = min(asked[-1], available)
    elif "ntasks" in given and "ntasks-per-node" in given:
        nodes = math.ceil(tasks / per_node)
    else:
        nodes = available
    insist(
        0 < nodes <= available,
        f"Unable to create step for job {entry.job}: Requested node configuration is not available",
    )
    if "ntasks" not in given and per_node and nodes < len(entry.machines):
        tasks = 0
    tasks = tasks or nodes * (per_node or 1)
    remark = (
        f"Warning: can't run {tasks} processes on {nodes} nodes, setting nnodes to {tasks}"
        if tasks < nodes
        else ""
    )
    return shapes.spread(tasks, min(nodes, tasks)), remark


def _ranks(tasks: list[int], cyclic: bool) -> list[list[int]]:
    if cyclic:
        return [list(range(node, sum(tasks), len(tasks))) for node in range(len(tasks))]
    numbers = iter(range(sum(tasks)))
    return [[next(numbers) for _ in range(count)] for count in tasks]
