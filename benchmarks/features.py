"""The speed of everything besides the task rate."""

import heapq
import random
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

from benchmarks.peers import timed
from gridden_agent import procfs
from tests.harness import Cluster, wait_until

PROGRAM = Path(sys.executable).with_name("gridden")


@contextmanager
def cluster(agents=1, cores=2, master=()):
    with tempfile.TemporaryDirectory() as home, closing(Cluster(Path(home), quiet=True)) as made:
        yield made.start_master(*master).add_agents(agents, "--cpus", cores)


def whole_process_ms(made, *command, runs=15):
    def once():
        subprocess.run(
            command, env=made.env, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )

    return 1000 * statistics.median(timed(once) for _ in range(runs))


def mixed():
    slots, dice = 32, random.Random()
    lengths = [
        round(0.01 * 500 ** dice.random(), 3) for _ in range(1200)
    ]  # 10 ms to 5 s, even on a log scale
    free_at = [0.0] * slots
    for length in lengths:
        heapq.heapreplace(free_at, free_at[0] + length)
    with cluster(cores=slots) as made:
        seconds = timed(
            lambda: made.client.submit(shell='exec sleep "$GRIDDEN_ITEM"', items=map(str, lengths)).wait()
        )
    print(
        f"1,200 tasks of 10 ms to 5 s: {seconds:.1f} s, {seconds / max(free_at) - 1:.1%} over ideal greedy dispatch"
    )


def urgent():
    with cluster(cores=8) as made:
        flood = made.client.submit(["sleep", "0.02"], array="1-1000000")
        waits = []
        for _ in range(10):
            time.sleep(random.uniform(0.5, 1.5))
            info = made.client.submit(["true"], nice=0, cpus=random.choice([1, 8])).wait()
            waits.append(info.started - info.submitted)
        flood.stop()
    print(
        f"a better nice in a full cluster starts in {statistics.median(waits):.2f} s, at worst {max(waits):.2f} s"
    )


def commands():
    with cluster() as made:
        base = whole_process_ms(made, sys.executable, "-c", "import zmq, msgpack", runs=41)
        for arguments in (["submit", "--cpus", "99", "--", "true"], ["jobs"]):
            ms = whole_process_ms(made, PROGRAM, *arguments, runs=41)
            print(f"gridden {arguments[0]}: {ms:.0f} ms, {ms / base:.2f} times importing zmq and msgpack")
        for count in (10_000, 100_000):
            job = made.client.submit(["/bin/echo", "a line"], array=f"1-{count}", nice=0)
            job.wait()
            for verb, *options in (["job"], ["why"], ["logs"], ["tasks"], ["tasks", "--json"]):
                ms = whole_process_ms(made, PROGRAM, verb, job.id, *options, runs=3)
                print(f"gridden {' '.join([verb, *options])} on {count:,} tasks: {ms:,.0f} ms")


def idle():
    with cluster() as made:
        made.client.submit(["true"], array="1-100").wait()
        pair = [psutil.Process(made.processes["node1"].pid), psutil.Process(made.runner_pid("node1"))]
        before = sum(sum(process.cpu_times()[:2]) for process in pair)
        time.sleep(30)
        share = (sum(sum(process.cpu_times()[:2]) for process in pair) - before) / 30
        print(
            f"idle agent and runner: {sum(p.memory_info().rss for p in pair) >> 20} MB, {share:.2%} of a core"
        )


def grid():
    for count in (100_000, 1_000_000):
        with cluster(agents=3, cores=1) as made:
            rows = made.home / "rows"
            rows.write_text("".join(f"part-{n},node{n % 3 + 1},/data/part-{n}.csv\n" for n in range(count)))
            began = time.perf_counter()
            command = made.start("grid", "start", "big", "--pre", f"cat {rows}")
            command_mb = 0
            while command.poll() is None:
                command_mb = max(command_mb, round(procfs.peak_mib(command.pid)))
                time.sleep(0.02)
            assert command.returncode == 0
            seconds, master_mb = time.perf_counter() - began, procfs.peak_mib(made.processes["master"].pid)
            print(
                f"{count:,} ids register in {seconds:.2f} s; peaks: master {master_mb:.0f} MB, command {command_mb} MB"
            )
            if count == 100_000:
                array_s = timed(lambda n=count: made.client.submit(["/bin/true"], array=f"1-{n}").wait())
                step_s = timed(lambda: made.client.grid("big").exec("step", ["/bin/true"]))
                print(f"their subjobs: {count / step_s:,.0f}/s, {array_s / step_s:.0%} of an array's rate")
            print(
                f"gridden grid show: {whole_process_ms(made, PROGRAM, 'grid', 'show', 'big', runs=3):.0f} ms"
            )


def history():
    """The million records are written straight into the store, as copies of a real one."""

    def report(title):
        def restart():
            made.restart("master")
            made.client.status()

        wait_until(lambda: made.machine("node1").state == "ready")
        ms = {
            verb[0]: whole_process_ms(made, PROGRAM, *verb) for verb in (["jobs"], ["why", "1"], ["why", "2"])
        }
        restart_s = statistics.median(timed(restart) for _ in range(5))
        print(f"{title}: jobs {ms['jobs']:.0f} ms, why {ms['why']:.0f} ms, restart {restart_s:.2f} s")

    with cluster() as made:
        made.client.wait(made.client.submit_many([["true"]] * 100))
        report("100 finished tasks in history")
        made.kill("master")
        with closing(sqlite3.connect(made.home / "master" / "state.db")) as db, db:
            more = "WITH RECURSIVE more (n) AS (VALUES (2) UNION ALL SELECT n + 1 FROM more WHERE n < 10000)"
            rest = {
                "tasks": "state, round, attempts, failures, result, note, machine, live",
                "attempts": "number, record",
            }
            for table, columns in rest.items():
                db.execute(
                    f"{more} INSERT INTO {table} SELECT job, n, {columns} FROM {table}, more ORDER BY 1, 2"
                )
        made.restart("master")
        report("a million")


def replay():
    """How near a replay of a real run comes to it."""
    dice = random.Random()
    with cluster(agents=3, cores=8) as made:
        jobs = []
        for _ in range(300):
            shape = dice.choice(
                [{}, {"cpus": 2}, {"cpus": 4}, {"count": 3}, {"array": "1-4"}, {"cpus": 8, "nice": 3}]
            )
            jobs.append(made.client.submit(["sleep", f"{dice.uniform(1, 4):.2f}"], **shape))
            time.sleep(dice.expovariate(4))
        made.client.wait(jobs)
        real, replayed = (each["mean_wait"] for each in made.json("analyse", "lachesis", "--history", "1h"))
    print(
        f"300 mixed jobs waited {real:.1f} s on average, and {replayed:.1f} s in the replay: {replayed / real - 1:+.1%}"
    )


def retention():
    with cluster(master=["--retention", "2s"]) as made:
        for round_ in range(1, 6):
            made.client.submit(["/bin/echo", "a line"], array="1-20000").wait()
            wait_until(lambda: not made.client.jobs() and not any((made.home / "node1" / "output").iterdir()))
            mb = [
                psutil.Process(pid).memory_info().rss >> 20
                for pid in (made.processes["master"].pid, made.runner_pid("node1"))
            ]
            disk = sum(path.stat().st_size for path in made.home.rglob("*") if path.is_file()) / 2**20
            print(f"round {round_} of 20,000 tasks: master {mb[0]} MB, runner {mb[1]} MB, disk {disk:.1f} MB")
        print(f"then a restart takes {timed(lambda: made.restart('master')):.2f} s")
