"""Lists jobs, also those that have ended, with what they used."""

import os
import re
import time
from collections.abc import Iterator
from typing import NamedTuple

from gridden import Entry, stdio
from gridden_slurm import CLUSTER_NAME, fields, ids, spellings, states
from gridden_slurm.arguments import Given, Syntax, listed
from gridden_slurm.errors import Failure, insist
from gridden_slurm.fields import Field, label
from gridden_slurm.site import Site
from gridden_slurm.spellings import span, stamp

SYNTAX = Syntax(
    "sacct [OPTION]...",
    """A:account|accounts, X:allocations a:allusers b:brief delimiter= E:endtime= o:format|fields, e:helpformat
    j:jobs|job, l:long name, N:nodelist= n:noheader p:parsable P:parsable2 r:partition, q:qos, S:starttime= s:state,
    units= u:user|uid,""",
    "L:allclusters M:clusters|cluster= D:duplicates federation local noconvert T:truncate v:verbose",
    "B:batch-script env-vars g:gid|group= json I:ncpus= i:nnodes= W:wckeys= yaml",
)
_DEFAULT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_PRESETS = {
    "brief": "JobID,State,ExitCode",
    "long": "JobID,JobIDRaw,JobName,Partition,MaxRSS,TotalCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,ReqMem,AllocTRES",
}
# gridden keeps none of these, which many people's formats have.
_NOT_KEPT = """
    AveCPU AveDiskRead AveDiskWrite AveRSS AveVMSize ConsumedEnergy Eligible MaxDiskRead MaxDiskWrite MaxPages
    MaxRSSNode MaxRSSTask MaxVMSize MinCPU Suspended SystemCPU TRESUsageInAve TRESUsageInMax TRESUsageInTot UserCPU
"""


class _Kind(NamedTuple):
    width: int  # a negative one is aligned to the left
    of_job: Field
    of_script: Field | None = None  # for the row `N.batch`; None for the same


def _nothing(_: Entry) -> str:
    return ""


def _cpu_time(entry: Entry) -> str:
    seconds = entry.cpu_seconds or 0
    return f"{seconds // 60:02.0f}:{seconds % 60:06.3f}" if 0 < seconds < 3600 else span(seconds)


def _peak(entry: Entry) -> str:
    return f"{entry.peak_mem_mb * 1024:.0f}K" if entry.peak_mem_mb else "0" * bool(entry.ended)


def _state_of_script(entry: Entry) -> str:
    state = states.in_accounts(entry)
    return (
        "CANCELLED"
        if state in ("TIMEOUT", "NODE_FAIL") or (entry.result or "").startswith("signal")
        else state
    )


def _exit_code_of_script(entry: Entry) -> str:
    return "0:15" if entry.result in ("stopped", "timeout") else states.exit_code(entry)


def _allocated(entry: Entry) -> int:
    return fields.cpus(entry) if entry.started or not entry.ended else 0


_KINDS = {
    "JobID": _Kind(-12, ids.spelt, lambda it: f"{ids.spelt(it)}.batch"),
    "JobIDRaw": _Kind(-12, ids.raw, lambda it: f"{ids.raw(it)}.batch"),
    "JobName": _Kind(10, lambda it: it.name, lambda it: "batch"),
    "Partition": _Kind(10, fields.partition, _nothing),
    "Account": _Kind(10, fields.account),
    "AllocCPUS": _Kind(10, _allocated, fields.cpus_per_node),
    "State": _Kind(10, states.in_accounts, _state_of_script),
    "ExitCode": _Kind(8, states.exit_code, _exit_code_of_script),
    "DerivedExitCode": _Kind(15, states.exit_code, _nothing),
    "Reason": _Kind(
        22, lambda it: states.reason(it) if not it.started or it.result == "error" else "None", _nothing
    ),
    "User": _Kind(9, lambda it: it.owner, _nothing),
    "Cluster": _Kind(10, lambda it: CLUSTER_NAME),
    "QOS": _Kind(10, fields.qos, _nothing),
    "Comment": _Kind(14, label("comment"), _nothing),
    "Constraints": _Kind(19, label("constraint"), _nothing),
    "Reservation": _Kind(20, label("reservation"), _nothing),
    "WCKey": _Kind(10, label("wckey"), _nothing),
    "NodeList": _Kind(15, lambda it: fields.node_list(it) or "None assigned", lambda it: it.machines[0]),
    "NNodes": _Kind(8, fields.nodes, lambda it: 1),
    "AllocNodes": _Kind(10, lambda it: len(it.machines), lambda it: 1),
    "ReqNodes": _Kind(8, lambda it: it.count, lambda it: 1),
    "NCPUS": _Kind(10, fields.cpus, fields.cpus_per_node),
    "NTasks": _Kind(8, _nothing, lambda it: 1),
    "ReqCPUS": _Kind(8, fields.cpus, fields.cpus_per_node),
    "ReqMem": _Kind(10, lambda it: fields.memory(it, it.count), _nothing),
    "ReqTRES": _Kind(10, fields.tres, _nothing),
    "AllocTRES": _Kind(10, lambda it: fields.tres(it) if it.started else ""),
    "Submit": _Kind(19, lambda it: stamp(it.submitted, "Unknown")),
    "Start": _Kind(19, lambda it: stamp(it.started, "None" if it.ended else "Unknown")),
    "End": _Kind(19, lambda it: stamp(it.ended, "Unknown")),
    "Elapsed": _Kind(10, lambda it: span(fields.elapsed_s(it))),
    "ElapsedRaw": _Kind(10, fields.elapsed_s),
    "Timelimit": _Kind(10, lambda it: span(it.time_limit), _nothing),
    "TimelimitRaw": _Kind(
        12, lambda it: round(it.time_limit / 60) if it.time_limit else "UNLIMITED", _nothing
    ),
    "CPUTime": _Kind(10, lambda it: span(fields.elapsed_s(it) * fields.cpus(it))),
    "CPUTimeRAW": _Kind(10, lambda it: fields.elapsed_s(it) * fields.cpus(it)),
    "TotalCPU": _Kind(10, _cpu_time),
    "MaxRSS": _Kind(10, _nothing, _peak),
    "WorkDir": _Kind(20, lambda it: it.cwd, _nothing),
    "SubmitLine": _Kind(20, lambda it: it.command, _nothing),
    "Planned": _Kind(10, lambda it: span(fields.waited_s(it)), _nothing),
    "Reserved": _Kind(10, lambda it: span(fields.waited_s(it)), _nothing),
    "UID": _Kind(6, lambda it: fields.unix_user(it)[0], _nothing),
    "Group": _Kind(9, lambda it: fields.unix_user(it)[1], _nothing),
    "Priority": _Kind(10, fields.priority, _nothing),
    **dict.fromkeys(_NOT_KEPT.split(), _Kind(10, _nothing)),
}
_SIZES = ("MaxRSS", "ReqMem")


def run(words: list[str]) -> int:
    given = SYNTAX.read_options(words)
    if "helpformat" in given:
        stdio.lines(sorted(_KINDS))
        return 0
    preset = next((_PRESETS[name] for name in _PRESETS if name in given), None)
    default = preset or os.environ.get("SACCT_FORMAT") or _DEFAULT
    columns = [_column(item) for item in given.get("format", default).replace(",", " ").split()]
    insist(given.get("units", "K").upper() in tuple("KMGT"), "Invalid --units type; it is K, M, G or T")
    rows = [
        [_in_units(name, cell, given) for (name, _), cell in zip(columns, row, strict=True)]
        for row in _rows(given, [name for name, _ in columns])
    ]
    header = [] if "noheader" in given else [[name for name, _ in columns]]
    if given.keys() & {"parsable", "parsable2"}:
        between = given.get("delimiter", "|")
        end = between * ("parsable2" not in given) + "\n"
        stdio.write(os.fsencode("".join(between.join(map(stdio.safe, row)) + end for row in header + rows)))
    else:
        header += [["-" * abs(width) for _, width in columns]] * len(header)
        stdio.lines("".join(map(_cell, row, (width for _, width in columns))) for row in header + rows)
    return 0


def _column(item: str) -> tuple[str, int]:
    """The first field that begins so will do."""
    if match := re.fullmatch(r"(\w+)(?:%(-?[0-9]{1,4}))?", item):
        for name in sorted(_KINDS, key=len):
            if name.lower().startswith(match[1].lower()):
                return name, int(match[2] or _KINDS[name].width)
    raise Failure(f'Invalid field requested: "{item[:50]}"; --helpformat lists those that gridden has')


def _rows(given: Given, names: list[str]) -> Iterator[list[str]]:
    jobs = ids.parse_all([given["jobs"]]) if "jobs" in given else None
    steps, kinds = {it.step for it in jobs} if jobs else {None}, [_KINDS[name] for name in names]
    for entry in _entries(given, jobs):
        if None in steps:
            yield [str(it.of_job(entry)) for it in kinds]
        if entry.started and entry.machines and "allocations" not in given and steps & {None, "batch"}:
            yield [str((it.of_script or it.of_job)(entry)) for it in kinds]


def _entries(given: Given, jobs: list[ids.JobId] | None) -> list[Entry]:
    site, now = Site(), time.time()
    wanted = states.parse(listed(given, "state") or []) or None
    start = given.get("starttime", None if jobs else "midnight")
    since = 0 if start is None else spellings.moment(start, "starttime", ahead=False)
    until = spellings.moment(given["endtime"], "endtime", ahead=False) if "endtime" in given else now
    owners = site.owners(given)
    if not (owners or jobs or "allusers" in given or site.status.role == "admin"):
        owners = [site.status.you]
    entries = ids.find(site.client, jobs, since, owners, listed(given, "name"))
    # The master's clock may be ahead of ours.
    entries = [it for it in entries if it.submitted <= until or until >= now]
    return fields.folded(fields.chosen(entries, given, wanted, states.in_accounts))


def _in_units(name: str, cell: str, given: Given) -> str:
    if not (name in _SIZES and "units" in given and cell[-1:].isalpha()):
        return cell
    unit = given["units"].upper()
    return (
        f"{int(cell[:-1]) * 1024.0 ** ('KMGT'.index(cell[-1]) - 'KMGT'.index(unit)):.2f}".removesuffix(".00")
        + unit
    )


def _cell(text: str, width: int) -> str:
    text = text if len(text) <= abs(width) or not width else text[: abs(width) - 1] + "+"
    return (text.rjust(width) if width > 0 else text.ljust(-width)) + " "
