"""Terminals, long input and followed output."""

import os
import statistics
import subprocess
import threading
import time

import psutil

from benchmarks.features import PROGRAM, cluster, whole_process_ms
from benchmarks.peers import timed
from gridden import Client
from gridden_agent import procfs
from tests.harness import wait_until
from tests.terminals import Screen


def echo():
    def press(screen):
        screen.type("x")
        assert screen.read(1) == b"x"

    with cluster(cores=3) as made:
        screen = Screen(made, "run", "--pty", "--shell", "echo up; cat")
        screen.expect("up\r\n")
        for title in ("an idle cluster", "beside an array that fills both cores"):
            times = []
            for _ in range(300):
                time.sleep(0.03)
                times.append(1000 * timed(lambda: press(screen)))
            cuts = statistics.quantiles(times, n=100)
            print(f"a key's echo, {title}: p50 {cuts[49]:.1f} ms, p99 {cuts[98]:.1f} ms")
            flood = made.client.submit(["/bin/true"], array="1-1000000")
        flood.stop()


def pipe():
    for verb in ("run", "exec"):
        for megabytes in (100, 1000):
            with cluster() as made:
                words = [verb, made.client.submit(["sleep", "600"]).id] if verb == "exec" else [verb]
                seconds, command_mb = _there_and_back(made, words, megabytes)
                pids = {"master": made.processes["master"].pid, "agent": made.processes["node1"].pid}
                peaks = {
                    name: procfs.peak_mib(pid)
                    for name, pid in (pids | {"runner": made.runner_pid("node1")}).items()
                }
                listed = ", ".join(
                    f"{name} {mb:.0f}" for name, mb in ({"command": command_mb} | peaks).items()
                )
                print(
                    f"{megabytes:,} MB through `gridden {verb} -- cat`: {seconds:.1f} s; peaks in MB: {listed}"
                )


def _there_and_back(made, words, megabytes):
    block, began, peak_mb = os.urandom(1_000_000), time.perf_counter(), 0
    command = made.start(*words, "--", "cat", stdin=subprocess.PIPE)

    def write():
        with command.stdin:
            for _ in range(megabytes):
                command.stdin.write(block)

    threading.Thread(target=write).start()
    for _ in range(megabytes):
        peak_mb = max(peak_mb, procfs.peak_mib(command.pid))
        assert command.stdout.read(len(block)) == block
    assert (command.stdout.read(), command.wait()) == (b"", 0)
    return time.perf_counter() - began, peak_mb


def followers():
    def cpu_shares(seconds=60):
        processes = [psutil.Process(made.processes[name].pid) for name in ("master", "node1")]
        before = [sum(it.cpu_times()[:2]) for it in processes]
        time.sleep(seconds)
        master, agent = (
            (sum(it.cpu_times()[:2]) - was) / seconds for it, was in zip(processes, before, strict=True)
        )
        return f"master {master:.2%} of a core, agent {agent:.2%}"

    def follow(job):
        for _ in Client(made.credentials).job(job.id).stream(follow=True):
            heard.append(job)

    with cluster(cores=200) as made:
        jobs = [
            made.client.submit(shell="echo up; exec sleep 600", cwd=made.home, output=output)
            for output in [None, "{job}.out"] * 100
        ]
        wait_until(lambda: all(job.logs() for job in jobs))
        print(f"200 silent tasks: {cpu_shares()}")
        heard = []
        for job in jobs:
            threading.Thread(target=follow, args=(job,), daemon=True).start()
        wait_until(lambda: len(heard) == len(jobs))
        print(f"each with a follower: {cpu_shares()}")
        made.client.stop(jobs, now=True)
        made.client.wait(jobs)


def stepping():
    with cluster(agents=2, cores=50) as made:
        job = made.client.submit(["sleep", "600"], count=100)
        wait_until(lambda: job.info().state == "running")
        api_ms = 1000 * statistics.median(timed(lambda: job.exec(["true"])) for _ in range(50))
        one_ms = whole_process_ms(made, PROGRAM, "exec", job.id, "--", "true")
        all_ms = whole_process_ms(made, PROGRAM, "exec", job.id, "--all", "--", "true", runs=5)
        print(
            f"a step: {api_ms:.1f} ms by the API, {one_ms:.0f} ms by the command; in 100 tasks: {all_ms:.0f} ms"
        )


def files():
    with cluster() as made:
        for output in (None, "logs/{index}.out", "all.out"):
            job = made.client.submit(["/bin/echo", "a line"], array="1-10000", output=output, cwd=made.home)
            seconds, logs_s = timed(job.wait), timed(job.logs)
            print(
                f"10,000 tasks with --output {output}: {10_000 / seconds:,.0f}/s; their logs in {logs_s:.2f} s"
            )


ALL = echo, pipe, followers, stepping, files
