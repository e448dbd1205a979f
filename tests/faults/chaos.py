"""Real processes in network namespaces, under random kills and partitions, checked against a ledger.

As root: `python -m tests.faults.chaos TASKS FAULTS [SEED]`. It moves into a namespace of its own first.
"""

import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from tests.harness import Cluster, read_lines, wait_until

HOSTS, CORES = 3, 2
LINE_BYTES = 12
KINDS = ["master", "agent", "agent", "runner", "algorithm", "partition", "partition"]


def sh(script, prefix=()):
    subprocess.run([*prefix, "sh", "-ec", script], check=True)


def make_host(stack, number):
    """Returns the command prefix that enters it. The namespace lasts as long as its holder."""
    holder = stack.enter_context(subprocess.Popen(["unshare", "--net", "sleep", "infinity"]))
    stack.callback(holder.kill)
    wait_until(lambda: os.readlink(f"/proc/{holder.pid}/ns/net") != os.readlink("/proc/self/ns/net"))
    inside = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
    sh(
        f"ip link add host{number} type veth peer eth0 netns {holder.pid}; ip link set host{number} master hub up"
    )
    sh(f"ip address add 10.99.0.{number + 2}/24 dev eth0; ip link set eth0 up; ip link set lo up", inside)
    return inside


def partition(inside, hooks):
    chains = "; ".join(
        f"chain {hook} {{ type filter hook {hook} priority 0; policy drop; }}" for hook in hooks
    )
    sh("nft flush ruleset" + (f"; nft 'table inet cut {{ {chains}; }}'" if hooks else ""), inside)


class Chaos:
    def __init__(self, stack, seed):
        self.random = random.Random(seed)
        self.home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sh(
            "ip link set lo up; ip link add hub type bridge; ip address add 10.99.0.1/24 dev hub; ip link set hub up"
        )
        self.hosts = {f"host{number}": make_host(stack, number) for number in range(HOSTS)}
        self.cluster = stack.enter_context(contextlib.closing(Cluster(self.home, quiet=True)))
        self.cluster.start_master("--listen", "10.99.0.1:7411")
        for name, inside in self.hosts.items():
            self.cluster.add_agent(name, "--cpus", CORES, prefix=inside)
        self.heal_at, self.deck = {}, []

    def strike(self):
        self.deck = self.deck or self.random.sample(KINDS, len(KINDS))
        kind = self.deck.pop()
        name = self.random.choice(list(self.hosts))
        if kind == "partition":
            partition(self.hosts[name], self.random.choice([["input"], ["output"], ["input", "output"]]))
            self.heal_at[name] = time.monotonic() + self.random.choice([0.5, 2, 5, 12])
        elif kind == "runner":
            os.kill(wait_until(lambda: self.cluster.runner_pid(name)), signal.SIGKILL)
        elif kind == "algorithm":
            wait_until(psutil.Process(self.cluster.processes["master"].pid).children)[0].send_signal(
                signal.SIGKILL
            )
        else:
            self.cluster.restart(name if kind == "agent" else kind)
        return kind

    def heal(self, now):
        for name in [name for name, due in self.heal_at.items() if due <= now]:
            partition(self.hosts[name], [])
            del self.heal_at[name]

    def run(self, tasks, faults):
        """Faults are paced by the ledger, so that every one of them strikes while tasks run."""
        (ledger := self.home / "ledger").touch()
        note = f"printf '%9d %d\\n' $GRIDDEN_INDEX $GRIDDEN_ATTEMPT >> {ledger}"
        script = f"{note}; echo $GRIDDEN_INDEX; sleep 0.02; exit $((GRIDDEN_INDEX % 97 == 0))"
        job, struck = self.cluster.client.submit(shell=script, array=f"1-{tasks}"), Counter()
        for fault in range(1, faults + 1):
            due_bytes = LINE_BYTES * tasks * fault // (faults + 5)
            wait_until(lambda due=due_bytes: self.heal(time.monotonic()) or ledger.stat().st_size >= due, 120)
            struck[self.strike()] += 1
        self.heal(float("inf"))
        job.wait()
        self.cluster.wait_connected(*self.hosts)
        lost = self.audit(job, Counter(tuple(map(int, line.split())) for line in read_lines(ledger)))
        assert lost <= CORES * struck["runner"], "more was lost than the killed runners ran"
        print(
            f"{tasks:,} tasks ran at most once each, with true results and whole output, through {dict(struck)}; "
            f"{lost} were lost with their runner"
        )

    def audit(self, job, starts):
        """Returns how many tasks were lost, which only a killed runner may cause."""
        assert set(starts.values()) == {1} and {attempt for _, attempt in starts} == {1}, (
            "a task was repeated"
        )
        tasks = job.tasks()
        ended = [task for task in tasks if task.result != "lost"]
        assert all("runner was killed" in task.message for task in tasks if task.result == "lost")
        assert all((task.index, 1) in starts for task in ended), "a task that never ran has a result"
        assert all(task.result == f"exit:{int(task.index % 97 == 0)}" for task in ended), "a result is untrue"
        printed = list(map(int, job.logs().split()))
        assert printed == sorted(set(printed)) and {task.index for task in ended} <= set(printed), (
            "output was lost"
        )
        return len(tasks) - len(ended)


if __name__ == "__main__":
    if "GRIDDEN_CHAOS" not in os.environ:
        os.execvpe("unshare", ["unshare", "--net", *sys.orig_argv], os.environ | {"GRIDDEN_CHAOS": "inside"})
    with contextlib.ExitStack() as cleanup:
        Chaos(cleanup, sys.argv[3] if sys.argv[3:] else "0").run(int(sys.argv[1]), int(sys.argv[2]))
