"""Fits tasks onto machines on paper, without booking anything."""

from collections.abc import Callable, Iterable, Sequence

from gridden_algorithms.base import Job, Spot, may_take
from gridden_core.protocol import Demand, Host
from gridden_core.resources import Amounts, add, copy, pick, room_for

View = Callable[[Host], Amounts]  # what a job may use of each machine


def free(host: Host) -> Amounts:
    return host.pool.free


class Draft(dict[Host, Amounts]):
    """A view that can be written on: a machine is copied when it is first looked up."""

    def __init__(self, view: View = free) -> None:
        self._view = view

    def __missing__(self, host: Host) -> Amounts:
        amounts = self[host] = copy(self._view(host))
        return amounts

    def peek(self, host: Host) -> Amounts:
        return self[host] if host in self else self._view(host)


def fill(part: Demand, count: int, hosts: Iterable[Host], draft: Draft) -> list[Spot]:
    """Up to `count` tasks, as many as fit on each machine in turn."""
    spots: list[Spot] = []
    for host in hosts if count else ():
        for _ in range(min(room_for(part.resources, draft.peek(host)), count - len(spots))):
            if (resources := pick(part.resources, draft[host])) is None:
                break
            add(draft[host], resources, -1)
            spots.append((host, resources))
        if len(spots) == count:
            break
    return spots


def suitable(job: Job, part: Demand, hosts: dict[str, Host]) -> list[Host]:
    """The machines that may take this part, those that have its envsoft first."""
    named = [hosts[part.ip]] if part.ip in hosts else [] if part.ip else hosts.values()
    fitting = [host for host in named if may_take(host, job.group, part)]
    return sorted(fitting, key=lambda host: lacks_envsoft(host, part)) if part.envsoft else fitting


def lacks_envsoft(host: Host, part: Demand) -> bool:
    return not part.envsoft.items() <= host.envsoft.items()


def first_fit(job: Job, hosts: dict[str, Host], view: View = free) -> list[Spot] | None:
    """A spot for every task, or None. The part that has the least choice chooses first."""
    choices = [suitable(job, part, hosts) for part in job.parts]
    order: Sequence[int] = range(len(job.parts))
    if len(order) > 1:
        rooms = [sum(room_for(job.parts[at].resources, view(host)) for host in choices[at]) for at in order]
        order = sorted(order, key=rooms.__getitem__)
    draft = Draft(view)
    placed: dict[int, list[Spot]] = {}
    for at in order:
        placed[at] = fill(job.parts[at], job.parts[at].count, choices[at], draft)
        if len(placed[at]) < job.parts[at].count:
            return None
    return [spot for at in sorted(placed) for spot in placed[at]]
