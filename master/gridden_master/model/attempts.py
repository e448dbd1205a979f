"""An attempt's life: one run of one task in one allocation. Once it has ended, its record never changes."""

from gridden_core import limits
from gridden_core.orders import Key, Kill, Result
from gridden_core.records import LastLines, Span
from gridden_master.model import allocations, avoidance, changes, queues
from gridden_master.model.records import ERROR, LOST, STOPPED, EndedAttempt, Outcome, Stop, parse_outcome
from gridden_master.model.state import Allocation, AllocationPhase, Attempt, Job, Machine, State, Task
from gridden_master.model.state import AttemptPhase as Phase

TRANSITIONS = {
    Phase.QUEUED: {
        Phase.HELD_BACK,
        Phase.RUNNING,
        Phase.STOPPING,
        Phase.MISSING,
        Phase.ENDED,
        Phase.RETURNED,
    },
    Phase.HELD_BACK: {Phase.RUNNING, Phase.STOPPING, Phase.MISSING, Phase.ENDED, Phase.RETURNED},
    Phase.RUNNING: {Phase.HELD_BACK, Phase.STOPPING, Phase.MISSING, Phase.ENDED, Phase.RETURNED},
    Phase.STOPPING: {Phase.ENDED, Phase.RETURNED},
    Phase.MISSING: {Phase.RUNNING, Phase.ENDED, Phase.RETURNED},
    Phase.ENDED: set(),
    Phase.RETURNED: set(),
}
_NO_OUTPUT = Span(0, 0, 0)


def find(machine: Machine, key: Key) -> Attempt | None:
    """Only among this machine's own, so that no agent can speak for another."""
    allocation = machine.allocations.get(key[0])
    attempt = allocation.attempts.get(key[1]) if allocation else None
    return attempt if attempt and attempt.number == key[2] else None


def create(state: State, allocation: Allocation, task: Task, serial: int | None = None) -> Attempt:
    """Its task counts as waiting until it is the first in its allocation."""
    give_up_missing(state, task)
    allocation.serial = serial or allocation.serial + 1
    attempt = task.attempt = Attempt(task, allocation, allocation.serial, task.attempts + 1, state.wall)
    allocation.attempts[attempt.serial] = attempt
    changes.move_task(state, task, "waiting")
    return attempt


def run(state: State, attempt: Attempt, started: float | None = None) -> None:
    _move(state, attempt, Phase.RUNNING)
    task = attempt.task
    attempt.started, task.machine = attempt.started or started or state.wall, attempt.allocation.machine.name
    changes.move_task(state, task, "running")
    _job_started(state, task.job, attempt.started)


def hold_back(state: State, attempt: Attempt, reason: str) -> None:
    """Its runner cannot start it, for this reason. With none, it has started now."""
    task, job = attempt.task, attempt.task.job
    if not reason:
        if attempt.phase is Phase.HELD_BACK:
            run(state, attempt)
    elif Phase.HELD_BACK in TRANSITIONS[attempt.phase]:
        _move(state, attempt, Phase.HELD_BACK)
        attempt.started = None
        changes.move_task(
            state, task, "waiting", note=f"{attempt.allocation.machine.name} holds it back: {reason}"
        )
        if not (job.tally.counts["running"] or job.tally.run_seconds):
            changes.set_status(state, job, started=None)


def stop(state: State, attempt: Attempt, reason: Stop) -> None:
    """The caller tells the machine."""
    attempt.stop = reason
    if attempt.phase is Phase.MISSING:
        lose(state, attempt)
        return
    if attempt.phase is not Phase.STOPPING:
        _move(state, attempt, Phase.STOPPING)
    changes.move_task(state, attempt.task, attempt.task.state)


def kill(state: State, attempt: Attempt, reason: Stop) -> None:
    """Stop this one alone, and tell its machine."""
    allocation = attempt.allocation
    if attempt.phase is not Phase.MISSING:
        state.order(
            allocation.machine, Kill(allocation.number, attempt.task.job.number, reason.now, attempt.serial)
        )
    stop(state, attempt, reason)


def miss(state: State, attempt: Attempt) -> None:
    """Its machine is lost, and the task may have another attempt."""
    _move(state, attempt, Phase.MISSING)
    changes.move_task(state, attempt.task, "waiting")
    queues.review_task(state, attempt.task)


def give_up_missing(state: State, task: Task) -> None:
    """The task goes on without the attempt that is missing, if it has one. The caller moves the task."""
    if attempt := task.attempt:
        _record(state, attempt, LOST, _loss(state, attempt))
        task.failures += 1


def take_back(state: State, attempt: Attempt) -> None:
    """It is known never to have started, so it does not count."""
    _move(state, attempt, Phase.RETURNED)
    task = attempt.task
    if task.job.status.stop or (attempt.stop and attempt.stop.cause != "requeue"):
        changes.move_task(state, task, "stopped", STOPPED)
    else:
        changes.move_task(state, task, "waiting")
        queues.review_task(state, task)


def lose(state: State, attempt: Attempt, reason: str = "") -> None:
    end(state, attempt, _loss(state, attempt, reason))


def end_unstarted(state: State, attempt: Attempt, outcome: Outcome = ERROR, message: str = "") -> None:
    end(state, attempt, Result(attempt.key, str(outcome), message, output=_NO_OUTPUT))


def end(state: State, attempt: Attempt, result: Result) -> None:
    task, outcome = attempt.task, parse_outcome(result.result[:40])
    kind = task.job.kind
    succeeded = kind.succeeded(state, outcome)
    _record(state, attempt, outcome, result)
    _learn(state, attempt.allocation, succeeded, result.duration_s)
    is_out_of_time = outcome.kind == "timeout" or (result.warned and not succeeded)
    if attempt.stop and not task.job.status.stop:
        to = "waiting" if attempt.stop.cause == "requeue" else "success" if succeeded else "stopped"
    elif is_out_of_time and kind.goes_on_after_its_limit(task):
        to = "waiting"
    else:
        avoidance.score(state, task.job, attempt.allocation, succeeded, outcome, result.duration_s)
        to = kind.judge(state, task, outcome, result.duration_s)
        if to == "waiting" and not succeeded:
            avoidance.move_on(state, task, attempt.allocation)
    changes.move_task(state, task, to, None if to == "waiting" else outcome)
    queues.review_task(state, task)


def _move(state: State, attempt: Attempt, phase: Phase) -> None:
    """The caller moves the task, which writes both."""
    assert phase in TRANSITIONS[attempt.phase], f"an attempt cannot go from {attempt.phase} to {phase}"
    task, allocation = attempt.task, attempt.allocation
    if attempt.phase is Phase.MISSING:
        queues.remove(state, task.job, task.index)
    attempt.phase = phase
    if not TRANSITIONS[phase]:
        task.attempt = None
        del allocation.attempts[attempt.serial]
        state.agenda.add(allocation)
    if allocation.demand.ingress:
        state.agenda.add(state.ingress)


def _loss(state: State, attempt: Attempt, reason: str = "") -> Result:
    started = attempt.started or state.wall
    reason = reason or f"{attempt.allocation.machine.name} was silent for too long"
    return Result(attempt.key, str(LOST), reason, started, max(state.wall - started, 0))


def _record(state: State, attempt: Attempt, outcome: Outcome, result: Result) -> None:
    _move(state, attempt, Phase.ENDED)
    task, allocation = attempt.task, attempt.allocation
    task.machine, allocation.last_outcome = allocation.machine.name, outcome
    ended = EndedAttempt(
        job=task.job.number,
        index=task.index,
        number=attempt.number,
        machine=task.machine,
        resources=allocation.resources,
        placed=attempt.placed,
        started=result.started or None,
        ended=result.started + result.duration_s if result.started else state.wall,
        result=str(outcome),
        message=result.message[:2000],
        cpu_seconds=result.cpu_seconds,
        peak_mem_mb=result.peak_mem_mb,
        output=result.output,
        stop=attempt.stop,
        last_lines=result.last_lines and _bounded(result.last_lines),
    )
    changes.add_attempt(state, task, ended, result.duration_s)
    state.effects.outcomes.append(outcome)
    if result.started:
        _job_started(state, task.job, state.wall - result.duration_s)


def _bounded(lines: LastLines | None) -> LastLines | None:
    return (
        LastLines(lines.stdout[-limits.LAST_BYTES :], lines.stderr[-limits.LAST_BYTES :]) if lines else None
    )


def _learn(state: State, allocation: Allocation, succeeded: bool, duration_s: float) -> None:
    """How far to queue ahead. Behind a failure nothing is, so that a broken job or machine shows early."""
    queue = allocation.queue
    if succeeded:
        queue.task_s = duration_s if queue.task_s is None else 0.75 * queue.task_s + 0.25 * duration_s
    if allocation.phase is (AllocationPhase.STALLED if succeeded else AllocationPhase.OPEN):
        allocations.move(state, allocation, AllocationPhase.OPEN if succeeded else AllocationPhase.STALLED)


def _job_started(state: State, job: Job, started: float) -> None:
    if job.status.started is None:
        started = max(job.facts.submitted, started)
        changes.set_status(state, job, started=started)
        state.effects.waits.append(started - job.facts.submitted)
