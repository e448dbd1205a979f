"""Times each page of the dashboard on 1,000 machines, a million-task array and a property of 100,000 data ids.

The master and the dashboard are real. The agents are played by this process, and end most tasks at once.

    python -m benchmarks.dashboard
"""

import statistics
import tempfile
import time
import urllib.request
from contextlib import closing
from pathlib import Path

from benchmarks import played
from benchmarks.played import ENDLESS
from gridden import Client
from gridden_core.records import Gpu
from tests.harness import Cluster

MACHINES, TASKS, IDS = 1000, 1_000_000, 100_000

_GPUS = [Gpu(str(number), f"GPU-{number}", "a model", 81920, 40000, 90) for number in range(8)]
_RESOURCES = [("CPU", "0", 8 * 1024), ("MEM", "0", 512 * 1024), *(("GPU", gpu.id, 1) for gpu in _GPUS)]
_RESOURCES += [("PORT", str(port), 1) for port in range(20000, 20064)]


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
    with (
        tempfile.TemporaryDirectory() as home,
        closing(Cluster(Path(home), quiet=True)) as cluster,
        played.agents(cluster.start_master(), MACHINES, _RESOURCES, _GPUS),
    ):
        pages = fill(cluster.client, cluster.home)
        url = cluster.start("dashboard").stdout.readline().decode().strip()
        for page in pages:
            print(f"/{page:30} {time_page(url + page)}", flush=True)


if __name__ == "__main__":
    main()
