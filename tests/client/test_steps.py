"""`exec`, and what a task may do with no credentials."""

import hashlib
import os
import shlex
import signal
import subprocess
import sys

import pytest

from gridden import BadInput
from tests.harness import GRIDDEN, alive, read_lines, until_exists, wait_until

COMMAND = shlex.join(GRIDDEN)
NO_CREDENTIALS = {"GRIDDEN_CREDENTIALS": "/nonexistent"}


@pytest.fixture
def sleeper(shared):
    jobs = []

    def submit(**options):
        jobs.append(shared.client.submit(["sleep", "600"], **options))
        return jobs[-1]

    yield submit
    shared.client.stop(jobs, now=True)
    shared.client.wait(jobs)


def test_a_step_has_its_tasks_surroundings_and_its_own_exit_code(shared, sleeper, tmp_path):
    job = sleeper(gpus=1, cwd=tmp_path, env={"RATE": "0.1"}, items=["x", "y"], cpus=0.5)
    wait_until(lambda: job.info().counts["running"] == 2)
    script = 'echo "$PWD $RATE $GRIDDEN_ITEM $CUDA_VISIBLE_DEVICES $MORE"; echo trouble >&2; exit 5'
    done = shared.run("exec", job, "--task", 2, "--env", "MORE=1", "--shell", script, code=5)
    (card,) = [id_ for kind, id_, _ in job.tasks()[1].resources if kind == "GPU"]
    assert (done.stdout, done.stderr) == (f"{tmp_path} 0.1 y {card} 1\n", "trouble\n")
    assert job.exec(["wc", "-c"], input="four")[:2] == (0, b"4\n")
    assert job.exec(shell="kill -9 $$").exit_code == 137
    assert "no such program" in shared.run("exec", job, "--", "no-such", code=125).stderr
    assert (job.info().state, job.logs()) == ("running", b"")


def test_all_reaches_every_task_with_all_of_the_input(shared, sleeper):
    job, data = sleeper(count=3, per_machine=1), os.urandom(5_000_000)
    script = "echo $GRIDDEN_MACHINE $(sha256sum); exit $GRIDDEN_RANK"
    done = shared.run("exec", job, "--all", "--shell", script, input=data, text=False, code=2)
    digest = hashlib.sha256(data).hexdigest()
    assert sorted(done.stdout.decode().splitlines()) == [f"node{n} {digest} -" for n in (1, 2, 3)]
    assert shared.run("exec", job, "--", "cat", input=data * 4, text=False).stdout == data * 4


def test_a_step_whose_output_is_not_read_has_to_wait(sleeper, tmp_path):
    job = sleeper(cwd=tmp_path)
    (console,) = job.start_steps(shell="for n in $(seq 100); do head -c 1M /dev/zero; echo $n >> done; done")
    wait_until(lambda: read_lines(tmp_path / "done"))
    assert job.exec(["true"]).exit_code == 0
    assert len(read_lines(tmp_path / "done")) <= 3
    assert (sum(len(data) for _, data in console.read()), console.result) == (100 << 20, "exit:0")


def test_a_step_counts_against_the_memory_of_its_task(sleeper):
    job = sleeper(mem="60M")
    done = job.exec([sys.executable, "-c", "import time; kept = b'x' * (200 << 20); time.sleep(600)"])
    assert (done.exit_code > 128, job.wait(45).state, job.tasks()[0].result) == (True, "failed", "oom")


def test_a_step_ends_before_its_task_and_with_its_command(shared, sleeper, tmp_path):
    job = shared.client.submit(shell=until_exists(tmp_path / "go"))
    script = f"trap 'touch {tmp_path}/saved; exit' TERM; echo $$; sleep 600 & wait"
    first, second = (shared.start("exec", job, "--shell", script, stdin=subprocess.DEVNULL) for _ in range(2))
    pids = [it.stdout.readline() for it in (first, second)]
    first.send_signal(signal.SIGINT)
    wait_until(lambda: not alive(pids[0]))
    (tmp_path / "saved").unlink()
    (tmp_path / "go").touch()
    assert job.wait(45).state == "success"
    assert ((tmp_path / "saved").exists(), alive(pids[1])) == (True, False)
    assert (first.wait(45), second.wait(45)) == (130, 143)
    with pytest.raises(BadInput, match="has ended"):
        job.exec(["true"])


def test_a_task_drives_its_own_job_without_credentials(shared):
    script = f"""
        [ $GRIDDEN_RANK = 0 ] || exec sleep 600
        [ $GRIDDEN_ATTEMPT = 1 ] && {{ {COMMAND} requeue $GRIDDEN_JOBID; sleep 600; }}
        trap 'echo signalled' WINCH
        {COMMAND} signal $GRIDDEN_JOBID WINCH --task 1
        {COMMAND} exec $GRIDDEN_JOBID --all --shell 'echo $GRIDDEN_MACHINE' | sort -u | wc -l
        sleep 600
    """
    job = shared.client.submit(shell=script, count=2, per_machine=1, env=NO_CREDENTIALS)
    wait_until(lambda: sorted(job.logs().split()) == [b"2", b"signalled"])
    job.stop(now=True)


def test_a_task_can_do_nothing_else_that_way(shared, sleeper):
    other, job = sleeper(), sleeper(env=NO_CREDENTIALS)
    for words in (
        "jobs",
        "submit -- true",
        f"stop {job}",
        f"logs {job}",
        f"exec {other} -- true",
        f"requeue {other}",
    ):
        done = job.exec(shell=f"{COMMAND} {words}")
        assert (done.exit_code, b"its own job" in done.stderr) == (125, True), words
    mark = job.exec(["printenv", "GRIDDEN_RUNNER"]).stdout.decode().strip()
    outside = shared.run("signal", job, "KILL", env=NO_CREDENTIALS | {"GRIDDEN_RUNNER": mark}, code=125)
    assert "no part of a running task" in outside.stderr


def test_steps_from_inside_a_task_ride_out_a_restart_of_the_master(cluster):
    step = f"echo before; touch began; {until_exists('go')}; echo after"
    script = f"{COMMAND} exec $GRIDDEN_JOBID --shell '{step}'"
    job = cluster.client.submit(shell=script, cwd=cluster.home, env=NO_CREDENTIALS)
    wait_until((cluster.home / "began").exists)
    cluster.kill("master")
    (cluster.home / "go").touch()
    cluster.restart("master")
    assert (job.wait(45).state, job.logs()) == ("success", b"before\nafter\n")


def test_no_step_outlives_its_command_or_its_runner(bare, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "from gridden_core import consoles\nconsoles.ABANDONED_S = 1\n"
    )
    client = bare.start_master("--lost-after", 5).add_agent("node1", env={"PYTHONPATH": str(tmp_path)}).client
    job = client.submit(["sleep", "600"])
    for runner in (None, bare.runner_pid("node1")):
        command = bare.start("exec", job, "--shell", "echo $$; exec sleep 600", stdin=subprocess.DEVNULL)
        pid = command.stdout.readline()
        assert job.info().state == "running"
        os.kill(runner or command.pid, signal.SIGKILL)
        wait_until(lambda pid=pid: not alive(pid))
    assert (command.wait(45), job.wait(45).state) == (125, "failed")
