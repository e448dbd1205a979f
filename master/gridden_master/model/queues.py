"""Tasks that are ready, in the order of their jobs and indexes. A subjob stands in the queue of each of its nodes."""

from collections.abc import Hashable

from gridden_master.model import holds
from gridden_master.model.state import Job, Queue, State, Task

FLOOD = 64  # like jobs. With more, they are streamed like an array's tasks, even while others wait
SHORT_S = 0.1  # if they take less than this: for longer ones a placement each costs nothing worth saving
GATHER_S = 0.01  # how long a flood's jobs wait for company, so that they go to their machines together
NOWHERE = frozenset[str]()


def own(
    job: Job, key: Hashable, part: int = 0, node: str | None = None, avoid: frozenset[str] = NOWHERE
) -> Queue:
    key = key_avoiding(key, avoid)
    return job.queues.get(key) or job.queues.setdefault(key, Queue(key, job, part, node, avoid))


def shared(state: State, key: Hashable, avoid: frozenset[str] = NOWHERE) -> Queue:
    key = key_avoiding(key, avoid)
    return state.shared_queues.get(key) or state.shared_queues.setdefault(key, Queue(key, None, avoid=avoid))


def key_avoiding(key: Hashable, avoid: frozenset[str]) -> Hashable:
    return (key, avoid) if avoid else key


def avoided_by(job: Job, index: int) -> frozenset[str]:
    task = job.tasks.get(index)
    return task.avoid if task else NOWHERE


def is_quick(queue: Queue) -> bool:
    return queue.task_s is not None and queue.task_s < SHORT_S


def is_flood(queue: Queue) -> bool:
    return queue.job is None and queue.arrivals > FLOOD and is_quick(queue)


def add(state: State, job: Job, index: int) -> None:
    entry = job.number, index
    for queue in job.kind.best_queues_of(state, index):
        if entry not in queue.entries:
            is_busy = queue.entries or len(queue.allocations) > len(queue.idle)
            queue.entries.add(entry)
            queue.arrivals = (
                queue.arrivals + 1 if is_busy or state.now < queue.gathers_until + GATHER_S else 0
            )
            if not is_flood(queue):
                state.agenda.add(queue)
            elif state.now >= queue.gathers_until:
                queue.gathers_until = state.now + GATHER_S
                state.agenda.add_at(queue.gathers_until, queue)


def remove(state: State, job: Job, index: int) -> None:
    for queue in job.kind.queues_of(state, index):
        queue.entries.discard((job.number, index))
        state.agenda.add(queue)


def review_task(state: State, task: Task) -> None:
    if task.avoid and state.now >= task.avoid_until and task.job.tasks.get(task.index) is task:
        remove(state, task.job, task.index)
        task.avoid = NOWHERE
    if task.job.listed and holds.is_ready(state, task):
        add(state, task.job, task.index)


def take(state: State, queue: Queue, preferred: Job | None = None) -> Task:
    """The first task; or the one of the preferred job, if that stands in this shared queue."""
    if queue.job and not queue.entries:
        queue.job.kind.list_more(state)
    if preferred and not queue.job and (preferred.number, 1) in queue.entries:
        number, index = preferred.number, 1
    else:
        number, index = queue.entries[0]
    job = state.jobs[number]
    remove(state, job, index)
    if index not in job.tasks:
        job.kind.first_taken(index)
    return recall(state, job, index)


def recall(state: State, job: Job, index: int) -> Task:
    """Bring a waiting task into memory. The caller moves it."""
    task = job.tasks.get(index)
    if task is None:
        task = job.tasks[index] = Task(job, index, job.kind.attempts_so_far(state, index))
        job.unstarted -= 1
    return task


def states(state: State, job: Job, among: list[int]) -> dict[int, str]:
    """Of these tasks, whether or not they are in memory."""
    found = dict.fromkeys(among, job.status.unstarted_state)
    for index, record in state.archive.records(job.number, among).items():
        if record.round == job.status.round or record.state not in ("failed", "stopped"):
            found[index] = record.state
    return found


def unlist(state: State, job: Job) -> None:
    """Take all its tasks out of their queues. Its next review lists them again, unless something holds it."""
    if job.listed:
        job.listed = False
        job.kind.unlist(state)
    state.agenda.add(job)
