"""When a session opens: what the runner holds, against what the master believes."""

from gridden_core.orders import Holdings, Key, Kill, Release, Retime, Running
from gridden_core.placement import Booking
from gridden_master.model import allocations, attempts, machines, offers, queues
from gridden_master.model.state import AllocationPhase, Attempt, AttemptPhase, Job, Machine, State


def reconcile(state: State, machine: Machine, holdings: Holdings, is_new: bool) -> None:
    """Its results have been taken already."""
    running = set(holdings.running)
    for allocation in machine.allocations.values():
        if allocation.phase is AllocationPhase.MISSING:
            allocations.move(state, allocation, AllocationPhase.CLOSING)
        for attempt in list(allocation.attempts.values()):
            if attempt.key in running:
                _still_runs(state, attempt)
            elif machine.record.restored:
                attempts.lose(
                    state, attempt, "it ended after the backup that was restored, and its result is gone"
                )
            elif holdings.token != machine.record.token:
                attempts.lose(state, attempt, f"{machine.name} restarted, or lost its state")
            else:
                attempt.task.job.kind.never_started(state, attempt)
    unknown = {key for key in running if not attempts.find(machine, key)}
    if is_new or machine.record.restored:
        # The master cannot have given these up, so they are somebody's work, and are left to run.
        details = {each.key: each for each in holdings.details}
        found = (details.get(key) or Running(key, 0, 0, "", [], 0) for key in sorted(unknown))
        survivors = tuple(each for each in found if not _adopt(state, machine, each))
        machine.stale = set()
    else:
        survivors = tuple(each for each in machine.record.survivors if each.key in running)
        machine.stale = unknown - {each.key for each in survivors}
    machines.set_survivors(state, machine, survivors)
    for key in sorted(machine.stale):
        state.order(machine, Kill(key[0]))


def unknown_ended(state: State, machine: Machine, key: Key) -> None:
    """The result is of an attempt that is stale, a survivor, or was told of before."""
    survivors = tuple(each for each in machine.record.survivors if each.key != key)
    if key in machine.stale or survivors != machine.record.survivors:
        machine.stale.discard(key)
        state.order(machine, Release(key[0]))
        machines.set_survivors(state, machine, survivors)
        machines.refresh(state, machine)


def end_leaderless(state: State, machine: Machine) -> None:
    """A survivor that only keeps a place would never end, once the task that led its gang has."""
    idle, everywhere = [it for it in machine.record.survivors if it.is_idle], state.machines.values()
    if idle and all(it.session or it.lost for it in everywhere):
        led = {it.job for each in everywhere for it in each.record.survivors if not it.is_idle}
        for survivor in idle:
            if survivor.job not in led:
                state.order(machine, Kill(survivor.key[0], survivor.job))


def _still_runs(state: State, attempt: Attempt) -> None:
    """Repeat the orders that it may have missed."""
    job, allocation = attempt.task.job, attempt.allocation
    if stop := attempt.stop and (job.status.stop or attempt.stop):
        state.order(
            allocation.machine,
            Kill(allocation.number, job.number, stop.now, attempt.serial, stop.is_for_gang),
        )
    elif attempt.phase is not AttemptPhase.RUNNING:
        attempts.run(state, attempt)
    if (limit_s := job.status.time_limit_s) is not None:
        state.order(allocation.machine, Retime(allocation.number, limit_s or None, job.number))


def _adopt(state: State, machine: Machine, running: Running) -> bool:
    """Take up an attempt of a task that was still waiting at the backup."""
    job, (number, serial, attempt_number) = state.jobs.get(running.job), running.key
    if not (
        job and job.status.held and job.kind.adopts() and _awaits(state, job, running.index, attempt_number)
    ):
        return False
    task = queues.recall(state, job, running.index)
    attempts.give_up_missing(state, task)
    task.attempts = attempt_number - 1
    allocation = machine.allocations.get(number)
    if allocation is None:
        machine.host.pool.book(running.resources)
        offer = offers.make(state, job, job.kind.queues_of(state, running.index)[0])
        booking = Booking("", 0, machine.host, running.resources)
        allocation = allocations.create(state, offer, booking, 0, number, AllocationPhase.CLOSING)
        allocations.tell_resources(state, machine)
    attempts.run(state, attempts.create(state, allocation, task, serial), running.started)
    return True


def _awaits(state: State, job: Job, index: int, number: int) -> bool:
    """Whether the task waits, and has had no attempt with this number or a higher one."""
    if task := job.tasks.get(index):
        if task.attempt is None:
            return number > task.attempts
        return task.attempt.phase is AttemptPhase.MISSING and number > task.attempt.number
    first = state.archive.unstarted(job.number, job.ranges, job.status.round, job.tally.cursor, index, 1)
    return first == [index] and job.unstarted > 0 and number > job.kind.attempts_so_far(state, index)
