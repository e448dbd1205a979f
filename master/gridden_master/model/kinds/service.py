"""Copies that are placed one by one, and start again after any end until the job is stopped."""

from gridden_master.model import allocations, streaming
from gridden_master.model.kinds.base import Kind
from gridden_master.model.records import Outcome
from gridden_master.model.state import Allocation, State, Task

STEADY_S = 60  # a copy that ran this long starts again without delay
LONGEST_REST_S = 60


class Service(Kind):
    endless = True
    independent = False

    def feed(self, state: State, allocation: Allocation) -> None:
        streaming.run_one(state, allocation)
        allocations.close(state, allocation)

    def replaceable(self, task: Task) -> bool:
        return True

    def pausable(self, task: Task) -> bool:
        return False

    def judge(self, state: State, task: Task, outcome: Outcome, duration_s: float) -> str:
        if self.job.status.stop:
            return "stopped"
        task.failures = 0 if duration_s >= STEADY_S else task.failures + 1
        task.rest_until = state.now + min(0.25 * 2 ** min(task.failures, 10), LONGEST_REST_S)
        state.agenda.add_at(task.rest_until, task)
        return "waiting"
