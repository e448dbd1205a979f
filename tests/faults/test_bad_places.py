"""Machines and cards on which tasks fail."""

from collections import Counter

import pytest

from gridden import Client, job_spec
from tests.harness import needs, wait_until

NOT_ON_NODE2 = "[ $GRIDDEN_MACHINE != node2 ] && sleep 0.05"


def machines_tried(job):
    return [[attempt.machine for attempt in task.attempts] for task in job.tasks()]


@pytest.mark.parametrize("algorithm", ["lachesis", "clotho", "examples/algorithms/first_fit.py"])
def test_a_retry_goes_to_another_machine_where_one_fits(bare, request, algorithm):
    path = request.config.rootpath / algorithm if "/" in algorithm else algorithm
    client = bare.start_master("--algorithm", path).add_agents(2).client
    for options in ({}, {"array": "1-2"}, {"count": 2}):
        job = client.submit(["false"], retries=3, **options)
        job.wait(30)
        moved = [tried[0] != tried[1] for tried in machines_tried(job)]
        assert any(moved) if "count" in options else all(moved), options
    pinned = client.submit(["false"], retries=1, on="node1")
    pinned.wait(20)
    client.submit(["sleep", "600"], cpus=2, on="node2")
    beside_a_busy_one = client.submit(["false"], retries=1)
    beside_a_busy_one.wait(20)
    assert machines_tried(pinned) == machines_tried(beside_a_busy_one) == [["node1", "node1"]]


def test_an_array_with_a_retry_gets_past_a_machine_that_lacks_its_data(bare):
    client = bare.start_master().add_agents(2).client
    assert client.submit(shell=NOT_ON_NODE2, array="1-100", retries=1).wait(60).state == "success"


def test_a_machine_is_taken_from_one_job_and_from_all_only_when_several_owners_fail_there(bare):
    needs(root=True)
    client = bare.start_master().add_agents(3).client
    assert client.submit(shell=NOT_ON_NODE2, array="1-200").wait().counts["failed"] < 30
    assert bare.machine("node2").state == "ready"
    assert client.submit(["true"], on="node2").wait(20).state == "success"

    other = Client(bare.add_user("nobody"))
    separate = other.submit_many(job_spec(shell=NOT_ON_NODE2, cwd="/", name=f"run-{n}") for n in range(100))
    assert Counter(info.state for info in other.wait(separate))["failed"] < 50
    assert [machine.state for machine in client.machines()] == ["ready", "sick", "ready"]
    assert "failed at once here" in bare.machine("node2").reason
    bare.run("machine", "resume", "node2")
    assert bare.machine("node2").state == "ready"


def test_a_grid_step_moves_to_the_other_nodes_of_its_rows(bare, tmp_path):
    client = bare.start_master().add_agents(2).client
    (tmp_path / "rows").write_text("".join(f"id{n},node1 node2\n" for n in range(100)) + "last,node2\n")
    grid = client.grid("nightly")
    grid.start(dataplace=tmp_path / "rows")
    assert grid.exec("step", shell=NOT_ON_NODE2).counts["error"] < 30
    assert grid.show().data[-1].steps["step"].node == "node2"


@pytest.mark.parametrize("script", ["false", "[ $GRIDDEN_MACHINE = node1 ] && sleep 0.05"])
def test_a_job_that_fails_nearly_everywhere_blames_nothing(shared, script):
    shared.client.submit(shell=script, array="1-300", gpus=1).wait(25)
    assert {(machine.state, machine.reason) for machine in shared.client.machines()} == {("ready", "")}


@pytest.mark.parametrize("options", [{}, {"max_running": 1}])
def test_a_card_that_fails_what_its_twin_runs_is_set_aside(bare, options):
    client = bare.start_master().add_agent("node1", "--resource", "GPU:2").client
    job = client.submit(shell="[ $CUDA_VISIBLE_DEVICES = 1 ] && sleep 0.05", array="1-60", gpus=1, **options)
    assert job.wait(25).counts["failed"] < 15
    machine = bare.machine("node1")
    assert (machine.state, [bool(gpu.withheld) for gpu in machine.gpus]) == ("ready", [True, False])
    assert f"GPU 0 is withheld: set aside: tasks of {job.id}" in machine.reason
    both = client.submit(["true"], gpus=2)
    bare.run("machine", "resume", "node1")
    wait_until(lambda: both.info().state == "success")
