"""Many independent tasks with one command. A task is in memory only from when it is taken until it ends."""

from gridden_master.model import queues
from gridden_master.model.kinds.base import Kind
from gridden_master.model.state import Job, State, Task


class Array(Kind):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._next = 0  # the index from which to list more

    def list_ready(self, state: State) -> None:
        for task in self.job.tasks.values():
            queues.review_task(state, task)
        queue = queues.own(self.job, 0)
        queue.unlisted, self._next = self.job.unstarted, 0
        state.agenda.add(queue)

    def list_more(self, state: State) -> None:
        job, queue = self.job, queues.own(self.job, 0)
        page = state.archive.unstarted(
            job.number, job.ranges, job.status.round, job.tally.cursor, self._next, state.slice_size
        )
        queue.entries.update([(job.number, index) for index in page])
        queue.unlisted, self._next = queue.unlisted - len(page), page[-1] + 1

    def first_taken(self, index: int) -> None:
        self.job.tally.cursor = max(self.job.tally.cursor, index + 1)

    def task_moved(self, state: State, task: Task) -> None:
        if state.chained and task.state == "success":
            for job in state.chained.get(self.job.number, ()):
                job.kind.predecessor_succeeded(state, task.index)

    def check_choice_of_tasks(self) -> None:
        pass

    def variables(self, state: State, task: Task) -> bytes:
        if upload := self.job.spec.upload:
            return b"GRIDDEN_ITEM=" + state.archive.line(self.job.facts.owner, upload.token, task.index)
        if numbering := self.job.facts.numbering:
            return b"GRIDDEN_TASK_NUMBER=%d" % numbering.number(self.job.number, task.index)
        return b""
