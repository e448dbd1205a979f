"""Whether a request fits on machines, on paper. Placing is the algorithm's job."""

from gridden_core import resources
from gridden_core.placement import mismatch
from gridden_core.protocol import Demand, Host, Offer
from gridden_core.resources import Amounts
from gridden_master.model.state import Machine


def capacity(host: Host) -> Amounts:
    return resources.copy(host.pool.capacity)


def free(host: Host) -> Amounts:
    return resources.copy(host.pool.free)


def could_take(host: Host, group: str, part: Demand) -> bool:
    """If it were well and empty."""
    return not mismatch(host, group, part) and resources.pick(part.resources, host.pool.capacity) is not None


def may_ever_take(machine: Machine, terms: Offer) -> bool:
    """A card that is withheld may come back, and a machine that is away may have one."""
    if machine.lost:
        return False
    withheld = machine.session is None or any(gpu.withheld for gpu in machine.beat.gpus)
    return withheld or could_take(machine.host, terms.group, terms.parts[0])
