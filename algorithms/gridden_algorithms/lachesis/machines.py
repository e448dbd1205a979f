"""A group's usable machines, indexed so that a placement does not look at each of them.

Machines that are alike and have the same amounts free share a `_State`. For each recent request the states
are kept ranked, so a placement scores only those that have appeared since that request was last made.
"""

from bisect import insort
from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from itertools import takewhile

from gridden_algorithms.base import Job, Spot, Totals, may_take
from gridden_algorithms.calls import ParsedDemand
from gridden_algorithms.fitting import Draft, View, fill, first_fit, free, lacks_envsoft
from gridden_algorithms.lachesis.fragments import Ask, Cards, Fragments, ask_of
from gridden_core import limits
from gridden_core.protocol import Host
from gridden_core.resources import ANY, WHOLE, Pool, millionths, room_for

RANKINGS = 512


@dataclass(slots=True, eq=False)
class _Model:
    """Machines that differ only in name and load."""

    key: Hashable
    empty: Host  # one such, with nothing booked
    count: int = 0


@dataclass(slots=True, eq=False)
class _State:
    key: Hashable
    number: int
    model: _Model
    totals: Totals
    cards: Cards
    hosts: dict[Host, None] = field(default_factory=dict)  # none are left in a state that is gone


@dataclass(slots=True)
class _Ranking:
    ask: Ask
    seen: int = 0  # the number of the newest state that it knows
    entries: list[tuple[bool, bool, int, int, int, int, int, _State]] = field(
        default_factory=list
    )  # best first
    penalties: dict[_Model, tuple[bool, bool] | None] = field(default_factory=dict)  # None: unsuitable


class Machines:
    def __init__(self) -> None:
        self.hosts: dict[str, Host] = {}
        self.capacity: Counter[str] = Counter()
        self.freed: dict[Host, None] = {}  # those that have gained room; the reader clears it
        self.version = 0  # rises when a machine comes, goes or changes
        self._free: Counter[str] = Counter()
        self._largest: Totals | None = None
        self._models: dict[Hashable, _Model] = {}
        self._model_of: dict[Host, _Model] = {}
        self._states: dict[Hashable, _State] = {}  # oldest first
        self._state_of: dict[Host, _State] = {}
        self._states_made = 0
        self._stale: dict[Host, None] = {}
        self._rankings: OrderedDict[Hashable, _Ranking] = OrderedDict()
        self._fragments = Fragments()

    def put(self, host: Host) -> None:
        labels = frozenset(host.envhard.items()), frozenset(host.envsoft.items()), "slave" in host.roles
        key = labels, host.switchable, host.productid, tuple(host.pool.resources)
        if host in self._model_of:
            if self._model_of[host].key == key:
                return
            self.remove(host)
        if key not in self._models:
            self._models[key] = _Model(key, replace(host, pool=Pool(host.pool.resources)))
        self._model_of[host] = self._models[key]
        self.hosts[host.ip] = host
        self._count(self._models[key], +1)
        self.touch(host, freed=True)

    def remove(self, host: Host) -> None:
        del self.hosts[host.ip]
        self._count(self._model_of.pop(host), -1)
        self._leave_state(host)
        self._stale.pop(host, None)
        self.freed.pop(host, None)

    def touch(self, host: Host, freed: bool) -> None:
        self._stale[host] = None
        if freed:
            self.freed[host] = None

    def expect(self, job: Job) -> None:
        """Learn what is asked for here."""
        for part in job.parts:
            if any(kind == "GPU" for kind, _, _ in part.resources) and self._fragments.see(
                ask_of(part.resources)
            ):
                self._rankings.clear()

    def free_in_all(self) -> Counter[str]:
        self._refresh()
        return self._free

    def free_on(self, host: Host) -> Totals:
        self._refresh()
        return self._state_of[host].totals

    def largest(self) -> Totals:
        """Of each kind, the most that one machine has free."""
        self._refresh()
        if self._largest is None:
            states = self._states.values()
            self._largest = {k: max((s.totals.get(k, 0) for s in states), default=0) for k in self.capacity}
        return self._largest

    def could_hold(self, job: Job) -> bool:
        """Whether each part would fit if nothing ran."""
        for part in job.parts:
            if _names_machines(part):
                named = filter(None, [self.hosts.get(part.ip)] if part.ip else self.hosts.values())
                kinds = [(host, self._model_of[host].empty, 1) for host in named]
            else:
                kinds = [(model.empty, model.empty, model.count) for model in self._models.values()]
            rooms = (
                n * room_for(part.resources, free(empty))
                for h, empty, n in kinds
                if may_take(h, job.group, part)
            )
            if sum(rooms) < part.count:
                return False
        return True

    def has_room(self, job: Job) -> bool:
        if not _indexed(job):
            return first_fit(job, self.hosts) is not None
        return bool(self._choose(job, free))

    def fit(self, job: Job, view: View = free) -> list[Spot] | None:
        """The best spots for all its tasks, or None."""
        if not _indexed(job):
            return first_fit(job, self.hosts, view)
        part = job.parts[0]
        return fill(part, part.count, self._choose(job, view), Draft(view)) or None

    def _choose(self, job: Job, view: View) -> list[Host]:
        """Enough of the best machines, or none."""
        part, chosen, found = job.parts[0], [], 0
        for host in self._best_first(job.group, part):
            if tasks := room_for(part.resources, view(host)):
                chosen.append(host)
                found += tasks
                if found >= part.count:
                    return chosen
        return []

    def _best_first(self, group: str, part: ParsedDemand) -> Iterator[Host]:
        self._refresh()
        ranking = self._rankings.pop(part.task, None)
        if not ranking and any(millionths(n) > self.largest().get(kind, 0) for kind, _, n in part.resources):
            return
        if not ranking:
            ranking = _Ranking(ask_of(part.resources))
            if len(self._rankings) >= RANKINGS:
                self._rankings.popitem(last=False)
        self._rankings[part.task] = ranking
        self._rank_new_states(ranking, group, part)
        entries, at = ranking.entries, 0
        while at < len(entries):
            if hosts := entries[at][-1].hosts:
                yield from hosts
                at += 1
            else:
                del entries[at]

    def _rank_new_states(self, ranking: _Ranking, group: str, part: ParsedDemand) -> None:
        ask, entries = ranking.ask, ranking.entries
        if len(entries) > 2 * len(self._states):
            entries[:] = [entry for entry in entries if entry[-1].hosts]
            ranking.penalties.clear()
        for state in takewhile(lambda state: state.number > ranking.seen, reversed(self._states.values())):
            cpu, mem, cards = state.totals.get("CPU", 0), state.totals.get("MEM", 0), state.cards
            if cpu < ask.cpu or mem < ask.mem or len(cards) < ask.cards:
                continue
            if state.model not in ranking.penalties:
                host = state.model.empty
                penalty = lacks_envsoft(host, part), host.productid is not None  # rented ones should drain
                ranking.penalties[state.model] = penalty if may_take(host, group, part) else None
            if (penalties := ranking.penalties[state.model]) and (
                not ask.cards or cards[-ask.cards] >= ask.share
            ):
                loss = self._fragments.loss(cpu, mem, cards, ask) if cards else 0
                insort(entries, (*penalties, loss, sum(cards), cpu, mem, state.number, state))
        ranking.seen = self._states_made

    def _refresh(self) -> None:
        for host in self._stale:
            self._leave_state(host)
            model = self._model_of[host]
            amounts = {
                kind: tuple(sorted([n for n in ids.values() if n > 0])) for kind, ids in free(host).items()
            }
            key = model, *amounts.items()
            if not (state := self._states.get(key)):
                self._states_made += 1
                totals = {kind: sum(each) for kind, each in amounts.items()}
                state = self._states[key] = _State(
                    key, self._states_made, model, totals, _cards(amounts.get("GPU", ()))
                )
            state.hosts[host] = None
            self._state_of[host] = state
            for kind, amount in state.totals.items():
                self._free[kind] += amount
        self._stale.clear()

    def _leave_state(self, host: Host) -> None:
        self._largest = None
        if state := self._state_of.pop(host, None):
            del state.hosts[host]
            for kind, amount in state.totals.items():
                self._free[kind] -= amount
            if not state.hosts:
                del self._states[state.key]

    def _count(self, model: _Model, sign: int) -> None:
        self.version += 1
        model.count += sign
        for kind, ids in free(model.empty).items():
            self.capacity[kind] += sign * sum(ids.values())
        if not model.count:
            del self._models[model.key]


def _cards(amounts: Cards) -> Cards:
    """An id that was declared with more than 1 counts as several cards."""
    if not amounts or amounts[-1] <= WHOLE:
        return amounts
    whole = min(sum(amount // WHOLE for amount in amounts), limits.TASK_RESOURCES)
    return (*sorted(amount % WHOLE for amount in amounts if amount % WHOLE), *[WHOLE] * whole)


def _names_machines(part: ParsedDemand) -> bool:
    return bool(part.ip or part.not_on or part.only_on)


def _indexed(job: Job) -> bool:
    """A state does not tell names or ids, nor whether unlike requests fit together."""
    if len(job.parts) != 1 or _names_machines(job.parts[0]):
        return False
    request = set(job.parts[0].resources)
    return len(request) == len({kind for kind, id_, _ in request if id_ == ANY})
