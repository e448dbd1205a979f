"""Runs again what did not succeed: a job's tasks, some of them, or a job that was stopped for another's failure."""

from gridden_core.errors import BadInput
from gridden_core.jobs import job_id, require
from gridden_core.units import plural
from gridden_master.model import changes, events, jobs, queues, submission
from gridden_master.model.records import StoredJob
from gridden_master.model.state import Job, State, Task


def retry(state: State, event: events.Retried) -> int:
    """Returns how many of its tasks now wait."""
    job = _find(state, event.job)
    job.kind.check_retry()
    _take_up(state, job, event.outcomes)
    changes.set_status(state, job, retry_token=event.token, gang_failures=0, gang_requeues=0)
    changes.note(state, job, "retried", by=event.by)
    jobs.reopen(state, job)
    jobs.follow_blockers(state, job, event.outcomes)
    return job.tally.counts["waiting"]


def retry_tasks(state: State, event: events.TasksRetried) -> int:
    """No new round begins, so each is brought into memory, and the others stay as they are. Returns how many."""
    job = _find(state, event.job)
    job.kind.check_choice_of_tasks()
    job.kind.check_retry()
    require(job.blockers <= job.kind.chained_to, f"{job.id} has yet to start; retry it without --task")
    states = queues.states(state, job, job.kind.unblocked(state, event.indexes))
    if not (chosen := [index for index in states if states[index] in ("failed", "stopped")]):
        return 0
    _take_up(state, job, {})
    status, records = job.status, state.archive.records(job.number, chosen)
    changes.set_status(state, job, retry_token=event.token, rest=status.stop or status.rest)
    changes.note(state, job, "retried", plural(len(chosen), "task"), event.by)
    jobs.resume(state, job)
    for index in chosen:
        task = job.tasks[index] = Task(
            job, index, records[index].attempts if index in records else 0, states[index]
        )
        changes.move_task(state, task, "waiting")
    failed = job.tally.counts["failed"]
    changes.set_status(
        state, job, excused_failures=failed if status.ended else min(status.excused_failures, failed)
    )
    jobs.follow_blockers(state, job, {})
    return len(chosen)


def revive(state: State, event: events.Revived) -> None:
    """Only the tasks that never ran wait again. Nothing changes if something else stands in its way too."""
    job = _find(state, event.job)
    try:
        jobs.check_blockers(job, event.outcomes)
        _take_up(state, job, {})
    except BadInput:
        return
    changes.set_status(state, job, retry_token=event.token, rest=None)
    changes.note(state, job, "retried", f"{job_id(event.after)} was retried")
    jobs.resume(state, job)
    changes.move_unrecorded(
        state, job, "stopped", "waiting", job.tally.counts["stopped"] - event.stopped_by_hand
    )
    jobs.follow_blockers(state, job, event.outcomes)


def _find(state: State, job: int | StoredJob) -> Job:
    return submission.assemble(state, job) if isinstance(job, StoredJob) else state.jobs[job]


def _take_up(state: State, job: Job, outcomes: events.Outcomes) -> None:
    """Into memory, if it has ended."""
    if job.status.ended:
        submission.admit(state, job.facts.owner, job.spec)
        jobs.check_blockers(job, outcomes)
        submission.enter(state, job)
