"""What a task reads, and what is there afterwards of what it printed."""

import hashlib
import os
import subprocess

import pytest

from gridden import BadInput, Client, Denied, GriddenError, NotFound
from tests.harness import GRIDDEN, wait_until

FAILS_ONCE = 'echo "try $GRIDDEN_ATTEMPT"; [ $GRIDDEN_ATTEMPT = 2 ] || { echo the cause >&2; exit 3; }'


def test_what_is_piped_to_run_or_submit_is_the_tasks_input(shared):
    assert shared.run("run", "--", "wc", "-c", input="hello\n").stdout == "6\n"
    assert (
        shared.run("run", "--stdin", "-", "--array", "1-2", "--", "wc", "-c", input="hello\n").stdout
        == "6\n6\n"
    )
    job = shared.client.job(
        shared.run("submit", "--stdin", "-", "--", "cat", "/dev/stdin", input="kept").stdout
    )
    assert (job.wait().state, job.logs()) == ("success", b"kept")
    too_much = shared.run("submit", "--stdin", "-", "--", "cat", input="x" * (17 << 20), code=2)
    assert "at most 16 MiB" in too_much.stderr


@pytest.mark.parametrize(
    ("options", "readers"), [([], 1), (["--count", 2], 2), (["--array", "1-3", "--max-running", 1], 3)]
)
def test_a_long_input_reaches_every_task_whole(shared, options, readers):
    data = os.urandom(5_000_000)
    done = shared.run("run", *options, "--", "sha256sum", input=data, text=False)
    assert done.stdout.decode().split()[::2] == [hashlib.sha256(data).hexdigest()] * readers


def test_input_flows_as_it_comes_and_again_to_a_retry(shared):
    command = shared.start(
        "run", "--retries", 1, "--shell", "cat; [ $GRIDDEN_ATTEMPT = 2 ]", stdin=subprocess.PIPE
    )
    for line in (b"one\n", b"two\n"):
        command.stdin.write(line)
        command.stdin.flush()
        assert command.stdout.readline() == line
    assert (command.communicate(timeout=30)[0], command.returncode) == (b"one\ntwo\n", 0)


def test_a_pipe_that_never_ends_holds_nothing_up_and_is_not_taken_for_empty_later(shared):
    script = "echo $GRIDDEN_JOBID; [ $GRIDDEN_ATTEMPT = 2 ] && cat"
    command = shared.start("run", "--shell", script, stdin=subprocess.PIPE)
    assert command.wait(30) == 1
    job = shared.client.job(command.stdout.readline().decode())
    job.retry()
    assert job.wait(30).state == "failed"
    assert b"Bad file descriptor" in job.logs(stderr=True)


def test_run_leaves_a_file_to_the_loop_that_reads_it(shared, tmp_path):
    (tmp_path / "list").write_text("a\nb\n")
    loop = f'while read item; do {" ".join(GRIDDEN)} run -- echo "$item"; done < {tmp_path}/list'
    assert subprocess.check_output(loop, shell=True, env=shared.env) == b"a\nb\n"


def test_every_attempt_can_be_seen(shared):
    job = shared.client.submit(shell=FAILS_ONCE, retries=1)
    info = job.wait()
    assert (job.logs(attempt=1), job.logs()) == (b"try 1\n", b"try 2\n")
    assert shared.run("logs", job, "--attempt", 1, "--stderr").stdout == "the cause\n"
    assert "no attempt 3" in shared.run("logs", job, "--attempt", 3, code=2).stderr
    first, second = shared.json("tasks", job)[0]["attempts"]
    assert [(it["attempt"], it["result"]) for it in (first, second)] == [(1, "exit:3"), (2, "exit:0")]
    assert info.started <= first["ended"] <= second["started"] <= info.ended
    for command in ("job", "why"):
        assert "exit:3  the cause" in shared.run(command, job).stdout
    (seen,) = Client(shared.add_user("stranger")).job(job.id).tasks()
    assert "the cause" not in repr(seen)


def test_a_jobs_times_cover_a_retry_by_hand(shared):
    job = shared.client.submit(shell=FAILS_ONCE)
    started = job.wait().started
    job.retry()
    assert (job.wait().state, job.info().started, job.logs(attempt=1)) == ("success", started, b"try 1\n")


def test_output_over_the_limit_keeps_its_beginning_and_its_end(bare):
    client = bare.start_master().add_agent("node1", "--max-output", "1M").client
    over, under = (client.submit(shell=f"seq {count}; echo MemoryError") for count in (900_000, 150_000))
    client.wait([over, under])
    beginning, _, end = over.logs().partition(b"[gridden: output was cut at 1M")
    assert beginning.startswith(b"1\n2\n") and end.endswith(b"900000\nMemoryError\n")
    assert 1 << 20 < len(over.logs()) < 1.001 * (1 << 20)
    assert under.logs().split() == [*(b"%d" % (n + 1) for n in range(150_000)), b"MemoryError"]


def test_the_last_lines_of_a_failure_outlive_its_machine(cluster):
    long = cluster.client.submit(shell="seq 1000000 >&2; echo MemoryError >&2; exit 1")
    short = cluster.client.submit(shell="echo all of it; exit 1")
    cluster.client.wait([long, short])
    cluster.kill("node1")
    wait_until(lambda: cluster.machine("node1").state == "unreachable")
    cluster.run("machine", "remove", "node1")
    done = cluster.run("logs", long, "--stderr", code=125)
    assert done.stdout.endswith("1000000\nMemoryError\n") and "the last lines are shown" in done.stderr
    assert "| MemoryError" in cluster.run("why", long).stdout
    assert short.logs() == b"all of it\n"


def test_removing_a_machine_that_answers_keeps_its_output(cluster):
    jobs = [
        cluster.client.submit(["seq", "2000000"]),
        cluster.client.submit(shell="seq $GRIDDEN_INDEX", array="1-900"),
    ]
    cluster.client.wait(jobs)
    before = [job.logs() for job in jobs]
    cluster.run("machine", "remove", "node1")
    cluster.kill("node1")
    cluster.restart("master")
    assert [job.logs() for job in jobs] == before
    assert jobs[0].logs(tail=1) == b"2000000\n"


def test_delete_frees_the_disk_of_one_job(cluster):
    kept, large, running = (
        cluster.client.submit(shell=it) for it in ("echo kept", "seq 100000", "echo up; sleep 600")
    )
    cluster.client.wait([kept, large])
    with pytest.raises(BadInput, match="stop it first"):
        running.delete()
    with pytest.raises(Denied):
        Client(cluster.add_user("stranger")).job(large.id).delete()
    wait_until(running.logs)
    for _ in range(2):
        cluster.run("delete", large)
    wait_until(lambda: len(list((cluster.home / "node1" / "output").iterdir())) == 2)
    with pytest.raises(NotFound, match="has been deleted"):
        large.info()
    assert (kept.logs(), running.logs()) == (b"kept\n", b"up\n")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"shell": "false"}, "another command"),
        ({"items": ["a", "c"]}, "other lines"),
        ({"cwd": "/usr"}, "another directory"),
        ({"env": {"RATE": 2}}, "other variables"),
        ({"mem": "10M"}, "other options"),
    ],
)
def test_a_key_is_refused_for_other_work(shared, monkeypatch, change, words):
    work = {"shell": "true", "items": ["a", "b"], "env": {"RATE": 1}, "on": "127.0.0.1", "key": words}
    first = shared.client.submit(**work)
    monkeypatch.setenv("ANOTHER_LOGIN", "1")
    assert shared.client.submit(**work).id == first.id
    with pytest.raises(GriddenError, match=f"{first.id}, which has {words}"):
        shared.client.submit(**work | change)


def test_slurms_spellings_are_taken(shared):
    job = shared.run("submit", "--array", "1-10%2", "--time-limit", "1-00:00:00", "--", "true").stdout
    info = shared.client.job(job).wait()
    assert (info.counts["success"], info.max_running, info.time_limit) == (10, 2, 86400)
    assert "1h30m, or 1m30s" in shared.run("submit", "--time-limit", "1:30", "--", "true", code=2).stderr


def test_following_one_attempt_waits_for_it_and_shows_no_other(shared):
    job = shared.client.submit(shell=FAILS_ONCE, retries=1, begin="0.3s")
    assert b"".join(data for _, data in job.stream(follow=True, attempt=2)) == b"try 2\n"
