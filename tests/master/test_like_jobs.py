"""When one allocation runs job after job, and when each job is placed by the algorithm."""

import pytest

from gridden import job_spec
from gridden_core import requests
from gridden_core.jobs import JobSpec, Part
from gridden_core.orders import Returned
from gridden_core.records import MachineInfo
from gridden_master.model import events, queues, streaming


def like(count, **more):
    return [JobSpec([Part([b"run", b"%d" % at], [("CPU", ".", 1024)])], **more) for at in range(count)]


@pytest.fixture
def master(offline):
    offline.connect("node", 1)
    return offline


def run_all(master, duration_s=0.001):
    """The jobs in the order in which they ran, and how many placements that took."""
    order, placements = [], 0
    while master.state.jobs:
        placements += len(master.place())
        order += master.finish(duration_s=duration_s)
        master.settle(master.state.now + queues.GATHER_S)
    return order, placements


def test_a_flood_of_short_jobs_runs_in_order_through_a_few_placements(master):
    jobs = master.submit(*like(500))
    order, placements = run_all(master)
    assert order == jobs
    assert placements <= 2


def test_long_jobs_are_each_placed_by_the_algorithm(master):
    jobs = master.submit(*like(100))
    assert run_all(master, duration_s=5) == (jobs, 100)


@pytest.mark.parametrize("difference", [{"name": "other"}, {"nice": 4}, {"group": "other"}])
def test_jobs_that_an_algorithm_could_tell_apart_share_no_queue(master, difference):
    master.submit(*like(2), *like(2, **difference))
    assert [queue.size for queue in master.state.shared_queues.values()] == [2, 2]


def test_a_few_like_jobs_do_not_pass_another_that_waits(master):
    master.submit(*like(1))
    master.place()
    master.submit(*like(1, name="other"), *like(1))
    assert run_all(master) == ([1, 2, 3], 2)


def test_a_flood_gives_way_after_one_turn(master):
    master.submit(*like(1000))
    for _ in range(3):
        master.place()
        master.finish()
    master.submit(*like(1, nice=0))
    master.place()
    master.settle(streaming.TURN_S + 1)
    master.finish()
    assert not master.state.machines["node"].allocations


def test_jobs_that_come_back_from_behind_a_long_one_keep_their_order(master):
    jobs = master.submit(*like(300))
    master.place()
    ran = master.finish()
    master.place()
    (allocation,) = master.state.machines["node"].allocations.values()
    behind = [attempt.key for attempt in allocation.attempts.values()][1:]
    assert len(behind) > 10
    master.report("node", Returned(behind))
    assert ran + run_all(master)[0] == jobs


def test_stopping_one_job_of_a_flood_leaves_its_allocation_to_the_others(master):
    master.submit(*like(300))
    for _ in range(2):
        master.place()
        master.finish()
    (allocation,) = master.state.machines["node"].allocations.values()
    victim = list(allocation.attempts.values())[3]
    master.ask(requests.Stop([victim.task.job.number]))
    assert [it for it in allocation.attempts.values() if it.stop] == [victim]
    master.report("node", Returned([victim.key]))
    assert victim.task.job.status.state == "stopped"
    assert master.state.machines["node"].allocations == {allocation.number: allocation}


@pytest.mark.parametrize("cause", ["time", "another job", "a new algorithm"])
def test_an_idle_allocation_takes_a_like_job_counts_as_free_and_is_given_up(master, cause):
    master.submit(*like(1))
    master.place()
    master.finish()
    master.submit(*like(1))
    assert master.finish() == [2]
    (info,) = master.ask(requests.ListMachines(), list[MachineInfo])
    assert (info.free, info.tasks, len(master.state.idle)) == (info.resources, 0, 1)
    if cause == "time":
        master.settle(streaming.TURN_S)
    elif cause == "another job":
        master.submit(*like(1, name="other"))
    else:
        master.cluster.apply(events.Round(fresh=True))
    assert not master.state.machines["node"].allocations


def test_each_job_of_a_flood_has_its_own_command_variables_output_and_result(cluster, tmp_path):
    script = 'echo "$0 $MINE $GRIDDEN_JOBID $(pwd) $(umask)"; exit $(($0 % 100 == 7))'
    folders = [tmp_path, tmp_path / "master"]
    specs = [
        job_spec(["sh", "-c", script, n], env={"MINE": -n}, cwd=folders[n % 2], cpus=0.25) for n in range(400)
    ]
    for n, spec in enumerate(specs):
        spec.umask = 0o20 + n % 8
    jobs = cluster.client.submit_many(specs)
    assert [info.state for info in cluster.client.wait(jobs)] == [
        "failed" if n % 100 == 7 else "success" for n in range(400)
    ]
    assert [job.logs().decode() for job in jobs] == [
        f"{n} {-n} {job.id} {folders[n % 2]} 002{n % 8}\n" for n, job in enumerate(jobs)
    ]
