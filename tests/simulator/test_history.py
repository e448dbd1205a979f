import json

import pytest

from gridden import BadInput, JobInfo, MachineInfo
from gridden_core import pipe
from gridden_core.past import PastJob, PastRun
from gridden_core.protocol import Demand
from gridden_core.records import Usage
from gridden_simulator.history import replay
from gridden_simulator.scores import score
from gridden_simulator.simulation import simulate


def machine(name):
    resources = [("CPU", "0", 1024), ("MEM", "0", 1000)]
    return MachineInfo(name, "", "g", ["slave"], "ready", "", resources, [], 0, 0, {}, {}, "", [], "", [])


def past(number, runs, kind="array", max_running=None, after=(), on=None):
    ended = max(end for _, end in runs)
    fields = dict.fromkeys(JobInfo.__struct_fields__) | {
        "id": f"J.{number}",
        "name": "",
        "owner": "u",
        "group": "g",
    }
    fields |= {"nice": 5, "submitted": 100, "ended": ended, "kind": kind, "usage": Usage()}
    info = JobInfo(**fields | {"max_running": max_running, "after": list(after)})
    part = Demand([("CPU", ".", 1024)], len(runs) if kind == "gang" else 1, ip=on)
    return PastJob(info, [part], [PastRun(start, end, 1, None) for start, end in runs])


def waits(jobs, added=(), without=()):
    workload, recorded = replay(jobs, [machine("a"), machine("b")], added, without)
    runs = (recorded, simulate(pipe.find("lachesis"), workload))
    return *(score("", workload, run).mean_wait for run in runs), workload.left_out.get("too_large", 0)


FOUR_IN_TWO_WAVES = [past(1, [(100, 110), (100, 110), (110, 120), (110, 120)])]


@pytest.mark.parametrize(
    ("added", "without", "wait"), [([], [], 5), (["a"], [], 2.5), (["cpus=2,mem=1G"], [], 0), ([], ["b"], 15)]
)
def test_more_or_fewer_machines_change_the_replay_and_not_the_record(added, without, wait):
    assert waits(FOUR_IN_TWO_WAVES, added, without) == (5, wait, 0)


def test_a_wait_that_the_user_asked_for_is_not_counted():
    throttled = past(1, [(100, 110), (110, 120)], max_running=1)
    assert waits([throttled, past(2, [(120, 130), (120, 125)], "gang", after=["J.1"])]) == (0, 0, 0)


def test_jobs_that_no_longer_fit_are_left_out_of_both():
    jobs = [past(1, [(100, 110)]), past(2, [(110, 120)] * 2, "gang"), past(3, [(120, 130)], on="b")]
    assert waits(jobs, without=["b"]) == (0, 0, 2)


@pytest.mark.parametrize("spec", ["c", "cpu=4", "cpus=many", "mem=4G", "like=a,count=0"])
def test_a_bad_machine_is_refused(spec):
    with pytest.raises(BadInput):
        waits(FOUR_IN_TWO_WAVES, [spec])


def test_the_command_sets_a_real_run_beside_its_replay(cluster):
    jobs = [
        cluster.client.submit(["sleep", "0.3"], **options) for options in ({"array": "1-6"}, {"count": 2}, {})
    ]
    cluster.client.wait(jobs)
    done = cluster.run(
        "analyse", "lachesis", "--history", "1h", "--add-machine", "like=node1,count=4", "--json"
    )
    recorded, replayed = json.loads(done.stdout)
    assert (recorded["algorithm"], recorded["jobs"], replayed["jobs"]) == ("recorded", 8, 8)
    assert replayed["mean_wait"] == 0 < recorded["mean_wait"]
