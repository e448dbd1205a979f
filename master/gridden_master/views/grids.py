"""Grid properties."""

from itertools import islice

from gridden_core.grid import DataInfo, GridInfo, GridShow
from gridden_core.jobs import job_id
from gridden_master.model import grids
from gridden_master.model.properties import Grid
from gridden_master.model.state import State

_UNTROUBLED = {"normal", "ready", "running"}
_UNFAILED = {*_UNTROUBLED, "warning"}


def grid_info(state: State, grid: Grid, page: GridShow | None = None) -> GridInfo:
    record, job = grid.record, grids.live_job(state, grid)
    phase = "starting" if not grid.rows else "ending" if record.post else "running" if job else "ready"
    counts = {name: dict(+step.counts) for name, step in grid.steps.items()}
    latest = job_id(record.job) if record.job else None
    info = GridInfo(record.name, record.owner, phase, len(grid.rows), list(grid.steps), counts, latest)
    if page:
        places: range | list[int] = range(max(page.start, 1) - 1, len(grid.rows))
        if page.troubled:
            bad = [step for step in grid.steps.values() if set(+step.counts) - _UNTROUBLED]
            found = {at for step in bad for at in places if step.subjobs[at].state not in _UNTROUBLED}
            # Failures first, so that a short page shows them however many warnings there are.
            places = sorted(
                found, key=lambda at: (all(step.subjobs[at].state in _UNFAILED for step in bad), at)
            )
        for at in islice(places, page.limit):
            row, steps = grid.rows[at], {name: step.subjobs[at] for name, step in grid.steps.items()}
            info.data.append(DataInfo(row.id, at + 1, row.nodes, row.info, steps))
    return info
