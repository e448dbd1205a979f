"""Disks that fill, state that is damaged, backups and retention."""

import contextlib
import signal
import sqlite3
import subprocess

import pytest

from gridden import GriddenError, NotFound, local
from tests.harness import needs, read_lines, until_exists, wait_until


@contextlib.contextmanager
def small_disk(path):
    needs("mount", root=True)
    path.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", path], check=True)
    try:
        yield path / "ballast"
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)


def fill(ballast):
    with pytest.raises(OSError, match="No space"):
        ballast.write_bytes(bytes(20 << 20))


def succeeds(action):
    with contextlib.suppress(GriddenError):
        return action()


def test_a_master_with_a_full_disk_refuses_and_then_resumes(bare, tmp_path):
    with small_disk(bare.home / "master") as ballast:
        client = bare.start_master().add_agents(1).client
        running = client.submit(
            shell=f"echo ran >> {tmp_path}/ledger; {until_exists(tmp_path / 'go')}; exit 7"
        )
        wait_until(lambda: read_lines(tmp_path / "ledger"))
        fill(ballast)
        (tmp_path / "lines").write_text("a line\n" * 300_000)
        assert (
            "disk is full"
            in bare.run("submit", "--each-line", tmp_path / "lines", "--", "true", code=125).stderr
        )
        (tmp_path / "go").touch()
        assert [job["id"] for job in bare.json("jobs")] == [running.id]
        ballast.unlink()
        assert wait_until(lambda: succeeds(lambda: client.submit(["true"]))).wait().state == "success"
        running.wait()
        assert (running.tasks()[0].result, read_lines(tmp_path / "ledger")) == ("exit:7", ["ran"])
        bare.kill("master")


def test_a_machine_with_a_full_disk_takes_no_work_and_then_resumes(bare, tmp_path):
    with small_disk(bare.home / "node1") as ballast:
        client = bare.start_master().add_agents(1).client
        talker = client.submit(shell=f"{until_exists(tmp_path / 'go')}; seq 100000")
        wait_until(lambda: talker.info().state == "running")
        fill(ballast)
        (tmp_path / "go").touch()
        wait_until(lambda: "is full" in bare.machine("node1").reason)
        job = client.submit(["echo", "hello"])
        assert job.why().cause == "machines"
        ballast.unlink()
        assert (job.wait().state, job.logs()) == ("success", b"hello\n")
        assert "output was cut: No space" in talker.tasks()[0].message
        local.send([bare.home / "node1" / "runner.lock"], signal.SIGKILL)
        bare.kill("node1")


@pytest.mark.parametrize("damage", ["cut short", "emptied", "zeroed", "missing"])
def test_a_damaged_state_is_refused_with_the_repair_step(bare, damage):
    bare.start_master().client.submit_many([["true"]] * 200)
    bare.kill("master", signal.SIGTERM)
    path = bare.home / "master" / "state.db"
    data = path.read_bytes()
    path.unlink()
    if damage != "missing":
        zeroed = data[: len(data) // 8192 * 4096] + bytes(8192) + data[len(data) // 8192 * 4096 + 8192 :]
        path.write_bytes({"cut short": data[: len(data) // 2], "emptied": b"", "zeroed": zeroed}[damage])
    assert (
        "gridden restore"
        in bare.run("master", "--state", path.parent, "--listen", "127.0.0.1:0", code=125).stderr
    )


def test_old_jobs_and_their_output_expire_but_a_grid_property_stays(bare, tmp_path):
    client = bare.start_master("--retention", "1s").add_agents(1).client
    (tmp_path / "rows").write_text("a,*\n")
    grid = client.grid("kept")
    grid.start(dataplace=tmp_path / "rows")
    grid.exec("one", ["echo", "kept"])
    job = client.submit(["echo", "hello"], array="1-50", key="mine")
    job.wait()
    output = bare.home / "node1" / "output"
    wait_until(lambda: len(list(output.iterdir())) == 1)
    with pytest.raises(NotFound, match="has expired"):
        job.info()
    assert client.job(grid.show().job).logs() == b"kept\n"
    bare.restart("master")
    assert client.submit(["true"], key="mine").number == job.number + 1


def test_the_state_stops_growing_under_short_retention(bare):
    client, pages = bare.start_master("--retention", "1s").add_agents(1).client, []
    for _ in range(3):
        with contextlib.suppress(NotFound):
            client.submit(["true"], array="1-1500").wait()
        wait_until(lambda: not client.jobs())
        with contextlib.closing(sqlite3.connect(bare.home / "master" / "state.db")) as db:
            pages += db.execute("PRAGMA page_count").fetchone()
    assert pages[2] < 1.2 * pages[0]
