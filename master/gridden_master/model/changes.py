"""The only functions that change what lasts. Each makes its change and the write together."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from gridden_core.grid import Row, Subjob
from gridden_core.jobs import ENDED
from gridden_core.records import KeyInfo
from gridden_master.model.properties import Grid, Step
from gridden_master.model.records import (
    EndedAttempt,
    GridDropped,
    GridRecord,
    GridRows,
    JobNote,
    KeysChanged,
    MachineRecord,
    Outcome,
    Restore,
    Roster,
    StepRecord,
    SubjobRecord,
    Unblocked,
)
from gridden_master.model.state import Job, Machine, State, Task


class NewJob(Struct, frozen=True):
    job: Job
    key: str  # finds it again when its submit is repeated


# Jobs and tasks


def add_job(state: State, job: Job, key: str) -> None:
    state.last_job = job.facts.last_number
    state.effects.writes += (NewJob(job, key), job)


def set_status(state: State, job: Job, /, **fields: Any) -> None:
    job.status = replace(job.status, **fields)
    state.effects.writes.append(job)


def note(state: State, job: Job, event: str, detail: str = "", by: str | None = None) -> None:
    """Add a line to the job's story."""
    set_status(state, job, events=job.status.events + 1)
    state.effects.writes.append(JobNote(job.number, job.status.events, state.wall, event, detail, by))


def unblock(state: State, job: Job, after: int) -> None:
    job.blockers.remove(after)
    state.effects.writes.append(Unblocked(job.number, after))


def set_roster(state: State, job: Job, variables: bytes) -> None:
    job.kind.roster = variables
    job.launches.clear()
    state.effects.writes.append(Roster(job.number, variables))


def move_task(state: State, task: Task, to: str, outcome: Outcome | None = None, note: str = "") -> None:
    """Also when only its attempt has moved: a task is written with the attempt that it has."""
    job = task.job
    job.tally.counts[task.state] -= 1
    job.tally.counts[to] += 1
    task.state, task.outcome, task.note, task.round = to, outcome, note, job.status.round
    if to in ENDED:
        del job.tasks[task.index]
    state.effects.writes.append(task)
    state.effects.moved.append(task)
    state.agenda.add(job)
    job.kind.task_moved(state, task)


def move_unrecorded(state: State, job: Job, from_: str, to: str, count: int) -> None:
    """Many tasks at once, with no write for each: the job's round and stop tell what their records now mean."""
    job.tally.counts[from_] -= count
    job.tally.counts[to] += count
    job.unstarted += count if to == "waiting" else -count
    state.effects.writes.append(job)


def add_attempt(state: State, task: Task, ended: EndedAttempt, duration_s: float) -> None:
    job, tally = task.job, task.job.tally
    task.attempts = ended.number
    tally.machines.add(ended.machine)
    tally.run_seconds += duration_s
    tally.cpu_seconds += ended.cpu_seconds or 0
    tally.peak_mem_mb = max(tally.peak_mem_mb, ended.peak_mem_mb or 0)
    tally.gpu_percent_sum += job.gpu_use[0]
    tally.gpu_readings += job.gpu_use[1]
    job.gpu_use = (0, 0)
    state.effects.writes.append(ended)


def skip_jobs(state: State, last_job: int) -> None:
    state.effects.writes.append(Restore(state.wall, state.last_job + 1, last_job))
    state.last_job = last_job


# Machines and keys


def set_machine(state: State, machine: Machine, **fields: Any) -> None:
    if (record := replace(machine.record, **fields)) != machine.record:
        machine.record = record
        state.effects.writes.append(record)


def add_machine(state: State, record: MachineRecord) -> None:
    state.removed.pop(record.name, None)
    state.effects.writes.append(record)


def remove_machine(state: State, machine: Machine) -> None:
    set_machine(state, machine, removed=True, survivors=())
    state.removed[machine.name] = state.machines.pop(machine.name).record


def set_keys(state: State, name: str, keys: list[KeyInfo]) -> None:
    others = {public: key for public, key in state.keys.items() if key.name != name}
    state.keys = others | {key.public_key: key for key in keys}
    state.effects.writes.append(KeysChanged(name, keys, state.wall))


# Grid properties


def add_grid(state: State, record: GridRecord) -> Grid:
    grid = state.grids[record.name] = Grid(record)
    state.effects.writes.append(record)
    return grid


def set_grid(state: State, grid: Grid, **fields: Any) -> None:
    grid.record = replace(grid.record, **fields)
    state.effects.writes.append(grid.record)


def set_rows(state: State, grid: Grid, rows: list[Row]) -> None:
    grid.rows = rows
    state.effects.writes.append(GridRows(grid.record.number, rows))


def set_step(state: State, grid: Grid, record: StepRecord) -> Step:
    step = grid.steps.get(record.name) or grid.add_step(record)
    step.record = record
    set_grid(state, grid, steps=tuple(each.record for each in grid.steps.values()))
    return step


def set_subjob(state: State, step: Step, index: int, subjob: Subjob) -> None:
    if step.subjobs[index - 1] != subjob:
        step.put(index, subjob)
        state.effects.writes.append(SubjobRecord(step.grid.record.number, step.record.name, index, subjob))


def drop_grid(state: State, grid: Grid) -> None:
    del state.grids[grid.record.name]
    state.effects.writes.append(GridDropped(grid.record.number, grid.record.name, state.wall))
