"""Jobs, through the real command."""

import hashlib
import json
import os
import signal
import termios

import pytest

from tests.harness import REPO, read_lines, until_exists, wait_until


def submit(cluster, *arguments):
    return cluster.run("submit", *arguments).stdout.strip()


def test_run_passes_on_both_streams_and_the_exit_code(shared):
    done = shared.run("run", "--shell", "echo out; echo err >&2; exit 7", code=7)
    assert (done.stdout, done.stderr) == ("out\n", "err\n")


@pytest.mark.parametrize(
    ("options", "code", "result"),
    [
        (["--shell", "kill -9 $$"], 137, "signal:9"),
        (["--shell", "exit 137"], 137, "exit:137"),
        (["--time-limit", "0.1s", "--", "sleep", "60"], 124, "timeout"),
        (["--", "no-such-program"], 125, "error"),
    ],
)
def test_each_ending_has_its_result_and_exit_code(shared, options, code, result):
    shared.run("run", *options, code=code)
    assert shared.json("tasks", shared.client.jobs(limit=1)[0].id)[0]["result"] == result


@pytest.mark.parametrize("option", ["--cwd", "--stdin"])
def test_a_missing_path_is_named(shared, option):
    assert "/no/such: No such file" in shared.run("run", option, "/no/such", "--", "true", code=125).stderr


def test_each_line_logs_come_in_order_from_all_machines(shared, tmp_path):
    paths = [tmp_path / f"file {number}" for number in range(300)]
    for path in paths:
        path.write_text(path.name)
    (tmp_path / "list").write_text("".join(f"{path}\n" for path in paths))
    job = submit(shared, "--each-line", tmp_path / "list", "--shell", 'sha256sum "$GRIDDEN_ITEM"')
    shared.run("wait", job)
    expected = "".join(f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path}\n" for path in paths)
    assert shared.run("logs", job).stdout == expected
    assert {task["machine"] for task in shared.json("tasks", job)} == {"node1", "node2", "node3"}
    assert shared.run("logs", job, "--task", 2).stdout == expected.splitlines(keepends=True)[1]


def test_a_list_saved_on_windows_reads_like_a_clean_one(shared, tmp_path):
    (tmp_path / "list").write_bytes(b"\xef\xbb\xbfa\r\n\r\nb c\r\n")
    done = shared.run(
        "run", "--each-line", tmp_path / "list", "--shell", 'echo "$GRIDDEN_INDEX [$GRIDDEN_ITEM]"'
    )
    assert done.stdout == "1 [a]\n2 [b c]\n"


def test_array_ranges_have_steps(shared):
    assert shared.run("run", "--array", "200,0-10:5", "--shell", "echo $GRIDDEN_INDEX").stdout.split() == [
        "0",
        "5",
        "10",
        "200",
    ]


def test_a_task_sees_its_variables(shared):
    done = shared.run(
        "run", "--cpus", "0.5", "--gpus", "2", "--ports", "2", "--on", "node2", "--env", "A=b=c", "--", "env"
    )
    env = dict(line.partition("=")[::2] for line in done.stdout.splitlines())
    job = shared.client.jobs(limit=1)[0].id
    assert (env["GRIDDEN_JOBID"], env["GRIDDEN_TASKID"]) == (job, f"T.{job[2:]}.001")
    assert (env["GRIDDEN_MACHINE"], env["GRIDDEN_CPUS"], env["GRIDDEN_ATTEMPT"], env["A"]) == (
        "node2",
        "0.5",
        "1",
        "b=c",
    )
    assert sorted(env["CUDA_VISIBLE_DEVICES"].split(",")) == ["0", "1"]
    assert env["PORT"] == env["PORT0"] != env["PORT1"]


def test_a_task_has_the_submitters_directory_environment_and_umask(shared, tmp_path):
    show = 'echo "$(pwd) [$MINE] [${CUDA_VISIBLE_DEVICES-unset}] $(umask)"'
    env = {"MINE": "x", "CUDA_VISIBLE_DEVICES": "0"}
    assert (
        shared.run("run", "--shell", show, cwd=tmp_path, env=env, umask=0o27).stdout
        == f"{tmp_path} [x] [] 0027\n"
    )
    assert "[] []" in shared.run("run", "--clean-env", "--shell", show, env=env).stdout


def test_stdin_comes_from_a_file(shared, tmp_path):
    (tmp_path / "in").write_text("hello")
    assert shared.run("run", "--array", "1-3", "--stdin", tmp_path / "in", "--", "cat").stdout == "hello" * 3


def test_odd_bytes_arrive_intact_and_cannot_drive_a_terminal(shared):
    odd = b"a b'\"\n\xff\xfe\x1b[2J\xc2\x9b$(x)"
    script = 'printf "%s|%s" "$0" "$ODD"'
    done = shared.run("run", "--name", odd, "--env", b"ODD=" + odd, "--", "sh", "-c", script, odd, text=False)
    assert done.stdout == odd + b"|" + odd
    job = shared.client.jobs(limit=1)[0].id
    for arguments in (["jobs"], ["jobs", "--json"], ["job", job], ["job", job, "--json"]):
        assert not {"\x1b", "\x9b"} & set(shared.run(*arguments).stdout)
    assert "\x1b" in shared.json("job", job)["name"]


def test_a_gang_knows_its_ranks_hosts_and_leader(shared):
    script = "echo $GRIDDEN_RANK $GRIDDEN_SIZE $GRIDDEN_HOSTS $GRIDDEN_LEADER $PORT"
    rows = [
        line.split()
        for line in shared.run(
            "run", "--count", 3, "--cpus", 2, "--ports", 1, "--shell", script
        ).stdout.splitlines()
    ]
    assert [row[:2] for row in rows] == [["0", "3"], ["1", "3"], ["2", "3"]]
    hosts = rows[0][2].split(",")
    assert sorted(hosts) == ["127.0.0.1", "127.0.0.2", "127.0.0.3"]
    assert {row[3] for row in rows} == {f"{hosts[0]}:{rows[0][4]}"}


def test_one_failure_stops_a_gang_and_a_retry_runs_it_whole(shared):
    script = "[ $GRIDDEN_ATTEMPT = 3 ] && exit 0; [ $GRIDDEN_RANK = 1 ] && sleep 0.3 && exit 3; sleep 600"
    job = shared.client.submit(shell=script, count=3, retries=1)
    assert job.wait().state == "failed"
    assert [(task.result, task.attempt) for task in job.tasks()] == [
        ("stopped", 2),
        ("exit:3", 2),
        ("stopped", 2),
    ]
    shared.run("retry", job)
    assert job.wait().counts["success"] == 3


def test_retries_are_extra_attempts(shared):
    job = submit(shared, "--retries", 2, "--array", "2-4", "--shell", "[ $GRIDDEN_ATTEMPT = $GRIDDEN_INDEX ]")
    shared.run("wait", job, code=1)
    assert [(t["state"], t["attempt"]) for t in shared.json("tasks", job)] == [
        ("success", 2),
        ("success", 3),
        ("failed", 3),
    ]
    assert [task["index"] for task in shared.json("tasks", job, "--state", "failed")] == [4]
    shared.run("retry", job)
    shared.run("wait", job)
    assert [task["attempt"] for task in shared.json("tasks", job)] == [2, 3, 4]


def test_a_job_runs_after_another_or_is_stopped_with_the_reason(shared, tmp_path):
    first = shared.client.submit(shell=f"{until_exists(tmp_path / 'go')}; [ $GRIDDEN_ATTEMPT = 2 ]")
    second = shared.client.job(submit(shared, "--after", first, "--", "true"))
    third = shared.client.submit(["true"], after=second)
    assert second.info().state == "waiting"
    (tmp_path / "go").touch()
    assert third.wait().state == second.info().state == "stopped"
    assert first.id in second.info().reason
    assert first.id in shared.run("retry", second, code=2).stderr
    first.retry()
    second.retry()
    assert second.wait().state == "success"


def test_stopping_a_huge_array_is_immediate_and_a_retry_goes_on(shared):
    job = shared.client.submit(["sleep", "600"], array="1-1000000")
    wait_until(lambda: job.info().counts["running"] == 6)
    assert [task.index for task in job.tasks("waiting", limit=2)] == [7, 8]
    shared.run("stop", job)
    assert job.wait().counts == {"waiting": 0, "running": 0, "success": 0, "failed": 0, "stopped": 1_000_000}
    assert [task.state for task in job.tasks(start=999_999)] == ["stopped", "stopped"]
    assert job.retry() == 1_000_000
    wait_until(lambda: job.info().counts["running"] == 6)
    job.stop()
    job.wait()


def test_max_running_holds_and_can_be_changed(shared, tmp_path):
    job = shared.client.submit(shell=until_exists(tmp_path / "go"), array="1-9", max_running=2)
    wait_until(lambda: job.why().cause == "max_running")
    assert job.info().counts["running"] == 2
    shared.run("update", job, "--max-running", 5)
    wait_until(lambda: job.info().counts["running"] == 5)
    (tmp_path / "go").touch()
    assert job.wait().state == "success"


def test_a_time_limit_can_be_shortened_under_a_running_task(shared):
    job = shared.client.submit(["sleep", "600"], time_limit="1h")
    wait_until(lambda: job.info().state == "running")
    shared.run("update", job, "--time-limit", "0.2s")
    job.wait()
    assert job.tasks()[0].result == "timeout"


def test_max_failures_stops_a_sweep(shared):
    job = submit(shared, "--array", "1-100000", "--max-failures", 5, "--", "false")
    assert "--max-failures" in shared.run("wait", job, code=1).stderr
    info = shared.json("job", job)
    assert info["state"] == "failed"
    assert 5 <= info["counts"]["failed"] < 20


def test_the_same_key_gives_the_same_job(shared):
    first, second, other = (submit(shared, "--key", key, "--", "true") for key in ("a", "a", "b"))
    assert first == second != other


def test_a_better_nice_goes_first_and_renice_counts(shared, tmp_path):
    client, ledger = shared.client, tmp_path / "ledger"
    blocker = client.submit(shell=until_exists(tmp_path / "go"), cpus=2, on="node1")
    wait_until(lambda: blocker.info().state == "running")
    jobs = [
        client.submit(shell=f"echo {nice} >> {ledger}", cpus=2, on="node1", nice=nice) for nice in (5, 3, 9)
    ]
    shared.run("renice", jobs[2], 0)
    (tmp_path / "go").touch()
    client.wait(jobs)
    assert read_lines(ledger) == ["9", "3", "5"]


def test_an_urgent_job_gets_into_a_cluster_full_of_short_tasks(shared):
    flood = shared.client.submit(["sleep", "0.01"], array="1-1000000")
    wait_until(lambda: flood.info().counts["success"] > 50)
    assert shared.client.submit(["true"], nice=0, cpus=2).wait(30).state == "success"
    flood.stop()
    flood.wait()


def test_no_task_waits_behind_a_long_one(shared, tmp_path):
    job = shared.client.submit(
        shell=f"[ $GRIDDEN_INDEX != 300 ] || {until_exists(tmp_path / 'go')}", array="1-900"
    )
    wait_until(lambda: job.info().counts["success"] == 899)
    (tmp_path / "go").touch()
    assert job.wait().state == "success"
    assert {task.attempt for task in job.tasks()} == {1}


def test_follow_shows_output_as_it_comes_and_tail_its_end(shared, tmp_path):
    job = submit(shared, "--shell", f"seq 3; {until_exists(tmp_path / 'go')}; seq 4 400000")
    follower = shared.start("logs", job, "--follow")
    assert follower.stdout.read(6) == b"1\n2\n3\n"
    assert shared.run("logs", job, "--tail", 2).stdout == "2\n3\n"
    (tmp_path / "go").touch()
    assert follower.stdout.read().split() == [b"%d" % number for number in range(4, 400001)]
    assert shared.run("logs", job, "--tail", 300000).stdout.split() == [str(n) for n in range(100001, 400001)]


@pytest.mark.parametrize(
    ("lines", "expected"), [(0, b""), (1, b"cc"), (2, b"b\ncb\nc"), (9, b"a\nb\nca\nb\nc")]
)
def test_tail_applies_to_each_task(shared, lines, expected):
    job = shared.client.submit(["printf", "a\\nb\\nc"], array="1-2")
    job.wait()
    assert job.logs(tail=lines) == expected


def test_ctrl_c_stops_the_job_of_run(shared):
    running = shared.start("run", "--shell", "echo started; sleep 600")
    assert running.stdout.readline() == b"started\n"
    running.send_signal(signal.SIGINT)
    assert running.wait(30) == 130
    assert shared.client.jobs(limit=1)[0].state == "stopped"


def test_a_terminal_gets_a_progress_bar(shared, tmp_path):
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    running = shared.start(
        "run", "--array", "1-4", "--shell", f"{until_exists(tmp_path / 'go')}; echo x", stderr=theirs
    )
    seen = b""
    while b"0/4" not in seen:
        seen += os.read(ours, 4096)
    (tmp_path / "go").touch()
    assert running.communicate(timeout=30)[0] == b"x\n" * 4


def test_a_job_file_runs_as_a_gang_and_options_override_it(shared):
    job = submit(shared, "-f", REPO / "examples" / "job.yaml", "--name", "mine", "--cpus", "0.1")
    shared.run("wait", job)
    info = shared.json("job", job)
    assert (info["name"], info["counts"]["success"], info["resources"][-1]) == ("mine", 3, ["CPU", ".", 102])
    assert shared.run("logs", job).stdout.splitlines()[0].startswith("server")


def test_a_drained_machine_takes_nothing_until_resumed(shared):
    shared.run("machine", "drain", "node3")
    assert shared.machine("node3").state == "draining"
    job = shared.client.submit(["true"], on="node3")
    assert job.why().cause == "machines"
    shared.run("machine", "resume", "node3")
    assert job.wait().state == "success"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--gpus", 9], "it asks for 9 GPUs, and the largest machine has 2 GPUs"),
        (["--resource", "GPUS=1"], "did you mean GPU?"),
        (["--group", "defualt"], "group defualt has no machine; did you mean default?"),
        (["--count", 7], "room for 7 tasks of 1 core at once, and there is for 6"),
    ],
)
def test_an_impossible_job_is_told_at_once_and_holds_up_nobody(shared, options, words):
    done = shared.run("submit", *options, "--", "true")
    assert words in done.stderr
    assert shared.client.submit(["true"]).wait(30).state == "success"
    shared.run("stop", done.stdout.strip())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["job", "99999"], "there is no job J.99999"),
        (["logs", "banana"], "not a job id"),
        (["submit"], "nothing to run"),
        (["submit", "--mem", "lots", "--", "true"], "not a size"),
        (["submit", "--cpus", "nan", "--", "true"], "amount of CPU"),
        (["submit", "--gpus", "1.5", "--", "true"], "whole GPUs"),
        (["submit", "--nice", "10", "--", "true"], "nice is from 0"),
        (["submit", "--array", "1-99999999999", "--", "true"], "at most 10,000,000"),
        (["submit", "--array", "1-3", "--count", "2", "--", "true"], "choose one"),
        (["submit", "--on", "nod1", "--", "true"], "did you mean node1?"),
        (["submit", "--after", "99999", "--", "true"], "no job J.99999"),
        (["submit", "-f", "missing.yaml"], "cannot read missing.yaml"),
        (["submit", "--stdin", "/dev/fd/63", "--", "cat"], "write --stdin -"),
        (["sumbit"], "did you mean submit?"),
        (["algorithm", "use", "clothe"], "did you mean clotho?"),
    ],
)
def test_a_mistake_gets_its_cause_in_two_lines(shared, arguments, words):
    done = shared.run(*arguments, code=2)
    assert words in done.stderr
    assert len(done.stderr.splitlines()) <= 2
    assert not done.stdout


def test_listings_have_the_documented_fields(shared):
    job = shared.client.submit(["true"])
    job.wait()
    fields = {
        "job": "id name owner group nice state counts submitted started ended",
        "task": "id index state result message machine attempt resources started ended cpu_seconds peak_mem_mb",
        "machine": "name ip group roles state reason resources free load",
    }
    records = {
        "job": shared.json("jobs")[-1],
        "task": shared.json("tasks", job)[0],
        "machine": shared.json("machines")[0],
    }
    for kind, names in fields.items():
        assert set(names.split()) <= records[kind].keys()
    assert json.loads(shared.run("tasks", job, "--state", "failed", "--json").stdout) == []
    assert "exit:0" in shared.run("tasks", job).stdout
    assert "asked 1 core, used" in shared.run("job", job).stdout


@pytest.mark.parametrize(
    ("shell", "name"), [("A=1 /bin/true x", "true"), ('PASS="correct horse" true', "job")]
)
def test_the_default_name_is_the_program_and_never_part_of_a_value(shared, shell, name):
    assert shared.client.submit(shell=shell).wait().name == name
