"""Lanes for which there is no room. Each sleeps until something that it lacks has come free.

This is why a long queue of jobs that cannot start costs nothing.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import count
from operator import itemgetter

from gridden_algorithms.base import may_take
from gridden_algorithms.calls import ParsedDemand
from gridden_algorithms.lachesis.line import Lane
from gridden_algorithms.lachesis.machines import Machines
from gridden_core.protocol import Host
from gridden_core.resources import millionths, total

_Entry = tuple[int, int, Lane]  # the amount that it waits for, a tie-breaker


@dataclass(slots=True)
class _Watch:
    kind: str
    part: (
        ParsedDemand | None
    )  # the amount must be free on one machine that suits this part; None: in the whole group
    entries: list[_Entry] = field(default_factory=list)  # least first


class Sleepers:
    def __init__(self, machines: Machines) -> None:
        self._machines, self._order = machines, count()
        self._watches: dict[str | None, dict[Hashable, _Watch]] = {}  # by the machine that they are pinned to
        self._place_of: dict[Lane, tuple[str | None, Hashable, _Entry]] = {}

    def add(self, lane: Lane) -> None:
        kind, amount, part = self._lack(lane)
        ip, key, entry = part and part.ip, (kind, part and part.site), (amount, next(self._order), lane)
        self._place_of[lane] = ip or None, key, entry
        insort(self._watches.setdefault(ip or None, {}).setdefault(key, _Watch(kind, part)).entries, entry)

    def discard(self, lane: Lane) -> None:
        if lane in self._place_of:
            ip, key, entry = self._place_of.pop(lane)
            entries = self._watches[ip][key].entries
            del entries[bisect_left(entries, entry)]
            if not entries:
                del self._watches[ip][key]
                if not self._watches[ip]:
                    del self._watches[ip]

    def wake(self, freed: dict[Host, None], most: int) -> list[Lane]:
        """Some of the lanes that may fit now that these machines have gained room."""
        woken: list[Lane] = []
        for host in freed if self._place_of else ():
            for watch in [*self._watches.get(None, {}).values(), *self._watches.get(host.ip, {}).values()]:
                free = self._machines.free_on(host) if watch.part else self._machines.free_in_all()
                enough = bisect_right(watch.entries, free.get(watch.kind, 0), key=itemgetter(0))
                if enough and (not watch.part or may_take(host, host.group, watch.part)):
                    for _, _, lane in watch.entries[: min(enough, most - len(woken))]:
                        self.discard(lane)
                        woken.append(lane)
        return woken

    def _lack(self, lane: Lane) -> tuple[str, int, ParsedDemand | None]:
        """Something without which the job cannot fit: if possible, something that is missing now."""
        parts, free = lane.head.job.parts, self._machines.free_in_all()
        if len(parts) > 1 or not parts[0].ip:
            for kind, amount in lane.need.items():
                if amount > free[kind]:
                    return kind, amount, None
        if len(parts) > 1:
            return "", 0, None
        host = self._machines.hosts.get(parts[0].ip or "")
        most = self._machines.free_on(host) if host else self._machines.largest()
        needs = {kind: millionths(total(parts[0].resources, kind)) for kind in lane.need}
        kind = max(needs, key=lambda kind: needs[kind] / (most.get(kind, 0) + 1), default="")
        return kind, needs.get(kind, 0), parts[0]
