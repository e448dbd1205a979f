"""Chooses machines and cards for a queue whose needs the algorithm does not know, so that its offer can name them."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from msgspec import msgpack
from msgspec.structs import replace

from gridden_core import cards, placement, resources
from gridden_core.protocol import Demand, Host, Offer
from gridden_core.resources import Amounts, Triple
from gridden_master.model import envsoft, fit
from gridden_master.model.state import Machine, State


class _Prospect(NamedTuple):
    room: Callable[[Host], Amounts]
    minds_envsoft: bool


class _Share(NamedTuple):
    part: int
    ip: str
    tasks: int
    resources: list[Triple]


# The best first: machines that have room now, and then ones that will.
_PROSPECTS = (_Prospect(fit.free, True), _Prospect(fit.capacity, True), _Prospect(fit.capacity, False))

Choices = dict[bytes, tuple[_Prospect, list[_Share]] | None]  # those of one round, by what was asked for


def pin(state: State, terms: Offer, current: Offer | None, choices: Choices) -> Offer | None:
    """The current choice stands if it is as good as the best."""
    needs = msgpack.encode((terms.group, [replace(part, param={}) for part in terms.parts]))
    if needs not in choices:
        choices[needs] = _choose(state, terms)
    if (choice := choices[needs]) is None:
        return None
    prospect, shares = choice
    if current and all(part.ip for part in current.parts):
        hosts = filter(None, (state.hosts.get(ip or "") for ip in {part.ip: None for part in current.parts}))
        if _still_serves(current, [state.machines[host.hostname] for host in hosts], terms, prospect):
            return current
    return _pinned(terms, shares)


def _pinned(terms: Offer, shares: list[_Share]) -> Offer:
    parts = [
        replace(terms.parts[it.part], ip=it.ip, count=it.tasks, resources=it.resources, per_machine=None)
        for it in shares
    ]
    return replace(terms, parts=parts)


def _still_serves(current: Offer, its: list[Machine], terms: Offer, prospect: _Prospect) -> bool:
    if not any(part.exclusive for part in terms.parts):
        return placement.fits(current, _rooms(its, terms, prospect))
    shares = _share_out(its, terms, prospect)  # which differ if a machine has gained or lost something
    return shares is not None and _pinned(terms, shares).parts == current.parts


def _rooms(machines: Iterable[Machine], terms: Offer, prospect: _Prospect) -> Iterator[tuple[Host, Amounts]]:
    for machine in machines:
        if machine.host.usable and not (prospect.minds_envsoft and envsoft.would_wait(machine, terms)):
            yield machine.host, prospect.room(machine.host)


def _choose(state: State, terms: Offer) -> tuple[_Prospect, list[_Share]] | None:
    for prospect in _PROSPECTS:
        machines = list(state.machines.values())
        if prospect.room is fit.capacity:
            machines.sort(key=_business)
        if (shares := _share_out(machines, terms, prospect)) is not None:
            return prospect, shares
    return None


def _business(machine: Machine) -> tuple[bool, int]:
    """Lower for a machine that is likely to be free sooner."""
    return any(it.demand.service for it in machine.allocations.values()), len(machine.allocations)


def _share_out(machines: Iterable[Machine], terms: Offer, prospect: _Prospect) -> list[_Share] | None:
    tries = placement.first_fit(terms, _rooms(machines, terms, prospect))
    taken = [(host, part, count) for host, part, count in tries if count]
    if sum(count for _, _, count in taken) < terms.tasks:
        return None
    rooms, shares = {host: prospect.room(host) for host, _, _ in taken}, list[_Share]()
    for host, number, count in taken:
        divide = _whole_shares if terms.parts[number].exclusive else _shares
        shares += divide(host, number, terms.parts[number], count, rooms[host])
    return sorted(shares, key=lambda share: share[:2])


def _shares(host: Host, number: int, part: Demand, count: int, room: Amounts) -> Iterator[_Share]:
    """Where the machine's cards differ, each task names its own."""
    sets, request = placement.card_sets(host, part), [it for it in part.resources if it[0] == "GPU"]
    for ids in sets or ():
        while count and (picked := resources.pick(request, cards.within(room, ids))):
            resources.add(room, picked, -1)
            count -= 1
            yield _Share(number, host.ip, 1, [it for it in part.resources if it[0] != "GPU"] + picked)
    if count:
        yield _Share(number, host.ip, count, part.resources)


def _whole_shares(host: Host, number: int, part: Demand, count: int, room: Amounts) -> Iterator[_Share]:
    """Each task has what it asks for, and they divide the rest of the machine. Its own cards come first."""
    asked = [
        it.resources
        for it in _shares(host, number, part, count, resources.copy(room))
        for _ in range(it.tasks)
    ]
    held = []
    for request in asked:
        picked = resources.pick([it for it in request if it[0] != "PORT"], room) or []
        resources.add(room, picked, -1)
        held.append(resources.amounts(picked))
    for turn, (kind, id_, amount) in enumerate(placement.whole(room)):
        for amounts in [held[turn % count]] if kind == "GPU" else held:
            each = amount if kind == "GPU" else resources.plain(resources.millionths(amount) // count)
            resources.add(amounts, [(kind, id_, each)], 1)
    for amounts in held:
        yield _Share(
            number, host.ip, 1, resources.triples(amounts) + [it for it in part.resources if it[0] == "PORT"]
        )
