"""Whether a request fits on machines, on paper. Placing is the algorithm's job."""

from gridden_core import resources
from gridden_core.placement import card_sets, mismatch, take
from gridden_core.protocol import Demand, Host, Offer
from gridden_core.resources import Amounts
from gridden_master.model.state import WHOLE_MACHINE, Machine


def capacity(host: Host) -> Amounts:
    return resources.copy(host.pool.capacity)


def free(host: Host) -> Amounts:
    return resources.copy(host.pool.free)


def spare(machine: Machine) -> Amounts:
    """What is free, with what idle allocations hold, since they are as good as released. It must not be changed."""
    idle = [allocation for allocation in machine.allocations.values() if allocation.idle_until is not None]
    room = free(machine.host) if idle else machine.host.pool.free
    for allocation in idle:
        resources.add(room, allocation.resources, 1)
    return room


def could_take(host: Host, group: str, part: Demand) -> bool:
    """If it were well and empty."""
    if mismatch(host, group, part) or resources.pick(part.resources, host.pool.capacity) is None:
        return False
    is_plain = card_sets(host, part) is None and not part.per_machine
    return is_plain or bool(take(host, part, capacity(host), part.per_machine or 1))


def may_ever_take(machine: Machine, terms: Offer) -> bool:
    """A card that is withheld may come back, and a machine that is away may have one."""
    if machine.lost:
        return False
    return (
        machine.session is None
        or bool(withheld(machine))
        or could_take(machine.host, terms.group, terms.parts[0])
    )


def withheld(machine: Machine) -> dict[str, str]:
    """By card, the reason."""
    aside = {card: reason for card, reason in machine.aside.items() if card != WHOLE_MACHINE}
    return aside | {gpu.id: gpu.withheld for gpu in machine.beat.gpus if gpu.withheld}
