"""A request that meets damage or a bug fails alone, and one that is repeated gets the same answer."""

import signal
import sqlite3
from contextlib import closing

import pytest

from gridden import BadInput, GriddenError, NotFound
from gridden_core import requests
from gridden_core.jobs import JobSpec, Part
from gridden_master.views import why
from tests.harness import until_exists, wait_until


@pytest.mark.parametrize(
    "damage", ["jobs SET progress = x'c1'", "specs SET facts = 'text'", "attempts SET record = x'90'"]
)
def test_a_damaged_row_is_called_damage_and_fails_only_its_request(cluster, tmp_path, damage):
    ruined = cluster.client.submit(["true"])
    ruined.wait()
    cluster.kill("master", signal.SIGTERM)
    with closing(sqlite3.connect(cluster.home / "master" / "state.db")) as db, db:
        db.execute(f"UPDATE {damage}")
    cluster.restart("master")
    running = cluster.client.submit(shell=until_exists(tmp_path / "go"))
    wait_until(lambda: running.info().state == "running")
    sessions = cluster.log("node1").count("connected as")
    assert "is damaged" in cluster.run("tasks", ruined, code=125).stderr
    (tmp_path / "go").touch()
    assert running.wait().state == "success"
    assert cluster.log("node1").count("connected as") == sessions


def test_a_bug_in_a_request_fails_that_request_alone(offline, monkeypatch):
    offline.connect("node", 1)
    (job,) = offline.submit(JobSpec([Part([b"true"], [])]))
    monkeypatch.setattr(why, "explain", lambda *_: 1 / 0)
    with pytest.raises(GriddenError, match=r"bug in this request \(ZeroDivisionError") as raised:
        offline.ask(requests.Explain(job))
    assert not isinstance(raised.value, BadInput)
    assert offline.ask(requests.ListMachines())[0]["state"] == "ready"


def test_what_was_removed_can_be_removed_again_but_not_what_never_was(cluster, tmp_path):
    client = cluster.client
    cluster.add_user("alice")
    (tmp_path / "rows").write_text("a\n")
    client.grid("nightly").start(dataplace=tmp_path / "rows")
    removals = {
        "alice": client.revoke_key,
        "nightly": lambda name: client.grid(name).remove(),
        "node1": lambda name: client.change_machine(name, "remove"),
    }
    for _ in range(2):
        for name, remove in removals.items():
            remove(name)
            remove(name)
            with pytest.raises(GriddenError, match="there is no"):
                remove(f"{name}x")
        cluster.restart("master")
    with pytest.raises(NotFound):
        client.change_machine("node1", "drain")
