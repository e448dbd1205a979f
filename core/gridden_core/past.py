"""The jobs of the past, as a replay needs them."""

from msgspec import Struct

from gridden_core.protocol import Demand
from gridden_core.records import JobInfo


class PastRun(Struct, array_like=True, gc=False):
    """A task's last attempt. One that still runs counts as ending now."""

    started: float
    ended: float
    attempt: int
    pinned: str | None  # a subjob's machine


class PastJob(Struct):
    """A part's `ip` is its machine's name."""

    job: JobInfo
    parts: list[Demand]
    runs: list[PastRun]
    rest: int | None = None  # the index at which a page ended, if this job goes on
