"""What a kind of job decides: what is ready, how it runs, and what an ending means."""

import shlex
from bisect import bisect_left
from collections.abc import Hashable
from functools import cached_property
from itertools import accumulate

from gridden_core import indexes, protocol
from gridden_core.cards import CardFilter
from gridden_core.errors import BadInput
from gridden_core.jobs import Part, require
from gridden_core.protocol import Demand
from gridden_master.model import allocations, attempts, avoidance, holds, queues, streaming
from gridden_master.model.records import SUCCESS, Outcome, Stop
from gridden_master.model.state import Allocation, Attempt, Job, Machine, Queue, State, Task


def shell_text(argv: list[bytes]) -> str:
    words = [arg[:1000].decode(errors="backslashreplace") for arg in argv[:100]]
    return words[2] if len(words) == 3 and words[:2] == ["/bin/sh", "-c"] else shlex.join(words)[:1000]


def _label(state: State, name: str) -> str:
    return state.machines[name].host.ip if name in state.machines else name


class Kind:
    """These answers are those of independent tasks. Each kind overrides the ones in which it differs."""

    endless = False  # its tasks run until they are stopped
    independent = True  # one task's failure says nothing of the others, and so something of its machine
    runs_whole = False  # its tasks start together, also when they start again
    chained_to = frozenset[int]()  # the jobs that it runs after task by task
    roster = b""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.family: Hashable = job.number  # tasks of one family are expected to fail or succeed alike

    # What is ready

    def list_ready(self, state: State) -> None:
        """Put the tasks that are ready in their queues."""
        for index in range(1, self.job.ranges[0][1] + 1):
            task = self.job.tasks.get(index)
            if holds.is_ready(state, task) if task else self.job.unstarted:
                queues.add(state, self.job, index)

    def list_more(self, state: State) -> None:
        """Called when a queue has run out of entries, and has unlisted tasks."""
        raise NotImplementedError

    def unlist(self, state: State) -> None:
        for queue in self.job.queues.values():
            queue.entries.clear()
            queue.unlisted = 0
            state.agenda.add(queue)

    def queues_of(self, state: State, index: int) -> list[Queue]:
        part = self.part_of(index)
        return [queues.own(self.job, part, part, avoid=queues.avoided_by(self.job, index))]

    def best_queues_of(self, state: State, index: int) -> list[Queue]:
        """Those that it should join now."""
        return self.queues_of(state, index)

    def avoidance_changed(self, state: State) -> None:
        """Its family avoids other places than before."""

    def fullest_queue(self, state: State) -> Queue | None:
        """Of those in which a task of it stands."""
        return max((it for it in self.job.queues.values() if it.size), key=lambda it: it.size, default=None)

    def part_of(self, index: int) -> int:
        return bisect_left(self._last_indexes, index) if len(self.job.spec.parts) > 1 else 0

    def unblocked(self, state: State, among: list[int]) -> list[int]:
        """Those of these tasks that wait for no task of another job."""
        return among

    def predecessor_succeeded(self, state: State, index: int) -> None:
        """This task of a job that it is chained to."""

    def first_taken(self, index: int) -> None:
        """This task has left its queue for the first time in this round."""

    def attempts_so_far(self, state: State, index: int) -> int:
        return state.archive.attempts(self.job.number, index) if self.job.status.round else 0

    # What the algorithm is offered

    def terms(self, state: State, queue: Queue, jobid: str = "") -> protocol.Offer:
        facts = self.job.facts
        parts = [avoidance.narrow(state, self.job, queue, demand) for demand in self.demands(state, queue)]
        return protocol.Offer(jobid, facts.group, parts, self.job.status.nice, facts.owner, facts.name)

    def is_known_to_fit(self, state: State) -> bool:
        return False

    def first_terms(self, state: State) -> protocol.Offer:
        return self.terms(state, Queue(None, self.job))

    def demands(self, state: State, queue: Queue) -> list[Demand]:
        return [self.demand(state, self.job.spec.parts[queue.part], 1, queue.node)]

    def demand(self, state: State, part: Part, count: int, node: str | None = None) -> Demand:
        job, on = self.job, node or part.on
        ip = _label(state, on) if on else None
        param = {"exec": job.facts.command if part is job.spec.parts[0] else shell_text(part.argv)}
        ingress = {"domain": part.ingress.domain, "location": part.ingress.location} if part.ingress else None
        limit_s = job.time_limit_s(part)
        cards = CardFilter(part.gpu_model, part.gpu_mem_mib) if part.gpu_model or part.gpu_mem_mib else None
        return Demand(
            part.resources,
            count,
            part.envhard,
            part.envsoft,
            ip,
            limit_s,
            param,
            ingress,
            self.endless,
            cards=cards,
            only_on=frozenset(_label(state, name) for name in part.among),
            excluded=frozenset(_label(state, name) for name in part.not_on),
            per_machine=part.per_machine if count > 1 else None,
            exclusive=part.exclusive,
        )

    def needs_steering(self) -> bool:
        """Whether it has needs that no algorithm is told of."""
        return any(part.exclusive or part.per_machine for part in self.job.spec.parts)

    def needs_no_placement(self) -> bool:
        """Whether it leaves the algorithm nothing to decide, so that the master places it."""
        return False

    def machine_unasked(self, state: State, queue: Queue) -> Machine | None:
        """For one that needs no placement: where it may start now."""
        return None

    def prefer(self, names: list[str]) -> None:
        """For one that chooses its own machine: these are the best."""

    def max_running(self) -> int:
        """0 is no limit."""
        return self.job.status.max_running or 0

    def place_in_offer(self, index: int) -> tuple[int, int]:
        """This task's part and rank in the offer that it was placed by."""
        return 0, 0

    def part_in(self, allocation: Allocation) -> int:
        return allocation.queue.part

    # How it runs

    def feed(self, state: State, allocation: Allocation) -> None:
        """The allocation could take an attempt."""
        if self.verdict():
            allocations.close(state, allocation)
        else:
            streaming.stream(state, allocation)

    def cannot_start(self, state: State, allocation: Allocation, reason: str) -> None:
        """The allocation's machine could not be made ready, which fails the task that it was for."""
        allocations.close(state, allocation)
        if allocation.queue.size:
            task = queues.take(state, allocation.queue, self.job)
            attempts.end_unstarted(state, attempts.create(state, allocation, task), message=reason)

    def never_started(self, state: State, attempt: Attempt) -> None:
        attempts.take_back(state, attempt)

    def replaceable(self, task: Task) -> bool:
        """Whether the task gets another attempt if its machine is lost."""
        return task.failures < self.job.spec.retries

    def pausable(self, task: Task) -> bool:
        """Whether it must stand still on a machine that is cut off, lest it run beside its replacement."""
        return self.replaceable(task)

    def adopts(self) -> bool:
        """Whether a task that was started after the backup can be taken up by itself."""
        return True

    # What its tasks are told

    def is_idle(self, index: int) -> bool:
        """Whether the task runs no command, and only keeps a place for steps."""
        return False

    def writers(self) -> int:
        """How many of its tasks run the command."""
        return indexes.size(self.job.ranges)

    def world_size(self) -> int:
        """How many ranks its tasks make for MPI, if they make a world."""
        return 0

    def shared_variables(self) -> bytes:
        return b""

    def rank_variables(self, allocation: Allocation) -> bytes:
        return b""

    def variables(self, state: State, task: Task) -> bytes:
        return b""

    def gang_gpus(self, allocation: Allocation) -> list[str] | None:
        return None

    def standard_input(self, state: State) -> bytes | None:
        return self.job.spec.input

    # What an ending means

    def succeeded(self, state: State, outcome: Outcome) -> bool:
        return outcome == SUCCESS

    def judge(self, state: State, task: Task, outcome: Outcome, duration_s: float) -> str:
        """The task's state after an attempt that ended so."""
        if self.succeeded(state, outcome):
            return "success"
        if self.job.status.stop or self.verdict():
            return "stopped" if outcome.kind in ("stopped", "lost") else "failed"
        if self.replaceable(task):
            task.failures += 1
            return "waiting"
        return "failed"

    def goes_on_after_its_limit(self, task: Task) -> bool:
        """Its attempt has run out of time. Whether it waits again, for one of its --requeue."""
        goes_on = task.requeues < self.job.spec.requeues and not (self.job.status.stop or self.verdict())
        task.requeues += goes_on
        return goes_on

    def task_moved(self, state: State, task: Task) -> None:
        pass

    def verdict(self) -> Stop | None:
        """Why the rest of the job must be stopped, if its failures call for that."""
        status = self.job.status
        failed, most = self.job.tally.counts["failed"] - status.excused_failures, status.max_failures
        if most and failed >= most:
            return Stop("max_failures", f"{failed:,} tasks failed, and --max-failures is {most}")
        return None

    def review(self, state: State) -> bool:
        """Do a slice of whatever else the kind has to do. True if more is left."""
        return False

    def machine_changed(self, state: State, name: str) -> None:
        """It has been lost, or has come back."""

    def is_running(self) -> bool:
        job, counts = self.job, self.job.tally.counts
        # A job that is under way does not flicker between one allocation and the next.
        under_way = job.status.started and (job.allocations or counts["success"] + counts["failed"])
        return bool(counts["running"] or under_way)

    # What a change means

    def check_update(self, max_running: int | None) -> None:
        pass

    def updated(self, state: State) -> None:
        """Its nice or its limits have changed."""

    def check_choice_of_tasks(self) -> None:
        kind = "grid step" if self.job.facts.step else self.job.facts.kind
        raise BadInput(f"{self.job.id} is a {kind}, whose tasks go together for this; leave --task out")

    def check_retry(self) -> None:
        job = self.job
        require(
            not job.facts.grid, f"{job.id} is part of {job.facts.grid}; run its `gridden grid` command again"
        )
        require(not job.spec.terminal, f"{job.id} ran on a terminal; `gridden run --pty` gives a new one")
        require(job.status.ended or not job.status.stop, f"{job.id} has not ended; wait for it first")

    def reopened(self, state: State) -> None:
        """A new round has begun, in which the tasks that did not succeed wait again."""

    def will_try_again(self) -> bool:
        """Whether its present stop is followed by a new round."""
        return False

    def tries_again(self, state: State) -> bool:
        """Asked when all its tasks have ended: whether a new round begins by itself."""
        return False

    @cached_property
    def _last_indexes(self) -> list[int]:
        return list(accumulate(part.count for part in self.job.spec.parts))
