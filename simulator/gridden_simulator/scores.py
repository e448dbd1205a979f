"""The figures of a run."""

import math
from collections import Counter
from itertools import accumulate
from statistics import fmean
from typing import NamedTuple

from msgspec import Struct

from gridden_core.resources import total
from gridden_simulator.simulation import Run
from gridden_simulator.workload import Workload

SLOWDOWN_BOUND_S = 10

Steps = list[tuple[float, float]]  # from each time on, the value


class Scores(Struct):
    algorithm: str
    score: float  # smaller is better
    jobs: int  # those that ran
    makespan: float
    mean_wait: float
    max_wait: float
    mean_bounded_slowdown: float
    utilisation: float  # from 0 to 1
    resource: str  # the kind whose utilisation that is
    cost: float
    seconds_per_decision: float
    left_out: dict[str, int]  # jobs that were not replayed, by the reason


class Timeline(NamedTuple):
    queue: Steps
    utilisation: Steps


def score(algorithm: str, workload: Workload, run: Run) -> Scores:
    first, last = _span(workload, run)
    waits = [time - job.time for job, time in run.starts.values()] or [0]
    kind, utilisation = _busiest(workload, run)
    if workload.packing:
        result, slowdown = 100 * (1 - utilisation), 1.0
    else:
        runs = [max(job.runtimes) for job, _ in run.starts.values()] or [0]
        stays = [wait + runtime for wait, runtime in zip(waits, runs, strict=True)]
        result = fmean(stays) + run.cost / len(stays)
        slowdown = fmean(max(1, stay / max(t, SLOWDOWN_BOUND_S)) for stay, t in zip(stays, runs, strict=True))
    per_decision = run.deciding_s / max(1, run.decisions - 1)
    times = last - first, fmean(waits), max(waits)
    return Scores(
        algorithm,
        result,
        len(run.starts),
        *times,
        slowdown,
        utilisation,
        kind,
        run.cost,
        per_decision,
        workload.left_out,
    )


def timeline(workload: Workload, run: Run, kind: str) -> Timeline:
    queue: Counter[float] = Counter()
    for job, time in run.starts.values():
        queue[job.time] += 1
        queue[time] -= 1
    used, had = _used(run, kind), _had(run, kind)
    _, last = _span(workload, run)
    times = sorted(time for time in {*queue, *used, *had} if time <= last)
    length, busy, capacity = (
        accumulate([each.get(time, 0) for time in times]) for each in (queue, used, had)
    )
    shares = (a / b if b > 0 else 0 for a, b in zip(busy, capacity, strict=True))
    return Timeline(list(zip(times, length, strict=True)), list(zip(times, shares, strict=True)))


def _span(workload: Workload, run: Run) -> tuple[float, float]:
    """From the first submit to the last end."""
    submits = [job.time for job in workload.jobs] or [0]
    ends = [] if workload.packing else [time + max(job.runtimes) for job, time in run.starts.values()]
    return min(submits), max(submits + ends)


def _busiest(workload: Workload, run: Run) -> tuple[str, float]:
    if workload.packing:
        booked = sum(change for time, change in _used(run, "GPU").items() if time < math.inf)
        return "GPU", booked / sum(_had(run, "GPU").values())
    first, last = _span(workload, run)

    def area(changes: dict[float, float]) -> float:
        return sum(change * max(0, last - max(first, time)) for time, change in changes.items())

    kinds = {
        kind for job, _ in run.starts.values() for part in job.offer.parts for kind, _, _ in part.resources
    }
    shares = {kind: area(_used(run, kind)) / (area(_had(run, kind)) or math.inf) for kind in sorted(kinds)}
    return max(shares.items(), key=lambda item: item[1], default=("CPU", 0.0))


def _used(run: Run, kind: str) -> dict[float, float]:
    """By time, the change in how much of this kind is in use."""
    changes: dict[float, float] = {}
    for job, time in run.starts.values():
        amounts = [
            amount for part in job.offer.parts for amount in [total(part.resources, kind)] * part.count
        ]
        changes[time] = changes.get(time, 0) + sum(amounts)
        for amount, runtime in zip(amounts, job.runtimes, strict=True):
            changes[time + runtime] = changes.get(time + runtime, 0) - amount
    return changes


def _had(run: Run, kind: str) -> dict[float, float]:
    changes: dict[float, float] = {}
    for time, sign, resources in run.capacity:
        changes[time] = changes.get(time, 0) + sign * total(resources, kind)
    return changes
