"""Machines, and the cluster's totals."""

from msgspec.structs import replace

from gridden_core import resources
from gridden_core.jobs import job_id
from gridden_core.records import Gpu, MachineInfo, Sample
from gridden_core.resources import Amounts, Triple
from gridden_master.model import fit, launch, machines
from gridden_master.model.state import Machine, State


def machine_info(state: State, machine: Machine, ports: bool) -> MachineInfo:
    description, pool = machine.record.description, machine.host.pool
    condition, reason = machines.condition(state, machine)
    notes = [f"GPU {id_} is withheld: {reason}" for id_, reason in fit.withheld(machine).items()]
    notes += description.notes
    if survivors := dict.fromkeys(job_id(it.job) if it.job else "a job" for it in machine.record.survivors):
        notes.append(
            f"it still runs tasks that the master has no record of: {', '.join(list(survivors)[:20])}"
        )
    return MachineInfo(
        name=machine.name,
        ip=description.ip,
        group=description.group,
        roles=description.roles,
        state=condition,
        reason=reason or "; ".join(notes),
        resources=pool.resources if ports else _triples(pool.capacity, ports),
        free=_triples(fit.spare(machine), ports),
        load=machine.beat.load,
        tasks=machines.task_count(machine),
        envhard=description.envhard,
        envsoft=description.envsoft,
        enforcement=description.enforcement,
        gpus=_gpus(machine),
        version=description.version,
        notes=notes,
        services=sum(allocation.demand.service for allocation in machine.allocations.values()),
        upgrading=description.upgrading,
        device_filter=description.device_filter,
    )


def totals(state: State) -> dict[str, tuple[float, float]]:
    """For CPU, MEM and GPU: how much is booked, and how much there is, on the machines that are connected."""
    connected = [
        (it.host.pool.capacity, fit.spare(it) if state.idle else it.host.pool.free)
        for it in state.machines.values()
        if it.session
    ]
    sums = {}
    for kind in ("CPU", "MEM", "GPU"):
        total = sum(sum(capacity.get(kind, {}).values()) for capacity, _ in connected)
        free = sum(sum(spare.get(kind, {}).values()) for _, spare in connected)
        sums[kind] = resources.plain(total - free), resources.plain(total)
    return sums


def sample(state: State) -> Sample:
    waiting, running = (
        sum(job.tally.counts[it] for job in state.jobs.values()) for it in ("waiting", "running")
    )
    cpu, mem, gpu = (round(booked / (total or 1), 4) for booked, total in totals(state).values())
    return Sample(state.wall, waiting, running, cpu, mem, gpu)


def _triples(amounts: Amounts, ports: bool) -> list[Triple]:
    return resources.triples({kind: ids for kind, ids in amounts.items() if ports or kind != "PORT"})


def _gpus(machine: Machine) -> list[Gpu]:
    declared, withheld = (
        [Gpu(it.id, "", it.model) for it in machine.host.cards.values()],
        fit.withheld(machine),
    )
    gpus = {
        gpu.id: replace(gpu, withheld=withheld.get(gpu.id, ""), jobs=[], owners=[])
        for gpu in declared + machine.beat.gpus
    }
    for allocation in machine.allocations.values() if gpus else ():
        job = allocation.job
        for id_ in launch.ids(allocation, "GPU") if allocation.idle_until is None else ():
            if (gpu := gpus.get(id_)) and job.id not in gpu.jobs:
                gpu.jobs.append(job.id)
                gpu.owners.append(job.facts.owner)
    return list(gpus.values())
