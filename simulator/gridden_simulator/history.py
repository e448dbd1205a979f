"""A cluster's own recorded jobs as a workload, and what really happened to them."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from msgspec import structs

from gridden_core import resources
from gridden_core.errors import BadInput, hint
from gridden_core.past import PastJob
from gridden_core.placement import fits
from gridden_core.protocol import Host, Offer
from gridden_core.records import MachineInfo
from gridden_core.resources import ANY, CORE, Pool, with_ids
from gridden_core.units import parse_pairs, parse_size
from gridden_simulator.simulation import Run, Start
from gridden_simulator.workload import MAX_JOBS, MAX_MACHINES, Arrival, Workload

_KEYS = ("like", "count", "cpus", "mem", "gpus", "group")


def replay(
    past: Sequence[PastJob], machines: Sequence[MachineInfo], added: Iterable[str], without: Sequence[str]
) -> tuple[Workload, Run]:
    """The workload, and the run that really took place."""
    real = {
        m.name: Host(m.name, m.name, m.group, m.roles, m.envhard, pool=Pool(m.resources)) for m in machines
    }
    hosts = [host for host in real.values() if host not in [_named(name, real) for name in without]]
    for spec in added:
        hosts += _new_machines(spec, real, len(hosts))
    ended = {each.job.id: each.job.ended or 0 for each in past}
    starts, left_out = [], 0
    for each in past:
        its = list(_starts(each, max([each.job.submitted, *(ended.get(job, 0) for job in each.job.after)])))
        shapes = {start.job.offer.parts[0].ip: start.job.offer for start in its}.values()
        if all(
            fits(offer, ((host, resources.copy(host.pool.capacity)) for host in hosts)) for offer in shapes
        ):
            starts += its
        else:
            left_out += 1
    if not 0 < len(starts) <= MAX_JOBS:
        raise BadInput(
            f"there are {len(starts):,} tasks to replay, and there must be 1 to {MAX_JOBS:,}; change the span"
        )
    capacity = [(0.0, 1, host.pool.resources) for host in real.values() if "slave" in host.roles]
    recorded = Run({start.job.offer.jobid: start for start in starts}, capacity)
    return Workload(
        hosts,
        [start.job for start in starts],
        ticks=True,
        left_out={"too_large": left_out} if left_out else {},
    ), recorded


def _starts(past: PastJob, ready: float) -> Iterator[Start]:
    """A wait counts from when the job was free to run: after the jobs that it follows, and within --max-running."""
    info = past.job
    offer = Offer(info.id, info.group, past.parts, info.nice, info.owner, info.name)
    if info.kind == "gang":
        if len(past.runs) == sum(part.count for part in past.parts):
            began = min(run.started for run in past.runs)
            yield Start(
                Arrival(min(ready, began), offer, [run.ended - run.started for run in past.runs]), began
            )
        return
    places = [ready] * min(info.max_running or 0, len(past.runs))
    for number, run in enumerate(sorted(past.runs, key=lambda run: run.started), 1):
        free = heapq.heapreplace(places, run.ended) if places else ready
        part = structs.replace(past.parts[0], count=1, ip=run.pinned or past.parts[0].ip)
        task = structs.replace(offer, jobid=f"{info.id}.{number}", parts=[part])
        arrival = (
            run.started if run.attempt > 1 else min(free, run.started)
        )  # earlier attempts are not on record
        yield Start(Arrival(arrival, task, [run.ended - run.started]), run.started)


def _named(name: str, hosts: dict[str, Host]) -> Host:
    if name not in hosts:
        raise BadInput(f"there is no machine {name}{hint(name, hosts)}")
    return hosts[name]


def _new_machines(spec: str, real: dict[str, Host], so_far: int) -> list[Host]:
    given = {
        key.lower(): value for key, value in parse_pairs(spec if "=" in spec else f"like={spec}").items()
    }
    for key in sorted(given.keys() - _KEYS):
        raise BadInput(f"--add-machine has no key {key}{hint(key, _KEYS) or '; it has ' + ', '.join(_KEYS)}")
    if not real or not given.keys() & {"like", "cpus"}:
        raise BadInput("--add-machine needs like=MACHINE or cpus=N, as in cpus=64,mem=512G,gpus=8")
    model = _named(given["like"], real) if "like" in given else next(iter(real.values()))
    try:
        count, cpus, gpus = int(given.get("count", 1)), float(given.get("cpus", 0)), int(given.get("gpus", 0))
        if not (0 < count <= MAX_MACHINES - so_far and 0 <= cpus < 1e6 and 0 <= gpus <= 1024):
            raise ValueError
    except ValueError:
        raise BadInput(
            f"in --add-machine {spec}, count, cpus and gpus must be numbers that a machine could have"
        ) from None
    amounts = {
        "cpus": ("CPU", cpus * CORE),
        "gpus": ("GPU", gpus),
        "mem": ("MEM", parse_size(given.get("mem", 0))),
    }
    own = dict(amounts[key] for key in amounts if key in given or (key == "gpus" and "like" not in given))
    kept = [triple for triple in model.pool.resources if triple[0] not in own]
    pool = Pool(kept + with_ids([(kind, ANY, amount) for kind, amount in own.items() if amount]))
    names = [f"added{so_far + number + 1}" for number in range(count)]
    return [
        replace(
            model, ip=name, hostname=name, group=given.get("group", model.group), roles=["slave"], pool=pool
        )
        for name in names
    ]
