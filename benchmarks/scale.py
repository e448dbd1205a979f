"""A real master with 1,000 agents: real sockets, keys, agent code and runner model; pretend processes."""

import heapq
import logging
import multiprocessing
import select
import statistics
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import zmq

from benchmarks.features import PROGRAM, cluster, whole_process_ms
from benchmarks.peers import timed
from gridden_agent.channel import Greeting
from gridden_agent.config import Config
from gridden_agent.daemon import Agent
from gridden_agent.runner.allocations import Allocations
from gridden_core import daemon, keys, wire
from gridden_core.orders import Beat, Description, Result
from tests.harness import wait_until

AGENTS, CORES = 1000, 50
ROUND_S = 0.1


class PretendMachine:
    ingress_trouble = ip = enforcement = ""

    def __init__(self, number):
        resources = [("CPU", "0", CORES * 1024), ("MEM", "0", 256_000)]
        resources += [("PORT", str(port), 1) for port in Config.ports]
        self._description = Description(
            f"10.0.{number // 250}.{number % 250 + 1}", "default", ["slave"], resources
        )

    def report(self, sick=""):
        return self._description, Beat(1.0, 200_000, sent=time.monotonic())


class PretendRunner:
    """A task's command is its length in seconds."""

    outdated, greeting, token = False, Greeting(wire.PROTOCOL), ""

    def __init__(self):
        self.channel = SimpleNamespace(fd=self, unsent=b"")
        self.allocations, self.ends = Allocations("token"), []

    def send(self, orders):
        for order in orders:
            if attempt := self.allocations.obey(order):
                self.allocations.end(
                    self.allocations.by_number[attempt.key[0]], Result(attempt.key, "stopped")
                )

    def advance(self, now):
        allocations = self.allocations
        while self.ends and self.ends[0][0] <= now:
            _, key, length = heapq.heappop(self.ends)
            if (its := allocations.by_number.get(key[0])) and its.running and its.running.key == key:
                allocations.end(its, Result(key, "exit:0", "", time.time() - length, length, 0.0, 1.0))
        while ready := allocations.next_ready(now):
            attempt = allocations.begin(ready, time.time())
            length = float(attempt.launch.argv[0])
            heapq.heappush(self.ends, (now + length, attempt.key, length))
        return allocations.reports

    def receive(self, now):
        return self.allocations.take_reports()

    def ping(self):
        pass

    def trouble(self, now):
        return ""


def _run_agents(home):
    logging.disable(logging.WARNING)
    daemon.raise_descriptor_limit()
    zmq.Context.instance().max_sockets = 10 * AGENTS
    fleet = []
    for number in range(AGENTS):
        (state := Path(home, f"m{number}")).mkdir()
        config = Config(state, keys.load(f"{state}.toml"), ip="unused")
        fleet.append((Agent(config, PretendMachine(number), runner := PretendRunner()), runner))
    while True:
        began = time.monotonic()
        for agent, runner in fleet:
            while True:
                poller = zmq.Poller()
                runner.channel, channel = None, runner.channel  # it has no descriptor to poll
                agent.register(poller)
                runner.channel, now = channel, time.monotonic()
                ready = dict(poller.poll(0)) | ({runner: 1} if runner.advance(now) else {})
                if ready or now >= agent.due():
                    agent.step(ready, now)
                if not ready:
                    break
        select.select([], [], [], max(began + ROUND_S - time.monotonic(), 0))


def fleet():
    with cluster(agents=0) as made:
        client = made.client
        for number in range(AGENTS):
            made.add_user(f"m{number}", "agent")
        agents = multiprocessing.get_context("spawn").Process(
            target=_run_agents, args=(made.home,), daemon=True
        )
        agents.start()

        def everyone_is_back():
            time.sleep(0.3)
            return sum(machine.state == "ready" for machine in client.machines()) == AGENTS

        def master_cpu_s():
            master = psutil.Process(made.processes["master"].pid)
            return sum(sum(process.cpu_times()[:2]) for process in (master, *master.children()))

        wait_until(everyone_is_back, 120)
        long = client.submit(["3600"], array=f"1-{AGENTS * CORES}")
        seconds = timed(lambda: wait_until(lambda: long.info().counts["running"] == AGENTS * CORES, 300))
        print(f"{AGENTS:,} agents: {AGENTS * CORES:,} tasks placed in {seconds:.1f} s")
        time.sleep(3)
        before = master_cpu_s()
        time.sleep(30)
        print(f"idle master and algorithm: {(master_cpu_s() - before) / 30:.1%} of a core")
        waiting = client.submit(["1"], cpus=CORES)
        listings = {
            "jobs": client.jobs,
            "machines": client.machines,
            "1,000 tasks": lambda: long.tasks(limit=1000),
        }
        for name, listing in (listings | {"why": waiting.why}).items():
            print(
                f"{name}, through the API: {statistics.median(timed(listing) for _ in range(9)) * 1000:.0f} ms"
            )
        print(
            f"gridden machines, as a whole process: {whole_process_ms(made, PROGRAM, 'machines', runs=5):.0f} ms"
        )
        waiting.stop()

        began = time.monotonic()
        made.restart("master")
        client.jobs()
        serving_s = time.monotonic() - began
        wait_until(everyone_is_back, 120)
        print(
            f"after kill -9: serving in {serving_s:.1f} s, every agent back in {time.monotonic() - began:.1f} s"
        )
        assert long.info().counts["running"] == AGENTS * CORES
        long.stop()
        long.wait()

        short = client.submit(["3"], array="1-10000000")
        wait_until(lambda: short.info().counts["success"] > 2 * AGENTS * CORES, 300)
        first, before, began = short.info().counts["success"], master_cpu_s(), time.monotonic()
        time.sleep(15)
        results, seconds = short.info().counts["success"] - first, time.monotonic() - began
        print(
            f"3 s tasks: {results / seconds:,.0f} results/s, the master at {(master_cpu_s() - before) / seconds:.0%}"
        )
        agents.kill()
