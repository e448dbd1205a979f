"""Resource arithmetic. Sums are kept in whole millionths, so that shares of a card never drift."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import count

from gridden_core.units import format_size, plural

Triple = tuple[str, str, float]  # kind, id, amount
Amounts = dict[str, dict[str, int]]  # kind -> id -> millionths

ANY = "."
CORE = 1024
WHOLE = 1_000_000
PLENTY = 1 << 40
COUNTED = ("GPU", "PORT")  # kinds whose every id has the amount 1


def millionths(amount: float) -> int:
    return round(amount * WHOLE)


def plain(amount: int) -> float:
    """Millionths as the number that a person would write: 2, not 2.0."""
    return amount / WHOLE if amount % WHOLE else amount // WHOLE


def amounts(resources: Iterable[Triple]) -> Amounts:
    result: Amounts = {}
    add(result, resources, 1)
    return result


def add(to: Amounts, resources: Iterable[Triple], sign: int) -> None:
    for kind, id_, amount in resources:
        ids = to.setdefault(kind, {})
        ids[id_] = ids.get(id_, 0) + sign * round(amount * WHOLE)


def triples(of: Amounts) -> list[Triple]:
    return [
        (kind, id_, 1 if n == WHOLE else plain(n))
        for kind, ids in of.items()
        for id_, n in ids.items()
        if n > 0
    ]


def total(resources: Iterable[Triple], kind: str) -> float:
    return plain(sum(millionths(amount) for k, _, amount in resources if k == kind))


def ids_of(resources: Iterable[Triple], kind: str) -> list[str]:
    return [id_ for its_kind, id_, _ in resources if its_kind == kind]


def split_counted(request: Iterable[Triple]) -> list[Triple]:
    """The request with `GPU . 2` as two triples of one card each."""
    result: list[Triple] = []
    for kind, id_, amount in request:
        several = kind in COUNTED and id_ == ANY and amount > 1
        result += [(kind, ANY, 1)] * int(amount) if several else [(kind, id_, amount)]
    return result


def with_ids(resources: Iterable[Triple]) -> list[Triple]:
    """What a machine has that is described by amounts alone: cards 0, 1, ..., and id 0 of the rest."""
    numbers = {kind: count() for kind in COUNTED}
    return [
        (kind, str(next(numbers[kind]) if kind in COUNTED else 0) if id_ == ANY else id_, amount)
        for kind, id_, amount in split_counted(resources)
    ]


def pick(request: Sequence[Triple], free: Amounts) -> list[Triple] | None:
    """The request with real ids, each the fullest that has room; None if it does not fit."""
    taken: dict[tuple[str, str], int] = {}
    picked = list(request)
    # Named ids and large amounts have the fewest choices, so they choose first.
    for at in sorted(range(len(request)), key=lambda at: (request[at][1] == ANY, -request[at][2])):
        kind, wanted, amount = request[at]
        need, ids = millionths(amount), free.get(kind, {})
        best, least = None, 0
        for id_ in ids if wanted == ANY else (wanted,):
            spare = ids.get(id_, 0) - taken.get((kind, id_), 0) - need
            if spare >= 0 and (best is None or spare < least):
                best, least = id_, spare
                if not spare:
                    break
        if best is None:
            return None
        taken[kind, best] = taken.get((kind, best), 0) + need
        picked[at] = (kind, best, amount)
    return picked


def describe_amount(kind: str, amount: float) -> str:
    if kind == "CPU":
        return plural(round(amount / CORE, 3), "core")
    if kind == "MEM":
        return f"{format_size(amount)} of memory"
    return plural(amount, {"GPU": "GPU", "PORT": "port"}[kind]) if kind in COUNTED else f"{amount:g} {kind}"


def describe(resources: Sequence[Triple]) -> str:
    kinds = dict.fromkeys(kind for kind, _, _ in resources)
    return ", ".join(describe_amount(kind, total(resources, kind)) for kind in kinds) or "no resources"


class Pool:
    """What a machine has, and what of it is free. `free` goes negative when a booked id is withdrawn."""

    def __init__(self, resources: Iterable[Triple] = ()) -> None:
        self.resources: list[Triple] = []
        self.free: Amounts = {}
        self.resize(resources)

    def resize(self, resources: Iterable[Triple]) -> None:
        self.book(self.resources)
        self.capacity = amounts(resources)
        self.resources = triples(self.capacity)
        self.release(self.resources)

    def book(self, resources: Iterable[Triple]) -> None:
        add(self.free, resources, -1)

    def release(self, resources: Iterable[Triple]) -> None:
        add(self.free, resources, 1)

    def overdrawn(self, resources: Iterable[Triple]) -> Triple | None:
        """The first of these booked resources of which more is booked than there is."""
        return next((triple for triple in resources if self.free[triple[0]][triple[1]] < 0), None)


def copy(of: Amounts) -> Amounts:
    return {kind: dict(ids) for kind, ids in of.items()}


def room_for(request: Sequence[Triple], room: Amounts, most: int = PLENTY) -> int:
    """How many such tasks fit, up to `most`. It may be too many if the request has unlike triples of one kind."""
    for kind, id_, size, times in _needs(tuple(request)):
        ids, fits, enough = room.get(kind, {}), 0, most * times
        for amount in ids.values() if id_ == ANY else (ids.get(id_, 0),):
            if amount >= size and (fits := fits + amount // size) >= enough:
                break
        if fits < times:
            return 0
        most = min(most, fits // times)
    return most


def take_copies(request: Sequence[Triple], room: Amounts, most: int) -> int:
    """Take the request out of `room` as often as it fits, up to `most` times. Returns how often."""
    copies, needs = room_for(request, room, most), _needs(tuple(request))
    if copies and len({kind for kind, *_ in needs}) < len(needs):
        return _take_one_by_one(request, room, copies)
    for kind, wanted, size, times in needs if copies else ():
        ids, left = room[kind], copies * times
        for id_ in ids if wanted == ANY else (wanted,):
            taken = min(max(ids[id_], 0) // size, left)
            ids[id_] -= taken * size
            if not (left := left - taken):
                break
    return copies


def _take_one_by_one(request: Sequence[Triple], room: Amounts, most: int) -> int:
    for taken in range(most):
        if (picked := pick(request, room)) is None:
            return taken
        add(room, picked, -1)
    return most


@lru_cache(maxsize=4096)
def _needs(request: tuple[Triple, ...]) -> list[tuple[str, str, int, int]]:
    """Each kind, id and size that is asked for, and how many times."""
    alike = Counter((kind, id_, millionths(amount)) for kind, id_, amount in request)
    return [(*triple, times) for triple, times in alike.items() if triple[2] > 0]
