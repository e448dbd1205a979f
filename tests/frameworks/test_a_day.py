"""A researcher's work on two machines, under each algorithm."""

import json
import sys

from tests.harness import read_lines, until_exists, wait_until
from tests.terminals import Screen

SUM = "from mpi4py import MPI; w = MPI.COMM_WORLD; print(w.rank, w.size, w.allreduce(w.rank + 1))"
SUMS = [f"{rank} 4 10" for rank in range(4)]
TRAIN = """
import os, pathlib, signal, sys, time

saved = pathlib.Path("checkpoint")
epoch = int(saved.read_text()) if saved.exists() else 0

def save(*_):
    saved.write_text(str(epoch + 1))
    print("saved", epoch + 1)

signal.signal(signal.SIGUSR1, save)
print("from", epoch)
while epoch < 3:
    time.sleep(1)
print("done")
"""


def test_an_mpich_program_is_one_world(lab):
    assert lab.run("run", "--count", 4, "--", sys.executable, "-c", SUM).stdout.splitlines() == SUMS


def test_training_goes_on_across_three_time_limits(lab, tmp_path):
    (tmp_path / "train.py").write_text(TRAIN)
    options = "--time-limit 1.5 --signal USR1@0.3 --requeue 3 --output train.log".split()
    job = lab.run("submit", *options, "--shell", f"{sys.executable} train.py; true", cwd=tmp_path).stdout
    assert lab.client.job(job).wait(60).state == "success"
    lines = [line for line in read_lines(tmp_path / "train.log") if line != "Terminated"]
    assert lines == ["from 0", "saved 1", "from 1", "saved 2", "from 2", "saved 3", "from 3", "done"]


def test_tasks_go_where_they_are_told(lab):
    def machines(**options):
        job = lab.client.submit(["true"], cpus=0.25, **options)
        assert job.wait(45).state == "success"
        return sorted(task.machine for task in job.tasks())

    assert machines(count=4, per_machine=2) == ["node1", "node1", "node2", "node2"]
    assert machines(array="1-3", not_on="node1") == ["node2"] * 3
    assert machines(count=2, on=["node1", "node2"], not_on="node2") == ["node1"] * 2


def test_an_exclusive_job_has_its_machine_to_itself(lab, tmp_path):
    script = f"echo $GRIDDEN_CPUS $CUDA_VISIBLE_DEVICES; {until_exists(tmp_path / 'go')}"
    whole = lab.client.submit(shell=script, exclusive=True, cpus=0.5, on="node1")
    assert wait_until(whole.logs) == b"2 0,1\n"
    beside = lab.client.submit(["true"], cpus=0.5, on="node1")
    assert beside.info(0.3).state == "waiting"
    (tmp_path / "go").touch()
    assert beside.wait(45).state == "success"


def test_a_pipeline_waits_fails_and_is_revived(lab, tmp_path):
    submit, there = lab.client.submit, {"cwd": tmp_path}
    notify = 'cat > "$GRIDDEN_EVENT.json"'
    first = submit(
        shell="test $GRIDDEN_INDEX != 2 -o -e fixed", array="1-3", hold=True, notify=notify, **there
    )
    each, last = submit(["true"], array="1-3", after_each=first), submit(["true"], after=first)
    rescue, always = submit(["true"], after_failure=first), submit(["true"], after_any=first)
    assert "held by" in lab.run("jobs", "--state", "waiting").stdout
    lab.run("release", first)
    states = [it.state for it in lab.client.wait([first, each, last, rescue, always], 45)]
    assert states == ["failed", "stopped", "stopped", "success", "success"]
    assert [task.state for task in each.tasks()] == ["success", "stopped", "success"]
    assert json.loads(wait_until(lambda: read_lines(tmp_path / "end.json"))[0])["counts"]["failed"] == 1
    (tmp_path / "fixed").touch()
    lab.run("retry", first, "--task", 2)
    assert [it.state for it in lab.client.wait([first, each, last], 45)] == ["success"] * 3


def test_a_terminal_and_a_step_in_it(lab):
    screen = Screen(
        lab, "run", "--gpus", 1, "--pty", "--shell", "echo $GRIDDEN_JOBID.; read code; exit $code"
    )
    job = screen.expect(r"(J\.\d+)\.")[1].decode()
    assert lab.run("exec", job, "--", "printenv", "GRIDDEN_JOBID").stdout == f"{job}\n"
    screen.type("3\r")
    assert screen.exit_code() == 3
