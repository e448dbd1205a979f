"""Keys, and two real Unix users. `nobody` and `daemon` exist on every distribution."""

import os
import pwd
import re
import socket
from contextlib import closing

import pytest

from gridden import Client, Denied
from gridden_core import keys, orders, requests, wire
from gridden_core.link import Link
from tests.harness import needs, wait_until


@pytest.fixture(scope="module")
def users(shared):
    needs(root=True)
    return [Client(shared.add_user(name)) for name in ("nobody", "daemon")]


def outcome(client, command=None, **options):
    job = client.submit(command, **{"cwd": "/", "env": {"PATH": "/usr/bin:/bin"}} | options)
    job.wait()
    (task,) = job.tasks()
    return task.result, job.logs().decode().strip() or task.message


def raw(credentials, body, session=0, serial=1):
    with closing(Link(credentials, credentials.masters[0])) as link:
        link.send(body if isinstance(body, bytes) else wire.wrap(session, serial, body))
        assert link.socket.poll(30_000)
        return link.receive()


def test_a_task_runs_as_its_owner_with_no_way_back(users):
    account = pwd.getpwnam("nobody")
    _, status = outcome(users[0], shell="grep -E '^(Uid|Gid|Groups|CapPrm)' /proc/self/status > /dev/stdout")
    uid, gid, groups, capabilities = (set(line.split()[1:]) for line in status.splitlines())
    assert (uid, gid, capabilities) == ({str(account.pw_uid)}, {str(account.pw_gid)}, {"0" * 16})
    assert groups == set(map(str, os.getgrouplist("nobody", account.pw_gid)))


def test_a_tasks_directory_and_files_are_opened_with_its_owners_rights(shared, users, public):
    (public / "closed" / "open").mkdir(parents=True)
    (public / "closed" / "open" / "secret").write_text("secret")
    (public / "closed").chmod(0o700)
    (public / "link").symlink_to(public / "closed" / "open" / "secret")
    (public / "self").symlink_to("/proc/self")
    for options in (
        {"cwd": public / "closed" / "open"},
        {"stdin": public / "link"},
        {"stdin": shared.credentials},
        {"stdin": public / "self" / "environ"},
        {"stdin": public / "self" / "maps"},
    ):
        result, message = outcome(users[0], ["cat"], **options)
        assert (result, message.rpartition(": ")[2]) == ("error", "Permission denied"), options


def test_a_task_cannot_signal_the_runner_or_read_another_users_processes(shared, users):
    theirs, runner = users[1].submit(shell="echo $$; sleep 600", cwd="/"), shared.runner_pid("node1")
    pid = int(wait_until(theirs.logs))
    assert (
        outcome(users[0], shell=f"kill -0 {runner} || kill -0 {pid} || cat /proc/{pid}/environ")[0]
        == "exit:1"
    )
    theirs.stop()


def test_state_keys_and_output_are_private_on_disk(shared, users):
    outcome(users[0], ["echo", "hello"], on="node1")
    paths = [
        path
        for name in ("master", "node1")
        for path in (shared.home / name, *(shared.home / name).rglob("*"))
    ]
    assert any(path.name == "pack" for path in paths)
    assert not [path for path in [*paths, shared.home / "nobody.toml"] if path.stat().st_mode & 0o077]


def test_a_user_sees_the_queue_but_touches_only_their_own(shared, users, tmp_path):
    mine, other = users
    job = mine.submit(shell="echo secret; sleep 600", cwd="/", env={"SECRET": "hunter2"})
    (tmp_path / "rows").write_text("a,*,secret\n")
    mine.grid("private").start(dataplace=tmp_path / "rows")
    wait_until(job.logs)
    seen, grid = other.job(job.id), other.grid("private")
    assert seen.info().state == "running"
    assert not {"secret", "hunter2"} & set(
        re.findall(r"\w+", repr((other.jobs(), seen.tasks(), seen.why(), other.grids())))
    )
    for action in (
        *(seen.stop, seen.retry, seen.logs, lambda: seen.update(nice=9)),
        *(grid.show, grid.remove, grid.end, lambda: grid.exec("x", ["true"])),
        *(
            other.keys,
            lambda: other.revoke_key("nobody"),
            lambda: other.add_key("root", "admin", tmp_path / "key"),
        ),
        *(lambda: other.use_algorithm("clotho"), lambda: other.change_machine("node1", "drain")),
        lambda: other.backup(tmp_path / "backup"),
    ):
        with pytest.raises(Denied):
            action()
    piece = requests.Piece((1, 1, "out"), 0, 100)
    asked = requests.ReadOutput(job.number, job.tasks()[0].machine, [piece])
    assert isinstance(raw(keys.load(shared.home / "daemon.toml"), asked).failure(), Denied)
    assert mine.submit(["true"], key="k", cwd="/").id != other.submit(["true"], key="k", cwd="/").id
    shared.client.job(job.id).stop()  # an admin may
    assert job.wait().state == "stopped"


def test_a_user_that_a_machine_does_not_have_is_named(shared):
    needs(root=True)
    assert outcome(Client(shared.add_user("no-such-user")), ["true"]) == (
        "error",
        "this machine has no Unix user no-such-user",
    )


@pytest.mark.parametrize(("options", "result"), [([], "error"), (["--shared-account"], "exit:0")])
def test_an_agent_that_is_not_root_runs_others_tasks_only_as_a_shared_account(bare, options, result):
    needs("unshare", root=True)
    as_nobody = ["unshare", "--map-user=65534", "--map-group=65534"]
    bare.start_master().add_agent("node1", *options, prefix=as_nobody)
    ending, said = outcome(Client(bare.add_user("daemon")), ["id", "-u"])
    assert ending == result
    assert said == "65534" if options else "--shared-account" in said


def test_each_key_speaks_only_in_its_role(shared):
    agent, admin = keys.load(shared.home / "node1.toml"), keys.load(shared.credentials)
    assert isinstance(raw(agent, requests.ListJobs()).failure(), Denied)
    assert isinstance(raw(admin, [orders.Knock("home", "run", "")], serial=0).failure(), Denied)
    assert (
        "not of an agent"
        in shared.run("agent", "--state", "x", "--credentials", shared.credentials, code=2).stderr
    )


def test_an_agent_cannot_report_on_another_machines_task(cluster, tmp_path):
    job = cluster.client.submit(["sleep", "600"])
    wait_until(lambda: job.info().state == "running")
    credentials = keys.load(cluster.add_user("rogue", "agent"))
    with closing(Link(credentials, credentials.masters[0])) as link:
        link.send(wire.wrap(0, 0, [orders.Knock("home", "run", "")]))
        session = link.receive().session
        forged = [orders.Result((slot, 1, 1), "exit:0") for slot in range(session - 10, session + 10)]
        opening = [orders.Description("127.0.0.9", "other", [], []), orders.Beat()]
        link.send(wire.wrap(session, 1, [*opening, orders.Holdings(session, "token", [], forged), *forged]))
        assert link.receive().failure() is None
    assert job.info().state == "running"


def test_two_agents_cannot_share_a_key(cluster):
    done = cluster.run("agent", "--state", "twin", "--credentials", cluster.home / "node1.toml", code=125)
    assert "each needs its own key" in done.stderr
    assert cluster.machine("node1").state == "ready"


def test_an_unknown_key_gets_nothing_and_is_told_why(shared, tmp_path):
    credentials = keys.load(shared.home / "node1.toml")
    credentials.public_key, credentials.secret_key = keys.new_pair()
    credentials.save(tmp_path / "unknown.toml")
    for command in (["jobs"], ["agent", "--state", tmp_path / "agent"]):
        done = shared.run(*command, "--credentials", tmp_path / "unknown.toml", code=125)
        assert "unknown or revoked" in done.stderr
        assert not done.stdout


def test_the_wrong_master_or_none_is_told(shared, tmp_path):
    credentials = keys.load(shared.credentials)
    credentials.master_key = keys.new_pair()[0]
    credentials.save(tmp_path / "wrong.toml")
    assert "wrong master key" in shared.run("--credentials", tmp_path / "wrong.toml", "jobs", code=125).stderr
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        credentials.masters = [f"127.0.0.1:{closed.getsockname()[1]}"]
        credentials.save(tmp_path / "absent.toml")
        assert (
            "no master answers"
            in shared.run("jobs", "--credentials", tmp_path / "absent.toml", code=125).stderr
        )


def test_revoking_a_key_works_on_an_open_connection(shared):
    client = Client(shared.add_user("leaver"))
    client.jobs()
    shared.run("key", "revoke", "leaver")
    with pytest.raises(Denied):
        client.jobs()
    assert "last admin" in shared.run("key", "revoke", shared.client.status().you, code=2).stderr


def test_a_malformed_message_or_another_protocol_is_answered_plainly(shared):
    admin = keys.load(shared.credentials)
    assert "cannot read this message" in str(raw(admin, b"\xc1 rubbish").failure())
    assert "cannot read" in str(raw(admin, b"\x94\x01\x00\x01" + b"\x91" * 100_000 + b"\x00").failure())
    assert f"speaks protocol {wire.PROTOCOL} and this gridden 99" in str(
        raw(admin, b"\x94\x63\x00\x01\xc0").failure()
    )


def test_streamed_tasks_run_as_their_owner_too_and_cannot_read_their_launcher(shared, users):
    script = "echo $PPID $(grep -E '^(Uid|CapPrm)' /proc/self/status) $(cat /proc/$PPID/environ 2>/dev/null | wc -c)"
    job = users[0].submit(shell=script, array="1-300", cwd="/", on="node1")
    assert job.wait().state == "success"
    rows = [line.split() for line in job.logs().decode().splitlines()]
    assert {" ".join(row[1:]) for row in rows} == {"Uid: 65534 65534 65534 65534 CapPrm: 0000000000000000 0"}
    assert {int(row[0]) for row in rows} - {shared.runner_pid("node1")}


@pytest.mark.parametrize("signal_name", ["KILL", "STOP"])
def test_a_user_who_signals_their_launcher_harms_one_task_each_time(users, signal_name):
    script = f"[ $((GRIDDEN_INDEX % 100)) != 50 ] || ! kill -{signal_name} $PPID || sleep 600"
    job = users[0].submit(shell=script, array="1-500", cwd="/", on="node1", time_limit="3s", grace=0)
    job.wait(60)
    assert {task.index for task in job.tasks("failed")} <= {50, 150, 250, 350, 450}
    assert job.info().counts["failed"]
