"""The largest inputs that the limits allow: how long others wait meanwhile, and what the master's memory does."""

import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import psutil

from benchmarks import played
from benchmarks.features import PROGRAM, cluster
from benchmarks.played import ENDLESS, FAILING
from gridden import job_spec
from gridden_agent import procfs
from gridden_core.jobs import Part
from gridden_master.store import rows
from tests.harness import wait_until

_BYSTANDER = """
import select, sys, time, gridden
client, worst = gridden.Client(), 0
client.status()
print(flush=True)
while not select.select([0], [], [], 0.01)[0]:
    began = time.monotonic()
    client.jobs(limit=0)
    worst = max(worst, time.monotonic() - began)
print(worst)
"""


def _cores(count):
    return [("CPU", "0", count * 1024)]


@contextmanager
def watched(made, title):
    """Another process asks the master something every 10 ms."""
    master = psutil.Process(made.processes["master"].pid)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", _BYSTANDER], env=made.env, **pipes) as bystander:
        bystander.stdout.readline()
        began, written = time.perf_counter(), master.io_counters().write_chars
        yield
        seconds, written_mb = time.perf_counter() - began, (master.io_counters().write_chars - written) >> 20
        worst_s = float(bystander.communicate()[0])
    print(
        f"{title}: {seconds:.2f} s; others waited {worst_s:.2f} s at most; "
        f"the master wrote {written_mb} MB, and its peak is {procfs.peak_mib(master.pid):.0f} MB",
        flush=True,
    )


def advice():
    ports = [("PORT", str(port), 1) for port in range(6000, 65000)]
    with cluster(agents=0) as made, played.agents(made, 2, _cores(100_000) + ports):
        made.client.submit([ENDLESS], cpus=60_000, count=2)
        wait_until(lambda: made.client.jobs("running"))
        with watched(made, "submit and why, --count 100000 --ports 1 on 59,000 ports each"):
            made.client.submit([ENDLESS], count=100_000, ports=1).why()
    with cluster(agents=0) as made, played.agents(made, 1000, [*_cores(2), ("MEM", "0", 2048), *ports[:64]]):
        busy = made.client.submit([ENDLESS], cpus=2, array="1-1000", time_limit="1h")
        wait_until(lambda: busy.info().counts["running"] == 1000)
        spec = job_spec([ENDLESS])
        spec.parts = [Part([b"true"], [("CPU", ".", 2048), ("MEM", ".", 1 + at)]) for at in range(1000)]
        with watched(made, "submit and why, 1,000 parts on 1,000 machines"):
            made.client.submit_many([spec])[0].why()


def failures():
    """All but the first ones are written straight into the store, as copies."""
    count = 2_000_000
    with cluster(agents=0) as made:
        job = made.client.submit_many(
            [job_spec([FAILING], array=f"1-{count}", max_failures=1, max_running=1)]
        )[0]
        with played.agents(made, 1, _cores(1)):
            job.wait()
        made.kill("master")
        _fail_the_rest(made.home / "master" / "state.db", count)
        made.restart("master")
        with played.agents(made, 1, _cores(1)), watched(made, "why, of 2 million failures"):
            assert job.why().failures[0].count == count
        with watched(made, "retry and stop, of the same"):
            assert job.retry() == count
            job.stop()
            assert job.wait().counts["stopped"] == count
        made.kill("master")
        made.start_master("--retention", "1s")
        with watched(made, "their expiry"), closing(sqlite3.connect(made.home / "master" / "state.db")) as db:
            wait_until(lambda: not db.execute("SELECT 1 FROM tasks LIMIT 1").fetchall(), 300)


def _fail_the_rest(path, count):
    with closing(sqlite3.connect(path)) as db, db:
        more = f"WITH RECURSIVE more (n) AS (VALUES (2) UNION ALL SELECT n + 1 FROM more WHERE n < {count})"
        columns = "state, round, attempts, failures, result, note, machine, live"
        db.execute(f"{more} INSERT INTO tasks SELECT job, n, {columns} FROM tasks, more")
        progress = rows.decode(db.execute("SELECT progress FROM jobs").fetchone()[0], rows.ProgressRow)
        progress.tally.counts |= {"failed": count, "stopped": 0}
        progress.tally.cursor = count + 1
        db.execute("UPDATE jobs SET progress = ?", (rows.encode(progress),))


def gangs():
    for count in (1000, 10_000):
        with cluster(agents=0) as made, played.agents(made, 100, _cores(100)):
            with watched(made, f"a gang of {count:,}, started and stopped"):
                job = made.client.submit([ENDLESS], count=count)
                wait_until(lambda job=job: job.info().state == "running")
                job.stop()
                job.wait()
            with watched(made, f"a job after {count:,} others"):
                made.client.change_machine("node0", "drain")
                others = made.client.submit_many([job_spec(["quick"], on="node0")] * count)
                last = made.client.submit(["quick"], after=others)
                made.client.change_machine("node0", "resume")
                assert last.wait().state == "success"


def stops():
    for count in (200, 2000):
        with cluster(cores=count) as made:
            job = made.client.submit(shell="sleep 600; true", array=f"1-{count}")
            runner = psutil.Process(wait_until(lambda: made.runner_pid("node1")))
            wait_until(lambda count=count, runner=runner: len(procfs.tree([runner.pid])) > 2 * count, 120)
            before = sum(runner.cpu_times()[:2])
            job.stop()
            job.wait()
            cpu_s = sum(runner.cpu_times()[:2]) - before
            print(f"stopping {count:,} tasks on one machine: {cpu_s:.2f} s of its runner's CPU")


def waiting():
    with cluster(agents=0) as made, watched(made, "50,000 waiting jobs with one environment of 4 KB"):
        specs = [job_spec(["true", number]) for number in range(50_000)]
        for spec in specs:
            spec.env = b"PADDING=" + bytes([120]) * 4096
        made.client.submit_many(specs)
    with cluster() as made:
        (path := made.home / "lines").write_text(
            "".join(f"/data/{number}.csv\n" for number in range(10_000_000))
        )
        with watched(made, "an --each-line file of 10 million lines"):
            command, command_mb = made.start("submit", "--each-line", path, "--", "true"), 0
            while command.poll() is None:
                command_mb = max(command_mb, procfs.peak_mib(command.pid))
                time.sleep(0.01)
            wait_until(lambda: made.client.job(1).info().counts["success"] > 1000)
        print(f"and the peak of {PROGRAM.name} submit is {command_mb:.0f} MB")


def steps():
    with cluster(agents=0) as made, played.agents(made, 3, _cores(2)):
        (made.home / "rows").write_text("".join(f"part-{n},node{n % 3}\n" for n in range(1_000_000)))
        grid = made.client.grid("big")
        with watched(made, "a million data ids register"):
            made.run("grid", "start", "big", "--dataplace", made.home / "rows")
        with watched(made, "their step starts, is stopped, and is removed"):
            command = made.start("grid", "exec", "big", "one", "--", ENDLESS)
            job = made.client.job(wait_until(lambda: grid.show(limit=0).job))
            wait_until(lambda: job.info().state == "running")
            job.stop()
            command.wait()
            grid.remove()


ALL = (advice, failures, gangs, stops, waiting, steps)
