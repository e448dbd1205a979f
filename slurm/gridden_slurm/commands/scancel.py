"""Cancels or signals jobs, tasks of arrays, and steps."""

import signal

from gridden import BadInput, Entry
from gridden.parts import signal_number
from gridden_core.jobs import Reach
from gridden_slurm import fields, ids, states
from gridden_slurm.arguments import Given, Syntax, listed
from gridden_slurm.errors import insist
from gridden_slurm.site import Site

SYNTAX = Syntax(
    "scancel [OPTION]... [JOB[_TASK][.STEP]]...",
    "A:account, b:batch f:full me n:name|jobname, w:nodelist= p:partition, q:qos, Q:quiet s:signal= t:state, u:user,",
    "M:clusters|cluster= ctld H:hurry v:verbose",
    "i:interactive R:reservation= sibling= wckey=",
)
_FILTERS = {"account", "me", "name", "nodelist", "partition", "qos", "state", "user"}


def run(words: list[str]) -> int:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it may be part of the job that it cancels
    given, others = SYNTAX.read(words, mixed=True)
    jobs = ids.parse_all(others)
    insist(jobs or given.keys() & _FILTERS, "No job identification provided")
    number = signal_number(given["signal"]) if "signal" in given else None
    site = Site()
    for job in (it for it in jobs if it.step):
        for entry in _chosen(given, site, [job]):
            _reach_step(site, entry, job.step or "", number)
    whole = [it for it in jobs if not it.step]
    entries = _chosen(given, site, whole or None) if whole or not jobs else []
    if number in (None, signal.SIGKILL):
        _cancel(given, site, whole, entries, now=number is not None)
    else:
        insist(
            entries or not whole or "quiet" in given,
            f"Kill job error on job id {' '.join(others)[:100]}: Invalid job id specified",
        )
        _signal(given, site, entries, number or 0)
    return 0


def _chosen(given: Given, site: Site, jobs: list[ids.JobId] | None) -> list[Entry]:
    """With no id and no --user, they are one's own; an admin's --nodelist takes everybody's."""
    owners = site.owners(given)
    if not (jobs or owners or ("nodelist" in given and site.status.role == "admin")):
        owners = [site.status.you]
    entries = ids.find(site.client, jobs, None, owners, listed(given, "name"))
    return fields.chosen(entries, given, states.parse(listed(given, "state") or []) or None, states.in_queue)


def _cancel(given: Given, site: Site, jobs: list[ids.JobId], entries: list[Entry], now: bool) -> None:
    named = {it.number for it in jobs if it.tasks is None}
    takes_whole_arrays = not given.keys() & {"state", "nodelist"}
    chosen = ids.by_job(entries, lambda number: takes_whole_arrays and (not jobs or number in named))
    site.client.stop([number for number, tasks in chosen.items() if tasks is None], now)
    for number, tasks in chosen.items():
        if tasks is not None:
            site.client.job(number).stop(now, tasks)


def _signal(given: Given, site: Site, entries: list[Entry], number: int) -> None:
    reach: Reach = "all" if "full" in given else "command" if "batch" in given else "steps"
    for job, tasks in ids.by_job(it for it in entries if it.state == "running").items():
        try:
            site.client.job(job).signal(number, tasks, reach)
        except BadInput:  # it has just ended
            continue


def _reach_step(site: Site, entry: Entry, step: str, number: int | None) -> None:
    job, task = site.client.job(entry.job), entry.tasks[0][0] if entry.tasks else None
    insist(step == "batch" or step.isdecimal(), f"Invalid job id {entry.job}.{step}")
    if entry.state != "running":
        return
    if step == "batch":
        job.signal(number or signal.SIGKILL, task, "command")
    elif number is None:
        job.step(int(step), task).stop(now=True)
    else:
        job.step(int(step), task).signal(number)
