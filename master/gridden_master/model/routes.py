"""Which tasks answer under which domain, and the machines that must know."""

from gridden_core import jobs
from gridden_core.orders import Serve
from gridden_core.records import Route
from gridden_master.model import launch
from gridden_master.model.state import Ingress, State


def routes(state: State) -> list[Route]:
    found: dict[tuple[str, jobs.Ingress], Route] = {}
    for job in state.ingress.jobs:
        for task in job.tasks.values():
            ingress = job.spec.parts[job.kind.part_of(task.index)].ingress
            if ingress and task.attempt and task.state == "running":
                blank = Route(ingress.domain, ingress.location, job.facts.group, job.facts.owner, [], [])
                route = found.setdefault((job.facts.group, ingress), blank)
                route.jobs += [] if job.id in route.jobs[-1:] else [job.id]
                route.backends.append(launch.address(task.attempt.allocation))
    for route in found.values():
        route.backends.sort()
    return [found[key] for key in sorted(found)]


def publish(state: State, _: Ingress) -> None:
    doors = [machine for machine in state.machines.values() if "ingress" in machine.host.roles]
    current = routes(state) if doors else []
    for machine in doors:
        its = [route for route in current if route.group == machine.host.group]
        if machine.session and its != machine.routes:
            machine.routes = its
            state.order(machine, Serve(its))
