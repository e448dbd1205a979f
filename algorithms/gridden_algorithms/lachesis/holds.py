"""A group's reservations: who has one, and who may borrow what they hold back."""

import math
from bisect import bisect_left, insort
from collections.abc import Iterator
from dataclasses import dataclass

from gridden_algorithms.base import Job
from gridden_algorithms.lachesis.forecast import Forecast
from gridden_algorithms.lachesis.line import Lane, Line, Ticket
from gridden_algorithms.lachesis.machines import Machines
from gridden_algorithms.reservation import Ending, Reservation, reserve
from gridden_core.protocol import Host

TRUST = 0.25  # in a borrower's past rather than its limit, when the reserved job falls due
GRACE = 4  # time scales after that, no trust is left
MOST = 4  # reservations in a group
CANDIDATES = 16  # lanes that are considered for them

# A plan for a small group is made anew at each change. For a large one it stands for a while.
SMALL = 256  # machines and running jobs
PLANNED_PER_SECOND = 5000


class Endings:
    """The running jobs, by when they should end: at their limit, or else by a guess."""

    def __init__(self, line: Line) -> None:
        self.tickets: dict[Job, Ticket] = {}
        self._line = line
        self._sorted: list[tuple[float, int, Job]] = []
        self._entry_of: dict[Job, tuple[float, int, Job]] = {}
        self._unsorted: dict[Job, None] = {}  # many end before anyone asks

    def add(self, ticket: Ticket) -> None:
        self.tickets[ticket.job] = ticket
        if not ticket.job.endless:
            self._unsorted[ticket.job] = None

    def remove(self, job: Job) -> None:
        del self.tickets[job]
        self._unsorted.pop(job, None)
        if entry := self._entry_of.pop(job, None):
            del self._sorted[bisect_left(self._sorted, entry)]

    def in_order(self, now: float) -> Iterator[Ending]:
        late = self._sorted[: bisect_left(self._sorted, (now,))]
        del self._sorted[: len(late)]
        for job in [*self._unsorted, *(entry[2] for entry in late)]:
            end = max(now, job.started + job.limit)
            if end == math.inf:
                end = job.started + self._line.guess(self.tickets[job]).typical
                if end <= now:  # a job that has outlived its guess may well run as long again
                    end = now + (now - job.started)
            entry = self._entry_of[job] = end, job.number, job
            insort(self._sorted, entry)
        self._unsorted.clear()
        return ((end, job) for end, _, job in self._sorted)


@dataclass(slots=True)
class _Hold:
    reservation: Reservation
    trust: float
    horizon: float  # a job that ends by then may borrow
    open_ended: bool  # it waits for a job that has no time limit
    chosen: float  # when its machines were


class Holds:
    def __init__(self, line: Line, machines: Machines, forecast: Forecast, endings: Endings) -> None:
        self._line, self._machines, self._forecast, self._endings = line, machines, forecast, endings
        self._holds: dict[Job, _Hold] = {}
        self._planned_for: tuple[Job, int] | None = None
        self._planned_at = -math.inf
        self.changed = False  # tasks have started or ended since

    def binding(self, ticket: Ticket, first: Lane, now: float) -> list[Reservation]:
        """The reservations that this job would outlast."""
        binding = []
        for job, hold in self._current(first, now).items():
            if job is ticket.job:
                break  # its own, and those that came later, give way to it
            if job in self._line.lane_of:
                trust = hold.trust if ticket.job.nice <= job.nice else 0
                if ticket.job.endless or now + self._line.guess(ticket).length(trust) > hold.horizon:
                    binding.append(hold.reservation)
        return binding

    def claims(self, host: Host, first: Lane, now: float) -> bool:
        return any(host in hold.reservation.spare for hold in self._current(first, now).values())

    def _current(self, first: Lane, now: float) -> dict[Job, _Hold]:
        age, work = now - self._planned_at, len(self._endings.tickets) + len(self._machines.hosts)
        stale = (self.changed or age > 0) and age >= (work - SMALL) / PLANNED_PER_SECOND
        subject = first.head.job, self._machines.version
        if stale or subject != self._planned_for:
            self._holds = self._plan(first, now)
            self._planned_for, self._planned_at, self.changed = subject, now, False
        return self._holds

    def _plan(self, first: Lane, now: float) -> dict[Job, _Hold]:
        """One for the first in line. If its wait has no sure end, overdue jobs get theirs around it."""
        holds: dict[Job, _Hold] = {}
        if hold := self._hold(first, [], now):
            holds[first.head.job] = hold
        if not hold or hold.open_ended:
            tried = {first.shape}
            for lane in self._line.overdue(now, CANDIDATES):
                if lane.shape not in tried and len(holds) < MOST:
                    tried.add(lane.shape)
                    if hold := self._hold(lane, [each.reservation for each in holds.values()], now):
                        holds[lane.head.job] = hold
        return holds

    def _hold(self, lane: Lane, earlier: list[Reservation], now: float) -> _Hold | None:
        job, due, scale = lane.head.job, lane.rank[1], self._forecast.scale
        hosts, chosen, reservation = self._machines.hosts, now, None
        # Guesses shift, so a late job keeps its machines, or it might chase from one to the next for ever.
        # It chooses again each time that its wait has doubled, in case they never come free.
        before = self._holds.get(job)
        if before and before.open_ended and due <= now < 2 * before.chosen - job.submitted:
            kept = {host.ip: host for host in before.reservation.spare if host.ip in hosts}
            if reservation := reserve(job, kept, self._endings.in_order(now), earlier):
                chosen = before.chosen
        if not (reservation := reservation or reserve(job, hosts, self._endings.in_order(now), earlier)):
            return None
        guessed = {job for _, job in reservation.blockers if job.limit == math.inf}
        # Borrowers that overrun must not make room for further borrowers without end.
        firm = due + GRACE * scale
        ends = (end for end, job in reservation.blockers if job not in guessed or job.started <= firm)
        trust = min(1, max(0, TRUST * (firm - now) / (GRACE * scale)))
        return _Hold(reservation, trust, max(ends, default=now), bool(guessed), chosen)
