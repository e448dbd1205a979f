"""AntDen's scenarios: a folder with the files `machine`, `job` and `product`."""

import re
from collections.abc import Callable
from pathlib import Path

from gridden_core import limits
from gridden_core.errors import BadInput, hint
from gridden_core.protocol import Demand, Host, Offer, Product
from gridden_core.resources import ANY, COUNTED, Pool, Triple, split_counted, with_ids
from gridden_simulator.reading import at_line, number, read_lines, whole
from gridden_simulator.workload import ENVHARD, MAX_JOBS, MAX_MACHINES, Arrival, Outage, Workload

DEFAULT = Path(__file__).with_name("default_scenario")

Keys = dict[str, str]

# Each file's keys, with their defaults.
_MACHINE = {"count": "1", "role": "slave", "group": "foo", "down": "", "up": ""}
_JOB = {"repeat": "1", "count": "1", "group": "foo", "nice": "5", "runtime": "1"}
_JOB |= {"owner": "", "timelimit": "", "at": ""}
_PRODUCT = {"id": "", "name": "", "group": "foo", "cost": "0", "unit": "3600"}
_PRODUCT |= {"startingtime": "0", "shutdowntime": "0"}


def read_scenario(folder: Path = DEFAULT) -> Workload:
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder; a scenario is a folder with the files machine and job")
    _check_names(folder)
    workload = Workload([], [], ticks=True)
    _read(folder / "machine", _MACHINE, _add_machines, workload)
    _read(folder / "job", _JOB, _add_jobs, workload)
    if (folder / "product").exists():
        _read(folder / "product", _PRODUCT, _add_product, workload)
    if not workload.jobs:
        raise BadInput(f"{folder / 'job'} has no jobs; write a line like: repeat:10 runtime:60 CPU:1")
    return workload


def _check_names(folder: Path) -> None:
    """A file under a name that is nearly right would be passed over."""
    names = sorted(path.name for path in folder.glob("*") if path.is_file())
    for wanted in (name for name in ("machine", "job", "product") if name not in names):
        for name in names:
            if hint(name.strip().partition(".")[0], [wanted]) and not name.endswith(
                ("~", ".bak", ".png", ".md")
            ):
                raise BadInput(f"{folder / name} would not be read; name it {wanted}, or move it away")


def _read(
    path: Path, defaults: Keys, add: Callable[[Workload, int, Keys, list[Triple]], None], workload: Workload
) -> None:
    lines = ((at, line.partition("#")[0].strip()) for at, line in enumerate(read_lines(path), 1))
    for second, (at, line) in enumerate((each for each in lines if each[1]), 1):
        with at_line(path, at):
            add(workload, second, *_words(line, defaults))


def _words(line: str, defaults: Keys) -> tuple[Keys, list[Triple]]:
    keys: Keys = {}
    resources: list[Triple] = []
    for word in re.sub(r" ?: ?", ":", " ".join(line.split())).split():
        name, *values = word.rstrip(",;").split(":")
        if not (name and 1 <= len(values) <= 2 and all(values)):
            raise BadInput(f"{word[:40]!r} is not key:value or KIND:id:amount; a comment starts with #")
        if name.lower() in keys:
            raise BadInput(f"{name} is given twice")
        if name.lower() in defaults:
            keys[name.lower()] = ":".join(values)
        elif not name.isupper() and (near := hint(name, defaults)):
            raise BadInput(f"{name} is no key{near} (a resource is written in capitals)")
        elif name.upper() in COUNTED:
            amount = number(name, values[-1], most=limits.TASK_RESOURCES)
            if amount > 1 and amount % 1:
                raise BadInput(f"{name} is {amount}; write a share of one, or a whole number")
            resources.append((name.upper(), values[0] if values[1:] else ANY, amount))
        else:
            resources.append((name.upper(), values[0] if values[1:] else ANY, number(name, values[-1])))
    if len(resources) > limits.TASK_RESOURCES:
        raise BadInput(f"a line may have {limits.TASK_RESOURCES:,} resources at most")
    return defaults | keys, [triple for triple in resources if triple[2]]


def _add_machines(workload: Workload, second: int, keys: Keys, resources: list[Triple]) -> None:
    if keys["up"] and not keys["down"]:
        raise BadInput("up needs down, the second at which the machine goes down")
    down = number("down", keys["down"], least=second) if keys["down"] else None
    up = number("up", keys["up"], least=down) if down and keys["up"] else None
    for n in range(1, whole("count", keys["count"], most=MAX_MACHINES - len(workload.machines)) + 1):
        ip, roles = f"10.0.{second}.{n}", keys["role"].lower().split(",")
        host = Host(ip, f"node.{second}.{n}", keys["group"], roles, ENVHARD, {"SELinux": "Disabled"})
        host.pool = Pool(with_ids(resources))
        workload.machines.append(host)
        workload.joins[ip] = second
        if down:
            workload.outages.append(Outage(ip, down, up))


def _add_jobs(workload: Workload, _: int, keys: Keys, resources: list[Triple]) -> None:
    jobs = workload.jobs
    count, nice = whole("count", keys["count"], 1, limits.GANG_TASKS), whole("nice", keys["nice"], most=9)
    runtime = number("runtime", keys["runtime"])
    timelimit = number("timelimit", keys["timelimit"], least=0.001) if keys["timelimit"] else None
    first = number("at", keys["at"]) if keys["at"] else jobs[-1].time + 1 if jobs else 1
    param = {"exec": "sleep 300", "runtime": str(runtime)}  # AntDen's scenarios tell the run time
    part = Demand(split_counted(resources), count, ENVHARD, {"app1": "1.0"}, None, timelimit, param)
    runtimes = [min(runtime, timelimit or runtime)] * count
    for n in range(whole("repeat", keys["repeat"], most=MAX_JOBS - len(jobs))):
        offer = Offer(f"J.{len(jobs) + 1}", keys["group"], [part], nice, keys["owner"])
        jobs.append(Arrival(first + n, offer, runtimes))


def _add_product(workload: Workload, second: int, keys: Keys, resources: list[Triple]) -> None:
    productid = keys["id"] or str(second)
    if any(product.id == productid for _, product in workload.products):
        raise BadInput(f"the id {productid} is taken by an earlier line")
    terms = {key: number(key, keys[key]) for key in ("cost", "startingtime", "shutdowntime")}
    terms["unit"] = number("unit", keys["unit"], least=1)
    product = Product(productid, keys["name"] or productid, keys["group"], resources, **terms)
    workload.products.append((second, product))
