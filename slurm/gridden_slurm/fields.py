"""What squeue, sacct and scontrol can tell of an entry, and how they choose entries."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from msgspec.structs import replace

from gridden import Entry
from gridden_core import indexes
from gridden_core.resources import CORE, total
from gridden_slurm import hostlists, ids, spellings, states
from gridden_slurm.arguments import Given, listed

Field = Callable[[Entry], object]

DEFAULT_ACCOUNT, DEFAULT_QOS = "default", "normal"


def label(name: str, missing: str = "") -> Callable[[Entry], str]:
    return lambda entry: entry.labels.get(name, missing)


account, qos = label("account", DEFAULT_ACCOUNT), label("qos", DEFAULT_QOS)


def partition(entry: Entry) -> str:
    return entry.labels.get("partition", entry.group)


def nodes(entry: Entry) -> int:
    return len(entry.machines) or entry.count


def node_list(entry: Entry) -> str:
    return entry.machines[0] if len(entry.machines) == 1 else hostlists.compress(entry.machines)


def nodes_or_reason(entry: Entry) -> str:
    return f"({states.reason(entry)})" if entry.state in ("waiting", "failed") else node_list(entry)


def tasks_per_node(entry: Entry) -> list[int]:
    return spellings.read_counts(entry.labels.get("slurm.tasks", "")) or [1] * entry.count


def cpus_per_node(entry: Entry) -> int:
    return math.ceil(total(entry.resources, "CPU") / CORE)


def cpus(entry: Entry) -> int:
    return cpus_per_node(entry) * entry.count


def memory(entry: Entry, times: int = 1) -> str:
    return spellings.size(total(entry.resources, "MEM") * times)


def gres(entry: Entry) -> str:
    return f"gres:gpu:{gpus:g}" if (gpus := total(entry.resources, "GPU")) else "N/A"


def tres(entry: Entry) -> str:
    gpus = total(entry.resources, "GPU") * entry.count
    mem = f",mem={memory(entry, entry.count)}" if total(entry.resources, "MEM") else ""
    return f"cpu={cpus(entry)}{mem},node={nodes(entry)}" + (f",gres/gpu={gpus:g}" if gpus else "")


def elapsed_s(entry: Entry) -> int:
    return max(int((entry.ended or time.time()) - entry.started), 0) if entry.started else 0


def end(entry: Entry) -> float | None:
    """While it runs, that of its time limit."""
    return entry.ended or (entry.started and entry.time_limit and entry.started + entry.time_limit)


def may_requeue(entry: Entry) -> bool:
    return "slurm.requeue" not in entry.labels


def restarts(entry: Entry) -> int:
    return max(entry.attempt - (entry.state != "waiting"), 0)


def waited_s(entry: Entry) -> int:
    return max(int((entry.started or entry.ended or time.time()) - entry.submitted), 0)


def unix_user(entry: Entry) -> tuple[object, object]:
    """The user id and the group of its owner, as this host knows them."""
    import grp
    import pwd

    try:
        user = pwd.getpwnam(entry.owner)
        return user.pw_uid, grp.getgrgid(user.pw_gid).gr_name
    except KeyError:
        return "N/A", "N/A"


def priority(entry: Entry) -> int:
    return 0 if entry.cause == "held" else 10 - entry.nice


def slurms_nice(entry: Entry) -> int:
    return int(10 ** (entry.nice - 6)) if entry.nice > 5 else entry.nice - 5


def chosen(entries: list[Entry], given: Given, wanted: set[str] | None, state: Field) -> list[Entry]:
    """By the options that the commands share, and by state."""
    for option, field in (("partition", partition), ("account", account), ("qos", qos)):
        if (values := listed(given, option)) is not None:
            entries = [it for it in entries if field(it) in values]
    if "nodelist" in given:
        named = set(hostlists.expand(given["nodelist"]))
        entries = [it for it in entries if not named.isdisjoint(it.machines)]
    return entries if wanted is None else [it for it in entries if state(it) in wanted]


def one_by_one(entries: Iterable[Entry]) -> Iterator[Entry]:
    for entry in entries:
        if entry.tasks and not ids.is_one(entry.tasks):
            yield from (replace(entry, tasks=[(index, index, 1)]) for index in indexes.walk(entry.tasks))
        else:
            yield entry


def folded(entries: list[Entry]) -> list[Entry]:
    """The waiting tasks of an array share a row, which follows those of its other tasks."""
    rows: list[Entry] = []
    for is_array, run in groupby(entries, key=lambda it: it.tasks and it.job):
        if not is_array:
            rows += run
            continue
        its = list(run)
        rows += sorted((it for it in its if it.state != "waiting"), key=lambda it: it.tasks or [])
        if waiting := [it for it in its if it.state == "waiting"]:
            rows.append(replace(waiting[0], tasks=_joined(waiting)))
    return rows


def _joined(entries: list[Entry]) -> indexes.Ranges:
    joined: indexes.Ranges = []
    for first, last, step in sorted(each for entry in entries for each in entry.tasks or ()):
        if joined and joined[-1][1:] == (first - 1, 1) and step == 1:
            first = joined.pop()[0]
        joined.append((first, last, step))
    return joined
