"""How a job comes into memory: submitted, retried, or loaded."""

import os
import re

from msgspec.structs import replace

from gridden_core import indexes
from gridden_core.errors import BadInput
from gridden_core.jobs import DEFAULT_GROUP, STATES, JobSpec, Numbering, require
from gridden_master.model import changes, events, jobs, kinds, machines
from gridden_master.model.kinds.base import shell_text
from gridden_master.model.records import Facts, GridRecord, Status, StoredJob, Summary, Tally
from gridden_master.model.state import Environment, Job, State, Task


def submit(state: State, event: events.Submitted) -> list[Job]:
    """All of them or none."""
    for spec, _ in event.specs:
        admit(state, event.owner, spec)
    return [create(state, event.owner, spec, key, event.outcomes) for spec, key in event.specs]


def admit(state: State, owner: str, spec: JobSpec) -> None:
    """Raise whatever stands against a well-formed job on this cluster. Its machines get their names."""
    for part in spec.parts:
        if part.on:
            part.on = machines.find(state, part.on, spec.group or DEFAULT_GROUP).name
        if part.among or part.not_on:
            part.among, part.not_on = (
                _names(state, part.among, spec.group),
                _names(state, part.not_on, spec.group),
            )
            require(
                not part.machines or set(part.machines) - set(part.not_on), "--not-on rules out all of --on"
            )
    domains = {part.ingress.domain for part in spec.parts if part.ingress}
    for other in state.ingress.jobs if domains else ():
        for part in other.spec.parts:
            if part.ingress and part.ingress.domain in domains and other.facts.owner != owner:
                raise BadInput(
                    f"{part.ingress.domain} belongs to {other.facts.owner}, whose {other.id} has it"
                )


def _names(state: State, given: list[str], group: str | None) -> list[str]:
    """One that has been removed may come back."""
    return [
        it if it in state.removed else machines.find(state, it, group or DEFAULT_GROUP).name for it in given
    ]


def create(
    state: State,
    owner: str,
    spec: JobSpec,
    key: str,
    outcomes: events.Outcomes,
    grid: GridRecord | None = None,
    step: str | None = None,
    default_group: str = DEFAULT_GROUP,
    notifies: int | None = None,
) -> Job:
    """From a spec that has been admitted."""
    number, first = state.last_job + 1, spec.parts[0]
    command = shell_text(first.argv)
    named_groups = (state.machines[name].host.group for name in first.machines if name in state.machines)
    begin = state.wall + spec.begin_in_s if spec.begin_in_s else spec.begin_at
    other_after = {"any": spec.after_any, "failure": spec.after_failure, "each": spec.after_each}
    facts = Facts(
        number=number,
        owner=owner,
        name=spec.name or _program_name(command),
        group=spec.group or next(named_groups, default_group),
        kind=kinds.name_of(spec),
        command=command,
        submitted=state.wall,
        folder=f"{state.name}-{number}-{int(state.wall * 1000)}",
        resources=first.resources,
        time_limit_s=first.time_limit_s,
        after=spec.after,
        grid=grid.name if grid else None,
        step=step,
        gpu_model=first.gpu_model,
        gpu_mem_mib=first.gpu_mem_mib,
        cwd=spec.cwd,
        begin=begin,
        other_after={condition: numbers for condition, numbers in other_after.items() if numbers},
        grid_number=grid.number if grid else None,
        notifies=notifies,
        output=spec.output,
        error=spec.error,
        labels=spec.labels,
        numbering=Numbering(spec.array[0][0], spec.array[-1][1]) if spec.numbered and spec.array else None,
    )
    tally = Tally(dict.fromkeys(STATES, 0) | {"waiting": indexes.size(kinds.task_ranges(spec))})
    status = Status(
        spec.nice, spec.max_running, spec.max_failures, held_by=owner if spec.hold else None, begin=begin
    )
    job = build(state, StoredJob(Summary(facts, status, tally), spec, spec.dependencies, b"", []))
    changes.add_job(state, job, key)
    jobs.follow_blockers(state, job, outcomes)
    return job


def build(state: State, stored: StoredJob) -> Job:
    job = assemble(state, stored)
    enter(state, job)
    return job


def assemble(state: State, stored: StoredJob) -> Job:
    summary, spec = stored.summary, stored.spec
    environment = state.environments.get(spec.env)
    if environment is None:
        environment = state.environments[spec.env] = Environment(spec.env)
    job = Job(
        number=summary.facts.number,
        facts=summary.facts,
        status=summary.status,
        tally=summary.tally,
        spec=replace(spec, env=b""),
        environment=environment,
        ranges=kinds.task_ranges(spec),
        blockers=stored.blockers,
        unstarted=summary.tally.counts["waiting"] - sum(task.state == "waiting" for task in stored.tasks),
        # The offers of its earlier rounds may still be in use, and no id may come twice.
        offers_made=state.offers_made if summary.status.round or summary.status.ended else 0,
    )
    job.kind = kinds.of(job)
    job.kind.roster = stored.roster
    for it in stored.tasks:
        job.tasks[it.index] = Task(
            job, it.index, it.attempts, it.state, it.round, it.failures, it.requeues, None, it.machine
        )
    return job


def enter(state: State, job: Job) -> None:
    state.jobs[job.number] = job
    state.agenda.add(job)
    if any(part.ingress for part in job.spec.parts):
        state.ingress.jobs[job] = None


def _program_name(command: str) -> str:
    """Never a leading VARIABLE=value, since other users see the name."""
    match = re.match(r"(?:\w+=[\w./:,-]*\s+)*([\w./+-]+)(?:[\s;]|$)", command)
    return os.path.basename(match[1])[:200] if match else "job"
