"""The arguments of the protocol's calls, as an algorithm reads them. A number may come as a string."""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from msgspec import DecodeError, Raw, Struct, convert, json

from gridden_core.protocol import Demand
from gridden_core.resources import Triple, split_counted

Id = str | int
LooseTriple = tuple[str, Id, float]


class Line(Struct):
    name: str
    data: Raw = Raw(b"[]")


class PartArg(Struct):
    scheduler: Raw  # many jobs ask for the same, so it is decoded once; see `demand`
    executer: Raw = Raw(b"null")  # only ever printed back
    ingress: Raw = Raw(b"null")


class JobArg(Struct):
    jobid: Id
    conf: list[PartArg]
    group: Id = ""
    nice: int = 5
    owner: Id | None = None
    name: Id | None = None
    submitted: float | None = None


class TaskArg(Struct):
    """Of `loadTask` and `stoped`."""

    jobid: Id
    taskid: Id
    hostip: str = ""
    resources: list[LooseTriple] = []
    started: float | None = None


class ProductConf(Struct):
    id: Id
    group: Id = ""
    cost: float = 0
    unit: float = 3600
    startingtime: float = 0
    shutdowntime: float = 0


class ProductArg(Struct):
    conf: ProductConf
    res: list[LooseTriple]


class ParsedDemand(Demand):
    task: Hashable = None  # equal for parts whose tasks ask for the same and may go to the same machines
    site: Hashable = None  # equal for parts whose tasks may go to the same machines


class _Scheduler(Struct):
    resources: list[Any] = []
    count: int = 1
    envhard: str | None = None
    envsoft: str | None = None
    ip: str | None = None
    timelimit: float | None = None
    service: bool = False
    not_on: frozenset[str] = frozenset()
    only_on: frozenset[str] = frozenset()


class _Param(Struct):
    runtime: float


class _Executer(Struct):
    param: _Param


_scheduler = json.Decoder(_Scheduler, strict=False).decode
_executer = json.Decoder(_Executer, strict=False).decode


@lru_cache(maxsize=4096)
def demand(scheduler: bytes) -> ParsedDemand:
    part = _scheduler(scheduler)
    bare = part.resources and isinstance(part.resources[0], str)
    resources = split_counted(triples([part.resources] if bare else part.resources))
    envhard, envsoft = pairs(part.envhard), pairs(part.envsoft)
    site = part.envhard, part.envsoft, part.ip, part.not_on, part.only_on
    task = (site, *resources)
    return ParsedDemand(
        resources,
        part.count,
        envhard,
        envsoft,
        part.ip or None,
        part.timelimit,
        service=part.service,
        not_on=part.not_on,
        only_on=part.only_on,
        task=task,
        site=site,
    )


def told_runtime(part: PartArg) -> float | None:
    """AntDen's scenarios give the run time among the executer's parameters."""
    if b'"runtime"' in bytes(part.executer):
        with suppress(DecodeError):
            return _executer(part.executer).param.runtime
    return None


def triples(value: object) -> list[Triple]:
    return with_text_ids(convert(value, list[LooseTriple], strict=False))


def with_text_ids(resources: Iterable[LooseTriple]) -> list[Triple]:
    return [(kind, str(id_), amount) for kind, id_, amount in resources]


def pairs(text: str | None) -> dict[str, str]:
    """Unlike a person's typing, this is never refused: an algorithm has nobody to complain to."""
    return {key: value for key, _, value in (item.partition("=") for item in (text or "").split(",")) if key}
