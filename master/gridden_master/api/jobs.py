"""Requests that make jobs, change their limits and delete them."""

from functools import partial

from msgspec.structs import replace

from gridden_core import indexes, jobs, limits, lines
from gridden_core import requests as ask
from gridden_core.errors import BadInput, NotFound
from gridden_core.jobs import JobSpec, Upload, job_id, require
from gridden_core.records import Receipt
from gridden_master.api.context import Caller, Context, Steps, handles
from gridden_master.model import events, kinds, machines
from gridden_master.model.records import Summary
from gridden_master.model.state import Job, State
from gridden_master.views import jobs as views
from gridden_master.views import obstacles


def own_job(context: Context, caller: Caller, number: int) -> Job | Summary:
    return own_jobs(context, caller, [number])[0]


def own_jobs(context: Context, caller: Caller, numbers: list[int]) -> list[Job | Summary]:
    require(len(numbers) <= limits.PAGE_ROWS, "too many jobs in one message")
    for job in (found := context.cluster.find(*numbers)):
        caller.must_own(job_id(job.facts.number), job.facts.owner)
    return found


@handles(writes=True)
def add_lines(context: Context, caller: Caller, request: ask.AddLines) -> None:
    require(
        len(request.token) < 100 and len(request.text) <= 2 * limits.LINES_BYTES, "too much in one message"
    )
    so_far = context.store.count_lines(caller.name, request.token)
    if so_far is not None and request.first > so_far:
        require(request.first == so_far + 1 <= limits.ARRAY_TASKS, "some lines are missing; submit again")
        lines.check(request.text, request.first)
        context.store.add_lines(caller.name, request.token, request.text, context.state.wall)


@handles(writes=True)
def submit(context: Context, caller: Caller, request: ask.Submit) -> Steps[list[Receipt]]:
    require(
        len(request.jobs) <= limits.JOBS_PER_SUBMIT and len(request.token) < 90,
        "too many jobs in one message",
    )
    owner, history = caller.name, context.store.history
    keys = [
        f"{owner} token {request.token} {at}" if spec.key is None else f"{owner} key {spec.key}"
        for at, spec in enumerate(request.jobs)
    ]
    known = history.with_keys(keys)
    receipts = {key: Receipt(job_id(number)) for key, number in known.items()}
    new: dict[str, JobSpec] = {}
    for key, spec in zip(keys, request.jobs, strict=True):
        if key not in receipts and new.setdefault(key, spec) is spec:
            jobs.check_job(spec)
        elif spec.key is not None:
            first, name = (
                (history.spec(known[key]), receipts[key].id) if key in known else (new[key], "another job")
            )
            if difference := _difference(context.state, first, spec):
                raise BadInput(
                    f"the key {spec.key[:100]} is that of {name}, which has {difference}; give another key"
                )
    after = {number for spec in new.values() for number in spec.dependencies}
    context.cluster.find(*after)
    for spec in new.values():
        _check_chains(context, spec)
    _take_lines(context, owner, list(new.values()))
    event = events.Submitted(owner, [(spec, key) for key, spec in new.items()], history.outcomes(after))
    last_fine = None
    for key, job in zip(new, context.cluster.apply(event), strict=True):
        needs = (
            job.facts.group,
            [replace(part, argv=[]) for part in job.spec.parts],
        )
        if needs == last_fine and not job.status.stop:
            receipts[key] = Receipt(job.id)
        else:
            receipts[key] = yield from obstacles.receipt(context.state, job)
            last_fine = None if receipts[key].warning else needs
    return [receipts[key] for key in keys]


def _check_chains(context: Context, spec: JobSpec) -> None:
    for other in context.cluster.find(*spec.after_each) if spec.after_each else ():
        name = job_id(other.facts.number)
        require(other.facts.kind == "array" and not other.facts.grid, f"{name} is no array; use --after")
        ours = [(1, lines.count(spec.items), 1)] if spec.items is not None else kinds.task_ranges(spec)
        if (index := indexes.first_missing(ours, views.ranges_of(context.store, other))) is not None:
            raise BadInput(f"{name} has no task {index} for this array's task {index} to run after")


def _difference(state: State, first: JobSpec, second: JobSpec) -> str | None:
    """Not in what the two have inherited, which changes from one login to the next."""
    ours, theirs = _intent(state, first), _intent(state, second)
    if (
        not first.rlimits
    ):  # it was stored in format 1, which has no digest, and its variables in its environment
        del ours["other lines"], ours["other variables"]
    return next((words for words in ours if ours[words] != theirs[words]), None)


def _intent(state: State, spec: JobSpec) -> dict[str, object]:
    upload = spec.upload and spec.upload.digest
    name = partial(_machine_name, state, spec.group)
    parts = [
        replace(
            it, on=it.on and name(it.on), among=list(map(name, it.among)), not_on=list(map(name, it.not_on))
        )
        for it in spec.parts
    ]
    rest = (
        spec.group,
        spec.service,
        spec.max_running,
        spec.max_failures,
        spec.retries,
        spec.grace_s,
        (spec.after, spec.after_any, spec.after_failure, spec.after_each),
        (spec.warn, spec.requeues, spec.notify, spec.notify_on, spec.output, spec.error),
        (spec.setup, spec.led, spec.numbered, spec.open_mode),
    )
    return {
        "another command": ([part.argv for part in parts], spec.script),
        "another directory": spec.cwd,
        "other indexes": spec.array,
        "other lines": upload if spec.items is None else lines.digest(spec.items),
        "another input": (spec.stdin, spec.input),
        "other variables": jobs.unpack_env(spec.variables) | {b"PWD": b""},
        "other options": (parts, rest),
    }


def _machine_name(state: State, group: str | None, given: str) -> str:
    try:
        return machines.find(state, given, group or jobs.DEFAULT_GROUP).name
    except NotFound:
        return given


def _take_lines(context: Context, owner: str, specs: list[JobSpec]) -> None:
    """Lines that came with their job become an upload like those that came ahead of it."""
    store, tokens = context.store, set()
    for spec in specs:
        if spec.items is not None:
            spec.upload = Upload(
                f"{context.state.last_number} {next(context.tickets)}",
                lines.count(spec.items),
                lines.digest(spec.items),
            )
            store.add_lines(owner, spec.upload.token, spec.items, context.state.wall)
            spec.items = None
        if upload := spec.upload:
            is_whole = store.count_lines(owner, upload.token) == upload.count
            require(is_whole and upload.token not in tokens, "some lines are missing; submit again")
            tokens.add(upload.token)


@handles(writes=True)
def delete(context: Context, caller: Caller, request: ask.Delete) -> Steps[None]:
    if context.store.was_removed("job", str(request.job)):
        return
    job, name = own_job(context, caller, request.job), job_id(request.job)
    require(not isinstance(job, Job), f"{name} has not ended; stop it first, with `gridden stop {name}`")
    grid = context.state.grids.get(job.facts.grid or "")
    if grid and grid.awaits(request.job):
        raise BadInput(
            f"the outcome of {name} is still to be reported; run its `gridden grid` command again, "
            f"or `gridden grid remove {grid.record.name}`"
        )
    context.store.delete(request.job, context.state.wall)
    context.prune_output()
    while context.store.collect_garbage(context.state.slice_size):
        yield None


@handles(writes=True)
def update(context: Context, caller: Caller, request: ask.Update) -> None:
    if not isinstance(own_job(context, caller, request.job), Job):
        raise BadInput(f"{job_id(request.job)} has ended")
    jobs.check_nice(request.nice or 0)
    jobs.check_time_limit(request.time_limit_s or None)
    jobs.check_at_least_one("--max-running", request.max_running or None)
    jobs.check_at_least_one("--max-failures", request.max_failures or None)
    context.cluster.apply(events.Updated(request, caller.name))
