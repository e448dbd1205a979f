"""Textbook EASY backfilling: first come, first served, but a job may go ahead if it does not delay the first.

It trusts time limits alone, so behind a job that has none it backfills only into what the first can spare.
"""

import math
from collections import Counter, deque
from operator import attrgetter, itemgetter

from gridden_algorithms.base import Algorithm, Job
from gridden_algorithms.fitting import first_fit
from gridden_algorithms.reservation import Reservation, around, reserve, use_spare


class Easy(Algorithm):
    def apply(self) -> None:
        queues: dict[str, list[Job]] = {}
        for job in sorted(self.waiting.values(), key=attrgetter("nice")):
            queues.setdefault(job.group, []).append(job)
        for queue in queues.values():
            self._serve(queue)

    def _serve(self, queue: list[Job]) -> None:
        free = self._free()
        blocked: deque[Job] = deque()  # the first of these that can ever run has the reservation
        first: Reservation | None = None
        no_room: set[object] = set()  # a job like these need not be tried again in this round
        for job in queue:
            if any(amount > free[kind] for kind, amount in job.need.items()):
                blocked.append(job)
                continue
            while blocked and not first:
                first = self._reserve(blocked.popleft())
            outlasts = [first] if first and not self.now + job.limit <= first.time < math.inf else []
            if (kind_of_job := (job.shape, bool(outlasts))) in no_room:
                continue
            if (spots := first_fit(job, self.hosts, around(outlasts))) is None:
                no_room.add(kind_of_job)
                blocked.append(job)
            else:
                use_spare(outlasts, spots)
                self.start(job, spots)
                free.subtract(job.need)

    def _free(self) -> Counter[str]:
        free: Counter[str] = Counter()
        for host in self.hosts.values():
            for kind, ids in host.pool.free.items():
                free[kind] += sum([amount for amount in ids.values() if amount > 0])
        return free

    def _reserve(self, job: Job) -> Reservation | None:
        endings = [
            (max(self.now, each.started + each.limit), each)
            for each in self.running.values()
            if not each.endless
        ]
        return reserve(job, self.hosts, sorted(endings, key=itemgetter(0)))


def main() -> None:
    Easy().serve()


if __name__ == "__main__":
    main()
