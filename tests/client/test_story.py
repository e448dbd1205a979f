"""`gridden job --events`."""

from gridden import Client
from tests.harness import wait_until


def told(events, *fields):
    return [tuple(event[field] for field in fields) for event in events]


def test_the_story_says_who_stopped_a_job_and_why(shared):
    job = shared.client.submit(["sleep", "600"], on="node2")
    wait_until(lambda: job.info().state == "running")
    assert told(shared.json("job", job, "--events"), "event") == [("submitted",), ("placed",), ("started",)]
    follower = shared.client.submit(["true"], after=job)
    job.update(nice=2)
    Client(shared.add_user("boss", "admin")).job(job.id).stop()
    follower.wait()
    me = job.info().owner
    assert told(shared.json("job", job, "--events"), "event", "machine", "by", "detail") == [
        ("submitted", None, me, ""),
        ("placed", "node2", None, "1 core"),
        ("started", "node2", None, ""),
        ("updated", None, me, "nice is 2"),
        ("stopped", None, "boss", "boss stopped it"),
        ("ended", "node2", "boss", "stopped: boss stopped it"),
        ("finished", None, None, "stopped"),
    ]
    assert (
        f"it was to run after {job.id}, which was stopped" in shared.run("job", follower, "--events").stdout
    )


def test_no_attempt_overwrites_another(shared):
    job = shared.client.submit(shell="exit $((GRIDDEN_ATTEMPT % 3))", array="1-2", retries=1)
    job.wait()
    job.retry()
    job.wait()
    events = [
        it
        for it in shared.json("job", job, "--events", "--task", 2)
        if it["event"] not in ("placed", "started")
    ]
    assert told(events, "event", "task", "attempt", "detail") == [
        ("submitted", None, None, ""),
        ("ended", 2, 1, "exit:1"),
        ("ended", 2, 2, "exit:2"),
        ("finished", None, None, "failed"),
        ("retried", None, None, ""),
        ("ended", 2, 3, "exit:0"),
        ("finished", None, None, "success"),
    ]
    assert "has no task 3" in shared.run("job", job, "--events", "--task", 3, code=2).stderr


def test_a_long_story_is_cut_and_says_so(shared):
    job = shared.client.submit(["true"], array="1-1100")
    job.wait()
    assert "--task INDEX" in shared.run("job", job, "--events").stderr
    assert [event.event for event in job.events(1100).events][1:] == [
        "placed",
        "started",
        "ended",
        "finished",
    ]


def test_another_user_is_not_told_a_tasks_message(shared):
    job = shared.client.submit(["/secret/program"])
    job.wait()
    assert "secret/" in str(job.events())
    assert "secret" not in str(Client(shared.add_user("daemon")).job(job.id).events())
