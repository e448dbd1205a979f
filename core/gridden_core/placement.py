"""The check that every placement passes, live or simulated."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import msgpack

from gridden_core import cards
from gridden_core.protocol import Demand, Host, Offer, Placement
from gridden_core.resources import ANY, Amounts, Triple, add, copy, ids_of, millionths, room_for, triples


class Refused(Exception):
    """The placement breaks a rule, which the message names."""


class Overlooked(Refused):
    """It breaks a rule that AntDen's own algorithm does not know, such as envhard or the choice of cards."""


class Booking(NamedTuple):
    taskid: str
    part: int
    host: Host
    resources: list[Triple]


class Mismatch(NamedTuple):
    """Why a machine is the wrong kind for a task, whatever its health and load."""

    cause: Literal["machine", "listed", "excluded", "group", "role", "envhard", "envsoft", "gpu", "avoided"]
    wanted: str

    def words(self, machines: int = 1) -> str:
        """To follow a machine's name, or a count of machines."""
        is_, lacks = ("is", "lacks") if machines == 1 else ("are", "lack")
        match self.cause:
            case "machine":
                return f"{is_} not the machine that the job names"
            case "listed":
                return f"{is_} not among those of its --on"
            case "excluded":
                return f"{is_} ruled out by its --not-on"
            case "group":
                return f"{is_} not in group {self.wanted}"
            case "role":
                return f"{lacks} the role {self.wanted}"
            case "gpu":
                return f"{lacks} {self.wanted}"
            case "avoided":
                return f"{is_} avoided for now, since its tasks have failed there"
        return f"{lacks} {self.cause} {self.wanted}"


def mismatch(host: Host, group: str, part: Demand) -> Mismatch | None:
    if part.ip and part.ip != host.ip:
        return Mismatch("machine", part.ip)
    if part.only_on and host.ip not in part.only_on:
        return Mismatch("listed", "")
    if host.ip in part.excluded:
        return Mismatch("excluded", "")
    if host.group != group:
        return Mismatch("group", group)
    if not part.ip and "slave" not in host.roles:
        return Mismatch("role", "slave")
    for key, value in part.envhard.items():
        if host.envhard.get(key) != value:
            return Mismatch("envhard", f"{key}={value}")
    if not host.switchable:
        for key, value in part.envsoft.items():
            if host.envsoft.get(key) != value:
                return Mismatch("envsoft", f"{key}={value}")
    if part.cards and not cards.allowed(host.ip, host.cards, part.cards):
        return Mismatch("gpu", part.cards.words())
    return Mismatch("avoided", "") if host.ip in part.not_on else None


def take(host: Host, part: Demand, room: Amounts, most: int) -> int:
    """Take up to so many of the part's tasks out of the room, on cards that suit it. Returns how many."""
    if part.exclusive and whole(room) != whole(host.pool.capacity):
        return 0
    if each := part.per_machine:
        if most < each or cards.take(part.resources, copy(room), each, card_sets(host, part)) < each:
            return 0
        most = each
    taken = cards.take(part.resources, room, most, card_sets(host, part))
    if taken and part.exclusive:
        add(room, whole(room), -1)
    return taken


def whole(room: Amounts) -> list[Triple]:
    """What --exclusive books of it. Ports are too many, and nobody runs on ports alone."""
    return sorted(triples({kind: ids for kind, ids in room.items() if kind != "PORT"}))


def card_sets(host: Host, part: Demand) -> cards.Sets:
    return cards.sets(host.ip, host.cards, part.cards, part.resources) if host.cards else None


def first_fit(offer: Offer, rooms: Iterable[tuple[Host, Amounts]]) -> Iterator[tuple[Host, int, int]]:
    """Take the tasks out of `rooms`. Yields each try, so that a caller can pause: a machine, a part, how many fit."""
    left: dict[str | None, dict[int, int]] = {}  # by the machine that they are pinned to: tasks of each part
    for number, part in enumerate(offer.parts):
        left.setdefault(part.ip, {})[number] = part.count
    unplaced, useless = offer.tasks, set[bytes]()
    singled_out = {ip for part in offer.parts for ip in (*part.not_on, *part.only_on, *part.excluded)}
    singled_out |= {ip for part in offer.parts if part.cards for ip, _ in part.cards.avoided}
    is_exclusive = any(part.exclusive for part in offer.parts)
    for host, room in rooms:
        # What took no task will take none later, and nor will a machine like it.
        labels = host.group, host.roles, host.envhard, host.envsoft, host.switchable, host.cards
        likeness = msgpack.encode(
            (labels, room, is_exclusive and host.pool.capacity, host.ip in singled_out and host.ip)
        )
        before, lacking = unplaced, set[Triple]()
        for parts in (left.get(host.ip, {}), {} if likeness in useless else left.get(None, {})):
            for number, count in list(parts.items()):
                part = offer.parts[number]
                if not lacking.isdisjoint(part.resources):
                    continue
                taken = 0 if mismatch(host, offer.group, part) else take(host, part, room, count)
                parts[number], unplaced = count - taken, unplaced - taken
                if taken == count:
                    del parts[number]
                else:
                    lacking.update(triple for triple in part.resources if not room_for([triple], room, 1))
                yield host, number, taken
        if not unplaced:
            return
        if unplaced == before:
            useless.add(likeness)


def fits(offer: Offer, rooms: Iterable[tuple[Host, Amounts]]) -> bool:
    """Whether first fit finds room for every task."""
    return sum(taken for _, _, taken in first_fit(offer, rooms)) == offer.tasks


def by_job(placements: Iterable[Placement]) -> dict[str, list[Placement]]:
    jobs: dict[str, list[Placement]] = {}
    for placement in placements:
        jobs.setdefault(str(placement.jobid), []).append(placement)
    return jobs


def book(offer: Offer, placements: Sequence[Placement], hosts: Mapping[str, Host]) -> list[Booking]:
    """Book all the tasks of a job, in task order, or raise Refused and book nothing."""
    parts = [number for number, part in enumerate(offer.parts) for _ in range(part.count)]
    if len(placements) != len(parts):
        raise Refused(f"{offer.jobid} has {len(parts)} tasks, placed all or none, but {len(placements)} came")
    if len({str(placement.taskid) for placement in placements} - {""}) != len(parts):
        raise Refused(f"each task of {offer.jobid} needs a taskid of its own")
    bookings: list[Booking] = []
    try:
        for part, placement in zip(parts, _in_task_order(placements), strict=True):
            booking = _check(offer, part, placement, hosts)
            booking.host.pool.book(booking.resources)
            bookings.append(booking)
            if over := booking.host.pool.overdrawn(booking.resources):
                raise Refused(f"{booking.taskid} overbooks {over[0]} {over[1]} of {booking.host.ip}")
    except Refused:
        for booking in bookings:
            booking.host.pool.release(booking.resources)
        raise
    return bookings


def _in_task_order(placements: Sequence[Placement]) -> Sequence[Placement]:
    """By the number that ends a customary taskid; otherwise as printed."""
    if len(placements) > 1:
        numbered = {str(each.taskid).rpartition(".")[2].lstrip("0"): each for each in placements}
        numbers = [str(number + 1) for number in range(len(placements))]
        if all(number in numbered for number in numbers):
            return [numbered[number] for number in numbers]
    return placements


def _check(offer: Offer, part: int, placement: Placement, hosts: Mapping[str, Host]) -> Booking:
    taskid, demand = str(placement.taskid), offer.parts[part]
    host = hosts.get(placement.hostip)
    if host is None:
        raise Refused(f"{taskid} is put on {placement.hostip!r}, which is no machine")
    if not host.usable:
        raise Refused(
            f"{taskid} is put on {host.ip}, which is not {'workable' if host.healthy else 'healthy'}"
        )
    if reason := mismatch(host, offer.group, demand):
        refusal = Refused if reason.cause in ("machine", "group", "role") else Overlooked
        raise refusal(f"{taskid} is put on {host.ip}, which {reason.words()}")
    given = [(kind, str(id_), amount) for kind, id_, amount in placement.resources]
    resources = _as_requested(demand.resources, given)
    if resources is None:
        raise Refused(f"{taskid} asks for {demand.resources} with real ids, but is given {given}")
    if not demand.exclusive and (sets := card_sets(host, demand)) is not None:
        ids = set(ids_of(resources, "GPU"))
        if not any(ids.issubset(alike) for alike in sets):
            raise Overlooked(f"{taskid} is given cards of {host.ip} that do not suit it, or each other")
    return Booking(taskid, part, host, resources)


def _as_requested(request: list[Triple], given: list[Triple]) -> list[Triple] | None:
    """The request with the given ids, if the two match one for one."""
    if len(request) != len(given) or not all(id_ != ANY and 0 <= n < 1e18 for _, id_, n in given):
        return None
    if all(
        a[0] == b[0] and a[1] in (ANY, b[1]) and a[2] == b[2] for a, b in zip(request, given, strict=True)
    ):
        return [(a[0], b[1], a[2]) for a, b in zip(request, given, strict=True)]
    left = Counter((kind, id_, millionths(amount)) for kind, id_, amount in given)
    matched = []
    for kind, wanted, amount in sorted(request, key=lambda triple: triple[1] == ANY):
        size = millionths(amount)
        key = next((k for k in +left if k[0] == kind and k[2] == size and wanted in (ANY, k[1])), None)
        if key is None:
            return None
        left[key] -= 1
        matched.append((kind, key[1], amount))
    return matched
