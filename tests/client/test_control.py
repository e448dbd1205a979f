"""Holding, choosing, signalling, requeueing and notifying, and what listings then show."""

import json
import sys
from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridden import BadInput, Client, Denied, moments
from gridden_core import indexes
from tests.harness import read_lines, until_exists, wait_until

NOW = datetime(2027, 3, 1, 12, 0)


def states(job):
    return [task.state for task in job.tasks()]


def test_a_held_array_starts_no_more_and_goes_on_when_released(shared, tmp_path):
    job = shared.client.submit(shell=until_exists(tmp_path / "go"), array="1-4%1", name="held-one")
    wait_until(lambda: job.info().counts["running"])
    shared.run("hold", "--name", "held-*")
    (tmp_path / "go").touch()
    wait_until(lambda: job.info().counts["success"])
    assert (job.info(0.3).held, states(job)) == (True, ["success", "waiting", "waiting", "waiting"])
    with pytest.raises(Denied):
        Client(shared.add_user("meddler")).job(job.id).release()
    shared.run("release", job)
    assert job.wait(45).state == "success"


def test_a_job_begins_no_sooner_than_it_is_told(shared):
    soon, late = (shared.client.submit(["true"], begin=it) for it in ("1s", "tomorrow 09:00"))
    info = soon.wait(45)
    assert info.started >= info.submitted + 1
    assert "it begins in" in shared.run("why", late).stdout
    late.stop()


def test_some_tasks_are_stopped_signalled_and_retried(shared):
    script = 'trap "echo got; exit 9" USR2; echo up; [ $GRIDDEN_ATTEMPT = 2 ] || { sleep 600 & wait; }'
    job = shared.client.submit(shell=script, array="1-6%3", cpus=0.1)
    wait_until(lambda: job.logs() == b"up\n" * 3)
    shared.run("stop", job, "--task", "2,4-6")
    shared.run("signal", job, "usr2", "--task", 1)
    wait_until(lambda: states(job) == ["failed", "stopped", "running", *["stopped"] * 3])
    assert job.logs(1) == b"up\ngot\n"
    shared.run("requeue", job)
    job.wait(45)
    shared.run("retry", job, "--task", "1-2")
    job.wait(45)
    assert states(job) == ["success"] * 3 + ["stopped"] * 3


def test_a_signal_reaches_the_program_behind_a_script_and_not_its_helpers(shared):
    program = (
        "import os, signal, time; signal.signal(10, lambda *_: print('saving', who)); "
        "who = 'main' if os.fork() else 'helper'; print('up'); time.sleep(600)"
    )
    job = shared.client.submit(shell=f'{sys.executable} -c "{program}"; echo the script went on')
    wait_until(lambda: job.logs().count(b"up") == 2)
    assert job.signal("USR1") == 1
    wait_until(lambda: b"saving main" in job.logs())
    assert (job.info(0.2).state, b"helper" in job.logs()) == ("running", False)
    job.stop(now=True)


def test_requeues_are_apart_from_retries_and_run_out(shared):
    script = "[ $GRIDDEN_ATTEMPT = 2 ] && exit 1; sleep 600"
    job = shared.client.submit(shell=script, time_limit=0.5, requeue=1, retries=1)
    assert job.wait(45).state == "failed"
    assert [it.result for it in job.tasks()[0].attempts] == ["timeout", "exit:1", "timeout"]


def test_a_gang_is_requeued_whole(shared):
    job = shared.client.submit(
        shell="[ $GRIDDEN_ATTEMPT = 2 ] || sleep 600", count=2, time_limit=1, requeue=1
    )
    assert (job.wait(45).state, [task.attempt for task in job.tasks()]) == ("success", [2, 2])


def test_a_rank_that_saves_for_all_is_not_cut_short_by_one_that_has_nothing_to_save(shared):
    script = """
        [ $GRIDDEN_ATTEMPT = 2 ] && exit
        trap '[ $RANK = 0 ] && sleep 1 && echo saved; exit 1' USR1
        echo up; while :; do sleep 0.05; done
    """
    job = shared.client.submit(shell=script, count=2, time_limit="1h", signal="USR1@1m", requeue=1)
    wait_until(lambda: job.logs() == b"up\nup\n")
    job.update(time_limit=60)
    assert (job.wait(45).state, job.logs(1, attempt=1)) == ("success", b"up\nsaved\n")
    assert "after the warning" in job.tasks()[1].attempts[0].message


def test_each_event_is_told_once_with_the_jobs_json(shared, tmp_path):
    notify = 'echo "$GRIDDEN_EVENT $(cat)" >> told'
    job = shared.client.submit(
        ["false"], array="1-3", notify=notify, notify_on="start,failure,end", cwd=tmp_path
    )
    job.wait()
    wait_until(lambda: len(read_lines(tmp_path / "told")) == 2 and not shared.client.jobs("running"))
    told = dict(line.split(" ", 1) for line in read_lines(tmp_path / "told"))
    assert {event: json.loads(it)["id"] for event, it in told.items()} == {"start": job.id, "failure": job.id}
    assert shared.client.jobs()[-1].id == job.id


def test_jobs_are_selected_by_what_they_are(shared):
    theirs = Client(shared.add_user("colleague")).submit(["true"], name="pick-3", hold=True)
    ours = [shared.client.submit(["sleep", "600"], name=f"pick-{n}", on=f"node{n}") for n in (1, 2)]
    wait_until(lambda: all(job.info().state == "running" for job in ours))

    def listed(*options):
        return [it["id"] for it in shared.json("jobs", "--name", "pick-*", *options)]

    assert listed("--since", "1h") == [theirs.id, *map(str, ours)]
    assert (listed("--machine", "node2"), listed("--owner", "colleague")) == ([ours[1].id], [theirs.id])
    assert listed("--since", "2100-01-01") == []
    assert "leaving 1 job of colleague" in shared.run("stop", "--name", "pick-*").stderr
    assert ([it.state for it in shared.client.wait(ours)], theirs.info().state) == (
        ["stopped"] * 2,
        "waiting",
    )
    shared.run("stop", code=2)
    theirs.stop()


def test_listings_show_cards_places_reasons_and_lines(shared, tmp_path):
    script = '[ "$GRIDDEN_ITEM" = bad.csv ] && exit 1; sleep 600'
    job = shared.client.submit(
        shell=script, items=["good.csv", "bad.csv"], gpus=2, ports=1, on="node2", cwd=tmp_path, max_running=1
    )
    wait_until(lambda: job.info().counts["running"])
    row = next(line for line in shared.run("jobs").stdout.splitlines() if line.startswith(f"{job} "))
    assert all(word in row for word in ("2 each", "node2", "--max-running"))
    assert all(word in shared.run("job", job).stdout for word in (str(tmp_path), "0,1", "127.0.0.2:200"))
    job.stop(tasks=1)
    job.wait(45)
    assert "bad.csv" in shared.run("tasks", job).stdout and "(bad.csv)" in shared.run("why", job).stdout
    assert "did you mean stop?" in shared.run("cancel", job, code=2).stderr
    assert "is --not-on" in shared.run("run", "--exclude=node1", "--", "true", code=2).stderr


@pytest.mark.parametrize(
    ("text", "ahead", "meant"),
    [
        ("1h", True, timedelta(hours=1)),
        ("now+90s", True, timedelta(seconds=90)),
        ("18:30", True, datetime(2027, 3, 1, 18, 30)),
        ("9:00", True, datetime(2027, 3, 2, 9, 0)),
        ("18:30", False, datetime(2027, 2, 28, 18, 30)),
        ("Tomorrow noon", True, datetime(2027, 3, 2, 12, 0)),
        ("2027-04-05 06:07", True, datetime(2027, 4, 5, 6, 7)),
    ],
)
def test_a_moment_is_read_as_people_mean_it(text, ahead, meant):
    assert moments.parse(text, NOW, ahead) == meant


@given(
    st.lists(st.sampled_from(["now", "+", "1", "25", ":", "30", "h", " ", "today", "2027-02-", "T"])),
    st.booleans(),
)
def test_a_moment_is_refused_or_a_clock_time_lies_on_its_side_of_now(pieces, ahead):
    text = "".join(pieces)
    try:
        found = moments.parse(text, NOW, ahead)
    except BadInput:
        return
    if isinstance(found, timedelta):
        assert found >= timedelta(0)
    elif "today" not in text and "2027" not in text:
        assert timedelta(0) <= (found - NOW if ahead else NOW - found) < timedelta(days=1)


@given(st.sets(st.integers(0, 30)), st.sets(st.integers(0, 30)))
def test_the_first_index_that_another_array_lacks_is_found(ours, theirs):
    assert indexes.first_missing(indexes.of(ours), indexes.of(theirs)) == min(ours - theirs, default=None)
