"""A program that works in its user's shell works the same as a task."""

import fcntl
import os
import resource
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from gridden import Client
from tests.harness import GRIDDEN, needs, read_lines, wait_until


def printed(client, command=None, **options):
    job = client.submit(command, **options)
    assert job.wait(60).state == "success", (job.tasks(), job.logs(stderr=True))
    return job.logs().decode().strip()


def ending(client, command, **options):
    job = client.submit(command, **options)
    job.wait(60)
    return job.tasks()[0].result, job.tasks()[0].message


@pytest.mark.parametrize(
    "mischief", ["dd if=/dev/null oflag=nonblock iflag=nonblock", "chmod 0 /dev/stdout", "kill -STOP $PPID"]
)
def test_nothing_that_a_task_does_reaches_the_next(shared, mischief):
    check = "[ $(stat -Lc %a /dev/stdout) = 600 ] && grep -q 'flags:.0*1$' /proc/$$/fdinfo/1"
    script = f"{check} && head -c 500000 /dev/zero && if [ $GRIDDEN_INDEX = 20 ]; then {mischief}; fi"
    job = shared.client.submit(shell=script, array="1-200", on="node1")
    assert job.wait(90).state == "success"
    assert {task.output.stdout_bytes for task in job.tasks()} == {500_000}


def test_a_command_and_an_environment_of_a_megabyte_arrive_whole(shared):
    large = {f"LARGE{number}": "x" * 100_000 for number in range(9)}
    script = "echo $((${#LARGE8} + ${#0}))"
    said = printed(shared.client, ["sh", "-c", script, "y" * 90_000], env=large, array="1-40", on="node1")
    assert said.split() == ["190000"] * 40


def test_what_python_prints_is_seen_at_once_and_outlasts_a_time_limit(shared, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    job = shared.client.submit([sys.executable, "-c", "import time; print('epoch 1'); time.sleep(600)"])
    wait_until(job.logs)
    job.update(time_limit="0.1s")
    job.wait()
    assert (job.tasks()[0].result, job.logs()) == ("timeout", b"epoch 1\n")


def test_shell_text_is_bashs(shared, tmp_path):
    needs("bash")
    (tmp_path / "activate").write_text("export WHICH=venv\n")
    assert printed(shared.client, shell="source ./activate; echo $WHICH {1..2}", cwd=tmp_path) == "venv 1 2"


def test_a_task_has_its_submitters_soft_limits_within_the_hard_ones(bare):
    needs("prlimit")
    bare.start_master().add_agent("node1", prefix=["prlimit", "--fsize=9000000000", "--nofile=900"])
    stack = resource.getrlimit(resource.RLIMIT_STACK)[1]

    def soft_limits(*settings):
        show = "prlimit --noheadings --output SOFT --stack --nofile --fsize".split()
        command = ["prlimit", *settings, *GRIDDEN, "run", "--", *show]
        return subprocess.check_output(command, env=bare.env, text=True).split()

    most = "unlimited" if stack == resource.RLIM_INFINITY else str(stack)
    assert soft_limits(f"--stack={most}:", "--nofile=300:", "--fsize=5000:") == [most, "300", "5000"]
    assert soft_limits("--stack=1000000:", "--nofile=1000:") == ["1000000", "900", "9000000000"]


def test_what_belongs_to_the_submitters_host_or_login_is_not_passed_on(shared, tmp_path):
    login = {"TMPDIR": "/only/here", "HOME": "/Users/me", "SSH_AUTH_SOCK": "/tmp/agent", "HOSTNAME": "laptop"}
    done = shared.run("run", "--", "sh", "-c", "rm $(mktemp) && cd && env", env=login | {"KEPT": "1"})
    assert "KEPT=1" in done.stdout
    assert not [value for value in login.values() if f"={value}\n" in done.stdout]
    named = ["--env", "SSH_AUTH_SOCK", "--", "printenv", "TMPDIR", "SSH_AUTH_SOCK"]
    assert (
        shared.run("run", *named, env=login | {"TMPDIR": str(tmp_path)}).stdout == f"{tmp_path}\n/tmp/agent\n"
    )


def test_a_tasks_threads_are_its_cores_unless_the_user_says_otherwise(shared, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    show = ["printenv", "OMP_NUM_THREADS"]
    assert [printed(shared.client, show, cpus=cpus) for cpus in (0.5, 1, 2)] == ["1", "1", "2"]
    assert shared.run("run", "--", *show, env={"OMP_NUM_THREADS": "7"}).stdout == "7\n"
    nested = [*GRIDDEN, "run", "--cpus", "2", "--", *show]
    assert printed(shared.client, nested, env={"GRIDDEN_CREDENTIALS": shared.credentials}) == "2"


@pytest.mark.parametrize(
    ("text", "mode", "cause"),
    [
        (b"#!/bin/sh\r\necho hi\r\n", 0o755, "Windows line ends"),
        (b"#!/usr/bin/env sh\r\necho hi\r\n", 0o755, "Windows line ends"),
        (b"true\r\n", 0o755, "Windows line ends"),
        (b"\xef\xbb\xbf#!/usr/bin/python3\nprint(1)\n", 0o755, "byte order mark"),
        (b"#! /opt/gone/python -u\n", 0o755, "the interpreter /opt/gone/python"),
        (b"#!/bin/sh\n", 0o644, "chmod +x"),
        (b"\x7fELF\0\0\0\0", 0o755, "no program for this kind of machine"),
    ],
)
def test_why_a_script_cannot_run_is_named(shared, tmp_path, text, mode, cause):
    (tmp_path / "x.sh").write_bytes(text)
    (tmp_path / "x.sh").chmod(mode)
    assert cause in ending(shared.client, ["./x.sh"], cwd=tmp_path)[1]


def test_a_script_with_no_first_line_runs_as_from_a_shell(shared, tmp_path):
    (tmp_path / "x.sh").write_text('echo "$1"\n')
    (tmp_path / "x.sh").chmod(0o755)
    assert printed(shared.client, ["./x.sh", "a b"], cwd=tmp_path) == "a b"
    assert "write ./x.sh" in ending(shared.client, ["x.sh"], cwd=tmp_path)[1]


def test_the_users_own_program_runs_where_root_is_squashed(bare, public):
    needs("setpriv", root=True)
    squashed = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    bare.start_master().add_agent("node1", prefix=squashed)
    programs = public / "home" / "bin"
    programs.mkdir(parents=True)
    (programs / "uname").write_text("#!/bin/sh\necho mine\n")
    (programs / "uname").chmod(0o755)
    os.chown(programs.parent, 65534, 65534)
    programs.parent.chmod(0o700)
    user, path = Client(bare.add_user("nobody")), {"PATH": f"{programs}:/usr/bin:/bin"}
    assert printed(user, ["uname"], cwd=programs.parent, env=path) == "mine"


def test_a_task_on_a_hung_mount_waits_alone_and_can_be_stopped(bare, tmp_path):
    needs("unshare", "mount", root=True)
    (hung := tmp_path / "hung").mkdir()
    mount = f"exec 7<>/dev/fuse && mount -i -t fuse -o fd=7,rootmode=40000,user_id=0,group_id=0 none {hung}"
    client = bare.start_master().client
    bare.add_agent(
        "node1", "--cpus", 5, prefix=["unshare", "--mount", "sh", "-c", f'{mount} && exec "$@"', "sh"]
    )
    stuck = [
        client.submit(["true"], cwd=hung / "work", grace="1h"),
        client.submit([hung / "program"], grace="1h"),
        client.submit(["cat"], stdin=hung / "input", time_limit="0.5s"),
        client.submit(["true"], output=hung / "output", time_limit="0.5s"),
    ]
    assert client.submit(["true"], array="1-50").wait(30).state == "success"
    assert [job.info().state for job in stuck[:2]] == ["running"] * 2
    for job in stuck[:2]:
        job.stop()
    client.wait(stuck, 30)
    assert [job.tasks()[0].result for job in stuck] == ["stopped", "stopped", "timeout", "timeout"]
    assert bare.machine("node1").state == "ready"


def test_no_fault_in_starting_one_task_ends_another_even_on_a_lesser_python(bare, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os\ndel os.memfd_create, os.O_PATH, os.eventfd\n")
    client = bare.start_master().add_agent("node1", env={"PYTHONPATH": str(tmp_path)}).client
    bystander = client.submit(["sleep", "600"])
    assert printed(client, ["cat"], input="given") == "given"
    assert ending(client, ["true", "x" * 200_000]) == ("error", "cannot run true: Argument list too long")
    assert ending(client, ["sh", "-c", "kill -KILL $PPID; sleep 600"])[0] == "signal:9"
    assert bystander.info().state == "running"


def test_a_port_that_somebody_listens_on_is_not_handed_out(bare):
    with ExitStack() as stack:
        first = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        second = stack.enter_context(socket.socket())
        second.bind(("127.0.0.1", 0))
        ports = [it.getsockname()[1] for it in (first, second)]
        client = (
            bare.start_master().add_agent("node1", *(f"--resource=PORT:{port}:1" for port in ports)).client
        )
        assert [id_ for kind, id_, _ in bare.machine("node1").resources if kind == "PORT"] == [str(ports[1])]
        second.listen()  # just before the job, and so between two heartbeats
        job = client.submit(["printenv", "PORT"], ports=1)
        wait_until(lambda: job.why().cause == "too_large")
        first.close()
        job.wait(30)
    assert (job.logs(), job.tasks()[0].attempt) == (b"%d\n" % ports[0], 1)


def test_tasks_that_a_runner_holds_back_for_want_of_descriptors_wait_with_the_reason(bare, tmp_path):
    needs("prlimit")
    bare.start_master().add_agent("node1", "--cpus", "400", prefix=["prlimit", "--nofile=256:256"])
    with (tmp_path / "gate").open("w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        job = bare.client.submit(shell="echo >> ledger; flock -s gate true", array="1-500", cwd=tmp_path)
        wait_until(lambda: 0 < job.info().counts["running"] == len(read_lines(tmp_path / "ledger")) < 100)
        assert "ulimit -n" in job.why().lines[0]
        assert any("ulimit -n" in task.message and not task.started for task in job.tasks("waiting"))
    assert job.wait(100).counts["success"] == 500


def test_use_is_a_true_figure_or_none(shared):
    brief = shared.client.submit(["seq", "1", "1000"], array="1-100")
    loop = shared.client.submit(shell="for i in 1 2 3 4 5 6; do sleep 0.05; done")
    shared.client.wait([brief, loop])
    assert all(task.cpu_seconds <= task.ended - task.started + 0.001 for task in brief.tasks())
    assert all(
        task.peak_mem_mb is None or 0.5 < task.peak_mem_mb < 8 for task in brief.tasks() + loop.tasks()
    )
    assert "used 0M" not in shared.run("job", loop).stdout
