"""One round of scheduling in one group: start the first in line while it fits, then backfill around it."""

from collections import OrderedDict
from collections.abc import Hashable
from heapq import heapify, heappop, heappush
from itertools import islice

from gridden_algorithms.base import Algorithm, Job, Spot
from gridden_algorithms.lachesis.forecast import Forecast
from gridden_algorithms.lachesis.holds import Endings, Holds
from gridden_algorithms.lachesis.line import FLOOD, Lane, Line
from gridden_algorithms.lachesis.machines import Machines
from gridden_algorithms.lachesis.sleepers import Sleepers
from gridden_algorithms.reservation import around, use_spare

BATCH = 128  # lanes that are weighed against each other for backfilling
RETRIES = 32  # a round gives up on the lanes that are held back once so many have stayed so


class Group:
    """Each lane is in one of three places: `_untried`, `_held_back` or `_sleepers`."""

    def __init__(self, cluster: Algorithm) -> None:
        self.machines, self._forecast = Machines(), Forecast()
        self.line = Line(self.machines, self._forecast)
        self.endings = Endings(self.line)
        self.holds = Holds(self.line, self.machines, self._forecast, self.endings)
        self.changed_at = 0.0
        self._cluster = cluster
        self._untried: dict[Lane, None] = {}
        self._held_back: OrderedDict[Lane, None] = OrderedDict()  # by a reservation; longest untried first
        self._sleepers = Sleepers(self.machines)
        self._no_room: set[Hashable] = set()  # shapes, in this round
        self._changed = False
        self._next_look = 0.0
        self._machines_version = 0

    def enqueue(self, job: Job) -> None:
        self.machines.expect(job)
        if lane := self.line.add(job, self._cluster.now):
            self._untried[lane] = None
        self._changed = True

    def dequeue(self, job: Job) -> None:
        lane = self.line.remove(job, self._cluster.now)
        if not lane.tickets:
            self._take_out(lane)
        self._changed = True

    def task_started(self, job: Job, spot: Spot) -> None:
        if job not in self.endings.tickets:  # placed by an earlier algorithm
            ticket = self.line.ticket(job, self._cluster.now)
            ticket.owner.known_since = min(ticket.owner.known_since or job.started, job.started)
            self.endings.add(ticket)
        self.line.count_task(self.endings.tickets[job].owner, spot, +1)
        self.holds.changed = True

    def task_ended(self, job: Job, spot: Spot) -> None:
        ticket = self.endings.tickets[job]
        self.line.count_task(ticket.owner, spot, -1)
        self._changed = self.holds.changed = True
        if not job.tasks:
            runtime, size = self._cluster.now - job.started, self.line.size(job.need)
            self.endings.remove(job)
            self._forecast.learn(ticket.kin, size, runtime)
            ticket.owner.consumed += size * runtime
            ticket.owner.runs += 1

    def apply(self) -> None:
        now = self._cluster.now
        if self._machines_version != self.machines.version:
            self._machines_version, self._changed = self.machines.version, True
            self.line.machines_changed()
        if self._changed or self.machines.freed:
            self.changed_at = now
        elif not self._held_back or now < self._next_look:
            return
        self._no_room.clear()
        self._backfill(self._start_the_first(now), now)
        self.line.end_round()
        self.machines.freed.clear()
        # Time alone can let a job past a reservation, but the longer it is quiet the less a second matters.
        self._changed, self._next_look = False, now + max(1, (now - self.changed_at) / 4)

    def _start_the_first(self, now: float) -> Lane | None:
        """Returns the lane that is first and must wait."""
        while lane := self.line.first(now):
            if self._may_fit(lane) and (spots := self.machines.fit(lane.head.job)) is not None:
                lane.owner.last_turn = now
                self._start(lane, spots)
                continue
            self._no_room.add(lane.shape)
            if self.machines.could_hold(lane.head.job):
                return lane
            self.line.shelve(lane)
        return None

    def _backfill(self, first: Lane | None, now: float) -> None:
        no_room: list[Lane] = []
        held_back: list[Lane] = []
        while lanes := self._candidates(RETRIES - len(held_back)):
            fair = self.line.fair_share()
            heap = []
            for lane in lanes:
                if self._may_fit(lane):
                    heap.append((self._cost(lane, fair), lane))
                else:
                    no_room.append(lane)
            heapify(heap)
            while heap:
                _, lane = heappop(heap)
                if not (self._may_fit(lane) and self.machines.has_room(lane.head.job)):
                    self._no_room.add(lane.shape)
                    no_room.append(lane)
                elif not self._start_around(lane, first, now):
                    held_back.append(lane)
                elif lane.tickets:
                    heappush(heap, (self._cost(lane, fair), lane))
        self._held_back.update(dict.fromkeys(held_back))
        for lane in no_room:
            self._sleepers.add(lane)
            if lane is not first and not self.machines.could_hold(lane.head.job):
                self.line.shelve(lane)

    def _candidates(self, retries: int) -> list[Lane]:
        lanes = [*self._untried, *islice(self._held_back, max(0, retries))]
        for lane in lanes:
            self._take_out(lane)
        self._untried = {}  # an emptied dict is slow to look through
        return lanes + self._sleepers.wake(self.machines.freed, BATCH)

    def _start_around(self, lane: Lane, first: Lane | None, now: float) -> bool:
        binding = self.holds.binding(lane.head, first, now) if first else []
        if (spots := self.machines.fit(lane.head.job, around(binding))) is None:
            return False
        use_spare(binding, spots)
        self._start(lane, spots)
        return True

    def _cost(self, lane: Lane, fair: float) -> tuple[int, bool, float, int]:
        """The least work first, weighed by what its owner holds already."""
        job, share = lane.head.job, self.line.share(lane.owner)
        work = self.line.guess(lane.head).typical * self.line.size(lane.need)
        return job.nice, share > fair and lane.owner.waiting > FLOOD, work * (1 + 10 * share), job.number

    def _may_fit(self, lane: Lane) -> bool:
        free = self.machines.free_in_all()
        for kind, amount in lane.need.items():
            if amount > free[kind]:
                return False
        return not self._no_room or lane.shape not in self._no_room

    def _start(self, lane: Lane, spots: list[Spot]) -> None:
        self.endings.add(lane.head)
        self._cluster.start(lane.head.job, spots)

    def _take_out(self, lane: Lane) -> None:
        self._untried.pop(lane, None)
        self._held_back.pop(lane, None)
        self._sleepers.discard(lane)
