"""Turns --dependency into the jobs that a job runs after."""

from contextlib import suppress
from typing import cast

from gridden import NotFound, Options
from gridden_slurm import ids
from gridden_slurm.errors import insist
from gridden_slurm.site import Site

_CONDITIONS = {
    "afterok": "after",
    "afterany": "after_any",
    "afternotok": "after_failure",
    "aftercorr": "after_each",
}


def translate(text: str, name: str, is_array: bool, site: Site) -> Options:
    after: dict[str, list[int]] = {}
    insist("?" not in text, "gridden cannot honour a --dependency with ?; it waits for all of a list")
    for item in filter(None, text.lower().split(",")):
        kind, *jobs = ("afterany", item) if item[0].isdecimal() else item.split(":")
        if item == "singleton":
            namesakes = site.client.entries(owners=[site.status.you], names=[name])
            after.setdefault("after_any", []).extend({it.job for it in namesakes})
            continue
        insist(
            kind in _CONDITIONS,
            f"gridden cannot honour --dependency={kind[:50]}; it has {', '.join(_CONDITIONS)} and singleton",
        )
        insist(jobs and all(jobs), f"Job dependency problem: {item[:50]} names no job")
        condition = "after" if kind == "aftercorr" and not is_array else _CONDITIONS[kind]
        for job in map(ids.parse, jobs):
            after.setdefault(condition, []).extend(_awaited(job, kind, site))
    return cast(Options, after)


def _awaited(job: ids.JobId, kind: str, site: Site) -> list[int]:
    """A job runs after whole jobs. To wait for all of an array in place of one task is right only for afterany."""
    if job.tasks is None:
        with suppress(NotFound):  # it may be the number of a task
            members = ids.members(site.client, job.number)
            insist(
                len(members) == 1 or kind in ("afterok", "afterany"),
                f"gridden cannot honour --dependency={kind} on an array of several nodes",
            )
            return members
    entries = ids.find(site.client, [job], ended_since=0)
    insist(entries, f"Job dependency problem: nothing is known of job {job.number}")
    insist(
        kind == "afterany" or not any(it.tasks for it in entries),
        f"gridden cannot honour --dependency={kind} on one task of an array; name the whole array",
    )
    return list({it.job for it in entries})
