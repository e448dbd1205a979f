"""One run of a grid step: an array whose tasks are subjobs, with a queue for each machine that holds their data."""

from collections.abc import Iterator
from itertools import islice

from gridden_core import indexes, protocol
from gridden_core.grid import Subjob
from gridden_core.jobs import pack_env
from gridden_master.model import attempts, avoidance, changes, fit, holds, queues
from gridden_master.model.kinds.base import Kind
from gridden_master.model.properties import ANYWHERE, NO_NODE, Step
from gridden_master.model.records import ERROR, Outcome
from gridden_master.model.state import WHOLE_MACHINE, Job, Queue, State, Task


class GridStep(Kind):
    """Its subjobs are listed, given up or cancelled by a sweep over all of them, a slice at a time."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._sweep: Iterator[int] = indexes.walk(job.ranges)
        self._usable: dict[Queue, bool] = {}

    def step(self, state: State) -> Step | None:
        """None once its property has been removed, which stops the job."""
        grid = state.grids.get(self.job.facts.grid or "")
        return grid.steps[self.job.facts.step or ""] if grid and grid.record.job == self.job.number else None

    def _sweep_again(self, state: State) -> None:
        self._sweep, self._usable = indexes.walk(self.job.ranges), {}
        state.agenda.add(self.job)

    def list_ready(self, state: State) -> None:
        self._sweep_again(state)

    def unlist(self, state: State) -> None:
        super().unlist(state)
        self._sweep_again(state)

    def machine_changed(self, state: State, name: str) -> None:
        for queue in filter(None, map(self.job.queues.get, (name, *ANYWHERE))):
            if self._usable.pop(queue, True) and not self._is_usable(state, queue):
                self._sweep_again(state)

    def review(self, state: State) -> bool:
        job, step = self.job, self.step(state)
        if step is None or not (job.listed or job.status.stop):
            return False
        swept = list(islice(self._sweep, state.slice_size))
        for index in swept:
            task = job.tasks.get(index)
            if not (holds.is_ready(state, task) if task else step.subjobs[index - 1].state == "ready"):
                continue
            if job.status.stop:
                changes.set_subjob(state, step, index, Subjob("cancel", job=job.id, result="stopped"))
            elif any(self._is_usable(state, queue) for queue in self.queues_of(state, index)):
                queues.add(state, job, index)
            else:
                self._give_up(state, index)
        return len(swept) == state.slice_size

    def queues_of(self, state: State, index: int) -> list[Queue]:
        step = self.step(state)
        if (nodes := step.nodes(index) if step else ANYWHERE) == ANYWHERE:
            return [queues.own(self.job, "", avoid=queues.avoided_by(self.job, index))]
        return [queues.own(self.job, node, node=node) for node in nodes]

    def best_queues_of(self, state: State, index: int) -> list[Queue]:
        """Not those of the nodes that it or its step avoids, if another takes work."""
        every, failed_on = self.queues_of(state, index), queues.avoided_by(self.job, index)
        if not ((avoided := avoidance.avoided(state, self.job)) or failed_on):
            return every
        others = (it for it in every if it.node not in failed_on and (it.node, WHOLE_MACHINE) not in avoided)
        return [
            it for it in others if it.node in state.machines and state.machines[it.node].host.usable
        ] or every

    def avoidance_changed(self, state: State) -> None:
        queues.unlist(state, self.job)

    def terms(self, state: State, queue: Queue, jobid: str = "") -> protocol.Offer:
        """A subjob goes where its data is, whatever group that machine is in."""
        terms = super().terms(state, queue, jobid)
        if queue.node in state.machines and not self.job.spec.group:
            terms.group = state.machines[queue.node].host.group
        return terms

    def shared_variables(self) -> bytes:
        return pack_env(Step.shared_env(self.job.facts.grid or "", self.job.facts.step or ""))

    def variables(self, state: State, task: Task) -> bytes:
        step = self.step(state)
        return pack_env(step.env(task.index)) if step else b""

    def succeeded(self, state: State, outcome: Outcome) -> bool:
        step = self.step(state)
        return outcome.exit_code is not None and outcome.exit_code <= (
            step.record.rules.error_above if step else 0
        )

    def task_moved(self, state: State, task: Task) -> None:
        if step := self.step(state):
            subjob = step.judge(task.index, task.state, task.outcome, task.machine, self.job.id)
            changes.set_subjob(state, step, task.index, subjob)

    def _is_usable(self, state: State, queue: Queue) -> bool:
        if queue not in self._usable:
            terms = self.terms(state, queue)
            terms.parts = self.demands(state, queue)  # what it avoids is not ruled out for good
            nodes = [state.machines.get(queue.node)] if queue.node else state.machines.values()
            self._usable[queue] = any(fit.may_ever_take(node, terms) for node in nodes if node)
        return self._usable[queue]

    def _give_up(self, state: State, index: int) -> None:
        queues.remove(state, self.job, index)
        task = queues.recall(state, self.job, index)
        attempts.give_up_missing(state, task)
        task.machine = None
        changes.move_task(state, task, "failed", ERROR, NO_NODE)
