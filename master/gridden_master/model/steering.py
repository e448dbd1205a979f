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
        if placement.fits(
            current, _rooms((state.machines[host.hostname] for host in hosts), terms, prospect)
        ):
            return current
    parts = [replace(terms.parts[it.part], ip=it.ip, count=it.tasks, resources=it.resources) for it in shares]
    return replace(terms, parts=parts)


def _rooms(machines: Iterable[Machine], terms: Offer, prospect: _Prospect) -> Iterator[tuple[Host, Amounts]]:
    for machine in machines:
        if machine.host.usable and not (prospect.minds_envsoft and envsoft.would_wait(machine, terms)):
            yield machine.host, prospect.room(machine.host)


def _choose(state: State, terms: Offer) -> tuple[_Prospect, list[_Share]] | None:
    for prospect in _PROSPECTS:
        tries = placement.first_fit(terms, _rooms(state.machines.values(), terms, prospect))
        taken = [(host, part, count) for host, part, count in tries if count]
        if sum(count for _, _, count in taken) == terms.tasks:
            rooms = {host: prospect.room(host) for host, _, _ in taken}
            shares = [
                it for host, at, n in taken for it in _shares(host, at, terms.parts[at], n, rooms[host])
            ]
            return prospect, sorted(shares, key=lambda share: share[:2])
    return None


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
