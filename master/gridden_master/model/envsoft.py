"""Holds an allocation back until its machine has been switched to the envsoft values that it needs."""

from gridden_core import placement
from gridden_core.orders import Switch, Switched
from gridden_core.protocol import Demand, Offer
from gridden_master.model import allocations, fit
from gridden_master.model.state import AllocationPhase, Machine, State

Values = set[tuple[str, str]]


def needs(machine: Machine, demand: Demand) -> dict[str, str]:
    return {key: value for key, value in demand.envsoft.items() if key in machine.record.description.switches}


def would_wait(machine: Machine, terms: Offer) -> bool:
    """Whether tasks that run there need other values."""
    wanted = [its for part in terms.parts if (its := needs(machine, part))]
    held = _held(machine) if wanted else set()
    return any(_clash(its, held) for its in wanted)


def review_machine(state: State, machine: Machine) -> None:
    """They pass in the order of their placement, which is the same on every machine, so gangs cannot deadlock."""
    if not machine.switching or machine.switch_ordered:
        return
    claimed, by_services = _held(machine), _held(machine, services_only=True)
    for allocation in list(machine.switching):
        wanted = needs(machine, allocation.demand)
        blocked = _clash(wanted, claimed)
        # Those behind it wait their turn, unless it waits for a service, which may never end.
        if not _clash(wanted, by_services):
            claimed.update(wanted.items())
        if blocked:
            continue
        if missing := [
            (key, value) for key, value in wanted.items() if machine.host.envsoft.get(key) != value
        ]:
            machine.switch_ordered = True
            state.order(machine, Switch(*missing[0]))
            return
        allocations.move(state, allocation, AllocationPhase.READY)


def switched(state: State, machine: Machine, report: Switched) -> None:
    machine.switch_ordered = False
    state.agenda.add(machine)
    reason = f"switching {report.key} to {report.value} on {machine.name} failed: {report.error}"
    for allocation in list(machine.switching) if report.error else ():
        if allocation in machine.switching and allocation.demand.envsoft.get(report.key) == report.value:
            allocation.offer.job.kind.cannot_start(state, allocation, reason)


def look_for_better_machines(state: State) -> None:
    """The algorithm does not know who holds a value. A queue that need not wait elsewhere is steered there."""
    waiting = {
        allocation.queue: allocation
        for machine in state.machines.values()
        if machine.switching and not machine.switch_ordered
        for allocation in machine.switching
    }
    calm = [machine for machine in state.machines.values() if machine.host.usable and not machine.switching]
    for queue, allocation in waiting.items():
        terms = allocation.offer.job.kind.terms(state, queue)
        hosts = (machine.host for machine in calm if not would_wait(machine, terms))
        if placement.fits(terms, ((host, fit.free(host)) for host in hosts)):
            queue.steered = True
            allocations.close(state, allocation)


def _held(machine: Machine, services_only: bool = False) -> Values:
    holders = (
        allocation
        for allocation in machine.allocations.values()
        if allocation not in machine.switching and (allocation.demand.service or not services_only)
    )
    return {pair for allocation in holders for pair in needs(machine, allocation.demand).items()}


def _clash(wanted: dict[str, str], held: Values) -> bool:
    return any(wanted.get(key, value) != value for key, value in held)
