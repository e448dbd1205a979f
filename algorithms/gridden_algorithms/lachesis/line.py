"""Who is first in a group: by nice, then by fair share, then by when each job is due."""

import math
from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from heapq import merge
from operator import attrgetter

from gridden_algorithms.base import Job, Spot, Totals
from gridden_algorithms.lachesis.forecast import Forecast, Guess, Kin, kin, limit_class
from gridden_algorithms.lachesis.machines import Machines
from gridden_core.resources import millionths

# These times are in units of the workload's own time scale.
PATIENCE = 7.5  # the longest that a job is passed over
HEAD_START = 0.75  # puts a tiny job ahead of older ones
FLOOD_TURN = 4  # how often an owner who floods the queue goes first by age

FLOOD = 32  # waiting jobs

Rank = tuple[int, float, int]  # nice, when due, order of arrival

_rank = attrgetter("rank")


@dataclass(slots=True, eq=False)
class Owner:
    lanes: list["Lane"] = field(default_factory=list)  # by rank
    waiting: int = 0
    running: int = 0  # tasks
    held: Totals = field(default_factory=dict)
    share: float = 0  # of the kind of which it holds most
    consumed: float = 0  # in seconds of the whole group
    last_turn: float = 0
    runs: int = 0
    known_since: float | None = None  # after a restart: the start of its oldest task that was still running

    @property
    def rank(self) -> Rank:
        return self.lanes[0].rank


@dataclass(slots=True, eq=False)
class Ticket:
    """What lachesis notes about a job."""

    job: Job
    owner: Owner
    kin: Kin
    consumed: float  # by its owner, when it arrived
    since: float  # when its wait began to count
    guess: Guess | None = None
    guessed_at: int = -1  # its owner's runs


@dataclass(slots=True, eq=False)
class Lane:
    """One owner's jobs that are alike. They start in order of arrival, so only the first is ever looked at."""

    key: Hashable
    shape: Hashable
    owner: Owner
    need: Totals
    tickets: OrderedDict[Job, Ticket] = field(default_factory=OrderedDict)
    head: Ticket = field(init=False)
    rank: Rank = field(init=False)


class Line:
    def __init__(self, machines: Machines, forecast: Forecast) -> None:
        self.lane_of: dict[Job, Lane] = {}
        self._machines, self._forecast = machines, forecast
        self._lanes: dict[Hashable, Lane] = {}
        self._shelved: dict[Lane, None] = {}
        self._owners: dict[str, Owner] = {}
        self._ranked: list[Owner] = []  # those that have a lane in line
        self._holders: dict[Owner, None] = {}  # those that have tasks running
        self._unweighed: dict[Owner, None] = {}
        self._had: dict[Owner, float] = {}  # the shares of those whose tasks have ended since the last round

    def ticket(self, job: Job, now: float) -> Ticket:
        owner = self._owners.get(job.owner) or self._owners.setdefault(job.owner, Owner(last_turn=now))
        return Ticket(job, owner, kin(job), owner.consumed, job.submitted)

    def add(self, job: Job, now: float) -> Lane | None:
        """Returns the job's lane if that is new."""
        ticket, shape = self.ticket(job, now), job.shape
        key = job.nice, job.owner, shape, limit_class(job.limit)
        lane = self._lanes.get(key) or self._lanes.setdefault(key, Lane(key, shape, ticket.owner, job.need))
        self.lane_of[job], lane.tickets[job] = lane, ticket
        ticket.owner.waiting += 1
        if len(lane.tickets) > 1:
            return None
        self._advance(lane, now)
        return lane

    def remove(self, job: Job, now: float) -> Lane:
        lane = self.lane_of.pop(job)
        lane.owner.waiting -= 1
        if lane.tickets.pop(job) is lane.head:
            self._step_out(lane)
            if lane.tickets:
                self._advance(lane, now)
            else:
                del self._lanes[lane.key]
        return lane

    def shelve(self, lane: Lane) -> None:
        """Take a lane that the machines cannot hold out of the line, so that it holds up nobody."""
        self._step_out(lane)
        self._shelved[lane] = None

    def machines_changed(self) -> None:
        self._unweighed.update(self._holders)
        for lane in list(self._shelved):
            if self._machines.could_hold(lane.head.job):
                del self._shelved[lane]
                self._step_in(lane)

    def count_task(self, owner: Owner, spot: Spot, sign: int) -> None:
        if sign < 0 and owner not in self._had:
            self._had[owner] = self.share(owner)
        for kind, _, amount in spot[1]:
            owner.held[kind] = owner.held.get(kind, 0) + sign * millionths(amount)
        owner.running += sign
        self._unweighed[owner] = self._holders[owner] = None
        if not owner.running:
            del self._holders[owner]

    def end_round(self) -> None:
        self._had.clear()

    def size(self, amounts: Totals) -> float:
        """The share of the group that these amounts take, of the kind of which they take most."""
        capacity = self._machines.capacity
        return max(
            [amount / max(amount, capacity[kind]) for kind, amount in amounts.items() if amount] or [1e-6]
        )

    def share(self, owner: Owner) -> float:
        if owner in self._unweighed:
            del self._unweighed[owner]
            owner.share = self.size(owner.held) if owner.running else 0
        return owner.share

    def guess(self, ticket: Ticket) -> Guess:
        if not ticket.guess or ticket.guessed_at != ticket.owner.runs:
            ticket.guess, ticket.guessed_at = (
                self._forecast.guess(ticket.kin, ticket.job.limit),
                ticket.owner.runs,
            )
        return ticket.guess

    def first(self, now: float) -> Lane | None:
        """The lane that is due first, unless its owner holds more than the others who wait and it is young."""
        if len(self._ranked) < 2:
            return self._ranked[0].lanes[0] if self._ranked else None
        nice, fair, passed = self._ranked[0].rank[0], self.fair_share(), []
        for owner in self._ranked:
            if owner.rank[0] != nice:
                break
            # A task that has just ended still counts, or a stream of tasks would replace itself for ever.
            if max(self.share(owner), self._had.get(owner, 0)) <= fair or self._senior(owner.lanes[0], now):
                return owner.lanes[0]
            passed.append(owner)
        return min(passed, key=lambda owner: (owner.share, self._had.get(owner, 0))).lanes[0]

    def fair_share(self) -> float:
        """The mean share of the owners who wait."""
        return (
            sum([self.share(owner) for owner in self._holders if owner.lanes]) / (len(self._ranked) or 1)
            + 1e-9
        )

    def overdue(self, now: float, most: int) -> Iterator[Lane]:
        """Of the first lanes, those that have run out of patience."""
        lanes = merge(*(owner.lanes[:most] for owner in self._ranked[:most]), key=_rank)
        return (lane for _, lane in zip(range(most), lanes, strict=False) if self._waited_enough(lane, now))

    def _senior(self, lane: Lane, now: float) -> bool:
        owner = lane.owner
        if owner.waiting > FLOOD and now - owner.last_turn <= FLOOD_TURN * self._forecast.scale:
            return False
        # What it had before a restart is not known, and is taken to be what it has now.
        unknown_s = max(owner.known_since - lane.head.job.submitted, 0) if owner.known_since else 0
        unknown = unknown_s * max(self.share(owner), self._had.get(owner, 0))
        return self._waited_enough(lane, now - (owner.consumed - lane.head.consumed) - unknown)

    def _waited_enough(self, lane: Lane, now: float) -> bool:
        return now - lane.head.since >= self._patience(lane)

    def _patience(self, lane: Lane) -> float:
        """Short and narrow jobs have little: a wait spoils them most, and starting them costs others least."""
        scale = self._forecast.scale
        bulk = 0.8 * math.sqrt(self.guess(lane.head).typical / scale) * self.size(lane.need) ** 0.2
        return float(PATIENCE * scale * bulk / (1 + bulk))

    def _advance(self, lane: Lane, now: float) -> None:
        lane.head = head = next(iter(lane.tickets.values()))
        if len(lane.tickets) > FLOOD:  # in a long lane, a job has waited mostly for its own kind
            head.since = now
        due = head.since + self._patience(lane) - HEAD_START * self._forecast.scale
        lane.rank = head.job.nice, due, head.job.number
        self._step_in(lane)

    def _step_in(self, lane: Lane) -> None:
        self._unrank(lane.owner)
        insort(lane.owner.lanes, lane, key=_rank)
        insort(self._ranked, lane.owner, key=_rank)

    def _step_out(self, lane: Lane) -> None:
        if lane in self._shelved:
            del self._shelved[lane]
            return
        owner = lane.owner
        self._unrank(owner)
        del owner.lanes[bisect_left(owner.lanes, lane.rank, key=_rank)]
        if owner.lanes:
            insort(self._ranked, owner, key=_rank)

    def _unrank(self, owner: Owner) -> None:
        if owner.lanes:
            del self._ranked[bisect_left(self._ranked, owner.rank, key=_rank)]
