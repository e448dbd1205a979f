"""Lists partitions and their nodes."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from gridden import MachineInfo
from gridden_slurm import hostlists, nodes
from gridden_slurm.arguments import Given, Syntax, listed
from gridden_slurm.site import Site
from gridden_slurm.tables import Kind, Table

SYNTAX = Syntax(
    "sinfo [OPTION]...",
    """d:dead o:format= O:Format= R:list-reasons l:long N:Node n:nodes= h:noheader p:partition, r:responding t:states,
    s:summarize""",
    "a:all M:clusters|cluster= e:exact federation hide local noconvert S:sort= v:verbose",
    "i:iterate= json T:reservation yaml",
)


class _Row(NamedTuple):
    partition: str
    is_default: bool
    machines: list[MachineInfo]  # they are alike in every column that does not sum them up


def _each(value: Callable[[MachineInfo], object]) -> Callable[[_Row], object]:
    return lambda row: value(row.machines[0])


def _fixed(text: object) -> Callable[[_Row], object]:
    return lambda _: text


def _node_counts(row: _Row) -> list[int]:
    """Allocated, idle, other, and all."""
    busy, up = (
        sum(bool(it.tasks) for it in row.machines),
        sum(nodes.is_up(it) and not it.tasks for it in row.machines),
    )
    return [busy, up, len(row.machines) - busy - up, len(row.machines)]


def _cpu_counts(row: _Row) -> str:
    counts = Counter[str]()
    for machine in row.machines:
        counts["allocated"] += nodes.booked_cpus(machine)
        counts["idle" if nodes.is_up(machine) else "other"] += nodes.cpus(machine) - nodes.booked_cpus(
            machine
        )
    return f"{counts['allocated']}/{counts['idle']}/{counts['other']}/{counts.total()}"


_NOT_KEPT = (
    "z:SocketCoreThread X:Sockets Y:Cores Z:Threads d:Disk w:Weight H:TimeStamp u:User h:OverSubscribe"
)
_SUMS = [
    Kind("N", "NodeList", "NODELIST", lambda row: hostlists.compress(it.name for it in row.machines)),
    Kind("D", "Nodes", "NODES", lambda row: len(row.machines)),
    Kind("F", "NodeAIOT", "NODES(A/I/O/T)", lambda row: "/".join(map(str, _node_counts(row)))),
    Kind("A", "NodeAI", "NODES(A/I)", lambda row: "/".join(map(str, _node_counts(row)[:2]))),
    Kind("C", "CPUsState", "CPUS(A/I/O/T)", _cpu_counts),
]
_KINDS = [
    *_SUMS,
    Kind("P", "Partition", "PARTITION", lambda row: row.partition + "*" * row.is_default),
    Kind("R", "PartitionName", "PARTITION", lambda row: row.partition),
    Kind("a", "Available", "AVAIL", _fixed("up")),
    Kind("l", "Time", "TIMELIMIT", _fixed("infinite")),
    Kind("L", "DefaultTime", "DEFAULTTIME", _fixed("n/a")),
    Kind("s", "Size", "JOB_SIZE", _fixed("1-infinite")),
    Kind("g", "Groups", "GROUPS", _fixed("all")),
    Kind(
        "t",
        "StateCompact",
        "STATE",
        _each(lambda it: nodes.SHORT_STATES.get(nodes.state(it), nodes.state(it))),
    ),
    Kind("T", "StateLong", "STATE", _each(nodes.state)),
    Kind("E", "Reason", "REASON", _each(nodes.reason)),
    Kind("n", "NodeHost", "HOSTNAMES", _each(lambda it: it.name)),
    Kind("o", "NodeAddr", "NODE_ADDR", _each(lambda it: it.ip)),
    Kind("c", "CPUs", "CPUS", _each(nodes.cpus)),
    Kind("O", "CPUsLoad", "CPU_LOAD", _each(lambda it: f"{it.load:.2f}")),
    Kind("m", "Memory", "MEMORY", _each(nodes.memory)),
    Kind("", "AllocMem", "ALLOCMEM", _each(nodes.booked_memory)),
    Kind("e", "FreeMem", "FREE_MEM", _each(lambda it: nodes.memory(it) - nodes.booked_memory(it))),
    Kind("G", "Gres", "GRES", _each(nodes.gres)),
    Kind("", "GresUsed", "GRES_USED", _each(lambda it: nodes.gres(it, booked=True))),
    Kind("f", "Features", "AVAIL_FEATURES", _each(nodes.features)),
    # gridden keeps none of these, which many people's formats have.
    *(Kind(it[0], it[2:], it[2:].upper(), _fixed("n/a")) for it in _NOT_KEPT.split()),
    Kind("b", "Features_Act", "ACTIVE_FEATURES", _each(nodes.features)),
]


def run(words: list[str]) -> int:
    given, site = SYNTAX.read_options(words), Site()
    table = Table(given, _format(given), _KINDS)
    telling = [it.kind.value for it in table.columns if it.kind not in _SUMS]
    machines, wanted = [it for it in site.machines if _is_chosen(it, given)], listed(given, "partition")
    if "nodes" in given:
        named = set(hostlists.expand(given["nodes"]))
        machines = [it for it in machines if it.name in named]
    partitions = {name: site.group_of(name) for name in wanted or site.partitions}
    rows: dict[object, _Row] = {}
    for name, group in partitions.items():
        for machine in (it for it in machines if it.group == group):
            row = _Row(name, name == site.default_partition, [machine])
            alike = rows.setdefault(
                (*(value(row) for value in telling), "Node" in given and machine.name), row
            )
            if not any(it is machine for it in alike.machines):
                alike.machines.append(machine)
    ordered = sorted(rows.values(), key=lambda row: row.machines[0].name if "Node" in given else "")
    table.show(ordered)
    return 0


def _format(given: Given) -> str:
    if "list-reasons" in given:
        return "%50E %N"
    if "summarize" in given:
        return "%#P %.5a %.10l %.16F %N"
    if "Node" in given:
        return "%#N %.7D %.9P %.11T %.4c %.6m %20E" if "long" in given else "%#N %.7D %.9P %6t"
    return "%#P %.5a %.10l %.10s %.10g %.6D %.11T %N" if "long" in given else "%#P %.5a %.10l %.6D %.6t %N"


def _is_chosen(machine: MachineInfo, given: Given) -> bool:
    state, states = nodes.state(machine), [word.lower() for word in listed(given, "states") or ["all"]]
    spellings = {"all", state, nodes.SHORT_STATES.get(state), "drain" if state == "draining" else None}
    return (
        not spellings.isdisjoint(states)
        and not ("list-reasons" in given and nodes.is_up(machine))
        and not ("dead" in given and state != "down")
        and not ("responding" in given and state == "down")
    )
