"""Each reason why a task that waits is not offered. They hold under any algorithm."""

from enum import Enum, auto

from gridden_core.resources import PLENTY
from gridden_master.model.state import AttemptPhase, Job, State, Task


class Hold(Enum):
    STOPPING = auto()
    RESTORED = auto()  # it may have run since the backup
    BY_HAND = auto()
    DEPENDENCY = auto()
    BEGIN = auto()


def on_job(job: Job) -> Hold | None:
    status = job.status
    if status.stop:
        return Hold.STOPPING
    if status.held:
        return Hold.RESTORED
    if status.held_by:
        return Hold.BY_HAND
    if job.blockers and not job.blockers <= job.kind.chained_to:
        return Hold.DEPENDENCY
    return Hold.BEGIN if status.begin else None


def is_ready(state: State, task: Task) -> bool:
    """It needs an attempt, and is not backing off."""
    needs_attempt = task.attempt is None or task.attempt.phase is AttemptPhase.MISSING
    return task.state == "waiting" and needs_attempt and task.rest_until <= state.now


def room(job: Job) -> int:
    """How many more allocations its --max-running allows. It is negative if the job has too many."""
    return job.kind.max_running() - len(job.allocations) if job.kind.max_running() else PLENTY
