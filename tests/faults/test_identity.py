"""A state folder serves one machine of one cluster, obeys no earlier master, and leaves no second copy of a task."""

import os
import shutil
import signal
from contextlib import closing

import pytest

from tests.harness import Cluster, alive, read_lines, until_exists, wait_until


def test_a_state_folder_is_refused_for_another_name_or_cluster(cluster, tmp_path):
    ledger, other = tmp_path / "ledger", cluster.add_user("node2", "agent")
    job = cluster.client.submit(
        shell=f"echo ran >> {ledger}; {until_exists(tmp_path / 'go')}; exit 7", array="1-2"
    )
    wait_until(lambda: len(read_lines(ledger)) == 2)
    cluster.kill("node1")
    assert (
        "belongs to node1, not node2"
        in cluster.run("agent", "--state", "node1", "--credentials", other, code=2).stderr
    )
    (tmp_path / "elsewhere").mkdir()
    with closing(Cluster(tmp_path / "elsewhere").start_master()) as elsewhere:
        key = elsewhere.add_user("node1", "agent")
        assert (
            "another cluster" in cluster.run("agent", "--state", "node1", "--credentials", key, code=2).stderr
        )
    (cluster.home / "node1" / "served.json").unlink()  # as in a folder of the first release
    assert "is node1's" in cluster.run("agent", "--state", "node1", "--credentials", other, code=125).stderr
    cluster.restart("node1")
    (tmp_path / "go").touch()
    job.wait()
    assert ([task.result for task in job.tasks()], len(read_lines(ledger))) == (["exit:7"] * 2, 2)


def test_a_master_on_an_old_copy_of_its_state_starts_nothing(cluster, tmp_path):
    state, ledger = cluster.home / "master", tmp_path / "ledger"
    cluster.client.change_machine("node1", "drain")
    job = cluster.client.submit(shell=f"echo ran >> {ledger}")
    cluster.kill("master", signal.SIGTERM)
    shutil.copy(state / "state.db", tmp_path / "copy")
    for _ in range(2):
        cluster.restart("master")
        cluster.client.change_machine("node1", "resume")
        cluster.wait_connected("node1")
        job.wait()
    cluster.kill("master", signal.SIGTERM)
    shutil.copy(tmp_path / "copy", state / "state.db")
    cluster.restart("master")
    cluster.client.change_machine("node1", "resume")
    wait_until(lambda: "has served a later master" in cluster.log("node1"))
    assert (cluster.machine("node1").state, read_lines(ledger)) == ("unreachable", ["ran"])


@pytest.mark.parametrize("runner", ["left", "frozen", "killed"])
def test_a_deleted_state_folder_leaves_one_copy_of_a_task(cluster, tmp_path, runner):
    pids = tmp_path / "pids"
    pids.touch()  # or the task would print, and its runner write into the folder while that is being deleted
    unmarked = "env -i" if runner != "killed" else ""
    script = f"for pid in $(cat {pids}); do grep -s State /proc/$pid/status; done; echo $$ >> {pids}"
    job = cluster.client.submit(
        shell=f"{script}; trap '' TERM; exec {unmarked} sleep 600", retries=1, grace=0.5
    )
    wait_until(lambda: read_lines(pids))
    cluster.kill("node1")
    old_runner = cluster.runner_pid("node1")
    if runner != "left":
        os.kill(old_runner, signal.SIGSTOP if runner == "frozen" else signal.SIGKILL)
    shutil.rmtree(cluster.home / "node1")
    cluster.restart("node1")
    wait_until(lambda: len(read_lines(pids)) == 2)
    job.stop()
    job.wait()
    assert b"sleeping" not in job.logs()
    assert not any(map(alive, [old_runner, *read_lines(pids)]))


def test_a_runner_whose_folder_is_deleted_stops_its_tasks_and_ends(cluster, tmp_path):
    cluster.client.submit(shell=f"echo $$ > {tmp_path}/pid; exec sleep 600")
    (pid,), runner = wait_until(lambda: read_lines(tmp_path / "pid")), cluster.runner_pid("node1")
    cluster.kill("node1")
    shutil.rmtree(cluster.home / "node1")
    wait_until(lambda: not alive(pid) and not alive(runner))
