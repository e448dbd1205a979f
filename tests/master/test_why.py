import contextlib

import pytest

from gridden import Client
from tests.harness import needs, wait_until


@pytest.fixture
def submit(shared):
    """Sleepers that are gone again after the test."""
    jobs = []

    def sleeper(running=False, **options):
        jobs.append(job := shared.client.submit(["sleep", "600"], **options))
        if running:
            wait_until(lambda: job.info().state == "running")
        return job

    yield sleeper
    for job in reversed(jobs):
        job.stop()
    shared.client.wait(jobs)


def told(job, cause):
    why = wait_until(lambda: (why := job.why()).cause == cause and why)
    return "\n".join(why.lines)


def test_a_dependency(submit):
    first = submit(running=True)
    assert f"after {first.id} (running)" in told(submit(after=first), "dependency")


def test_a_group_with_no_machine(submit):
    assert "3 of 3 machines are not in group gpu" in told(submit(group="gpu"), "group")


def test_envhard(submit):
    assert "lacks envhard site=lap; did you mean site=lab?" in told(
        submit(envhard={"site": "lap"}), "envhard"
    )


def test_too_large(submit):
    text = told(submit(mem="8G"), "too_large")
    assert "it asks for 8G of memory, and the largest machine has 4G of memory" in text
    assert "the largest such task that fits now has 1 core, 4G of memory" in text


def test_resources_that_others_hold_and_when_they_come_free(shared, submit):
    holder = submit(running=True, gpus=1, count=4, time_limit="2h")
    submit(running=True, gpus=1, cpus=0.1, on=next(m.name for m in shared.client.machines() if m.tasks < 2))
    first, second = submit(gpus=2, count=2), submit(gpus=2, count=2)
    text = told(second, "resources")
    assert f"held by {holder.id} of {holder.info().owner} (4 cores, 4 GPUs)" in text
    assert f"number 2 of 2 in the queue of group default, by nice and age, behind {first.id}" in text
    assert "there is room within 2h00m" in text


def test_max_running(submit):
    assert "--max-running of 2" in told(submit(array="1-9", max_running=2), "max_running")


def test_a_drained_machine(shared, submit):
    with contextlib.ExitStack() as undo:
        shared.client.change_machine("node2", "drain")
        undo.callback(shared.client.change_machine, "node2", "resume")
        assert "node2 is draining" in told(submit(on="node2"), "machines")


def test_a_sick_machine(bare):
    needs(root=True)
    client = bare.start_master().add_agents(2).client
    for owner in (client, Client(bare.add_user("nobody"))):
        owner.submit(shell="[ $GRIDDEN_MACHINE = node1 ] && sleep 0.05", array="1-60", cwd="/").wait()
    assert "node2 is sick: set aside" in told(client.submit(["true"], on="node2"), "machines")


def test_others_ahead_under_a_strict_algorithm(bare):
    client = bare.start_master("--algorithm", "clotho").add_agents(1).client
    big = client.submit(["true"], cpus=64)
    assert f"behind {big.id}" in told(client.submit(["true"]), "others_ahead")


def test_failures_are_grouped_by_cause_and_machine_with_an_example(shared):
    script = "echo line one >&2; echo task $GRIDDEN_INDEX broke >&2; exit $((GRIDDEN_INDEX % 3))"
    job = shared.client.submit(shell=script, array="1-8", on="node2")
    job.wait()
    text = shared.run("why", job).stdout
    assert "3 tasks ended with exit:1: 3 on node2" in text
    assert "| line one\n  | task 2 broke" in text
