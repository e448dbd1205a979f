"""What every built-in algorithm does alike: it reads the calls and keeps the cluster's state."""

import gc
import math
import os
import signal
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any

from msgspec import Raw, json

from gridden_algorithms import calls
from gridden_algorithms.calls import Id, JobArg, ParsedDemand, PartArg, ProductArg, TaskArg
from gridden_core.placement import mismatch
from gridden_core.protocol import Demand, Host, Product, task_id
from gridden_core.resources import Triple, millionths

Spot = tuple[Host, list[Triple]]  # where one task goes, and the ids that it gets
Totals = dict[str, int]  # by kind, in millionths


@dataclass(eq=False)
class Job:
    jobid: str
    number: int  # in order of arrival
    submitted: float
    group: str = ""
    nice: int = 5
    owner: str = ""
    name: str = ""
    parts: list[ParsedDemand] = field(default_factory=list)
    conf: list[PartArg] = field(default_factory=list)
    started: float = 0
    tasks: dict[str, Spot] = field(default_factory=dict)  # those that have not ended

    @cached_property
    def shape(self) -> Hashable:
        """Equal for jobs that fit in the same places."""
        return self.group, *[(part.task, part.count) for part in self.parts]

    @cached_property
    def need(self) -> Totals:
        need: Totals = {}
        for part in self.parts:
            for kind, _, amount in part.resources:
                need[kind] = need.get(kind, 0) + part.count * millionths(amount)
        return need

    @cached_property
    def limit(self) -> float:
        """The longest that it can run, which is infinite unless every part says."""
        parts = zip(self.parts, self.conf, strict=True)
        return max(
            (part.timelimit or calls.told_runtime(conf) or math.inf for part, conf in parts), default=math.inf
        )

    @cached_property
    def endless(self) -> bool:
        """It runs until somebody stops it, so no reservation may wait for it."""
        return self.limit == math.inf and any(part.service for part in self.parts)


def may_take(host: Host, group: str, part: Demand) -> bool:
    return host.usable and not mismatch(host, group, part)


class Algorithm:
    """A subclass writes `apply`, and overrides the hooks of which it needs to hear."""

    def __init__(self) -> None:
        self.now = 0.0
        self.hosts: dict[str, Host] = {}
        self.waiting: dict[str, Job] = {}  # oldest first
        self.running: dict[str, Job] = {}
        self.products: dict[str, Product] = {}
        self._numbers = count()
        self._answer: list[dict[str, object]] = []

    def apply(self) -> None:
        """Call `start` for each job that should start now."""
        raise NotImplementedError

    def on_machine(self, host: Host) -> None:
        """It is new, changed or gone."""

    def on_queued(self, job: Job) -> None:
        """It waits."""

    def on_unqueued(self, job: Job) -> None:
        """It waits no longer, or is about to be queued again with another nice."""

    def on_task_started(self, job: Job, spot: Spot) -> None:
        """Placed by `start`, or by an earlier algorithm."""

    def on_task_ended(self, job: Job, spot: Spot) -> None:
        """Its resources are free again. The job has ended if it has no tasks left."""

    def start(self, job: Job, spots: Iterable[Spot]) -> None:
        """Place a waiting job: a spot for each task, in order."""
        self._begin(job, self.now)
        confs = [conf for part, conf in zip(job.parts, job.conf, strict=True) for _ in range(part.count)]
        for number, (conf, spot) in enumerate(zip(confs, spots, strict=True), 1):
            taskid = task_id(job.jobid, number)
            self._add_task(job, taskid, spot)
            self._answer.append(
                {
                    "jobid": job.jobid,
                    "taskid": taskid,
                    "hostip": spot[0].ip,
                    "group": job.group,
                    "resources": spot[1],
                    "executer": conf.executer,
                    "ingress": conf.ingress,
                }
            )

    def order(self, executer: str, **param: str) -> None:
        """`buy` or `release` a machine."""
        self._answer.append({"executer": {"name": executer, "param": param}})

    def serve(self) -> None:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # end quietly with the master
        gc.set_threshold(100_000)  # scanning a long queue for cycles would stall `apply`
        handlers: dict[str, Callable[[Raw], None]] = {
            "setMachine": _handler(list[Any], self._set_machine),
            "setResource": _handler(list[Any], self._set_resource),
            "setMachineAttr": _handler(tuple[str, str, Any], self._set_machine_attr),
            "delMachine": _handler(list[str], self.forget),
            "submitJob": _handler(list[JobArg], self._submit_job),
            "setJobAttr": _handler(tuple[Id, str, Any], self._set_job_attr),
            "loadTask": _handler(list[TaskArg], self._load_task),
            "stop": _handler(list[Id], self._stop),
            "stoped": _handler(list[TaskArg], self._stoped),
            "addProduct": _handler(list[ProductArg], self._add_product),
        }
        decode, clock = json.Decoder(calls.Line).decode, json.Decoder(tuple[float], strict=False).decode
        with open(sys.stdout.fileno(), "wb", closefd=False) as out:  # buffered, whatever the environment says
            for batch in _batches():
                for text in filter(bytes.strip, batch):
                    line = decode(text)
                    if handler := handlers.get(line.name):
                        handler(line.data)
                    elif line.name == "time":
                        (self.now,) = clock(line.data)
                        out.write(text + b"\n")
                    elif line.name == "apply":
                        self.apply()
                        if self._answer:
                            out.write(json.encode(self._answer) + b"\n")
                            self._answer.clear()
                out.flush()

    def _host(self, ip: str) -> Host:
        if ip not in self.hosts:
            self.hosts[ip] = Host(ip, ip, "", healthy=False)
        return self.hosts[ip]

    def _set_machine(self, *data: Any) -> None:
        for ip, info in zip(data[::2], data[1::2], strict=True):
            for key, value in info.items():
                _set_attr(self._host(ip), key, value)
            self.on_machine(self._host(ip))

    def _set_machine_attr(self, ip: str, key: str, value: object) -> None:
        if ip in self.hosts:
            self._set_machine(ip, {key: value})

    def _set_resource(self, *data: Any) -> None:
        for ip, resources in zip(data[::2], data[1::2], strict=True):
            self._host(ip).pool.resize(calls.triples(resources))
            self.on_machine(self.hosts[ip])

    def forget(self, *ips: str) -> None:
        for ip in ips:
            if host := self.hosts.pop(ip, None):
                host.workable = False
                self.on_machine(host)

    def _submit_job(self, *jobs: JobArg) -> None:
        for arg in jobs:
            jobid = str(arg.jobid)
            self._stop(jobid)
            parts = [calls.demand(bytes(part.scheduler)) for part in arg.conf]
            who = str(arg.owner or ""), str(arg.name or "")
            job = Job(
                jobid,
                next(self._numbers),
                self._past(arg.submitted),
                str(arg.group),
                arg.nice,
                *who,
                parts,
                arg.conf,
            )
            self.waiting[jobid] = job
            self.on_queued(job)

    def _set_job_attr(self, jobid: Id, key: str, value: Any) -> None:
        if key == "nice" and (job := self.waiting.get(str(jobid))):
            self.on_unqueued(job)
            job.nice = int(value)
            self.on_queued(job)

    def _stop(self, *jobids: Id) -> None:
        for jobid in jobids:
            if job := self.waiting.pop(str(jobid), None):
                self.on_unqueued(job)

    def _past(self, time: float | None) -> float:
        return self.now if time is None else min(time, self.now)

    def _begin(self, job: Job, started: float) -> None:
        self._stop(job.jobid)
        job.started = started
        self.running[job.jobid] = job

    def _add_task(self, job: Job, taskid: str, spot: Spot) -> None:
        job.tasks[taskid] = spot
        spot[0].pool.book(spot[1])
        self.on_task_started(job, spot)

    def _load_task(self, *tasks: TaskArg) -> None:
        for task in tasks:
            jobid, taskid = str(task.jobid), str(task.taskid)
            if not (job := self.running.get(jobid)):
                job = self.waiting.get(jobid) or Job(jobid, next(self._numbers), self.now)
                self._begin(job, self._past(task.started))
            if taskid not in job.tasks:
                self._add_task(job, taskid, (self._host(task.hostip), calls.with_text_ids(task.resources)))

    def _stoped(self, *tasks: TaskArg) -> None:
        for task in tasks:
            job = self.running.get(str(task.jobid))
            if job and (spot := job.tasks.pop(str(task.taskid), None)):
                spot[0].pool.release(spot[1])
                if not job.tasks:
                    del self.running[job.jobid]
                self.on_task_ended(job, spot)

    def _add_product(self, *products: ProductArg) -> None:
        for arg in products:
            conf, productid = arg.conf, str(arg.conf.id)
            terms = conf.cost, max(1, conf.unit), conf.startingtime, conf.shutdowntime
            self.products[productid] = Product(
                productid, "", str(conf.group), calls.with_text_ids(arg.res), *terms
            )


def _batches() -> Iterator[list[bytes]]:
    """The lines that have come so far. Answering them in one write spares the master a wake-up."""
    rest = b""
    while chunk := os.read(sys.stdin.fileno(), 1 << 16):
        *lines, rest = (rest + chunk).split(b"\n")
        yield lines
    yield [rest]


def _handler(type_: Any, method: Callable[..., None]) -> Callable[[Raw], None]:
    decode = json.Decoder(type_, strict=False).decode
    return lambda data: method(*decode(data))


def _set_attr(host: Host, key: str, value: Any) -> None:
    match key:
        case "hostname" | "group" | "productid":
            setattr(host, key, str(value))
        case "envhard" | "envsoft":
            setattr(host, key, calls.pairs(value))
        case "switchable" | "workable":
            setattr(host, key, str(value) == "1")
        case "role":
            host.roles = str(value).split(",")
        case "mon":
            host.healthy = calls.pairs(value).get("health") == "1"
