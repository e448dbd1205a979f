"""Chooses machines for a queue whose needs the algorithm does not know, so that its offer can name them."""

from collections.abc import Callable

from msgspec.structs import replace

from gridden_core import placement
from gridden_core.protocol import Host, Offer
from gridden_core.resources import Amounts
from gridden_master.model import envsoft, fit
from gridden_master.model.state import State


def pin(state: State, terms: Offer, current: Offer | None) -> Offer | None:
    """Machines that have room now, or else ones that will. The current choice stands if it is as good."""
    usable = [machine for machine in state.machines.values() if machine.host.usable]
    unclaimed = [machine.host for machine in usable if not envsoft.would_wait(machine, terms)]
    choices: list[tuple[list[Host], Callable[[Host], Amounts]]] = [
        (unclaimed, fit.free),
        (unclaimed, fit.capacity),
        ([machine.host for machine in usable], fit.capacity),
    ]
    is_pinned = current and all(part.ip for part in current.parts)
    for hosts, room in choices:
        if current and is_pinned and placement.fits(current, ((host, room(host)) for host in hosts)):
            return current
        tries = placement.first_fit(terms, ((host, room(host)) for host in hosts))
        shares = sorted((part, host.ip, count) for host, part, count in tries if count)
        if sum(count for _, _, count in shares) == terms.tasks:
            return replace(
                terms, parts=[replace(terms.parts[part], ip=ip, count=n) for part, ip, n in shares]
            )
    return None
