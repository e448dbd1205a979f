"""Processes that are killed, and clocks that jump."""

import contextlib
import os
import signal
import subprocess
import threading
from pathlib import Path

import msgspec
import psutil
import pytest

from gridden import Client, GriddenError
from gridden_agent import procfs
from gridden_agent.runner import journal
from tests.harness import alive, read_lines, until_exists, wait_until


@pytest.mark.parametrize("victims", [["master"], ["node1"], ["master", "node1"]])
def test_tasks_carry_on_through_the_death_of_daemons(cluster, tmp_path, victims):
    ledger, client = tmp_path / "ledger", cluster.client
    long = client.submit(shell=f"echo long >> {ledger}; sleep 600")
    short = client.submit(
        shell=f"echo $$ >> {ledger}; echo before; {until_exists(tmp_path / 'go')}; echo after; exit 7"
    )
    wait_until(lambda: len(read_lines(ledger)) == 2)
    waiter = cluster.start("wait", short)
    for victim in victims:
        cluster.kill(victim)
    (tmp_path / "go").touch()
    wait_until(lambda: not alive(min(read_lines(ledger))))
    for victim in victims:
        cluster.restart(victim)
    assert waiter.wait(60) == 1
    assert (short.tasks()[0].result, short.logs()) == ("exit:7", b"before\nafter\n")
    assert ("CPU", "0", 1024) in cluster.machine("node1").free
    assert client.submit(["true"]).wait().state == "success"
    long.stop()
    assert long.wait().state == "stopped"
    assert len(read_lines(ledger)) == 2


def test_an_array_runs_each_task_once_through_many_deaths(cluster, tmp_path):
    ledger = tmp_path / "ledger"
    job = cluster.client.submit(shell=f"echo $GRIDDEN_INDEX | tee -a {ledger}", array="1-2000")
    for done, victim in enumerate(["master", "node1", "algorithm", "master"], 1):
        wait_until(lambda done=done: len(read_lines(ledger)) > 300 * done)
        if victim == "algorithm":
            wait_until(psutil.Process(cluster.processes["master"].pid).children)[0].kill()
        else:
            cluster.restart(victim)
    assert job.wait().counts["success"] == 2000
    assert (
        sorted(read_lines(ledger), key=int)
        == job.logs().decode().split()
        == [str(n + 1) for n in range(2000)]
    )


def test_a_runner_with_no_agent_ends_after_its_last_task_and_its_result_is_kept(cluster, tmp_path):
    job = cluster.client.submit(
        shell=f"touch {tmp_path}/began; {until_exists(tmp_path / 'go')}; echo bye; exit 3"
    )
    wait_until((tmp_path / "began").exists)
    assert cluster.kill("node1", signal.SIGTERM) == 0
    wait_until(lambda: cluster.machine("node1").state == "unreachable")
    assert cluster.runner_pid("node1")
    (tmp_path / "go").touch()
    wait_until(lambda: not cluster.runner_pid("node1"))
    cluster.restart("node1")
    job.wait()
    assert (job.tasks()[0].result, job.logs()) == ("exit:3", b"bye\n")


def test_a_killed_runner_loses_its_tasks_and_nothing_of_them_lives_on(cluster, tmp_path):
    pids = tmp_path / "pids"
    job = cluster.client.submit(
        shell=f"setsid sleep 600 & echo $! >> {pids}; env -i sleep 600 & echo $! >> {pids}; echo $$ >> {pids}; wait"
    )
    wait_until(lambda: len(read_lines(pids)) == 3)
    os.kill(cluster.runner_pid("node1"), signal.SIGKILL)
    job.wait()
    assert job.tasks()[0].result == "lost"
    assert not any(map(alive, read_lines(pids)))
    assert cluster.client.submit(["true"]).wait().state == "success"


@pytest.mark.parametrize("rebooted", [False, True])
def test_a_stranger_that_took_over_a_pid_is_left_alone(cluster, tmp_path, rebooted):
    job = cluster.client.submit(shell=f"echo $$ > {tmp_path}/pid; exec sleep 600")
    (pid,) = wait_until(lambda: read_lines(tmp_path / "pid"))
    cluster.kill("node1")
    os.kill(cluster.runner_pid("node1"), signal.SIGKILL)
    os.kill(int(pid), signal.SIGKILL)
    wait_until(lambda: not cluster.runner_pid("node1"))
    with subprocess.Popen(["sleep", "600"]) as stranger:
        path, start = cluster.home / "node1" / "journal", procfs.stat(stranger.pid).start
        entries = [*journal.read(path), journal.Seen([(stranger.pid, start if rebooted else start - 1)])]
        if rebooted:
            entries[0].boot = "an earlier boot"
        path.write_bytes(b"".join(map(msgspec.msgpack.encode, entries)))
        cluster.restart("node1")
        job.wait()
        survived = stranger.poll() is None
        stranger.kill()
    assert survived
    assert job.tasks()[0].result == "lost"


def test_every_job_whose_id_was_given_exists_after_a_crash(bare):
    bare.start_master()
    given, stop = {}, threading.Event()

    def keep_submitting(client):
        while not stop.is_set():
            with contextlib.suppress(GriddenError):
                name = os.urandom(4).hex()
                given[client.submit(["true"], name=name).id] = name

    threads = [threading.Thread(target=keep_submitting, args=(bare.client,)) for _ in range(3)]
    for thread in threads:
        thread.start()
    for round_ in range(1, 4):
        wait_until(lambda round_=round_: len(given) > 50 * round_)
        bare.restart("master")
    stop.set()
    for thread in threads:
        thread.join()
    names = {job.id: job.name for job in Client(bare.credentials).jobs()}
    assert given.items() <= names.items()
    assert len(set(names.values())) == len(names)


JUMPING_CLOCK = """
import os, time
real = time.time
time.time = lambda: real() + float(os.readlink({link!r}))
"""


@pytest.mark.parametrize("jump_s", [86400, -3600])
def test_a_jump_of_the_wall_clock_harms_nothing(bare, tmp_path, jump_s):
    offset = tmp_path / "offset"
    offset.symlink_to("0")
    (tmp_path / "sitecustomize.py").write_text(JUMPING_CLOCK.format(link=str(offset)))
    bare.env["PYTHONPATH"] = str(tmp_path)
    bare.start_master("--lost-after", "1m").add_agents(1)
    job = bare.client.submit(
        shell=f"touch {tmp_path}/began; {until_exists(tmp_path / 'go')}", time_limit="10m"
    )
    wait_until((tmp_path / "began").exists)
    Path(f"{offset}.new").symlink_to(str(jump_s))
    Path(f"{offset}.new").replace(offset)
    later = bare.client.submit(["sleep", "2.1"]).wait()  # long enough for every periodic check to have run
    (tmp_path / "go").touch()
    info, (task,) = job.wait(), job.tasks()
    assert abs(later.submitted - info.submitted - jump_s) < 100
    assert task.result == "exit:0"
    assert 0 < task.ended - task.started < 100
    assert info.submitted <= info.started <= info.ended
