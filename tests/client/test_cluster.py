"""The local cluster, the daemons' options, the API and the small tools."""

import json
import os
import pty
import re
import shlex
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import click
import pytest

from gridden import BadInput, cli, job_spec, local_cluster
from gridden_agent import hardware
from gridden_core import files
from tests.harness import until_exists, wait_until


def test_up_and_down_keep_jobs_and_output(bare):
    del bare.env["GRIDDEN_CREDENTIALS"]
    bare.env["XDG_CONFIG_HOME"] = str(bare.home)
    assert "gridden up" in bare.run("jobs", code=125).stderr
    bare.run("up", "--agents", 3, "--cpus", 4, "--algorithm", "clotho")
    machines = bare.json("machines")
    assert [(m["name"], m["roles"], m["resources"][0][2]) for m in machines] == [
        ("node1", ["slave", "master"], 4096),
        ("node2", ["slave"], 4096),
        ("node3", ["slave"], 4096),
    ]
    bare.run("run", "--on", "node1", "--", "echo", "kept")
    bare.run("submit", "--on", "node1", "--shell", "touch began; sleep 600")
    wait_until((bare.home / "began").exists)
    bare.run("up")
    assert "gridden down" in bare.run("up", "--agents", 2, code=2).stderr
    assert "1 running task would be lost" in bare.run("down", code=2, input="").stderr
    terminal, keyboard = pty.openpty()[::-1]
    os.write(keyboard, b"n\n")
    assert "Go on?" in bare.run("down", code=125, stdin=terminal).stderr
    assert bare.json("tasks", 2)[0]["state"] == "running"
    bare.run("down", "--force")
    assert not any(map(files.lock_holder, (bare.home / "up").rglob("*.lock")))
    bare.run("up", "--agents", 2)
    assert len(bare.json("machines")) == 2
    assert bare.run("logs", 1).stdout == "kept\n"
    assert bare.json("tasks", 2)[0]["result"] == "lost"
    bare.run("down")
    bare.run("up", "--agents", 3)
    assert len(bare.json("machines")) == 3


def test_a_machine_that_is_removed_stays_away_until_it_is_asked_for(bare):
    del bare.env["GRIDDEN_CREDENTIALS"]
    bare.env["XDG_CONFIG_HOME"] = str(bare.home)

    def names():
        return [machine["name"] for machine in bare.json("machines")]

    bare.run("up", "--agents", 2)
    lock = bare.home / "up" / "node2" / "runner.lock"
    runner = files.lock_holder(lock)
    bare.run("machine", "drain", "node2")
    bare.run("machine", "remove", "node2")
    wait_until(lambda: files.lock_holder(lock) not in (None, runner))  # a new runner must not bring it back
    bare.run("run", "--", "sleep", 1)
    assert names() == ["node1"]
    for command in ("up", "down", "up"):
        bare.run(command)
    assert names() == ["node1"]
    bare.run("up", "--agents", 2)
    assert names() == ["node1", "node2"]


def test_a_machine_that_was_removed_while_away_joins_only_when_its_agent_is_restarted(cluster):
    agent = cluster.processes["node1"]
    agent.send_signal(signal.SIGSTOP)
    cluster.restart("master")
    cluster.client.change_machine("node1", "remove")
    cluster.restart("master")
    agent.send_signal(signal.SIGCONT)
    wait_until(lambda: "has removed node1" in cluster.log("node1"))
    assert cluster.client.machines() == []
    cluster.restart("node1")
    cluster.wait_connected("node1")


def test_endless_lines_are_refused_with_the_limit(shared):
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as yes:
        done = shared.run("submit", "--each-line", "-", "--", "true", stdin=yes.stdout, code=2)
    assert "over the limit of 200 MiB or 10,000,000 lines" in done.stderr


def test_many_lines_go_ahead_of_their_job_and_each_reaches_its_task(cluster):
    items = [f"{number} {'x' * 10_000}" for number in range(300)]
    job = cluster.client.submit(shell='echo "$GRIDDEN_ITEM"', items=items)
    job.wait()
    assert job.logs().decode().splitlines() == items


def test_400_threads_wait_on_one_client_through_a_restart_of_the_master(cluster, tmp_path):
    client = cluster.client
    job = client.submit(shell=until_exists(tmp_path / "go"))
    with ThreadPoolExecutor(400) as pool:
        waits = [pool.submit(job.wait) for _ in range(400)]
        wait_until(lambda: all(wait.running() for wait in waits))
        assert client.submit(["true"]).wait().state == "success"
        cluster.restart("master")
        (tmp_path / "go").touch()
        assert {wait.result().state for wait in waits} == {"success"}


def test_run_local_needs_no_cluster_and_refuses_what_cannot_fit(bare):
    assert (
        bare.run("run", "--local", "--array", "1-3", "--shell", "echo $GRIDDEN_INDEX").stdout == "1\n2\n3\n"
    )
    assert (
        "cannot run on this host" in bare.run("run", "--local", "--cpus", 9999, "--", "true", code=125).stderr
    )


def test_an_agent_reads_its_options_from_a_file_and_flags_win(bare):
    bare.start_master()
    (bare.home / "agent.conf").write_text(
        'group = "lab"\ncpus = 9\nrole = ["slave", "master"]\nshared_account = false\n'
        'resource = ["LICENCE:0:10"]\nports = "3000-3001"\n[envhard]\nrack = 7\n'
    )
    machine = bare.add_agent("box", "--config", "agent.conf").machine("box")
    assert (machine.group, machine.roles, machine.envhard["rack"]) == ("lab", ["slave", "master"], "7")
    assert {("CPU", "0", 2048), ("LICENCE", "0", 10), ("PORT", "3001", 1)} <= set(machine.resources)
    (bare.home / "bad.conf").write_text('lisen = "x"')
    assert "did you mean listen?" in bare.run("master", "--config", "bad.conf", code=2).stderr
    (bare.home / "public" / "theirs").mkdir(parents=True)
    (bare.home / "public").chmod(0o1777)
    assert "everybody's" in bare.run("master", "--state", "public", code=2).stderr
    assert "another master" in bare.run("master", "--state", bare.home / "master", code=125).stderr


def test_agents_that_share_an_address_are_told_apart(bare):
    client = bare.start_master().add_agent("one").add_agent("two").client
    job = client.submit(shell="echo $GRIDDEN_MACHINE $GRIDDEN_HOSTS", count=2, cpus=2)
    job.wait()
    assert sorted(job.logs().decode().splitlines()) == ["one 127.0.0.1,127.0.0.1", "two 127.0.0.1,127.0.0.1"]


def test_the_least_of_the_ancestor_cgroups_limits_counts(tmp_path, monkeypatch):
    (tmp_path / "a" / "b").mkdir(parents=True)
    for name, text in {
        "a/cpu.max": "50000 100000",
        "a/b/cpu.max": "max 100000",
        "a/memory.max": str(2**28),
    }.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "listing").write_text("0::/a/b\n")
    monkeypatch.setattr(hardware, "_CGROUPS", tmp_path)
    monkeypatch.setattr(hardware, "_OWN_CGROUPS", tmp_path / "listing")
    assert (hardware.cores(), hardware.mem_mib()) == (0.5, 256)


def test_one_client_serves_many_threads_while_one_of_them_waits(tmp_path):
    with local_cluster(cpus=4) as client, ThreadPoolExecutor(8) as pool:
        slow = client.submit(shell=until_exists(tmp_path / "go"))
        waiting = pool.submit(slow.wait)

        def echo(number):
            job = client.submit(["echo", number])
            job.wait()
            return int(job.logs())

        assert list(pool.map(echo, range(60))) == list(range(60))
        with pytest.raises(TimeoutError):
            slow.wait(timeout=0.05)
        (tmp_path / "go").touch()
        assert waiting.result().state == "success"


def test_many_jobs_go_in_one_call_or_not_at_all(shared):
    client = shared.client
    with pytest.raises(BadInput, match="nice"):
        client.submit_many([["true"]] * 300 + [job_spec(["true"], nice=11)])
    with pytest.raises(BadInput, match="did you mean cpus"):
        job_spec(["true"], cpu=2)
    assert client.jobs() == []
    jobs = client.submit_many([job_spec(["true"], name=str(number)) for number in range(600)])
    assert [(info.name, info.state) for info in client.wait(jobs)] == [
        (str(n), "success") for n in range(600)
    ]
    assert len(shared.json("jobs")) == 600
    assert len(shared.run("jobs").stdout.splitlines()) == 51


def test_completion_offers_commands_options_and_jobs(shared):
    def complete(line):
        env = {"_GRIDDEN_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return re.findall(r"plain,(.*)", shared.run(env=env).stdout)

    job = shared.client.submit(["true"])
    assert "_gridden_completion" in shared.run("completion", "bash").stdout
    assert complete("gridden ma") == ["machines", "machine", "master"]
    assert complete("gridden submit --ti") == ["--time-limit"]
    assert job.id in complete("gridden logs J")


def test_doctor_gives_a_remedy_for_each_failure(bare):
    bare.start_master().add_agents(2)
    assert "FAIL" not in bare.run("doctor").stdout
    bare.kill("node2", 15)
    bare.credentials.chmod(0o644)
    findings = json.loads(bare.run("doctor", "--json", code=1).stdout)
    failed = {finding["check"]: finding["remedy"] for finding in findings if finding["verdict"] == "FAIL"}
    assert failed.keys() == {"credentials", "node2"}
    assert all(failed.values())


def commands(group, context):
    for name in group.list_commands(context):
        yield (command := group.get_command(context, name))
        if isinstance(command, click.Group):
            yield from commands(command, context)


@pytest.mark.filterwarnings("error")
def test_every_command_has_an_example_that_it_accepts():
    root = click.Context(cli.gridden)
    for command in commands(cli.gridden, root):
        assert "Example" in command.help, command.name
        for line in re.findall(r"^\s+gridden (.*)", command.help, re.MULTILINE):
            found, words = cli.gridden, shlex.split(line)
            while isinstance(found, click.Group):
                found = found.get_command(root, words.pop(0))
            if not found.add_help_option:  # Slurm's commands read their words themselves
                continue
            found.make_parser(click.Context(found, **found.context_settings)).parse_args(words)


def test_an_address_and_a_card_that_are_shared_still_take_tasks(bare):
    client = (
        bare.start_master()
        .add_agent("one")
        .add_agent("two", "--group", "foo", "--resource", "GPU:0:40")
        .client
    )
    job = client.submit(shell="echo $GRIDDEN_MACHINE", on="127.0.0.1", group="foo", gpus=2)
    assert (job.wait(30).state, job.logs()) == ("success", b"two\n")
    assert (
        "cannot name a group"
        in bare.run("agent", "--state", "x", "--credentials", "one.toml", "--group", "", code=2).stderr
    )


@pytest.mark.parametrize("options", [{"array": 3}, {"cpus": "x"}, {"envhard": "os=Linux"}, {"items": "abc"}])
def test_an_option_of_the_wrong_type_is_bad_input(options):
    with pytest.raises(BadInput):
        job_spec(["true"], **options)
