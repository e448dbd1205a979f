"""What the tasks of a gang are told of each other: gridden's own variables, and those that PyTorch looks for."""

from collections import Counter

from gridden_core.orders import MEETING_PORTS
from gridden_master.model import launch
from gridden_master.model.state import Allocation

_LONGEST_HOSTS = 100_000  # Linux refuses a longer variable


def roster(allocations: list[Allocation]) -> dict[str, str]:
    """From the allocations in the order of their ranks."""
    ips = [allocation.machine.record.description.ip for allocation in allocations]
    hosts = ",".join(ips)
    return {
        "GRIDDEN_SIZE": str(len(allocations)),
        "GRIDDEN_HOSTS": hosts if len(hosts) < _LONGEST_HOSTS else ",".join(dict.fromkeys(ips)),
        "GRIDDEN_LEADER": launch.address(allocations[0]),
    }


def for_torch(leader: Allocation, size: int) -> dict[str, str]:
    """The names with PET_ are torchrun's, to which each task is a node."""
    ip, port = leader.machine.record.description.ip, str(_meeting_port(leader))
    return {
        "WORLD_SIZE": str(size),
        "MASTER_ADDR": ip,
        "MASTER_PORT": port,
        "PET_NNODES": str(size),
        "PET_MASTER_ADDR": ip,
        "PET_MASTER_PORT": port,
    }


def positions(allocations: list[Allocation]) -> dict[int, dict[str, str]]:
    """By rank. A task that has cards sees only its own, so to PyTorch it is alone on its node."""
    sizes, seen = Counter(it.machine for it in allocations), Counter[object]()
    nodes, found = {machine: node for node, machine in enumerate(sizes)}, {}
    has_cards = any(launch.ids(it, "GPU") for it in allocations)
    for it in allocations:
        local = seen[it.machine]
        seen[it.machine] += 1
        node, local_rank, local_size = (
            (it.rank, 0, 1) if has_cards else (nodes[it.machine], local, sizes[it.machine])
        )
        numbers = {
            "GRIDDEN_LOCAL_RANK": local,
            "RANK": it.rank,
            "NODE_RANK": node,
            "LOCAL_RANK": local_rank,
            "LOCAL_WORLD_SIZE": local_size,
            "PET_NODE_RANK": it.rank,
        }
        found[it.rank] = {name: str(number) for name, number in numbers.items()}
    return found


def _meeting_port(leader: Allocation) -> int:
    """It is not booked. Gangs that start close together differ in their numbers, and older ones listen by now."""
    machine, count = leader.machine, len(MEETING_PORTS)
    taken = {*map(int, machine.host.pool.capacity.get("PORT", ())), *machine.beat.busy_ports}
    in_turn = (MEETING_PORTS[(leader.number + step) % count] for step in range(count))
    return next((port for port in in_turn if port not in taken), MEETING_PORTS[leader.number % count])
