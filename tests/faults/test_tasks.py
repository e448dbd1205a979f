"""Tasks that escape, linger, overeat or flood."""

import shutil
import sys

import psutil
import pytest

from tests.harness import read_lines, until_exists, wait_until


@pytest.mark.parametrize("escape", ["", "setsid", "setsid env -i"])
def test_no_process_is_left_after_a_stop(shared, tmp_path, escape):
    job = shared.client.submit(shell=f"({escape} sleep 600 & echo $! > {tmp_path}/pid); sleep 600")
    (pid,) = wait_until(lambda: read_lines(tmp_path / "pid"))
    job.stop()
    job.wait(30)
    assert not psutil.pid_exists(int(pid))


@pytest.mark.parametrize("escape", ["", "setsid", "env -i setsid"])
def test_a_task_that_leaves_a_child_ends_and_takes_it_along(shared, escape):
    bystander = shared.client.submit(["sleep", "600"], on="node1")
    job = shared.client.submit(shell=f"{escape} sleep 600 & echo $!", on="node1", array="1-6", cpus=0.1)
    assert job.wait(60).state == "success"
    assert not any(psutil.pid_exists(int(pid)) for pid in job.logs().split())
    assert "left processes behind" in job.tasks()[0].message
    assert bystander.info().state == "running"
    bystander.stop()


def test_a_filter_on_a_scripts_output_gets_to_finish(shared):
    job = shared.client.submit(shell="exec > >(sleep 0.1; sort); echo b; echo a")
    job.wait()
    assert (job.logs(), job.tasks()[0].message) == (b"a\nb\n", "")


def test_a_program_under_a_shell_gets_its_signal_and_its_time(shared, tmp_path):
    (tmp_path / "saver").write_text(
        f"trap 'sleep 1; echo saved; exit 0' TERM; touch {tmp_path}/up; sleep 600 & wait"
    )
    job = shared.client.submit(shell=f"sh {tmp_path}/saver; echo never")
    wait_until((tmp_path / "up").exists)
    job.update(time_limit="0.1s")
    job.wait()
    assert (job.tasks()[0].result, job.logs()) == ("timeout", b"saved\n")


def test_a_task_that_ignores_sigterm_is_killed_after_the_grace(shared):
    job = shared.client.submit(shell="trap '' TERM; echo up; sleep 600", grace="0.2s")
    wait_until(job.logs)
    job.stop()
    assert job.wait(30).state == "stopped"


def test_a_task_starts_with_no_signal_ignored_and_no_descriptor_of_ours(shared):
    job = shared.client.submit(shell="grep -E 'Sig(Blk|Ign)' /proc/self/status; ls /proc/$$/fd; true")
    job.wait()
    _, blocked, _, ignored, *descriptors = job.logs().split()
    assert (int(blocked, 16) | int(ignored, 16)) & 0x7FFFFFFF == 0
    assert descriptors == [b"0", b"1", b"2"]


def test_too_much_memory_is_oom_with_limit_and_peak(shared):
    job = shared.client.submit(
        [sys.executable, "-c", "import time; x = b'x' * (256 << 20); time.sleep(600)"], mem="64M"
    )
    job.wait()
    (task,) = job.tasks()
    assert task.result == "oom"
    assert "limit is 64 MiB" in task.message
    assert task.peak_mem_mb > 64


def test_memory_that_processes_share_counts_once_and_use_is_recorded(shared):
    script = (
        "import os, time; x = b'x' * (60 << 20); os.fork(); os.fork(); sum(range(3_000_000)); time.sleep(0.7)"
    )
    job = shared.client.submit([sys.executable, "-c", script], mem="150M")
    job.wait()
    (task,) = job.tasks()
    assert task.result == "exit:0"
    assert 60 < task.peak_mem_mb < 150
    assert task.cpu_seconds > 0.02


def test_a_flood_of_output_is_cut_at_the_cap_and_memory_stays_flat(bare):
    client = bare.start_master().add_agent("node1", "--max-output", "400M").client
    pids = [bare.processes["master"].pid, bare.processes["node1"].pid, bare.runner_pid("node1")]
    before = [psutil.Process(pid).memory_info().rss for pid in pids]
    job = client.submit(["head", "-c", "500M", "/dev/zero"])
    paused = bare.start("logs", job, "--follow")
    assert paused.stdout.read(1) == b"\0"
    job.wait()
    assert (
        max(psutil.Process(pid).memory_info().rss - rss for pid, rss in zip(pids, before, strict=True))
        < 30 << 20
    )
    assert job.tasks()[0].message.startswith("output was cut at 400M")
    assert 400 << 20 < job.tasks()[0].output.stdout_bytes < 401 << 20
    shutil.rmtree(bare.home / "node1" / "output")
    assert "no longer on node1" in bare.run("logs", job, code=125).stderr


def test_a_machine_can_be_removed_only_when_idle_or_by_force(bare, tmp_path):
    client = bare.start_master().add_agents(1).client
    job = client.submit(shell=until_exists(tmp_path / "never"))
    wait_until(lambda: job.info().state == "running")
    assert "drain it" in bare.run("machine", "remove", "node1", code=2).stderr
    bare.run("key", "revoke", "node1")
    assert "may still run 1 task" in bare.run("machine", "remove", "node1", code=2).stderr
    bare.run("machine", "remove", "node1", "--force")
    assert (job.wait().state, job.tasks()[0].result, client.machines()) == ("failed", "lost", [])
    bare.restart("master")
    assert client.machines() == []


def test_limits_and_leftovers_are_handled_in_a_stream_of_short_tasks(shared):
    script = """case $((GRIDDEN_INDEX % 200)) in
        50) setsid sleep 600 & echo $! ;;
        100) trap 'echo $$; exit 0' TERM; sleep 600 & wait ;;
        150) trap '' TERM; echo $$; sleep 600 ;; esac"""
    job = shared.client.submit(
        shell=script, array="1-600", cpus=0.5, on="node1", time_limit="2s", grace="0.5s"
    )
    job.wait(90)
    assert {task.index: task.result for task in job.tasks("failed")} == dict.fromkeys(
        [100, 150, 300, 350, 500, 550], "timeout"
    )
    assert [psutil.pid_exists(int(pid)) for pid in job.logs().split()] == [False] * 9


def test_a_task_that_reads_its_own_output_pipe_does_not_hang_the_runner(shared):
    script = "cat /dev/stderr > /dev/null & sleep 0.01; echo x >&2; sleep 0.01; kill $!"
    assert shared.client.submit(shell=script, array="1-100", on="node1").wait(60).state == "success"


def test_a_mapped_file_does_not_count_against_the_memory_limit(shared, tmp_path):
    (tmp_path / "data").write_bytes(bytes(150 << 20))
    script = (
        "import mmap; f = open('data'); m = mmap.mmap(f.fileno(), 0, prot=mmap.PROT_READ); sum(m[::4096])"
    )
    assert (
        shared.client.submit([sys.executable, "-c", script], mem="64M", cwd=tmp_path).wait().state
        == "success"
    )


def test_a_removed_machine_stays_away_until_its_agent_is_restarted(cluster, tmp_path):
    job = cluster.client.submit(shell="echo $$; sleep 600")
    pid = int(wait_until(job.logs))
    cluster.run("machine", "remove", "node1", "--force")
    wait_until(lambda: "an admin has removed node1" in cluster.log("node1") and not psutil.pid_exists(pid))
    assert cluster.client.machines() == []
    cluster.restart("node1")
    assert cluster.client.submit(["true"]).wait().state == "success"
