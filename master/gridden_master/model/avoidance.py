"""Keeps tasks away from where they, or their like, have just failed. `blame` decides the latter."""

from collections.abc import Collection

from msgspec.structs import replace

from gridden_core import placement, resources
from gridden_core.cards import CardFilter
from gridden_core.protocol import Demand
from gridden_master.model import fit, launch
from gridden_master.model.records import Outcome
from gridden_master.model.state import (
    WHOLE_MACHINE,
    Allocation,
    Job,
    Place,
    Queue,
    Score,
    Scores,
    State,
    Task,
)

QUICK_S = 10  # a failure sooner than this may be the fault of its place
PATIENCE_S = 30  # how long a retry waits for another machine than the one that it failed on


def score(
    state: State, job: Job, allocation: Allocation, succeeded: bool, outcome: Outcome, duration_s: float
) -> None:
    if job.kind.independent and (
        succeeded or (duration_s < QUICK_S and outcome.kind not in ("lost", "stopped"))
    ):
        scores = scores_of(state, job)
        scores.latest, scores.heard = scores.latest if succeeded else allocation, state.now
        for place in places(allocation):
            its = scores.at.get(place) or scores.at.setdefault(place, Score())
            if not (succeeded and its.successes and not its.streak):
                state.agenda.add(scores)
            its.count(succeeded)


def scores_of(state: State, job: Job) -> Scores:
    family = job.kind.family
    return state.scores.get(family) or state.scores.setdefault(
        family, Scores(family, job.facts.owner, state.now)
    )


def places(allocation: Allocation) -> list[Place]:
    name = allocation.machine.name
    if not allocation.machine.host.cards:
        return [(name, WHOLE_MACHINE)]
    return [(name, card) for card in (WHOLE_MACHINE, *launch.ids(allocation, "GPU"))]


def avoided(state: State, job: Job) -> Collection[Place]:
    scores = state.scores.get(job.kind.family)
    return scores.avoided if scores else ()


def narrow(state: State, job: Job, queue: Queue, demand: Demand) -> Demand:
    """Less the places to avoid. A task that names its machine has no other to go to."""
    shunned = [*avoided(state, job), *((name, WHOLE_MACHINE) for name in queue.avoid)]
    if not shunned:
        return demand
    labelled = [(state.machines[name].host.ip, card) for name, card in shunned if name in state.machines]
    cards = frozenset(place for place in labelled if place[1] != WHOLE_MACHINE)
    return replace(
        demand,
        not_on=frozenset(ip for ip, card in labelled if card == WHOLE_MACHINE and not demand.ip),
        cards=replace(demand.cards or CardFilter(), avoided=cards) if cards else demand.cards,
    )


def is_avoided(state: State, allocation: Allocation) -> bool:
    job, queue = allocation.offer.job, allocation.queue
    if not (shunned := avoided(state, job)):
        return False
    is_pinned = queue.node or job.spec.parts[job.kind.part_in(allocation)].on
    return any(place in shunned for place in places(allocation)[1 if is_pinned else 0 :])


def move_on(state: State, task: Task, allocation: Allocation) -> None:
    """The task has failed here, and gets another attempt. If it can, it avoids every machine that it has failed on."""
    here = frozenset([allocation.machine.name])
    choices = dict.fromkeys((task.avoid | here, here))
    task.avoid = next(
        (names for names in choices if has_other_machine(state, allocation, names)), frozenset()
    )
    if task.avoid:
        task.avoid_until = state.now + PATIENCE_S
        state.agenda.add_at(task.avoid_until, task)


def has_other_machine(state: State, allocation: Allocation, besides: Collection[str]) -> bool:
    """For this allocation's tasks: one that has room now, or that runs their like and so will have."""
    job, queue = allocation.offer.job, allocation.queue
    if queue.node:
        return True  # a subjob falls back on all its nodes
    terms = job.kind.terms(state, Queue(None, job, queue.part))
    part, turning = terms.parts[0], {it.machine for it in job.allocations or queue.allocations}
    for machine in state.machines.values():
        host = machine.host
        if host.usable and machine.name not in besides and not placement.mismatch(host, terms.group, part):
            room = host.pool.capacity if machine in turning else fit.spare(machine)
            if resources.room_for(part.resources, room, 1) and placement.take(
                host, part, resources.copy(room), 1
            ):
                return True
    return False
