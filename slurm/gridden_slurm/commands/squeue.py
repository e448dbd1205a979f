"""Lists the queue."""

import os
import re
import time

from gridden import Entry
from gridden_slurm import CLUSTER_NAME, fields, ids, states
from gridden_slurm.arguments import Given, Syntax, listed
from gridden_slurm.errors import insist
from gridden_slurm.fields import label
from gridden_slurm.site import Site
from gridden_slurm.spellings import span, stamp
from gridden_slurm.states import MIN_JOB_AGE_S
from gridden_slurm.tables import Kind, Table

SYNTAX = Syntax(
    "squeue [OPTION]...",
    """A:account, r:array o:format= O:Format= j:jobs|job, l:long me n:name, w:nodelist= h:noheader p:partition, q:qos,
    S:sort= start t:states, u:user|users,""",
    "a:all M:clusters|cluster= federation hide local noconvert only-job-state P:priority sibling v:verbose",
    "i:iterate= json L:licenses= R:reservation= s:steps? yaml",
)

_DEFAULT = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
_LONG = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
_START = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R"
_NULL = "(null)"
_NOT_KEPT = """
    n:ReqNodes x:ExcNodes d:MinTmpDisk G:GroupID h:OverSubscribe H:Sockets I:Cores J:Threads s:SelectJobInfo W:Licenses
    X:CoreSpec z:SCT O:Contiguous tres-per-job tres-per-task EligibleTime
"""
_KINDS = [
    Kind("i", "JobArrayID", "JOBID", ids.spelt),
    Kind("A", "JobID", "JOBID", ids.raw),
    Kind("F", "ArrayJobID", "ARRAY_JOB_ID", lambda it: (ids.array_of(it) or [it.job])[0]),
    Kind("K", "ArrayTaskID", "ARRAY_TASK_ID", ids.task_text),
    Kind("P", "Partition", "PARTITION", fields.partition),
    Kind("j", "Name", "NAME", lambda it: it.name),
    Kind("u", "UserName", "USER", lambda it: it.owner),
    Kind("t", "StateCompact", "ST", lambda it: states.CODES[states.in_queue(it)]),
    Kind("T", "State", "STATE", states.in_queue),
    Kind("r", "Reason", "REASON", states.reason),
    Kind("R", "ReasonList", "NODELIST(REASON)", fields.nodes_or_reason),
    Kind("N", "NodeList", "NODELIST", fields.node_list),
    Kind("B", "BatchHost", "EXEC_HOST", lambda it: it.machines[0] if it.machines else "n/a"),
    Kind("Y", "SchedNodes", "SCHEDNODES", lambda it: _NULL),
    Kind("D", "NumNodes", "NODES", fields.nodes),
    Kind("C", "NumCPUs", "CPUS", fields.cpus),
    Kind("c", "MinCPUs", "MIN_CPUS", fields.cpus_per_node),
    Kind("", "NumTasks", "TASKS", lambda it: sum(fields.tasks_per_node(it))),
    Kind("m", "MinMemory", "MIN_MEMORY", fields.memory),
    Kind("b", "tres-per-node Gres", "TRES_PER_NODE", fields.gres),
    Kind("", "tres-alloc tres", "TRES_ALLOC", fields.tres),
    Kind("M", "TimeUsed", "TIME", lambda it: span(fields.elapsed_s(it), short=True)),
    Kind("l", "TimeLimit", "TIME_LIMIT", lambda it: span(it.time_limit, short=True)),
    Kind(
        "L",
        "TimeLeft",
        "TIME_LEFT",
        lambda it: span(it.time_limit and it.time_limit - fields.elapsed_s(it), short=True),
    ),
    Kind("V", "SubmitTime", "SUBMIT_TIME", lambda it: stamp(it.submitted, "N/A")),
    Kind("S", "StartTime", "START_TIME", lambda it: stamp(it.started, "N/A")),
    Kind("e", "EndTime", "END_TIME", lambda it: stamp(fields.end(it), "N/A")),
    Kind("a", "Account", "ACCOUNT", fields.account),
    Kind("q", "QOS", "QOS", fields.qos),
    Kind("k", "Comment", "COMMENT", label("comment", _NULL)),
    Kind(
        "E",
        "Dependency",
        "DEPENDENCY",
        lambda it: it.labels.get("dependency", _NULL) if it.cause == "dependency" else _NULL,
    ),
    Kind("f", "Feature", "FEATURES", label("constraint", _NULL)),
    Kind("v", "Reservation", "RESERVATION", label("reservation", _NULL)),
    Kind("w", "WCKey", "WCKEY", label("wckey", _NULL)),
    Kind("y", "Nice", "NICE", fields.slurms_nice),
    Kind("Q", "PriorityLong", "PRIORITY", fields.priority),
    Kind("p", "Priority", "PRIORITY", lambda it: fields.priority(it) / 10),
    Kind("o", "Command", "COMMAND", lambda it: it.command or _NULL),
    Kind("Z", "WorkDir", "WORK_DIR", lambda it: it.cwd or _NULL),
    Kind("", "RestartCnt", "RESTART_COUNT", fields.restarts),
    Kind("", "exit_code", "EXIT_CODE", states.exit_code),
    Kind("U", "UserID", "UID", lambda it: fields.unix_user(it)[0]),
    Kind("g", "GroupName", "GROUP", lambda it: fields.unix_user(it)[1]),
    Kind("", "PendingTime", "PENDING_TIME", fields.waited_s),
    Kind("", "Requeue", "REQUEUE", lambda it: int(fields.may_requeue(it))),
    Kind(
        "",
        "cpus-per-task",
        "CPUS_PER_TASK",
        lambda it: fields.cpus_per_node(it) // (fields.tasks_per_node(it)[0] or 1),
    ),
    # gridden keeps none of these, which many people's formats have.
    *(
        Kind(letter, name, name.upper(), lambda _: "N/A")
        for letter, _, name in (it.rpartition(":") for it in _NOT_KEPT.split())
    ),
    Kind("", "Cluster", "CLUSTER", lambda it: CLUSTER_NAME),
]
_ORDER = {"waiting": 0, "running": 1}


def run(words: list[str]) -> int:
    given, others = SYNTAX.read(words, mixed=True)
    jobs = ids.parse_all([given.get("jobs", ""), *others]) or None
    wanted = states.parse(listed(given, "states") or []) or ({"PENDING"} if "start" in given else None)
    since = time.time() - MIN_JOB_AGE_S if wanted and wanted - states.UNFINISHED else None
    table = Table(
        _with_default_format(given),
        _START if "start" in given else _LONG if "long" in given else _DEFAULT,
        _KINDS,
    )
    site = Site()
    entries = ids.find(site.client, jobs, since, site.owners(given), listed(given, "name"))
    if jobs and len(jobs) == 1 and not entries:
        is_known = ids.find(site.client, [ids.JobId(jobs[0].number)], time.time() - MIN_JOB_AGE_S)
        insist(is_known, "slurm_load_jobs error: Invalid job id specified")
    entries = fields.chosen(entries, given, wanted, states.in_queue)
    rows = list(fields.one_by_one(entries)) if "array" in given else fields.folded(entries)
    _sort(rows, given.get("sort", ""), table)
    table.show(rows)
    return 0


def _with_default_format(given: Given) -> Given:
    own = {"format": os.environ.get("SQUEUE_FORMAT"), "Format": os.environ.get("SQUEUE_FORMAT2")}
    return (
        given
        if given.keys() & {*own, "long", "start"}
        else given | {name: it for name, it in own.items() if it}
    )


def _sort(rows: list[Entry], keys: str, table: Table) -> None:
    rows.sort(key=lambda it: (fields.partition(it), _ORDER.get(it.state, 2)))
    numbers = {"i": lambda it: it.job, "M": fields.elapsed_s, "l": lambda it: it.time_limit or float("inf")}
    for sign, letter in reversed(re.findall("([+-]?)([A-Za-z])", keys)):
        insist(letter in table.by_letter, f"Invalid sort specification: {letter}")
        rows.sort(key=numbers.get(letter, table.by_letter[letter].value), reverse=sign == "-")
