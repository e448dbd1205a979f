"""Requests about grid properties. Those that change one property take turns, since some take many slices."""

from collections.abc import Iterator
from contextlib import contextmanager

from gridden_core import files, indexes, limits
from gridden_core import grid as ask
from gridden_core.errors import BadInput, Denied, GriddenError, GridError, NotFound, hint
from gridden_core.grid import GridInfo, Row, StepOutcome, StepRun
from gridden_core.jobs import check_job, check_name, job_id, require
from gridden_master.api.context import Caller, Context, Steps, Until, handles, page_size
from gridden_master.model import events, machines
from gridden_master.model.properties import Grid, Step
from gridden_master.model.state import State
from gridden_master.views.grids import grid_info

_LISTED = "; `gridden grid list` lists them"


@handles(writes=True)
def begin(context: Context, caller: Caller, request: ask.GridBegin) -> Steps[GridInfo]:
    check_name("a grid property", request.name)
    yield from _wait_for_turn(context, request.name)
    context.cluster.apply(
        events.GridBegun(caller.name, request.name, request.pre, request.origin, request.resume)
    )
    return grid_info(context.state, context.state.grids[request.name])


@handles(writes=True)
def register(context: Context, caller: Caller, request: ask.GridRegister) -> Steps[None]:
    yield from _wait_for_turn(context, request.name)
    if not _own(context, caller, request.name).rows:
        with _turn(context, request.name):
            yield from _check_rows(context.state, request.rows)
        context.cluster.apply(events.RowsRegistered(request.name, request.rows))


@handles(writes=True)
def execute(context: Context, caller: Caller, request: ask.GridExec) -> Steps[StepRun]:
    yield from _wait_for_turn(context, request.name)
    grid, spec, rules = _registered(context, caller, request.name), request.spec, request.rules
    check_name("a step", request.step)
    require(0 <= rules.warn_above <= rules.error_above, "--error-above cannot be less than --warn-above")
    require(rules.max_errors >= 0 and (rules.max_warnings or 0) >= 0, "a threshold cannot be negative")
    spec.array = [(1, 1, 1)]
    check_job(spec)
    require(not (spec.dependencies or spec.parts[0].machines), "a step takes no --after or --on")
    if is_new := context.cluster.apply(events.StepPrepared(request.name, request.step, spec, rules)):
        spec.array, size, every = [], context.state.slice_size, range(1, len(grid.rows) + 1)
        with _turn(context, request.name):
            for at in range(0, len(every), size):
                chosen = context.cluster.apply(
                    events.SubjobsReset(request.name, request.step, every[at : at + size])
                )
                spec.array += indexes.compress(chosen)
                yield None
        context.cluster.apply(events.StepStarted(request.name, request.step, spec))
    job = grid.steps[request.step].record.job
    return StepRun(job_id(job) if job else None, attached=not is_new)


@handles()
def outcome(context: Context, caller: Caller, request: ask.GridOutcome) -> StepOutcome:
    return _step(_own(context, caller, request.name), request.step).outcome()


@handles(writes=True)
def seen(context: Context, caller: Caller, request: ask.GridSeen) -> Steps[None]:
    yield from _wait_for_turn(context, request.name)
    grid = _own(context, caller, request.name)
    if request.step is not None:
        _step(grid, request.step)
    context.cluster.apply(events.OutcomeSeen(request.name, request.step))


@handles(writes=True)
def end(context: Context, caller: Caller, request: ask.GridEnd) -> Steps[GridInfo]:
    yield from _wait_for_turn(context, request.name)
    grid = _registered(context, caller, request.name)
    context.cluster.apply(events.GridEnded(request.name, request.post))
    return grid_info(context.state, grid)


@handles(writes=True)
def remove(context: Context, caller: Caller, request: ask.GridRemove) -> Steps[None]:
    yield from _wait_for_turn(context, request.name)
    if request.name not in context.state.grids and context.store.was_removed("grid", request.name):
        return
    if not (_own(context, caller, request.name).rows and request.only_starting):
        context.cluster.apply(events.GridRemoved(request.name, caller.name))


@handles()
def list_grids(context: Context, caller: Caller, request: ask.GridList) -> list[GridInfo]:
    return [grid_info(context.state, grid) for _, grid in sorted(context.state.grids.items())]


@handles()
def show(context: Context, caller: Caller, request: ask.GridShow) -> GridInfo:
    request.limit = page_size(request.limit)
    return grid_info(context.state, _own(context, caller, request.name), request)


@handles()
def read_dataplace(context: Context, caller: Caller, request: ask.ReadDataplace) -> bytes:
    if context.config.dataplace_dir is None:
        raise GridError("the master has no --dataplace-dir; name a file after --dataplace", ask.PRE_FAILED)
    try:
        return files.read_bytes(context.config.dataplace_dir / "dataplace", limits.INPUT_FILE_BYTES)
    except BadInput as error:
        raise GridError(f"on the master: {error}", ask.PRE_FAILED) from None


def _wait_for_turn(context: Context, name: str) -> Steps[None]:
    while name in context.busy_grids:
        yield Until({("grid", name)}, 60)
    if context.trouble:
        raise GriddenError(context.trouble)


@contextmanager
def _turn(context: Context, name: str) -> Iterator[None]:
    context.busy_grids.add(name)
    try:
        yield
    finally:
        context.busy_grids.remove(name)
        context.happened.append((("grid", name), None))


def _own(context: Context, caller: Caller, name: str) -> Grid:
    grids = context.state.grids
    if name not in grids:
        raise GridError(
            f"there is no grid property {name}{hint(name, grids) or _LISTED}", ask.NO_SUCH_PROPERTY
        )
    caller.must_own(f"the grid property {name}", grids[name].record.owner)
    return grids[name]


def _registered(context: Context, caller: Caller, name: str) -> Grid:
    """For running something on it. Not even an admin may, since it would run as the owner."""
    grid = _own(context, caller, name)
    if grid.record.owner != caller.name:
        raise Denied(f"only {grid.record.owner} can run steps of {name}; an admin can show it or remove it")
    if not grid.rows:
        raise GridError(f"{name} has no data yet; run its `gridden grid start` again", ask.NO_SUCH_PROPERTY)
    return grid


def _step(grid: Grid, name: str) -> Step:
    if name not in grid.steps:
        raise NotFound(f"{grid.record.name} has no step {name[:100]}")
    return grid.steps[name]


def _check_rows(state: State, rows: list[Row]) -> Steps[None]:
    """Their nodes become machines' names."""
    if not rows:
        raise GridError("the data placement has no rows", ask.NO_ROWS)
    indexes.check_size(len(rows))
    slices = [rows[at : at + state.slice_size] for at in range(0, len(rows), state.slice_size)]
    for some in slices:
        for row in some:
            if flaw := _flaw(row):
                raise GridError(f"line {row.line}: {flaw}", ask.MALFORMED_ROW)
        yield None
    lines: dict[str, int] = {}
    resolved: dict[tuple[str, ...], tuple[str, ...]] = {}
    for some in slices:
        for row in some:
            if row.id in lines:
                raise GridError(
                    f"line {row.line}: the data id {row.id} is also on line {lines[row.id]}", ask.BAD_DATA
                )
            lines[row.id] = row.line
            if row.nodes not in resolved:
                resolved[row.nodes] = _machine_names(state, row)
            row.nodes = resolved[row.nodes]
        yield None


def _machine_names(state: State, row: Row) -> tuple[str, ...]:
    try:
        return tuple(dict.fromkeys(machines.find(state, node).name for node in row.nodes))
    except NotFound as error:
        raise GridError(f"line {row.line}: {error}", ask.BAD_DATA) from None


def _flaw(row: Row) -> str | None:
    if not row.id:
        return "the data id is empty"
    if len(row.info) > ask.INFO_VALUES:
        return f"it has {len(row.info)} info values, and the most is {ask.INFO_VALUES}"
    text, longest = row.id + "".join(row.info), limits.VALUE_BYTES // 4
    if "\0" in text:
        return "it holds a NUL byte"
    return f"it is over {longest:,} letters long" if len(text) > longest else None
