"""A whole cluster on this host, in the background."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from gridden import places
from gridden.client import Client
from gridden_agent import procfs, served
from gridden_core import files, pipe
from gridden_core.errors import BadInput, GriddenError
from gridden_core.jobs import require

MOST_AGENTS = 64
_START_S = 60
_STOP_S = 30
_FIRST_PORT, _PORTS = 20000, 64


def up(
    home: Path, agents: int | None = None, cpus: float | None = None, algorithm: str | None = None
) -> None:
    """Start whatever of it does not run yet, and return when every machine has connected."""
    nodes = sorted(path.name for path in home.glob("node*/"))
    count = (len(nodes) or 1) if agents is None else agents
    require(1 <= count <= MOST_AGENTS, f"--agents is from 1 to {MOST_AGENTS}")
    require(cpus is None or 0 < cpus < 1e6, "--cpus must be above 0")
    names = [f"node{number + 1}" for number in range(count)]
    if algorithm:
        program = pipe.find(algorithm)
        algorithm = program[0] if os.path.exists(algorithm) and len(program) == 1 else algorithm
    files.require_local(home, "set GRIDDEN_HOME to a folder")
    running = files.lock_holder(home / "master" / "master.lock")
    if running and ((nodes and set(nodes) != set(names)) or (cpus and cpus != _saved_cpus(home))):
        raise BadInput(f"a cluster of another size is up in {home}; run `gridden down` first")
    try:
        home.mkdir(0o700, parents=True, exist_ok=True)
        (home / "cpus").write_text(str((cpus := cpus or _saved_cpus(home)) or ""))
    except OSError as error:
        raise BadInput(f"cannot use {home}: {error.strerror}") from None
    started = {}
    try:
        if not running:
            started["master"] = _start(home, "master", ["master", "--listen", "127.0.0.1:0"])
            _wait(home, started, lambda: b"listening on" in (home / "master.log").read_bytes())
        with Client(places.admin_credentials(home)) as client:
            if algorithm:
                client.use_algorithm(algorithm)
            known = {machine.name for machine in client.machines()}
            for name in set(nodes) - set(names):
                _retire(home, client, name, name in known)
            # One that an admin has removed stays away, unless --agents asks for it.
            removed = {name for name in set(names) - known if served.load(home / name)}
            if agents is not None:
                _end([home / name / "agent.lock" for name in removed])
                removed = set()
            for number, name in enumerate(names):
                if name in removed:
                    continue
                if not (home / f"{name}.toml").exists():
                    client.add_key(name, "agent", home / f"{name}.toml")
                if not files.lock_holder(home / name / "agent.lock"):
                    options = _agent_options(home, name, number, count, cpus)
                    started[name] = _start(
                        home, name, ["agent", "--master", client.status().addresses[0], *options]
                    )
            _wait(
                home,
                started,
                lambda: {m.name for m in client.machines() if m.state != "unreachable"} >= {*names} - removed,
            )
    except BaseException:
        if not running:
            for process in started.values():
                process.terminate()
            down(home)
        raise


def running_tasks(home: Path) -> int:
    """As the master counts them; or, if it does not answer, the runners' launchers that have a process."""
    with suppress(GriddenError):
        if files.lock_holder(home / "master" / "master.lock"):
            with Client(places.admin_credentials(home)) as client:
                return sum(job.counts["running"] for job in client.jobs("running"))
    runners = filter(None, map(files.lock_holder, home.glob("node*/runner.lock")))
    return sum(bool(procfs.children(launcher)) for runner in runners for launcher in procfs.children(runner))


def down(home: Path) -> bool:
    """Running tasks are stopped, and end as lost. Returns whether anything ran."""
    patterns = ("node*/agent.lock", "node*/runner.lock", "master/master.lock")
    return sum(_end(list(home.glob(pattern))) for pattern in patterns) > 0


def _end(locks: list[Path]) -> bool:
    """End the processes that hold these, and wait. Returns whether there were any."""
    found = any(map(files.lock_holder, locks))
    send(locks, signal.SIGTERM)
    deadline = time.monotonic() + _STOP_S
    while locks := [lock for lock in locks if files.lock_holder(lock)]:
        if time.monotonic() > deadline:
            send(locks, signal.SIGKILL)
        time.sleep(0.01)
    return found


def send(locks: list[Path], number: int) -> None:
    for pid in filter(None, map(files.lock_holder, locks)):
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            for each in [*(process.children(recursive=True) if number == signal.SIGKILL else ()), process]:
                each.send_signal(number)


def _saved_cpus(home: Path) -> float | None:
    return float((home / "cpus").read_text() or 0) or None if (home / "cpus").exists() else None


def _retire(home: Path, client: Client, name: str, known: bool) -> None:
    if known:
        client.change_machine(name, "remove", force=True)
    (home / name).rename(home / f"retired-{name}-{time.time_ns()}")


def _agent_options(home: Path, name: str, number: int, count: int, cpus: float | None) -> list[str]:
    first_port = _FIRST_PORT + number * _PORTS
    options = {
        "--credentials": home / f"{name}.toml",
        "--ip": f"127.0.0.{number + 1}",
        "--role": "slave" if number else "slave,master",
        "--share": f"{number + 1}/{count}",
        "--ports": f"{first_port}-{first_port + _PORTS - 1}",
        "--cpus": cpus,
    }
    return [f"{option}={value}" for option, value in options.items() if value]


def _start(home: Path, name: str, arguments: list[str]) -> subprocess.Popen[bytes]:
    log_path = home / f"{name}.log"
    with suppress(FileNotFoundError):
        log_path.replace(home / f"{name}.log.old")
    with files.create_private(log_path) as log:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "gridden", *arguments, "--state", home / name],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=home,
            start_new_session=True,
        )


def _wait(home: Path, started: dict[str, subprocess.Popen[bytes]], ready: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _START_S
    while not ready():
        for name, process in started.items():
            if process.poll() is not None:
                last_words = (home / f"{name}.log").read_text(errors="replace").strip().rpartition("\n")[2]
                raise GriddenError(f"{name} did not start: {last_words.removeprefix('gridden: ')}")
        if time.monotonic() > deadline:
            raise GriddenError(f"the cluster did not come up within {_START_S} s; its logs are in {home}")
        time.sleep(0.01)
