"""Requests that make jobs and change them."""

from msgspec.structs import replace

from gridden_core import jobs, limits, lines
from gridden_core import requests as ask
from gridden_core.errors import BadInput, NotFound
from gridden_core.jobs import JobSpec, Upload, job_id, require
from gridden_core.records import Receipt, Released
from gridden_master.api.context import Caller, Context, Steps, handles
from gridden_master.model import events, machines
from gridden_master.model.records import Summary
from gridden_master.model.state import Job, State
from gridden_master.views import obstacles


def own_job(context: Context, caller: Caller, number: int) -> Job | Summary:
    (job,) = context.cluster.find(number)
    caller.must_own(job_id(number), job.facts.owner)
    return job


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
    after = {number for spec in new.values() for number in spec.after}
    context.cluster.find(*after)
    _take_lines(context, owner, list(new.values()))
    event = events.Submitted(owner, [(spec, key) for key, spec in new.items()], history.outcomes(after))
    last_fine = None
    for key, job in zip(new, context.cluster.apply(event), strict=True):
        needs = (
            job.facts.group,
            [(p.count, p.resources, p.envhard, p.envsoft, p.on, p.ingress) for p in job.spec.parts],
        )
        if needs == last_fine and not job.status.stop:
            receipts[key] = Receipt(job.id)
        else:
            receipts[key] = yield from obstacles.receipt(context.state, job)
            last_fine = None if receipts[key].warning else needs
    return [receipts[key] for key in keys]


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
    parts = [replace(part, on=part.on and _machine_name(state, part.on, spec.group)) for part in spec.parts]
    rest = (
        spec.group,
        spec.service,
        spec.max_running,
        spec.max_failures,
        spec.retries,
        spec.grace_s,
        spec.after,
    )
    return {
        "another command": [part.argv for part in parts],
        "another directory": spec.cwd,
        "other indexes": spec.array,
        "other lines": upload if spec.items is None else lines.digest(spec.items),
        "another input": (spec.stdin, spec.input),
        "other variables": jobs.unpack_env(spec.variables) | {b"PWD": b""},
        "other options": (parts, rest),
    }


def _machine_name(state: State, given: str, group: str | None) -> str:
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
def stop(context: Context, caller: Caller, request: ask.Stop) -> None:
    """Also a job that is known only by the tasks which have survived a restore."""
    survivors = (it for machine in context.state.machines.values() for it in machine.record.survivors)
    survivor = (
        None
        if request.job in context.state.jobs
        else next((it for it in survivors if it.job == request.job), None)
    )
    if survivor:
        caller.must_own(job_id(request.job), survivor.owner)
    else:
        own_job(context, caller, request.job)
    context.cluster.apply(events.Stopped(request.job, caller.name, request.now))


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


@handles(writes=True)
def retry(context: Context, caller: Caller, request: ask.Retry) -> int:
    """Returns how many of its tasks now wait."""
    require(len(request.token) < 100, "the token is too long")
    job, history = own_job(context, caller, request.job), context.store.history
    if job.status.retry_token == request.token or job.status.state == "success":
        return job.tally.counts["waiting"]
    if isinstance(job, Job):
        event = events.Retried(job.number, request.token, caller.name, {})
    else:
        (stored,) = history.whole([request.job])
        event = events.Retried(stored, request.token, caller.name, history.outcomes(stored.blockers))
    return int(context.cluster.apply(event))


@handles(writes=True, admin=True)
def release(context: Context, caller: Caller, request: ask.ReleaseJobs) -> Released:
    require(len(request.jobs or ()) <= limits.PAGE_ROWS, "too many jobs in one message")
    chosen = context.state.jobs.values() if request.jobs is None else context.cluster.find(*set(request.jobs))
    held = sorted(job.number for job in chosen if isinstance(job, Job) and job.status.held)
    released: Released = context.cluster.apply(events.HoldsReleased(held, caller.name))
    return released
