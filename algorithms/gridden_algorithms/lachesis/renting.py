"""Rents machines when the waiting that they save, a second of one job for one of cost, exceeds their rent."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Hashable
from heapq import heapify, heappop, heappush
from itertools import islice
from typing import NamedTuple

from gridden_algorithms.base import Algorithm, Job
from gridden_algorithms.calls import ParsedDemand
from gridden_algorithms.fitting import Draft, free, suitable
from gridden_algorithms.lachesis.group import Group
from gridden_core.placement import mismatch
from gridden_core.protocol import Host, Product
from gridden_core.resources import Pool, add, room_for, with_ids

LOOKAHEAD = 1000  # waiting jobs
NOTICE_S = 2  # an idle machine is kept until so shortly before its next unit of rent


class _Wait(NamedTuple):
    tasks: int
    length: float


class Renter:
    def __init__(self, cluster: Algorithm) -> None:
        self._cluster = cluster
        self._ordered: dict[str, deque[float]] = {}  # by product, when each machine still to come was bought
        self._bought: dict[Host, float] = {}
        self._sample: dict[str, Host] = {}  # by product: only a machine that has come shows its envhard
        self._weighed: dict[str, dict[Hashable, float]] = {}  # by group and kind of task: when last

    def notice(self, host: Host) -> None:
        if host.ip not in self._cluster.hosts:
            self._bought.pop(host, None)
        elif host.productid and host.workable and host not in self._bought:
            ordered = self._ordered.get(host.productid)
            self._bought[host] = ordered.popleft() if ordered else self._cluster.now
            self._sample[host.productid] = host

    def apply(self, name: str, group: Group) -> None:
        now = self._cluster.now
        products = [product for product in self._cluster.products.values() if product.group == name]
        alike: dict[Hashable, list[tuple[Job, ParsedDemand]]] = {}
        for job in islice(group.line.lane_of, LOOKAHEAD if products else 0):
            for part in job.parts:
                alike.setdefault(part.task, []).append((job, part))
        weighed = {task: self._weighed.get(name, {}).get(task, -math.inf) for task in alike}
        for task, parts in alike.items():
            # Weighing is dear, so it is done less often for a queue that is long or has waited long.
            if now >= weighed[task] + max(len(parts) // 50, (now - parts[0][0].submitted) / 16):
                weighed[task] = now
                self._buy_for(parts, products, group)
        self._weighed[name] = weighed
        if not any(self._ordered.get(product.id) for product in products):  # a gang may be gathering machines
            self._release_idle(group)

    def _buy_for(self, parts: list[tuple[Job, ParsedDemand]], products: list[Product], group: Group) -> None:
        job, part = parts[0]
        rooms = [(product, tasks) for product in products if (tasks := self._room(product, job, part))]
        if not rooms:
            return
        now, openings = self._cluster.now, self._openings(job, part, group)
        for product, tasks in rooms:
            for bought in self._ordered.get(product.id, ()):
                openings += [max(0, bought + product.startingtime - now)] * tasks
        # Where nothing is known of the jobs that wait, they should last as long as those that they wait for.
        usual = sum(openings) / len(openings) if openings else 0
        waits = []
        for job, part in parts:
            guess = group.line.guess(group.line.lane_of[job].tickets[job])
            told = job.limit < math.inf and guess.hopeful == guess.longest
            length = guess.longest if told else guess.typical if guess.longest < math.inf else usual
            waits.append(_Wait(part.count, length))
        offers = [(*_best_count(waits, openings, product, tasks), product) for product, tasks in rooms]
        _, count, product = min(offers, key=lambda offer: offer[:2])
        for _ in range(count):
            self._ordered.setdefault(product.id, deque()).append(now)
            self._cluster.order("buy", productid=product.id)

    def _room(self, product: Product, job: Job, part: ParsedDemand) -> int:
        sample = self._sample.get(product.id)
        if part.ip or (sample and mismatch(sample, job.group, part)):
            return 0
        return min(LOOKAHEAD, room_for(part.resources, Pool(with_ids(product.resources)).free))

    def _openings(self, job: Job, part: ParsedDemand, group: Group) -> list[float]:
        """In how many seconds there will be room for each further task, on the machines that there are."""
        now, future = self._cluster.now, Draft()
        hosts = suitable(job, part, group.machines.hosts)
        rooms = {host: min(LOOKAHEAD, room_for(part.resources, free(host))) for host in hosts}
        openings = [0.0] * sum(rooms.values())
        for end, running in group.endings.in_order(now):
            for host, resources in running.tasks.values():
                if host in rooms:
                    add(future[host], resources, 1)
                    before, rooms[host] = rooms[host], min(LOOKAHEAD, room_for(part.resources, future[host]))
                    openings += [end - now] * (rooms[host] - before)
        return openings

    def _release_idle(self, group: Group) -> None:
        now = self._cluster.now
        for host, bought in list(self._bought.items()):
            product = self._cluster.products.get(host.productid or "")
            if not product or host.ip not in group.machines.hosts:
                continue
            paid_left = -(now + product.shutdowntime - bought) % product.unit
            if paid_left > NOTICE_S or any(
                host is h for job in group.endings.tickets for h, _ in job.tasks.values()
            ):
                continue
            if not ((first := group.line.first(now)) and group.holds.claims(host, first, now)):
                self._cluster.order("release", ip=host.ip)
                self._cluster.forget(host.ip)


def _best_count(waits: list[_Wait], openings: list[float], product: Product, tasks: int) -> tuple[float, int]:
    """The least loss that renting this product can give, and how many machines give it."""
    widest = max(wait.tasks for wait in waits)
    most = math.ceil(sum(wait.tasks for wait in waits) / tasks)

    def loss(count: int) -> tuple[float, int]:
        return _loss(waits, openings, product, tasks, count), count

    # One more machine may be of no use to a gang, so they are counted in gangs' worths, from two starts.
    step, missing = math.ceil(widest / tasks), max(0, math.ceil((widest - len(openings)) / tasks))
    best = loss(0)
    for start in {missing, max(missing, math.ceil((widest - openings.count(0)) / tasks))}:
        counts = range(start, most + step, step)
        at = bisect_left(counts, True, key=lambda count: loss(count + step) >= loss(count))
        best = min(best, loss(counts[min(at, len(counts) - 1)]))
    return best


def _loss(waits: list[_Wait], openings: list[float], product: Product, tasks: int, count: int) -> float:
    """The waits and the rent, if the jobs start in order on the machines that there are and `count` more."""
    slots = [(time, -1) for time in openings]
    slots += [(product.startingtime, machine) for machine in range(count) for _ in range(tasks)]
    heapify(slots)
    waited, busy_until = 0.0, [product.startingtime] * count
    for wait in waits:
        if wait.tasks > len(slots):
            return math.inf
        taken = [heappop(slots) for _ in range(wait.tasks)]
        start = taken[-1][0]
        waited += start
        for _, machine in taken:
            heappush(slots, (start + wait.length, machine))
            if machine >= 0:
                busy_until[machine] = max(busy_until[machine], start + wait.length)
    units = sum(max(1, math.ceil((time + product.shutdowntime) / product.unit)) for time in busy_until)
    return waited + units * product.cost
