"""A cluster that the first release made, taken over by this checkout under running tasks.

It runs that release from git's history, so only `make upgrade` collects it.
"""

import json
import os
import time

import pytest

from gridden import Client
from tests.harness import check_out_first_release, read_lines, until_exists, wait_until

LOST_AFTER_S = 3


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """The environment in which `gridden` is that release."""
    folder = check_out_first_release(tmp_path_factory.mktemp("release"))
    parts = ("agent", "algorithms", "client", "core", "master")
    return {"PYTHONPATH": os.pathsep.join(str(folder / part) for part in parts)}


class OldCluster:
    def __init__(self, cluster, env):
        self.cluster, self.env, self.ledger = cluster, env, cluster.home / "ledger"
        cluster.start_master("--lost-after", LOST_AFTER_S, env=env)
        for number, role in ((1, "slave,master"), (2, "slave")):
            self.run("key", "add", f"node{number}", "--role", "agent", "--out", f"node{number}.toml")
            options = "--ip", f"127.0.0.{number}", "--role", role, "--cpus", 4
            cluster.add_agent(f"node{number}", *options, env=env, wait=False)
        wait_until(lambda: [machine["state"] for machine in self.json("machines")] == ["ready"] * 2)

    def run(self, *arguments, code=0):
        return self.cluster.run(*arguments, env=self.env, code=code).stdout.strip()

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json"))

    def noted(self, script):
        return f"echo $GRIDDEN_TASKID $GRIDDEN_ATTEMPT >> {self.ledger}; {script}"

    def submit(self, script, *options):
        return self.run("submit", "--clean-env", *options, "--shell", self.noted(script))

    def upgrade(self, name):
        arguments, _, prefix = self.cluster.commands[name]
        self.cluster.commands[name] = arguments, None, prefix
        self.cluster.restart(name)


def test_a_busy_cluster_is_upgraded_and_finishes_its_work(bare, old):
    was, go, client = OldCluster(bare, old), until_exists(bare.home / "go"), bare.client
    was.run("key", "add", "alice", "--role", "user", "--out", "alice.toml")
    (bare.home / "lines").write_text("".join(f"line {number}\n" for number in range(1, 41)))
    (bare.home / "rows").write_text("east,node1,0\nwest,node2,3\n")
    ended = was.submit(
        "echo out; echo err >&2; exit $((GRIDDEN_INDEX == 2))", "--array", "1-3", "--retries", 1
    )
    was.run("wait", ended, code=1)
    step = "--shell", "[ -e go ] || exit $UGPSM_DATAINFO; echo $UGPSM_DATAID >> redone"
    was.run("grid", "start", "nightly", "--dataplace", "rows")
    was.run("grid", "exec", "nightly", "load", *step, code=60)
    service = was.submit("sleep 600", "--service", "--on", "node1")
    gang = was.submit(f"echo $GRIDDEN_RANK of $GRIDDEN_SIZE; {go}", "--count", 2)
    script = f'[ $GRIDDEN_INDEX -le 20 ] || {go}; echo "$GRIDDEN_ITEM"'
    with_key = "--each-line", "lines", "--key", "k"
    half = was.submit(script, *with_key)
    later = was.submit("true", "--after", half, "--after", gang)
    wait_until(lambda: list(was.json("job", half)["counts"].values())[:3] == [15, 5, 20])
    before = {job["id"]: was.json("tasks", job["id"]) for job in was.json("jobs") if job["ended"]}
    infos, grid = was.json("jobs"), was.json("grid", "show", "nightly")

    was.upgrade("master")
    for info, job in zip(infos, bare.json("jobs"), strict=True):
        kept = info.keys() if info["ended"] else info.keys() - {"reason"}  # it now says why a job waits
        assert {key: job[key] for key in kept} == {key: info[key] for key in kept}
    for job, tasks in before.items():
        assert [{key: task[key] for key in tasks[0]} for task in bare.json("tasks", job)] == tasks
    assert bare.json("grid", "show", "nightly") == grid
    wait_until(lambda: "speaks protocol 1" in bare.machine("node1").reason)
    time.sleep(2 * LOST_AFTER_S)
    assert client.job(half).info().counts["running"] == 5

    for name in ("node1", "node2"):
        was.upgrade(name)
    wait_until(lambda: [(it.state, it.upgrading) for it in client.machines()] == [("draining", True)] * 2)
    assert client.job(gang).logs() == b"0 of 2\n1 of 2\n"
    client.job(service).stop()
    assert client.job(service).wait(30).state == "stopped"
    (bare.home / "go").touch()
    assert [info.state for info in client.wait([gang, half, later], 60)] == ["success"] * 3
    wait_until(lambda: [machine.state for machine in client.machines()] == ["ready"] * 2)

    assert client.job(half).logs() == (bare.home / "lines").read_bytes()
    assert (client.job(ended).logs(), client.job(ended).logs(stderr=True)) == (b"out\n" * 3, b"err\n" * 3)
    starts = read_lines(was.ledger)
    assert len(starts) == len(set(starts)) == 4 + 1 + 2 + 40 + 1
    assert client.job(ended).retry() == 1
    client.job(ended).wait()
    assert [task.attempt for task in client.job(ended).tasks()] == [1, 4, 1]
    assert bare.run("submit", "--clean-env", *with_key, "--shell", was.noted(script)).stdout.strip() == half
    assert Client(bare.home / "alice.toml").status().you == "alice"
    bare.run("grid", "exec", "nightly", "load", *step)
    assert read_lines(bare.home / "redone") == ["west"]


def test_its_backup_is_restored(bare, old):
    was = OldCluster(bare, old)
    running, waiting = was.submit(until_exists(bare.home / "go")), was.submit("true", "--after", 1)
    wait_until(lambda: read_lines(was.ledger))
    was.run("backup", "old.backup")
    bare.kill("master")
    assert waiting in bare.run("restore", "old.backup", "--state", "master").stdout
    for name in ("master", "node1", "node2"):
        was.upgrade(name)
    (bare.home / "go").touch()
    assert bare.client.job(running).wait(30).state == "success"
    bare.run("release", "--all")
    assert bare.client.job(waiting).wait(30).state == "success"
    assert len(read_lines(was.ledger)) == 2
