"""Shows and changes jobs and nodes."""

import os
import signal
import time
from collections.abc import Callable, Iterable
from functools import cache

from gridden import Entry, stdio
from gridden_core import VERSION, limits
from gridden_slurm import CLUSTER_NAME, SLURM_VERSION, fields, hostlists, ids, requests, spellings
from gridden_slurm.arguments import Syntax
from gridden_slurm.errors import Failure, insist
from gridden_slurm.site import Site
from gridden_slurm.states import MIN_JOB_AGE_S

SYNTAX = Syntax(
    """scontrol [-o] show job|node|partition|config|hostnames|hostlist [WHICH]
       scontrol hold|release|requeue|requeuehold JOB...
       scontrol update JobId=JOB [TimeLimit=[+]TIME] [Nice=N] [ArrayTaskThrottle=N]
       scontrol update NodeName=NODES State=DRAIN|RESUME
       scontrol ping""",
    "o:oneliner",
    "a:all M:clusters|cluster= d:details Q:quiet v:verbose",
    "json yaml",
)


def run(words: list[str]) -> int:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it may be part of the job that it requeues
    given, others = SYNTAX.read(words, mixed=True)
    insist(others, "gridden has no interactive scontrol; see --help")
    verb, *rest = others
    if "show".startswith(verb.lower()) and len(verb) > 2:
        insist(rest, "show what? See --help")
        what, *which = rest[0].split("=", 1) + rest[1:]
        _show(what.lower(), ",".join(which), "oneliner" in given)
    elif action := _ACTIONS.get(verb.lower()):
        action(Site(), rest)
    else:
        raise Failure(f"invalid keyword: {verb[:50]}; gridden has show, {', '.join(_ACTIONS)}")
    return 0


def _show(what: str, which: str, in_one_line: bool) -> None:
    if what in ("hostnames", "hostname"):
        insist(names := which or os.environ.get("SLURM_JOB_NODELIST", ""), "host list is empty")
        stdio.lines(hostlists.expand(names))
    elif what in ("hostlist", "hostlistsorted"):
        found = hostlists.expand(which)
        stdio.lines(
            [hostlists.compress(found if what == "hostlist" else sorted(found, key=lambda it: (len(it), it)))]
        )
    elif what in ("config", "conf", "configuration"):
        stdio.lines(_config())
    else:
        for first, *more in _describe(Site(), what, which):
            stdio.lines(
                [" ".join([first, *more])] if in_one_line else [first, *(f"   {it}" for it in more), ""]
            )


def _config() -> list[str]:
    settings = {
        "ClusterName": CLUSTER_NAME,
        "GRIDDEN_VERSION": VERSION,
        "KillWait": f"{requests.GRACE_S} sec",
        "MaxArraySize": limits.NUMBERED_SPAN,
        "MinJobAge": f"{MIN_JOB_AGE_S} sec",
        "MpiDefault": "pmi2",
        "SLURM_VERSION": SLURM_VERSION,
    }
    return [
        f"Configuration data as of {spellings.stamp(time.time(), '')}",
        *(f"{name:<23} = {it}" for name, it in settings.items()),
    ]


def _describe(site: Site, what: str, which: str) -> Iterable[list[str]]:
    from gridden_slurm import descriptions

    if what in ("job", "jobs", "jobid"):
        entries = ids.find(
            site.client, ids.parse_all([which]) or None, 0 if which else time.time() - MIN_JOB_AGE_S
        )
        insist(entries or not which, "slurm_load_jobs error: Invalid job id specified")
        info = cache(lambda number: site.client.job(number).info())
        return (descriptions.of_job(it, info(it.job)) for it in fields.folded(entries))
    if what in ("node", "nodes", "nodename"):
        machines = {it.name: it for it in site.machines}
        names = hostlists.expand(which) or list(machines)
        insist(machines.keys() >= set(names), f"Node {which[:100]} not found")
        return (
            descriptions.of_node(
                machines[it], [name for name, group in site.partitions.items() if group == machines[it].group]
            )
            for it in names
        )
    insist(
        what in ("partition", "partitions", "part", "partitionname"),
        f"invalid entity: {what[:50]}; see --help",
    )
    insist(not which or site.group_of(which), f"Partition {which[:100]} not found")
    return (
        descriptions.of_partition(
            name,
            name == site.default_partition,
            [it for it in site.machines if it.group == site.group_of(name)],
        )
        for name in ([which] if which else site.partitions)
    )


def _named(site: Site, words: list[str], since: float | None = None) -> tuple[list[ids.JobId], list[Entry]]:
    jobs = ids.parse_all(word.rpartition("=")[2] for word in words)
    insist(jobs, "name a job")
    entries = ids.find(site.client, jobs) or (ids.find(site.client, jobs, since) if since is not None else [])
    insist(entries, f"Invalid job id specified for job {' '.join(words)[:100]}")
    return jobs, entries


def _whole_jobs(site: Site, words: list[str], doing: str) -> list[int]:
    jobs, entries = _named(site, words)
    named = {it.number for it in jobs if it.tasks is None}
    insist(
        all(not it.tasks or it.job in named for it in entries),
        f"gridden cannot {doing} some tasks of an array, only all",
    )
    return list({it.job: None for it in entries})


def _requeue(site: Site, words: list[str]) -> None:
    _, entries = _named(site, words, since=0)
    insist(
        all(map(fields.may_requeue, entries)),
        "Requested operation is presently disabled: the job has --no-requeue",
    )
    insist(any(it.state != "waiting" for it in entries), "Job is pending execution")
    insist(
        any(it.state != "success" for it in entries),
        "gridden cannot requeue a job that has completed; submit it again",
    )
    for number, tasks in ids.by_job(it for it in entries if it.state == "running").items():
        site.client.job(number).requeue(tasks)
    for number, tasks in ids.by_job(it for it in entries if it.state in ("failed", "stopped")).items():
        site.client.job(number).retry(tasks)


def _hold(site: Site, words: list[str]) -> None:
    site.client.hold(_whole_jobs(site, words, "hold"))


def _release(site: Site, words: list[str]) -> None:
    site.client.release(_whole_jobs(site, words, "release"))


def _requeue_and_hold(site: Site, words: list[str]) -> None:
    _hold(site, words)
    _requeue(site, words)


def _update(site: Site, words: list[str]) -> None:
    if len(words) > 1 and "=" not in words[0]:
        words = [f"{words[0]}={words[1]}", *words[2:]]
    settings = {name.lower(): value for name, _, value in (word.partition("=") for word in words)}
    if names := settings.pop("nodename", settings.pop("node", "")):
        _update_nodes(site, hostlists.expand(names), settings)
        return
    insist(job := settings.pop("jobid", settings.pop("job", "")), "update takes JobId= or NodeName=")
    if "timelimit+" in settings:
        settings["timelimit"] = "+" + settings.pop("timelimit+")
    for name in settings.keys() - {"timelimit", "nice", "arraytaskthrottle"}:
        raise Failure(f"gridden cannot update {name[:50]}; it can TimeLimit, Nice and ArrayTaskThrottle")
    limit, nice, most = map(settings.get, ("timelimit", "nice", "arraytaskthrottle"))
    for handle in map(site.client.job, _whole_jobs(site, [job], "update")):
        handle.update(
            None if nice is None else requests.nice(nice),
            None if limit is None else _new_limit(limit, handle.info().time_limit),
            None if most is None else spellings.number(most, "ArrayTaskThrottle", least=0),
        )


def _new_limit(text: str, old_s: float | None) -> float:
    seconds = spellings.limit_s(text.lstrip("+-"), "TimeLimit") or 0
    if text[:1] not in ("+", "-"):
        return seconds
    return max(old_s + (seconds if text[0] == "+" else -seconds), 1) if old_s else 0


def _update_nodes(site: Site, names: list[str], settings: dict[str, str]) -> None:
    state = settings.get("state", "").lower()
    insist(
        state in ("drain", "resume", "undrain", "idle") and settings.keys() <= {"state", "reason"},
        "of a node, gridden can update only State, to DRAIN or RESUME",
    )
    for name in names:
        site.client.change_machine(name, "drain" if state == "drain" else "resume")


def _ping(site: Site, _: list[str]) -> None:
    stdio.lines([f"Slurmctld(primary) at {site.status.addresses[0]} is UP"])


_ACTIONS: dict[str, Callable[[Site, list[str]], None]] = {
    "hold": _hold,
    "uhold": _hold,
    "release": _release,
    "requeue": _requeue,
    "requeuehold": _requeue_and_hold,
    "update": _update,
    "ping": _ping,
}
