"""The earliest time at which a job can start, and what other jobs may use without delaying it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from operator import itemgetter

from gridden_algorithms.base import Job, Spot
from gridden_algorithms.fitting import Draft, View, fill, first_fit, free, suitable
from gridden_core.protocol import Host
from gridden_core.resources import Amounts, add, room_for

Ending = tuple[float, Job]  # a running job, and when it is expected to end


@dataclass(slots=True)
class Reservation:
    job: Job
    time: float
    spare: dict[Host, Amounts]  # what each of its machines will have left once the job has started
    blockers: list[Ending]  # the jobs that it waits for


def around(reservations: Sequence[Reservation], view: View = free) -> View:
    """What a job may use if it will still be running when these reservations begin."""

    def narrowed(host: Host) -> Amounts:
        amounts = view(host)
        for reservation in reservations:
            if spare := reservation.spare.get(host):
                amounts = {
                    kind: {id_: min(amount, spare[kind].get(id_, 0)) for id_, amount in ids.items()}
                    for kind, ids in amounts.items()
                    if kind in spare
                }
        return amounts

    return narrowed if reservations else view


def use_spare(reservations: Iterable[Reservation], spots: Sequence[Spot]) -> None:
    for reservation in reservations:
        for host, resources in spots:
            if host in reservation.spare:
                add(reservation.spare[host], resources, -1)


def reserve(
    job: Job, hosts: dict[str, Host], endings: Iterable[Ending], earlier: Sequence[Reservation] = ()
) -> Reservation | None:
    """Let running jobs end on paper, in the order given, until this one fits. None if it never does."""
    future = Draft()
    view = around(earlier, future.peek)
    # For each part, how many of its tasks each machine has room for, and how many are still short of room.
    rooms = [{host: room_for(p.resources, view(host)) for host in suitable(job, p, hosts)} for p in job.parts]
    short = [part.count - sum(each.values()) for part, each in zip(job.parts, rooms, strict=True)]
    wanted = {host for each in rooms for host in each}
    ended: list[Ending] = []
    for time, together in chain(
        [(-math.inf, iter(()))], groupby(endings, key=itemgetter(0))
    ):  # it may fit already
        touched: dict[Host, None] = {}
        for ending in together:
            if theirs := [spot for spot in ending[1].tasks.values() if spot[0] in wanted]:
                ended.append(ending)
            for host, resources in theirs:
                add(future[host], resources, 1)
                touched[host] = None
        for host in touched:
            for at, each in enumerate(rooms):
                if host in each:
                    before, each[host] = each[host], room_for(job.parts[at].resources, view(host))
                    short[at] -= each[host] - before
        if (touched or not ended) and max(short) <= 0 and (spots := _spots(job, hosts, list(future), view)):
            spare = {host: future[host] for host, _ in spots}
            blockers = [each for each in ended if any(host in spare for host, _ in each[1].tasks.values())]
            reservation = Reservation(job, time, spare, blockers)
            use_spare([reservation], spots)
            return reservation
    return None


def _spots(job: Job, hosts: dict[str, Host], emptied: list[Host], view: View) -> list[Spot] | None:
    """Where the job will go: if it can, where others run now, so that it holds back little that is free."""
    if len(job.parts) > 1:
        return first_fit(job, hosts, view)
    part = job.parts[0]
    spots = fill(part, part.count, emptied, Draft(lambda host: _less(view(host), free(host))))
    if len(spots) < part.count:
        rest = Draft(view)
        for host, resources in spots:
            add(rest[host], resources, -1)
        spots += fill(part, part.count - len(spots), [*emptied, *suitable(job, part, hosts)], rest)
    return spots if len(spots) == part.count else None


def _less(amounts: Amounts, other: Amounts) -> Amounts:
    return {
        kind: {id_: amount - max(0, other[kind].get(id_, 0)) for id_, amount in ids.items()}
        for kind, ids in amounts.items()
    }
