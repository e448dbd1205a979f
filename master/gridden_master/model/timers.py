"""Work that is left for later: what is to be reviewed as soon as can be, and what at a given time."""

import heapq
import itertools
from collections import OrderedDict
from typing import ClassVar, Protocol

RANKS = 6


class Subject(Protocol):
    """Anything that the reactor reviews. Lower ranks go first, so a higher one sees their consequences."""

    RANK: ClassVar[int]


class Agenda:
    def __init__(self) -> None:
        self._ranks: list[OrderedDict[Subject, None]] = [OrderedDict() for _ in range(RANKS)]
        self._timers: list[tuple[float, int, Subject]] = []
        self._order = itertools.count()

    def __bool__(self) -> bool:
        return any(self._ranks)

    @property
    def next_timer(self) -> float:
        return self._timers[0][0] if self._timers else float("inf")

    def add(self, subject: Subject) -> None:
        self._ranks[subject.RANK][subject] = None

    def add_at(self, due: float, subject: Subject) -> None:
        heapq.heappush(self._timers, (due, next(self._order), subject))

    def advance(self, now: float) -> None:
        while self.next_timer <= now:
            self.add(heapq.heappop(self._timers)[2])

    def take(self) -> Subject | None:
        for subjects in self._ranks:
            if subjects:
                return subjects.popitem(last=False)[0]
        return None
