"""An array of which each task runs when the same task of other arrays has succeeded."""

from collections import deque
from collections.abc import Iterator
from itertools import islice

from gridden_core import indexes
from gridden_core.jobs import job_id
from gridden_master.model import jobs, queues
from gridden_master.model.kinds.array import Array
from gridden_master.model.records import Stop
from gridden_master.model.state import Job, State


class ChainedArray(Array):
    """A task whose predecessor has failed waits on, since that may be retried, until nothing else can happen."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        spec = job.spec
        self.chained_to = frozenset(spec.after_each).difference(spec.after, spec.after_any)
        self._sweep: Iterator[int] = iter(())
        self._news: deque[int] = deque()

    def list_ready(self, state: State) -> None:
        for task in self.job.tasks.values():
            queues.review_task(state, task)
        self._sweep, self._news = indexes.walk(self.job.ranges), deque()

    def first_taken(self, index: int) -> None:
        """They are taken in any order, so the cursor stays."""

    def predecessor_succeeded(self, state: State, index: int) -> None:
        if self.job.listed and indexes.contains(self.job.ranges, index):
            self._news.append(index)
            state.agenda.add(self.job)

    def unblocked(self, state: State, among: list[int]) -> list[int]:
        for number in self.job.blockers:
            records = state.archive.records(number, among) if among else {}
            among = [index for index, record in records.items() if record.state == "success"]
        return among

    def review(self, state: State) -> bool:
        job = self.job
        if not (job.listed and job.unstarted):
            return False
        some = [self._news.popleft() for _ in range(min(len(self._news), state.slice_size))]
        some += islice(self._sweep, state.slice_size - len(some))
        for index, its_state in (
            queues.states(state, job, self.unblocked(state, some)).items() if some else ()
        ):
            if its_state == "waiting" and index not in job.tasks:
                queues.add(state, job, index)
        if len(some) == state.slice_size:
            return True
        if not (job.tasks or self.fullest_queue(state)) and job.blockers.isdisjoint(state.jobs):
            names = ", ".join(map(job_id, sorted(job.blockers)))
            jobs.stop(
                state,
                job,
                Stop("dependency", f"the rest were to run after tasks of {names} that did not succeed"),
            )
        return False
