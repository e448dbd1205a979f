"""The algorithm protocol: the calls that an algorithm reads and the placements that it prints."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct, structs

from gridden_core.cards import Card, CardFilter
from gridden_core.resources import Pool, Triple
from gridden_core.units import format_pairs

Call = dict[str, Any]


@dataclass(slots=True, eq=False)
class Host:
    """A machine, as an algorithm knows it."""

    ip: str
    hostname: str
    group: str
    roles: list[str] = field(default_factory=lambda: ["slave"])
    envhard: dict[str, str] = field(default_factory=dict)
    envsoft: dict[str, str] = field(default_factory=dict)
    switchable: bool = True
    workable: bool = True
    healthy: bool = True
    mon: dict[str, float] = field(default_factory=dict)  # besides health
    pool: Pool = field(default_factory=Pool)
    productid: str | None = None  # if it is rented
    cards: dict[str, Card] = field(default_factory=dict)  # by id. Algorithms are not told of these

    @property
    def usable(self) -> bool:
        return self.healthy and self.workable


class Demand(Struct):
    """One part of a job, as an algorithm knows it."""

    resources: list[Triple]
    count: int = 1
    envhard: dict[str, str] = {}
    envsoft: dict[str, str] = {}
    ip: str | None = None
    timelimit: float | None = None
    param: dict[str, Any] = {}  # the executer's
    ingress: dict[str, str] | None = None
    service: bool = False  # its tasks run until they are stopped
    not_on: frozenset[str] = frozenset()  # machines, each by its `ip`
    cards: CardFilter | None = None
    only_on: frozenset[str] = frozenset()  # likewise; empty for any
    excluded: frozenset[str] = frozenset()  # by its owner. Algorithms find these in `not_on`
    per_machine: int | None = None  # the master sees to these two itself
    exclusive: bool = False


class Offer(Struct):
    """A job, as an algorithm knows it: placed whole or not at all."""

    jobid: str
    group: str
    parts: list[Demand]
    nice: int = 5
    owner: str = ""
    name: str = ""

    @property
    def tasks(self) -> int:
        return sum(part.count for part in self.parts)


class Product(Struct):
    """A machine that can be rented for `cost` per started `unit` seconds."""

    id: str
    name: str
    group: str
    resources: list[Triple]
    cost: float = 0
    unit: float = 3600
    startingtime: float = 0
    shutdowntime: float = 0


class Executer(Struct):
    name: str = "exec"
    param: dict[str, Any] | None = None


class Placement(Struct):
    """What an algorithm prints. An id may come as a number and an amount as a string."""

    jobid: str | int = ""
    taskid: str | int = ""
    hostip: str = ""
    resources: list[tuple[str, str | int, float]] = []
    executer: Executer | None = None


def task_id(jobid: str, number: int) -> str:
    return f"T.{jobid.removeprefix('J.')}.{number:03}"


def call(name: str, *data: object) -> Call:
    return {"name": name, "data": data}


def mon(host: Host) -> str:
    return format_pairs({**host.mon, "health": int(host.healthy)})


def set_machine(host: Host) -> Call:
    info = {
        "hostname": host.hostname,
        "group": host.group,
        "envhard": format_pairs(host.envhard),
        "envsoft": format_pairs(host.envsoft),
        "switchable": int(host.switchable),
        "workable": int(host.workable),
        # AntDen's own algorithm takes a machine only if this is the one word.
        "role": "slave" if "slave" in host.roles else ",".join(host.roles),
        "roles": ",".join(host.roles),
        "mon": mon(host),
    }
    if host.productid:
        info["productid"] = host.productid
    return call("setMachine", host.ip, info)


def set_resource(host: Host) -> Call:
    return call("setResource", host.ip, host.pool.resources)


def add_product(product: Product) -> Call:
    conf = structs.asdict(product)
    return call("addProduct", {"res": conf.pop("resources"), "conf": conf})


def submit_job(offer: Offer, submitted: float | None = None) -> Call:
    """`submitted` is when its wait began, if that was before the algorithm started."""
    job = {"jobid": offer.jobid, "group": offer.group, "nice": offer.nice, "owner": offer.owner}
    if submitted is not None:
        job["submitted"] = submitted
    return call("submitJob", {**job, "name": offer.name, "conf": [_part(part) for part in offer.parts]})


def _part(part: Demand) -> dict[str, object]:
    scheduler: dict[str, object] = {
        "count": part.count,
        "resources": part.resources,
        "envhard": format_pairs(part.envhard),
        "envsoft": format_pairs(part.envsoft),
    }
    if part.ip:
        scheduler["ip"] = part.ip
    if part.not_on or part.excluded:
        scheduler["not_on"] = sorted(part.not_on | part.excluded)
    if part.only_on:
        scheduler["only_on"] = sorted(part.only_on)
    if part.timelimit:
        scheduler["timelimit"] = part.timelimit
    if part.service:
        scheduler["service"] = 1
    conf: dict[str, object] = {"executer": {"name": "exec", "param": part.param}, "scheduler": scheduler}
    if part.ingress:
        conf["ingress"] = part.ingress
    return conf


def load_task(
    offer: Offer,
    part: Demand,
    taskid: str,
    ip: str,
    resources: Iterable[Triple],
    started: float | None = None,
) -> Call:
    task = {
        "jobid": offer.jobid,
        "taskid": taskid,
        "hostip": ip,
        "group": offer.group,
        "resources": list(resources),
        "executer": {"name": "exec", "param": part.param},
        "ingress": part.ingress,
        "status": "running",
        "started": started,
    }
    return call("loadTask", task)


def stoped(jobid: str, taskid: str, ok: bool, result: str, msg: str = "", usetime: float = 0) -> Call:
    task = {"taskid": taskid, "jobid": jobid, "status": "success" if ok else "fail"}
    return call("stoped", {**task, "result": result, "msg": msg, "usetime": usetime})
