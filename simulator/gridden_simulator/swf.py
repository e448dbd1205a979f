"""Logs in the Standard Workload Format, read by the method of the published comparisons."""

import gzip
import io
import re
import zlib
from collections import Counter
from pathlib import Path

from gridden_core import files, limits
from gridden_core.errors import BadInput
from gridden_core.protocol import Demand, Host, Offer
from gridden_core.resources import ANY, CORE, Pool
from gridden_simulator.reading import at_line, number, whole
from gridden_simulator.workload import MAX_JOBS, MAX_MACHINES, Arrival, Workload

GROUP = "default"

_POOL = re.compile(r";\s*(maxprocs|maxnodes)\s*:\s*(\d[\d,]*)", re.IGNORECASE)
_COLUMNS = {2: "submit time", 4: "run time", 5: "processors", 8: "requested processors", 9: "requested time"}
_USER = 12
_MOST = 2 / 3


def read_trace(path: Path, cores_per_machine: int | None = None, processors: int | None = None) -> Workload:
    """One machine that has the whole pool, or else many, with each job a gang of one-core tasks."""
    lines = _lines(path)
    pool = processors or _pool(path, lines)
    each = cores_per_machine or pool
    if pool / each > MAX_MACHINES:
        raise BadInput(f"{path} would need over {MAX_MACHINES:,} machines; raise --cores-per-machine")
    machines = [
        Host(f"node{n}", f"node{n}", GROUP, pool=Pool([("CPU", "0", min(each, pool - first) * CORE)]))
        for n, first in enumerate(range(0, pool, each), 1)
    ]
    rows = [(at, line.partition(";")[0]) for at, line in enumerate(lines, 1)]
    # Whatever comes before the first line that starts with a number is a title.
    first = next((at for at, row in rows if re.match(r"\s*\d+[\s,]+-?\d", row)), len(rows) + 1)
    rows = [(at, row) for at, row in rows[first - 1 :] if row.strip(", \t")]
    if len(rows) > MAX_JOBS:
        raise BadInput(f"{path} has over {MAX_JOBS:,} jobs")
    jobs: list[Arrival] = []
    left_out = Counter[str]()
    fields = []
    for at, row in rows:
        with at_line(path, at):
            fields.append(_job(row))
    # The published method leaves out the odd job with no requested time. Some logs have none at all.
    needs_limit = sum(timelimit > 0 for _, _, _, timelimit, _ in fields) > len(fields) * _MOST
    for (at, _), (submit, runtime, size, timelimit, user) in zip(rows, fields, strict=True):
        with at_line(path, at):
            if submit < 0 or min(runtime, size) <= 0 or size > pool or (needs_limit and timelimit <= 0):
                left_out["too_large" if size > pool else "incomplete"] += 1
                continue
            count, cores = (size, 1) if cores_per_machine else (1, size)
            if count > limits.GANG_TASKS:
                raise BadInput(f"a gang may have {limits.GANG_TASKS:,} tasks at most")
        part = Demand([("CPU", ANY, cores * CORE)], count, timelimit=timelimit if timelimit > 0 else None)
        offer = Offer(f"J.{len(jobs) + 1}", GROUP, [part], owner=f"user{user}")
        jobs.append(Arrival(submit, offer, [min(runtime, part.timelimit or runtime)] * count))
    if not jobs and left_out["too_large"]:
        raise BadInput(f"{path} has no job that fits {pool:,} processors; give more with --processors N")
    if not jobs:
        raise BadInput(f"{path} has no job with a run time and a size (columns 4, and 8 or 5)")
    return Workload(machines, jobs, left_out=dict(left_out))


def _lines(path: Path) -> list[str]:
    limit = limits.INPUT_FILE_BYTES
    data = files.read_bytes(path, limit)
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limit + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise BadInput(f"{path} is a damaged gzip file: {error}") from None
        if len(data) > limit:
            raise BadInput(f"{path} unpacks to over the limit of {limit // limits.MIB} MiB")
    return data.decode("utf-8-sig", "replace").splitlines()  # comments may be in any encoding


def _pool(path: Path, lines: list[str]) -> int:
    sizes = {}
    for at, line in enumerate(lines, 1):
        if match := _POOL.match(line.lstrip()):
            with at_line(path, at):
                sizes[match[1].lower()] = whole(match[1], match[2].replace(",", ""), most=10**9)
    if pool := sizes.get("maxprocs") or sizes.get("maxnodes"):
        return pool
    raise BadInput(
        f"{path} does not give the pool's size; give --processors N, or add a line like `; MaxProcs: 100` in UTF-8"
    )


def _job(row: str) -> tuple[float, float, int, float, str]:
    fields = row.split()
    if len(fields) < _USER or fields[0].endswith(","):
        fields = row.replace(",", " ").split()
    if len(fields) < _USER:
        raise BadInput(
            f"a job has 18 columns, of which the first {_USER} are needed, but this has {len(fields)}"
        )
    submit, runtime, allocated, requested, timelimit = (
        number(f"the {name} (column {column})", fields[column - 1], least=-1)
        for column, name in _COLUMNS.items()
    )
    return submit, runtime, int(requested if requested > 0 else allocated), timelimit, fields[_USER - 1]
