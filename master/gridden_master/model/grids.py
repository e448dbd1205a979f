"""A grid property's life: begun, registered, taken through steps, ended. Each run of a step is a job."""

from collections import Counter

import msgspec
from msgspec.structs import replace

from gridden_core import grid as codes
from gridden_core.errors import BadInput, GriddenError, GridError
from gridden_core.grid import GOOD
from gridden_core.jobs import DEFAULT_GROUP, JobSpec, check_job
from gridden_master.model import changes, events, jobs, submission
from gridden_master.model.properties import READY, SKIPPED, Grid
from gridden_master.model.records import GridRecord, StepRecord, Stop
from gridden_master.model.state import Job, State


def live_job(state: State, grid: Grid) -> Job | None:
    return state.jobs.get(grid.record.job or 0)


def begin(state: State, event: events.GridBegun) -> None:
    name, owner = event.name, event.owner
    if old := state.grids.get(name):
        if old.record.owner == owner and old.record.origin == event.origin and (event.resume or not old.rows):
            return
        if old.record.owner != owner or old.rows or live_job(state, old):
            remedy = (
                f"`gridden grid remove {name}` releases it" if old.record.owner == owner else "choose another"
            )
            raise GridError(f"the name {name} is in use by {old.record.owner}; {remedy}", codes.NAME_IN_USE)
    if event.pre:
        _admit_program(state, owner, name, event.pre, "pre", codes.PRE_FAILED)
    grid = changes.add_grid(state, GridRecord(state.new_number(), name, owner, event.origin))
    if event.pre:
        _submit(state, grid, event.pre)


def register(state: State, event: events.RowsRegistered) -> None:
    changes.set_rows(state, state.grids[event.grid], event.rows)


def prepare_step(state: State, event: events.StepPrepared) -> bool:
    """False if this command has been given before, and only attaches to that run."""
    grid = state.grids[event.grid]
    step, running = grid.steps.get(event.step), live_job(state, grid)
    command = msgspec.msgpack.encode((event.spec.parts, event.rules))
    submission.admit(state, grid.record.owner, event.spec)
    still_runs = running and running.facts.step == event.step
    if step and step.record.command == command and (still_runs or not step.record.seen):
        return False
    _refuse_if_busy(state, grid)
    # It counts as seen until it has started, so that a command which is cut off before that begins again.
    changes.set_step(state, grid, StepRecord(event.step, event.rules, command, seen=True))
    changes.set_grid(state, grid, post=None)
    return True


def reset_subjobs(state: State, event: events.SubjobsReset) -> list[int]:
    """Reset those of these ids that are not done, here and in later steps. Returns those that may run."""
    grid, chosen = state.grids[event.grid], []
    steps, step = list(grid.steps.values()), grid.steps[event.step]
    later = steps[steps.index(step) + 1 :]
    for index in event.indexes:
        if step.record.rules.all or step.subjobs[index - 1].state not in GOOD:
            runs = step.inherited(index) in GOOD
            changes.set_subjob(state, step, index, READY if runs else SKIPPED)
            for other in later:
                if not other.record.seen:
                    changes.set_step(state, grid, replace(other.record, seen=True))
                changes.set_subjob(state, other, index, READY)
            if runs:
                chosen.append(index)
    return chosen


def start_step(state: State, event: events.StepStarted) -> None:
    """The spec's array has the indexes of the ids to run, if there are any."""
    grid, spec = state.grids[event.grid], event.spec
    spec.name = spec.name or f"{event.grid}/{event.step}"
    job = _submit(state, grid, spec, event.step).number if spec.array else None
    changes.set_step(state, grid, replace(grid.steps[event.step].record, job=job, seen=False))


def seen(state: State, event: events.OutcomeSeen) -> None:
    grid = state.grids[event.grid]
    if event.step is None:
        changes.set_grid(state, grid, post=None)
    else:
        changes.set_step(state, grid, replace(grid.steps[event.step].record, seen=True))


def end(state: State, event: events.GridEnded) -> None:
    """Start the post-processing program, unless it has been started. `remove` is what releases the property."""
    grid, post = state.grids[event.grid], event.post
    if post and post.parts and post.parts[0].argv == grid.record.post:
        return
    _refuse_if_busy(state, grid)
    if post:
        _admit_program(state, grid.record.owner, event.grid, post, "post", codes.POST_FAILED)
        _submit(state, grid, post)
    changes.set_grid(state, grid, post=post.parts[0].argv if post else None)


def remove(state: State, event: events.GridRemoved) -> None:
    grid = state.grids[event.grid]
    if job := live_job(state, grid):
        jobs.stop(state, job, Stop("grid", "its grid property was removed", event.by))
    changes.drop_grid(state, grid)


def _refuse_if_busy(state: State, grid: Grid) -> None:
    if job := live_job(state, grid):
        what = f"step {job.facts.step}" if job.facts.step else "a processing program"
        raise GriddenError(f"{what} of {grid.record.name} is still running; wait, or `gridden stop {job.id}`")


def _admit_program(state: State, owner: str, grid: str, spec: JobSpec, kind: str, exit_code: int) -> None:
    """It runs on the management host, and books nothing."""
    hosts = [machine for machine in state.machines.values() if "master" in machine.host.roles]
    if not hosts:
        reason = "no machine has the role master; run an agent with --role master on the management host"
        raise GridError(f"the {kind}-processing program cannot run: {reason}", exit_code)
    if len(spec.parts) != 1 or spec.parts[0].count != 1 or spec.is_array or spec.dependencies or spec.service:
        raise BadInput("a processing program is one task")
    spec.parts[0].on = max(hosts, key=lambda machine: machine.host.usable).name
    spec.parts[0].resources, spec.group, spec.name = [], None, f"{grid}/{kind}"
    check_job(spec)
    submission.admit(state, owner, spec)


def _submit(state: State, grid: Grid, spec: JobSpec, step: str | None = None) -> Job:
    # For the ids that may run anywhere.
    groups = Counter(host.group for host in state.hosts.values() if "slave" in host.roles)
    group = groups.most_common(1)[0][0] if groups and DEFAULT_GROUP not in groups else DEFAULT_GROUP
    record = grid.record
    job = submission.create(state, record.owner, spec, f"grid:{state.last_job + 1}", {}, record, step, group)
    changes.set_grid(state, grid, job=job.number)
    return job
