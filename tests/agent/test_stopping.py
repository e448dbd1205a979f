"""Who gets SIGTERM, and when."""

import signal
import sys

import pytest

from tests.harness import alive, read_lines, wait_until

# Like a PyTorch program, it cannot save once one of its workers has died.
TRAINER = """
import os, signal, sys, time
worker = os.fork()
if not worker:
    time.sleep(600)

def save(*_):
    time.sleep(0.3)
    print("worker died" if os.waitpid(worker, os.WNOHANG)[0] else "saved", worker)
    sys.exit()

signal.signal(signal.SIGTERM, save)
print("up")
time.sleep(600)
"""


@pytest.mark.parametrize(
    "how", ["exec {}", "{}; echo never", "sh -c '{}; true'; true", "timeout --foreground 99 {}"]
)
def test_a_program_saves_while_its_workers_still_live(shared, tmp_path, how):
    (tmp_path / "train.py").write_text(TRAINER)
    job = shared.client.submit(shell=how.format(f"{sys.executable} train.py"), cwd=tmp_path, grace="1h")
    wait_until(job.logs)
    job.update(time_limit="0.1s")
    job.wait(30)
    _, saved, worker = job.logs().split()
    assert (job.tasks()[0].result, saved, alive(worker)) == ("timeout", b"saved", False)


def test_the_child_of_a_program_that_stays_is_warned_before_the_grace_is_over(shared):
    child = "trap 'echo warned; exit' TERM; echo up; sleep 600 & wait"
    parent = (
        f"import signal, subprocess; signal.signal(15, lambda *_: 0); subprocess.run(['sh', '-c', {child!r}])"
    )
    job = shared.client.submit([sys.executable, "-c", parent], grace="4s")
    wait_until(job.logs)
    job.stop()
    job.wait(30)
    assert job.logs() == b"up\nwarned\n"


def test_stop_now_ends_a_task_whatever_its_grace(shared):
    job = shared.client.submit(
        shell="trap 'echo no' TERM; echo up; while :; do sleep 0.1; done", grace="3000d"
    )
    wait_until(job.logs)
    shared.run("stop", job)
    wait_until(lambda: b"no" in job.logs())
    shared.run("stop", "--now", job)
    assert job.wait(30).state == "stopped"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_run_stops_its_job(shared, number):
    command = shared.start("run", "--shell", "echo $GRIDDEN_JOBID; sleep 600")
    job = shared.client.job(command.stdout.readline().decode())
    command.send_signal(number)
    assert command.wait(30) == 128 + number
    assert job.id.encode() in command.stderr.read()
    assert job.info().state == "stopped"


def test_run_goes_on_after_a_hangup_under_nohup(shared, tmp_path):
    script = "echo up; while [ ! -e go ]; do sleep 0.05; done"
    ignore = lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)  # noqa: E731
    command = shared.start("run", "--shell", script, cwd=tmp_path, preexec_fn=ignore)
    command.stdout.readline()
    command.send_signal(signal.SIGHUP)
    (tmp_path / "go").touch()
    assert command.wait(30) == 0


def test_a_task_that_is_lined_up_either_runs_once_or_is_recalled(shared, tmp_path):
    ledger = tmp_path / "ledger"
    script = "echo $GRIDDEN_INDEX $GRIDDEN_ATTEMPT >> ledger; [ $((GRIDDEN_INDEX % 97)) != 0 ] || sleep 0.06"
    job = shared.client.submit(["sh", "-c", script], array="1-3000", cwd=tmp_path, on="node1")
    for lines in range(200, 2000, 200):
        wait_until(lambda lines=lines: len(read_lines(ledger)) > lines)
        job.stop()
        job.wait(30)
        job.retry()
    assert job.wait(90).state == "success"
    starts = read_lines(ledger)
    assert len(starts) == len(set(starts))
    assert set(starts) <= {f"{task.index} {it.attempt}" for task in job.tasks() for it in task.attempts}
