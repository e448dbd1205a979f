"""Which of a machine's cards a task may have: those that suit it, and that are like each other."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from msgspec import Struct

from gridden_core.resources import ANY, Amounts, Triple, ids_of, take_copies
from gridden_core.units import format_size

Sets = list[list[str]] | None  # a task's cards come from one of these. None: any will do


class Card(Struct, frozen=True, array_like=True):
    """A whole card, or a MIG slice."""

    id: str
    model: str
    mem_mib: int | None
    is_slice: bool


class CardFilter(Struct, frozen=True):
    model: str = ""
    mem_mib: int = 0
    avoided: frozenset[tuple[str, str]] = frozenset()  # each a machine's `ip` and a card's id

    def words(self) -> str:
        model = f" of the model {self.model}" if self.model else ""
        return f"a GPU{model}" + (f" with {format_size(self.mem_mib)}" if self.mem_mib else "")


def allowed(ip: str, cards: Mapping[str, Card], wanted: CardFilter) -> list[Card]:
    return [
        card
        for card in cards.values()
        if nominal_mib(card.mem_mib or 0) >= wanted.mem_mib
        and is_model(card.model, wanted.model)
        and (ip, card.id) not in wanted.avoided
    ]


def nominal_mib(mib: int) -> int:
    """The size that a card is sold by, which it may lack up to a sixteenth of: an L4 of 24 GB has 22.5 GiB."""
    step = 1024 if mib <= 12 * 1024 else 4 * 1024
    rounded = math.ceil(mib / step) * step
    return rounded if mib >= 0.93 * rounded else mib


@lru_cache(maxsize=1024)
def is_model(name: str, wanted: str) -> bool:
    """`a100` and `A100 80GB` are an `NVIDIA A100-SXM4-80GB`, and `a10` is not. A slice must be asked for as one."""
    words, asked = _words(name), _words(wanted)
    if asked and "mig" in words and not any(re.fullmatch(r"mig|\d+g(\d+gb)?", word) for word in asked):
        return False
    runs = {"".join(words[first:end]) for end in range(len(words) + 1) for first in range(end)}  # rtx4090
    return runs.issuperset(asked)


def sets(ip: str, cards: Mapping[str, Card], wanted: CardFilter | None, request: Sequence[Triple]) -> Sets:
    ids = ids_of(request, "GPU")
    if not ids or (len(ids) == 1 and not wanted):
        return None
    suitable = allowed(ip, cards, wanted or CardFilter())
    found = [[card.id for card in suitable]]
    if len(ids) > 1:
        # Before driver R570, a process can use only one slice. So several are given only where they are asked for.
        takes_slices = ANY not in ids or bool(wanted and wanted.model)
        by_model: dict[tuple[str, bool], list[str]] = {}
        for card in (card for card in suitable if takes_slices or not card.is_slice):
            by_model.setdefault((card.model, card.is_slice), []).append(card.id)
        found = [alike for alike in by_model.values() if len(alike) >= len(ids)]
        # CUDA can use whole cards of two models together, but not a whole card with a slice.
        if not found or ANY not in ids:
            found.append([card.id for card in suitable if not card.is_slice])
    return None if len(found[0]) == len(cards) else found


def within(room: Amounts, ids: list[str]) -> Amounts:
    """The same room with only these cards. What is taken of other kinds is taken from `room` too."""
    free = room.get("GPU", {})
    return room | {"GPU": {id_: free[id_] for id_ in ids if id_ in free}}


def take(request: Sequence[Triple], room: Amounts, most: int, among: Sets) -> int:
    """Like `take_copies`."""
    if among is None:
        return take_copies(request, room, most)
    taken = 0
    for ids in among:
        if taken < most:
            narrowed = within(room, ids)
            taken += take_copies(request, narrowed, most - taken)
            room.setdefault("GPU", {}).update(narrowed["GPU"])
    return taken


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())
