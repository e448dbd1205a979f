"""Every released format opens, whole. Add files to formats/ when a new one is released."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from gridden_core import requests
from gridden_core.errors import GriddenError
from gridden_core.orders import Beat, Holdings, Kill, Knock, Result, Retime
from gridden_core.records import JobInfo, Story, TaskInfo
from gridden_master import store
from gridden_master.model import events
from tests.master.offline import Offline

FORMATS = Path(__file__).with_name("formats")

KILLED_MIGRATION = """
import itertools, os, pathlib, sys
from gridden_master.store import Store
from gridden_master.store.database import Database
run, statements = Database.run, itertools.count()

def run_or_die(db, *arguments):
    if next(statements) == int(sys.argv[2]):
        os._exit(9)
    run(db, "PRAGMA cache_size = 1")  # so that what is half done reaches the disk
    return run(db, *arguments)

Database.run = run_or_die
Store(pathlib.Path(sys.argv[1]))
"""


def build(folder, name, more=""):
    with closing(sqlite3.connect(folder / "state.db")) as db:
        db.executescript((FORMATS / f"{name}.sql").read_text() + more)
    return folder / "state.db"


def tasks(master, job):
    return master.ask(requests.ListTasks(job), list[TaskInfo])


def assert_whole(master):
    state = master.state
    master.settle()
    assert [task.result for task in tasks(master, 1)] == ["exit:0", "exit:1", "exit:0"]
    assert all(task.output and task.machine == "node1" and task.ended for task in tasks(master, 1))
    upload = master.store.history.spec(1).upload
    assert [master.store.archive.line("root", upload.token, index) for index in (1, 2, 3)] == [
        b"a",
        b"b",
        b"c",
    ]
    assert master.store.history.with_keys(["root key sweep"]) == {"root key sweep": 1}
    step = state.grids["nightly"].steps["load"]
    assert [(subjob.state, subjob.exit_code) for subjob in step.subjobs] == [("normal", 0), ("error", 3)]
    assert [row.info for row in step.grid.rows] == [("0",), ("3",)]
    assert [task.state for task in tasks(master, 4)] == ["running"] * 2 + ["waiting"] * 3
    assert master.ask(requests.Wait([4]), list[JobInfo])[0].time_limit == 3600
    assert (state.jobs[5].blockers, len(tasks(master, 5))) == ({4}, 2)
    assert state.machines["node1"].host.pool.free["CPU"] == {"0": 0}
    assert sorted(key.role for key in state.keys.values()) == ["admin", "agent"]


def test_format_1_opens_whole(tmp_path):
    assert_whole(Offline(build(tmp_path, "1")))


def test_the_attempts_of_format_1_keep_the_keys_that_their_runner_knows(tmp_path):
    master = Offline(build(tmp_path, "1"))
    record, slot = master.state.machines["node1"].record, (1 << 40) + 7
    master.cluster.apply(events.Knocked("node1", b"", Knock("home", "run", record.token)))
    ended = Result((slot, 1, 1), "exit:7", "", 1, 1)
    holdings = Holdings(master.state.sessions["node1"].number, record.token, [(slot + 1, 2, 1)], [ended])
    master.report("node1", record.description, Beat(), holdings)
    assert [(task.state, task.result) for task in tasks(master, 4)[:2]] == [
        ("failed", "exit:7"),
        ("running", None),
    ]


def test_awkward_states_of_format_1_open_too(tmp_path):
    """Its last job is a stopped step of a property that was removed, with which that release did not start."""
    master = Offline(build(tmp_path, "1-awkward"))
    master.settle()
    (again,) = tasks(master, 2)
    assert (again.state, again.attempt, again.message) == ("waiting", 1, "attempt 1 ended with exit:3")
    assert "exit:3" in [event.detail for event in master.ask(requests.ListEvents(2), Story).events]
    assert [task.result for task in tasks(master, 3)] == ["stopped"] * 5
    assert master.ask(requests.Retry(3, "token")) == 5
    assert b"GRIDDEN_SIZE=2" in master.state.jobs[1].kind.roster
    machine = master.state.machines["node1"]
    keys = [it.key for allocation in machine.allocations.values() for it in allocation.attempts.values()]
    master.cluster.apply(events.Knocked("node1", b"", Knock("home", "run", "")))
    holdings = Holdings(master.state.sessions["node1"].number, machine.record.token, keys, [])
    master.report("node1", machine.record.description, Beat(), holdings)
    orders = master.cluster.pending.orders[machine.session]
    assert [it.job for it in orders if isinstance(it, Kill)] == [4]
    assert [it.time_limit_s for it in orders if isinstance(it, Retime)] == [7200] * 2
    assert machine.record.draining


def test_a_migration_that_is_killed_loses_nothing(tmp_path):
    path, deaths = build(tmp_path, "1"), 0
    while (
        subprocess.run([sys.executable, "-c", KILLED_MIGRATION, path, str(5 + 15 * deaths)]).returncode == 9
    ):
        deaths += 1
        with closing(sqlite3.connect(path)) as db:
            assert db.execute("SELECT count(*) FROM tasks JOIN jobs ON job = number").fetchone() == (10,)
    assert deaths >= 5
    assert_whole(Offline(path))


def test_a_damaged_record_stops_the_migration_and_changes_nothing(tmp_path):
    path = build(tmp_path, "1", "UPDATE jobs SET info = x'80' WHERE number = 3;")
    with pytest.raises(GriddenError, match="is damaged"):
        store.Store(path)
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("SELECT count(info) FROM jobs").fetchone() == (5,)


def test_a_later_format_is_refused(tmp_path):
    with pytest.raises(GriddenError, match="install a newer one"):
        store.Store(build(tmp_path, "1", f"PRAGMA user_version = {store.FORMAT + 1};"))
