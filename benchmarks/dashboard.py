"""Times each page of the dashboard on 1,000 machines, a million-task array and a property of 100,000 data ids.

The master and the dashboard are real. The agents are played by this process, and end most tasks at once.

    python -m benchmarks.dashboard
"""

import resource
import statistics
import tempfile
import threading
import time
import urllib.request
from contextlib import closing
from pathlib import Path

import msgspec
import zmq

from gridden import Client
from gridden_agent.session import Session
from gridden_core import keys, orders, wire
from gridden_core.link import Link
from gridden_core.records import Gpu
from gridden_core.requests import Chunk
from tests.harness import Cluster

MACHINES, TASKS, IDS = 1000, 1_000_000, 100_000
ENDLESS = "endless"

_GPUS = [Gpu(str(number), f"GPU-{number}", "a model", 81920, 40000, 90) for number in range(8)]
_RESOURCES = [("CPU", "0", 8 * 1024), ("MEM", "0", 512 * 1024), *(("GPU", gpu.id, 1) for gpu in _GPUS)]
_RESOURCES += [("PORT", str(port), 1) for port in range(20000, 20064)]


class PlayedAgent:
    """One task in a hundred fails, and a task of the command ENDLESS never ends."""

    def __init__(self, path: Path, ip: str) -> None:
        credentials = keys.load(path)
        self.link, self._session = Link(credentials, credentials.masters[0]), Session(0)
        self._description = orders.Description(ip, "default", ["slave"], _RESOURCES)
        self._endless: set[int] = set()
        self.link.send(wire.wrap(*self._session.knock(ip, "run", "")))

    def beat(self) -> None:
        if self._session.number:
            self._send([orders.Beat(gpus=_GPUS)])

    def answer(self) -> None:
        envelope = self.link.receive()
        if failure := envelope.failure():
            raise failure
        given = msgspec.msgpack.decode(envelope.body, type=list[orders.Order])
        for order in self._session.from_master(0, envelope.session, envelope.serial, given):
            if isinstance(order, orders.Challenge):
                holdings = orders.Holdings(order.session, "token", [], [])
                self._send([self._description, orders.Beat(gpus=_GPUS), holdings])
            elif isinstance(order, orders.Start):
                self._run(order)
            elif isinstance(order, orders.Read):
                self._send([orders.Chunks(order.ticket, [Chunk(b"", 0) for _ in order.pieces])])

    def _run(self, start: orders.Start) -> None:
        for batch in start.batches:
            if start.launch and start.launch.argv == [ENDLESS.encode()]:
                self._endless.add(batch.allocation)
            if batch.allocation not in self._endless:
                ran = [
                    ((batch.allocation, it.serial, it.attempt), it.index % 100 == 0)
                    for it in batch.assignments
                ]
                self._send([orders.Result(key, f"exit:{fails:d}", "", time.time()) for key, fails in ran])

    def _send(self, reports: list[orders.Report]) -> None:
        self.link.send(wire.wrap(*self._session.to_master(reports)))


def play(agents: list[PlayedAgent]) -> None:
    by_socket, poller, beat_at = {agent.link.socket: agent for agent in agents}, zmq.Poller(), 0.0
    for socket in by_socket:
        poller.register(socket, zmq.POLLIN)
    while True:
        for socket, _ in poller.poll(100):
            by_socket[socket].answer()
        if time.monotonic() > beat_at:
            beat_at = time.monotonic() + orders.BEAT_S
            for agent in agents:
                agent.beat()


def fill(client: Client, home: Path) -> list[str]:
    """Returns the pages to time."""
    (home / "rows").write_text("".join(f"part-{number},*\n" for number in range(IDS)))
    grid = client.grid("big")
    grid.start(dataplace=home / "rows")
    for step in ("first", "second", "third"):
        grid.exec(step, ["quick"], max_running=200)
    ended = client.submit(["quick"], array=range(1, TASKS + 1), max_running=200)
    ended.wait()
    running = client.submit([ENDLESS], array=range(1, TASKS + 1), gpus=1)
    while running.info(within=1).counts["running"] < MACHINES * len(_GPUS):
        pass
    waiting = [client.submit([ENDLESS], gpus=8) for _ in range(60)]
    jobs = [ended, f"{ended}?start=999900", f"{ended}?state=failed", running, f"{running}?state=waiting"]
    grids = ["grids", "grids/big", "grids/big?start=99501", "grids/big?only=troubled"]
    return ["", "jobs", *(f"jobs/{job}" for job in (*jobs, waiting[-1])), "machines", *grids]


def time_page(url: str) -> str:
    opener, seconds = urllib.request.build_opener(urllib.request.ProxyHandler({})), []
    for _ in range(7):
        began = time.perf_counter()
        size = len(opener.open(url).read())
        seconds.append(time.perf_counter() - began)
    return f"median {statistics.median(seconds):.3f} s  worst {max(seconds):.3f} s  {size / 1000:4.0f} kB"


def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    zmq.Context.instance().max_sockets = 4 * MACHINES
    with tempfile.TemporaryDirectory() as home, closing(Cluster(Path(home), quiet=True)) as cluster:
        cluster.start_master()
        paths = [cluster.add_user(f"node{number}", "agent") for number in range(MACHINES)]
        agents = [PlayedAgent(path, f"127.1.{at // 250}.{at % 250 + 1}") for at, path in enumerate(paths)]
        threading.Thread(target=play, args=(agents,), daemon=True).start()
        cluster.wait_connected(*(path.stem for path in paths))
        pages = fill(cluster.client, cluster.home)
        url = cluster.start("dashboard").stdout.readline().decode().strip()
        for page in pages:
            print(f"/{page:30} {time_page(url + page)}", flush=True)


if __name__ == "__main__":
    main()
