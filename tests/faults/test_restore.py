"""A master that goes back to a backup uses no id twice, kills nothing, and runs nothing again by itself."""

import shutil
import signal

import pytest

from gridden import Client, Denied
from tests.harness import read_lines, until_exists, wait_until


@pytest.fixture
def noted(cluster, tmp_path):
    """Submits a job that notes its name in the ledger, and ends when there is a file of that name."""

    def submit(name, **options):
        ledger = tmp_path / "ledger"
        script = f"echo {name} >> {ledger}; {until_exists(tmp_path / name)}; echo {name} ended >> {ledger}"
        return cluster.client.submit(shell=script, **options)

    return submit


def restore(cluster, lose_the_state=True):
    cluster.kill("master")
    if lose_the_state:
        (cluster.home / "master" / "state.db").write_bytes(b"ruined")
    printed = cluster.run("restore", "backup", "--state", "master").stdout
    cluster.restart("master")
    cluster.wait_connected("node1")
    return printed


def test_a_backup_taken_under_way_restores_and_repeats_nothing(cluster, noted, tmp_path):
    ledger, done = tmp_path / "ledger", cluster.client.submit(["echo", "kept"])
    done.wait()
    long, short = noted("long"), noted("short")
    wait_until(lambda: len(read_lines(ledger)) == 2)
    cluster.run("backup", "backup")
    assert (tmp_path / "backup").stat().st_mode & 0o077 == 0
    (tmp_path / "short").touch()
    short.wait()
    assert "another master" in cluster.run("restore", "backup", "--state", "master", code=125).stderr
    cluster.run("restore", ledger, "--state", "elsewhere", code=2)
    restore(cluster)
    (tmp_path / "long").touch()
    assert long.wait().state == "success"
    short.wait()
    assert (short.tasks()[0].result, len(read_lines(ledger)), done.logs()) == ("lost", 4, b"kept\n")


@pytest.mark.parametrize("lose_the_state", [True, False])
def test_what_happened_after_the_backup_is_not_harmed_or_repeated(cluster, noted, tmp_path, lose_the_state):
    client, ledger, alice = cluster.client, tmp_path / "ledger", cluster.add_user("alice")
    client.change_machine("node1", "drain")
    ended, still_running = noted("ended"), noted("still-running")
    cluster.run("backup", "backup")
    client.change_machine("node1", "resume")
    (tmp_path / "ended").touch()
    ended.wait()
    unknown = noted("unknown")
    wait_until(lambda: len(read_lines(ledger)) == 4)
    client.revoke_key("alice")
    with pytest.raises(Denied):
        Client(alice).jobs()

    printed = restore(cluster, lose_the_state)
    assert "alice" in printed and "cannot know" in printed and f"{ended}, {still_running}" in printed
    client.change_machine("node1", "resume")
    assert "restored from an earlier backup" in cluster.run("wait", unknown, code=2).stderr
    assert (ended.why().cause, still_running.info().state) == ("held", "running")
    machine = cluster.machine("node1")
    assert (unknown.id in machine.reason, machine.tasks) == (True, 2)
    new = client.submit(["true"])
    assert new.number > unknown.number and new.why().cause == "resources"

    for name in ("unknown", "still-running"):
        (tmp_path / name).touch()
    assert [info.state for info in client.wait([new, still_running])] == ["success"] * 2
    wait_until(lambda: "unknown ended" in read_lines(ledger))
    assert (len(read_lines(ledger)), ended.info().held) == (6, True)
    with pytest.raises(Denied):
        Client(alice).release(ended.id)
    cluster.run("release", ended)
    assert ended.wait().state == "success"


def test_a_backup_that_is_copied_in_by_hand_is_refused(cluster):
    cluster.run("backup", "backup")
    cluster.kill("master", signal.SIGTERM)
    shutil.copy(cluster.home / "backup", cluster.home / "master" / "state.db")
    assert (
        "is a backup"
        in cluster.run("master", "--state", "master", "--listen", "127.0.0.1:0", code=125).stderr
    )


def test_the_same_backup_restored_twice_gives_no_id_twice(cluster):
    cluster.run("backup", "backup")
    numbers = [cluster.client.submit(["true"]).number]
    for _ in range(2):
        restore(cluster)
        for aside in (cluster.home / "master").glob("replaced-*"):
            shutil.rmtree(aside)
        job = cluster.client.submit(["true"])
        assert job.wait().state == "success"
        numbers.append(job.number)
    assert numbers == sorted(set(numbers))


def test_a_gang_that_survives_keeps_its_job_held_until_it_is_stopped(cluster, noted, tmp_path):
    cluster.client.change_machine("node1", "drain")
    gang = noted("gang", count=2)
    cluster.run("backup", "backup")
    cluster.client.change_machine("node1", "resume")
    wait_until(lambda: len(read_lines(tmp_path / "ledger")) == 2)
    restore(cluster)
    assert "stays held" in cluster.run("release", "--all", code=1).stderr
    gang.stop()
    wait_until(lambda: cluster.machine("node1").tasks == 0)
    assert read_lines(tmp_path / "ledger") == ["gang"] * 2
