"""Starts steps: further processes in a job's running tasks."""

import os
import threading
import time
from collections.abc import Iterable, Mapping
from typing import TypedDict

from msgspec.structs import replace

from gridden.connection import Connection
from gridden.console import Completed, Console
from gridden.options import Command, Text, argv_of, packed_variables, window_of
from gridden_core import indexes
from gridden_core.consoles import StartStep, Target, World
from gridden_core.errors import BadInput, hint
from gridden_core.indexes import Ranges
from gridden_core.jobs import Window, job_id, require
from gridden_core.records import Place
from gridden_core.requests import ListRunning

_START_S = 5.0  # for a job that has just been submitted


class StepOptions(TypedDict, total=False):
    shell: str | bytes | None
    env: Mapping[str, Text | int] | None
    cwd: Text | None
    pty: Window | bool | None


def running(connection: Connection, job: int, known: list[Place], wait_s: float) -> list[Place] | None:
    """None once the job has ended."""
    request = ListRunning(job, known, wait_s)
    found: list[Place] | None = connection.ask(request, list[Place] | None, wait_s, patient=True)  # type: ignore[arg-type]
    return found


def order(command: Command | None, options: StepOptions, has_input: bool) -> StartStep:
    for name in options.keys() - StepOptions.__annotations__.keys():
        raise BadInput(f"a step has no option {name}{hint(name, StepOptions.__annotations__)}")
    shell, cwd = options.get("shell"), options.get("cwd")
    require(bool(command) != (shell is not None), "give either -- COMMAND or --shell TEXT")
    step = StartStep(
        argv_of(command, shell),
        shell is not None,
        packed_variables(options.get("env")),
        os.fsencode(os.path.abspath(os.fsdecode(cwd))) if cwd else None,
        has_input,
        window_of(options.get("pty")),
    )
    step.check()
    return step


def choose(connection: Connection, job: int, among: Ranges | None) -> list[Place]:
    """The tasks that run: all, or those among these."""
    places: list[Place] | None = []
    deadline = time.monotonic() + _START_S
    while places is not None and (left_s := deadline - time.monotonic()) > 0:
        places = running(connection, job, places, left_s)
        if chosen := [it for it in places or () if among is None or indexes.contains(among, it.task)]:
            return chosen
    if places is None:
        raise BadInput(f"{job_id(job)} has ended; a step needs a job that runs")
    advice = "`gridden tasks` lists them" if places else f"`gridden why {job_id(job)}` says why"
    raise BadInput(f"{job_id(job)} has no {'such ' if places else ''}task running; {advice}")


def start(connection: Connection, job: int, places: list[Place], step: StartStep) -> list[Console]:
    """One in each place. Several make one world for MPI."""
    name = os.urandom(12).hex()
    consoles = [Console(connection, Target(job, it.task, it.attempt, name), it.machine) for it in places]
    return start_all(consoles, [step] * len(places), f"step {name[:12]}" if len(places) > 1 else None)


def start_all(consoles: list[Console], orders: list[StartStep], world: str | None) -> list[Console]:
    if world:
        orders = [replace(it, world=World(world, rank, len(orders))) for rank, it in enumerate(orders)]
    if len(consoles) == 1:
        return [consoles[0].start(orders[0])]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(32) as pool:
        return list(pool.map(Console.start, consoles, orders))


def complete(console: Console, data: bytes | None) -> Completed:
    def write() -> None:
        if console.write(data or b""):
            console.end_input()

    with console:
        if data is not None:
            threading.Thread(target=write, daemon=True).start()
        pieces = list(console.read())
    stdout, stderr = (b"".join(_of(pieces, stream)) for stream in ("out", "err"))
    return Completed(console.exit_code or 0, stdout, stderr, console.result or "", console.message)


def _of(pieces: Iterable[tuple[str, bytes]], stream: str) -> list[bytes]:
    return [data for its, data in pieces if its == stream]
