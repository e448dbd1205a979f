"""Connections that break, go deaf, or stay away too long."""

import threading
from contextlib import closing
from types import SimpleNamespace

import msgspec
import psutil
import pytest

from gridden import Client, connection
from gridden_core import keys, requests, wire
from gridden_core.errors import Unreachable
from gridden_core.link import Link
from tests.faults.relay import Relay
from tests.harness import alive, read_lines, until_exists, wait_until


@pytest.fixture
def relay(bare):
    with closing(Relay(bare.start_master())) as made:
        yield made


def test_a_submit_whose_reply_is_lost_makes_one_job(bare, relay, tmp_path):
    credentials = keys.load(bare.credentials)
    credentials.masters = [relay.address]
    credentials.save(tmp_path / "relayed.toml")
    client, submitted = Client(tmp_path / "relayed.toml"), []
    client.status()
    relay.swallow = {"down"}
    thread = threading.Thread(target=lambda: submitted.append(client.submit(["true"])))
    thread.start()
    wait_until(lambda: relay.swallowed)
    relay.swallow = set()
    relay.reset()
    thread.join()
    assert [job.id for job in bare.client.jobs()] == [submitted[0].id]


@pytest.mark.parametrize("deaf", ["up", "down"])
def test_resets_and_a_deaf_direction_lose_and_repeat_nothing(bare, relay, tmp_path, deaf):
    bare.add_agent("node1", "--master", relay.address)
    ledger = tmp_path / "ledger"
    job = bare.client.submit(shell=f"echo $GRIDDEN_INDEX >> {ledger}; sleep 0.002", array="1-1000")
    for done in range(100, 600, 100):
        wait_until(lambda done=done: len(read_lines(ledger)) > done)
        relay.reset()
    wait_until(lambda: len(read_lines(ledger)) > 650)
    relay.swallow = {deaf}
    wait_until(lambda: relay.swallowed > 1)
    relay.swallow = set()
    assert job.wait(90).counts["success"] == 1000
    assert sorted(map(int, read_lines(ledger))) == list(range(1, 1001))


def is_paused(pid):
    return psutil.Process(int(pid)).status() == psutil.STATUS_STOPPED


@pytest.fixture
def far(bare):
    """A relay to the machine `far`, which is lost after three seconds."""
    with closing(Relay(bare.start_master("--lost-after", "3s"))) as relay:
        bare.add_agent("far", "--master", relay.address)
        yield relay


def heal(relay):
    relay.swallow = set()
    relay.reset()


@pytest.mark.parametrize("deaf", [{"up"}, {"down"}])
def test_a_cut_off_task_stands_still_before_its_retry_starts_and_is_then_killed(bare, far, tmp_path, deaf):
    pids = tmp_path / "pids"
    script = f"""trap 'touch {tmp_path}/saved' TERM; echo $$ >> {pids}
        if [ $GRIDDEN_ATTEMPT = 2 ]; then grep State /proc/$(head -n 1 {pids})/status; else sleep 600 & wait; fi"""
    job = bare.client.submit(shell=script, retries=1)
    (stale,) = wait_until(lambda: read_lines(pids))
    bare.add_agent("near")
    far.swallow = deaf
    assert job.wait(60).state == "success"
    assert b"(stopped)" in job.logs()
    heal(far)
    wait_until(lambda: not alive(stale) and bare.machine("far").state == "ready")
    assert not (tmp_path / "saved").exists()
    assert [(it.attempt, it.detail[:4]) for it in job.events().events if it.event == "ended"] == [
        (1, "lost"),
        (2, "exit"),
    ]


def test_a_cut_off_task_goes_on_if_it_was_not_replaced(bare, far, tmp_path):
    pids = tmp_path / "pids"
    job = bare.client.submit(shell=f"echo $$ >> {pids}; {until_exists(tmp_path / 'go')}", retries=1)
    (pid,) = wait_until(lambda: read_lines(pids))
    far.swallow = {"up", "down"}
    wait_until(lambda: "far is lost" in job.tasks()[0].message)
    assert is_paused(pid)
    bare.restart("master")
    heal(far)
    (tmp_path / "go").touch()
    assert job.wait(60).state == "success"
    assert (job.tasks()[0].attempt, read_lines(pids)) == (1, [pid])


def test_a_service_and_a_task_without_retries_run_on_while_cut_off(bare, far, tmp_path):
    script = (
        f"trap 'touch {tmp_path}/stopped; exit' TERM; echo $$ >> {tmp_path}/$GRIDDEN_JOBID; sleep 600 & wait"
    )
    once, service = bare.client.submit(shell=script), bare.client.submit(shell=script, service=True)
    pids = [wait_until(lambda job=job: read_lines(tmp_path / job.id))[0] for job in (once, service)]
    far.swallow = {"up", "down"}
    once.wait()
    assert not any(map(is_paused, pids))
    heal(far)
    wait_until(lambda: (tmp_path / "stopped").exists() and bare.machine("far").state == "ready")
    assert once.tasks()[0].result == "lost"
    assert [(task.state, task.attempt) for task in service.tasks()] == [("running", 1)]


def test_a_machine_is_never_lost_for_its_version(bare):
    job = bare.start_master("--lost-after", "2s").add_agents(2).client.submit(["sleep", "600"], on="node1")
    wait_until(lambda: job.info().state == "running")
    credentials = keys.load(bare.home / "node1.toml")
    bare.kill("node1")
    with closing(Link(credentials, credentials.masters[0])) as link:

        def knock_until_the_other_is_lost():
            link.send(msgspec.msgpack.encode((wire.PROTOCOL - 1, 0, 0, [["Knock", "home"]])))
            assert "install the same release" in str(link.receive().failure())
            return "count as lost" in bare.machine("node2").reason

        bare.kill("node2")
        wait_until(knock_until_the_other_is_lost)
        assert (job.info().state, bare.machine("node1").reason[:25]) == (
            "running",
            "its agent speaks protocol",
        )


def test_a_long_wait_survives_a_second_break_of_the_link(monkeypatch):
    clock, lives_s = [0], [0, 25]

    def ask(data, serial, *_):
        if lives_s:
            clock[0] += lives_s.pop(0)
            raise Unreachable("the link broke")
        return wire.unwrap(wire.wrap(0, serial, "done"))

    monkeypatch.setattr(connection, "time", SimpleNamespace(monotonic=lambda: clock[0], sleep=lambda _: None))
    monkeypatch.setattr(
        connection, "Exchange", lambda *_: SimpleNamespace(connected=True, trouble=None, ask=ask)
    )
    link = connection.Connection(SimpleNamespace(masters=["master"]))
    assert link.ask(requests.GetStatus(), str, parked_s=30) == "done"
