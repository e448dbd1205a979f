"""Ids such as `12`, `12_3`, `12_[1-5]` and `12.0`, and the entries that they name.

An array of one-node tasks is one job, whose tasks have numbers of their own. In an array of several nodes each task
is a job, with the label `slurm.array`: `PARENT_INDEX`, or `_INDEX` on the parent, which is its first task.
"""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from gridden import Client, Entry, NotFound
from gridden_core import indexes
from gridden_core.indexes import Ranges
from gridden_slurm import spellings
from gridden_slurm.errors import Failure

MEMBER = "slurm.array"


class JobId(NamedTuple):
    number: int
    tasks: Ranges | None = None
    step: str | None = None


def parse(text: str) -> JobId:
    match = re.fullmatch(
        r"(?:J\.)?([0-9]{1,15})(?:_(?:\*|\[?([0-9][0-9,:-]*)(?:%[0-9]+)?\]?))?(?:\.(\w{1,9}))?", text
    )
    if not match:
        raise Failure(f"Invalid job id {text[:50]}")
    own = "{}_{}".format(*map(os.environ.get, ("SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID")))
    if text == own and (number := os.environ.get("SLURM_JOB_ID", "")).isdecimal() and number != match[1]:
        return JobId(int(number))  # which a task without credentials may ask about
    return JobId(int(match[1]), indexes.parse(match[2]) if match[2] else None, match[3])


def parse_all(texts: Iterable[str]) -> list[JobId]:
    return [parse(it) for text in texts for it in re.findall(r"(?:[^,\[\s]|\[[^\]]*\]?)+", text)]


def array_of(entry: Entry) -> tuple[int, Ranges] | None:
    """The number of the array that it is part of, and its indexes there."""
    if entry.tasks:
        return entry.job, entry.tasks
    if MEMBER in entry.labels and (match := re.fullmatch("([0-9]{0,15})_([0-9]{1,9})", entry.labels[MEMBER])):
        return int(match[1] or entry.job), [(int(match[2]), int(match[2]), 1)]
    return None


def raw(entry: Entry) -> int:
    """Its $SLURM_JOB_ID."""
    return (
        entry.numbering.number(entry.job, entry.tasks[-1][1])
        if entry.numbering and entry.tasks
        else entry.job
    )


def spelt(entry: Entry) -> str:
    if not (entry.tasks or entry.labels) or not (array := array_of(entry)):
        return str(entry.job)
    return f"{array[0]}_{task_text(entry)}" if is_one(array[1]) else f"{array[0]}_[{task_text(entry)}]"


def task_text(entry: Entry) -> str:
    if not (array := array_of(entry)):
        return "N/A"
    return spellings.indexes(array[1]) + (
        f"%{entry.max_running}" if entry.max_running and not is_one(array[1]) else ""
    )


def is_one(tasks: Ranges) -> bool:
    return tasks[0][0] == tasks[-1][1]


def find(
    client: Client,
    jobs: list[JobId] | None,
    ended_since: float | None = None,
    owners: list[str] | None = None,
    names: list[str] | None = None,
) -> list[Entry]:
    if jobs is None:
        return client.entries(None, owners, names, ended_since)
    whole, parts = {it.number for it in jobs if it.tasks is None}, dict[int, set[int]]()
    for job in jobs:
        parts.setdefault(job.number, set()).update(indexes.walk(job.tasks or []))
    found = client.entries(parts, owners, names, ended_since)
    # A parent that has ended is not found, and yet other tasks of its array may be there.
    settled = {raw(it) for it in found if not _is_parent(it.labels)} | {it.job for it in found if it.tasks}
    settled |= {it.job for it in found if it.job not in whole and _is_just(it, parts.get(it.job))}
    more = set[int]()
    for number in parts.keys() - settled:
        with suppress(NotFound):
            more.update(members(client, number))
    if more - parts.keys():
        found = client.entries(parts.keys() | more, owners, names, ended_since)
    return [it for entry in found if (it := _narrowed(entry, whole, parts))]


def by_job(
    entries: Iterable[Entry], is_whole: Callable[[int], bool] = lambda _: False
) -> dict[int, str | None]:
    """Their tasks, as `Job` takes them. None is the whole job."""
    found: dict[int, Ranges] = {}
    for entry in entries:
        found.setdefault(entry.job, []).extend(entry.tasks or ())
    return {
        job: spellings.indexes(tasks) if tasks and not is_whole(job) else None for job, tasks in found.items()
    }


def members(client: Client, number: int) -> list[int]:
    """The jobs that this job's number stands for."""
    if not _is_parent((parent := client.job(number).info()).labels):
        return [number]
    namesakes = client.entries(None, [parent.owner], [parent.name], parent.submitted)
    return [it.job for it in namesakes if (array := array_of(it)) and array[0] == number]


def _is_parent(labels: dict[str, str]) -> bool:
    return labels.get(MEMBER, "").startswith("_")


def _is_just(entry: Entry, wanted: set[int] | None) -> bool:
    return (array := array_of(entry)) is not None and wanted == {array[1][0][0]}


def _narrowed(entry: Entry, whole: set[int], parts: dict[int, set[int]]) -> Entry | None:
    number, tasks = array_of(entry) or (entry.job, [])
    if number in whole or ((not tasks or is_one(tasks)) and raw(entry) in whole):
        return entry
    chosen = sorted(index for index in parts.get(number, ()) if indexes.contains(tasks, index))
    return replace(entry, tasks=entry.tasks and indexes.compress(chosen)) if chosen else None
