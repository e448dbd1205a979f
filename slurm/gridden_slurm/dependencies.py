"""Turns --dependency into the jobs that a job runs after."""

from typing import cast

from gridden import Options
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
        for job in map(ids.parse, jobs):
            insist(
                job.tasks is None and job.step is None,
                "gridden cannot honour a --dependency on one task of an array",
            )
            members = ids.members(site.client, job.number)
            insist(
                len(members) == 1 or kind in ("afterok", "afterany"),
                f"gridden cannot honour --dependency={kind} on an array of several nodes",
            )
            condition = "after" if kind == "aftercorr" and not is_array else _CONDITIONS[kind]
            after.setdefault(condition, []).extend(members)
    return cast(Options, after)
