import random
from collections import Counter

import pytest

from gridden_core import pipe
from gridden_core.protocol import Demand, Offer, Product, call, load_task, stoped, submit_job
from gridden_simulator.scores import score
from gridden_simulator.simulation import simulate
from gridden_simulator.workload import Workload
from tests.algorithms.rig import cluster, job, machine, offer, placed, resources, starts


def test_lower_nice_goes_first_however_long_the_other_has_waited():
    jobs = [job("running", 0, 1000), job("old", 1, nice=6), job("urgent", 999, nice=0)]
    assert starts("lachesis", [machine(cores=1)], jobs) == {"running": 0, "urgent": 1000, "old": 1010}


def test_renice_moves_a_waiting_job():
    with cluster("lachesis", machine(cores=1)) as running:
        for jobid in "J.1", "J.2", "J.3":
            running.submit(offer(jobid))
        assert list(placed(running)) == ["J.1"]
        running.news.append(call("setJobAttr", "J.3", "nice", "0"))
        running.end("J.1", "T.1.001")
        assert list(placed(running, 1)) == ["J.3"]


@pytest.mark.parametrize("cores", [1, 4])
@pytest.mark.parametrize("arrival", [5, 505])
def test_one_owners_flood_does_not_shut_out_anothers_job(cores, arrival):
    flood = [job(f"J.{n}", owner="user1") for n in range(100 * cores)]
    times = starts("lachesis", [machine(cores=cores)], [*flood, job("one", arrival, 500, owner="user2")])
    assert times["one"] <= arrival + 15


def test_two_owners_get_equal_shares():
    jobs = [job(f"{owner}{n}", at, owner=owner) for at, owner in enumerate("ab") for n in range(100)]
    times = starts("lachesis", [machine(cores=8)], jobs)
    for time in range(10, 150, 10):
        assert Counter(jobid[0] for jobid in times if times[jobid] == time) == {"a": 4, "b": 4}


def test_a_job_that_ends_in_time_is_backfilled_and_one_that_does_not_is_kept_back():
    jobs = [
        job("running", 0, 100, cores=3, count=2, timelimit=100),
        job("wide", 1, 10, cores=4, count=2, timelimit=10),
        job("long", 2, 500, timelimit=500),
        job("short", 3, 50, timelimit=50),
    ]
    times = starts("lachesis", [machine("a"), machine("b")], jobs)
    assert times == {"running": 0, "short": 3, "wide": 100, "long": 110}


@pytest.mark.parametrize("unit", [1, 3600])
@pytest.mark.parametrize("gap", [0, 0.4], ids=["queued", "streamed"])
def test_a_four_gpu_task_gets_through_a_stream_while_cpu_tasks_use_the_spare_cores(unit, gap):
    stream = [job(f"J.{n}", max(n * gap, min(n, 4) / 2) * unit, 2 * unit, gpus=1) for n in range(200)]
    others = [job("big", 10 * unit, unit, gpus=4), job("cpu", 10.5 * unit, 5 * unit, cores=2)]
    times = starts("lachesis", [machine(cores=8, gpus=4)], stream + others)
    assert times["big"] <= (10 + 8 * 2) * unit
    assert times["cpu"] == 10.5 * unit


def test_a_wide_job_does_not_starve_among_machines_whose_run_times_cannot_be_guessed():
    chance = random.Random(1)
    stream = [job(f"J.{n}", n / 4, chance.choice([1, 1, 1, 20])) for n in range(800)]
    times = starts("lachesis", [machine(ip) for ip in "abcd"], [*stream, job("wide", 20, cores=4, count=2)])
    assert times["wide"] < max(times.values()) / 2


def test_a_job_that_waits_for_a_service_lets_short_tasks_borrow_and_others_reserve():
    blocked = [
        job("service", 0, 10_000, gpus=1, owner="ops"),
        job("blocked", 100, gpus=2, nice=0, owner="user2"),
    ]
    stream = [job(f"J.{n}", 101 + n, 5, name="stream") for n in range(200)]
    borrowers = [job(f"G.{n}", 50 + 100 * n, 2, gpus=1, name="gpu") for n in range(3)]
    times = starts(
        "lachesis", [machine(cores=6, gpus=2)], [*blocked, *stream, *borrowers, job("wide", 110, cores=4)]
    )
    assert times["wide"] < 200
    assert times["G.2"] < 1000


def test_a_job_that_no_machine_can_hold_holds_up_nothing_until_its_machine_comes():
    with cluster("lachesis", machine("a")) as running:
        running.submit(offer("J.1", cores=16, nice=0))
        running.submit(offer("J.2", cores=4))
        assert list(placed(running)) == ["J.2"]
        running.add_machine(machine("b", cores=16))
        assert placed(running, 1) == {"J.1": ["b"]}


def test_shares_of_a_card_are_put_together_and_cpu_work_stays_off_gpu_machines():
    with cluster(
        "lachesis", machine("a", 16, gpus=2), machine("b", 16, gpus=2), machine("cpu", 16)
    ) as running:
        for each in (
            offer("J.1", gpus=0.5),
            offer("J.2", gpus=0.5),
            offer("J.4", cores=8),
            offer("J.3", gpus=1),
        ):
            running.submit(each)
            running.ask(0)
        running.submit(offer("J.5", gpus=2))
        assert "J.5" in placed(running)
        assert running.running["J.4"]["T.4.001"].host.ip == "cpu"


def test_a_machine_that_has_the_envsoft_is_preferred():
    with cluster("lachesis", machine("a"), machine("b", cores=8, envsoft={"app": "2"})) as running:
        running.submit(offer("J.1", envsoft={"app": "2"}))
        assert placed(running) == {"J.1": ["b"]}


def test_the_part_with_the_least_choice_chooses_first():
    with cluster("lachesis", machine("a", 1, gpus=1), machine("b", 1)) as running:
        running.submit(Offer("J.1", "default", [Demand(resources(1)), Demand(resources(1, gpus=1))]))
        assert placed(running) == {"J.1": ["b", "a"]}


def test_slots_pinned_to_many_machines_all_start():
    with cluster("lachesis", *(machine(f"m{n}", 1) for n in range(300))) as running:
        for now in 0, 1:
            for n in range(300):
                running.submit(offer(f"J.{now}.{n}", ip=f"m{n}"))
        assert len(placed(running)) == 300
        for jobid, tasks in list(running.running.items()):
            running.end(jobid, *tasks)
        assert len(placed(running, 1)) == 300


def rent(jobs, cost=100, **terms):
    product = Product("1", "vm", "default", resources(2), cost, **{"startingtime": 60} | terms)
    workload = Workload([machine(cores=2)], jobs, products=[(0, product)], ticks=True)
    return score("lachesis", workload, simulate(pipe.find("lachesis"), workload))


@pytest.mark.parametrize("timelimit", [3000, None])
def test_it_rents_when_the_wait_costs_more_than_the_rent(timelimit):
    scores = rent([job(f"J.{n}", 0, 3000, timelimit=timelimit) for n in range(8)])
    assert scores.cost == 300
    assert scores.max_wait < 600


def test_it_does_not_rent_what_would_come_too_late_or_cost_too_much():
    assert rent([job(f"J.{n}", 0, 10, timelimit=10) for n in range(8)]).cost == 0
    assert rent([job(f"J.{n}", 0, 3000, timelimit=3000) for n in range(8)], cost=1e6).cost == 0


def test_it_rents_enough_for_a_gang_and_releases_idle_machines():
    scores = rent([job("gang", 0, 100, count=8, timelimit=100), job("later", 1_000_000)])
    assert (scores.max_wait, scores.cost) == (60, 300)


def test_it_stops_renting_a_product_that_turns_out_not_to_suit():
    machines = [machine(cores=1, envhard={"os": "Plan9"})]
    jobs = [job(f"J.{n}", 0, 9000, envhard={"os": "Plan9"}, timelimit=9000) for n in range(3)]
    workload = Workload(
        machines, jobs, products=[(0, Product("1", "vm", "default", resources(2), 1))], ticks=True
    )
    assert simulate(pipe.find("lachesis"), workload).cost == 1


@pytest.mark.parametrize("unit", [1, 1000])
def test_it_beats_easy_on_any_time_scale(unit):
    chance, jobs, now = random.Random(0), [], 0
    habits = [(10 * 3 ** (n % 6), 2 ** (n % 5)) for n in range(15)]
    for n in range(600):
        owner = chance.randrange(len(habits))
        length, cores = habits[owner]
        now += chance.expovariate(1 / 170)
        runs = length * chance.uniform(0.5, 1.5) * unit
        jobs.append(job(f"J.{n}", now * unit, runs, cores=cores, owner=str(owner), timelimit=4000 * unit))
    workload = Workload([machine(cores=32)], jobs)
    easy, lachesis = (
        score(name, workload, simulate(pipe.find(name), workload)) for name in ("easy", "lachesis")
    )
    assert lachesis.mean_bounded_slowdown < easy.mean_bounded_slowdown
    assert lachesis.mean_wait < easy.mean_wait


def test_a_reservation_waits_for_loaded_tasks_whose_jobs_were_never_told():
    with cluster("lachesis", machine(cores=3)) as running:
        for old in offer("J.1"), offer("J.2"):
            running.news.append(load_task(old, old.parts[0], "T", "a", [("CPU", "0", 1024)]))
        running.submit(offer("wide", cores=3, nice=0))
        running.submit(offer("narrow"))
        assert placed(running) == {}
        running.news += [stoped(jobid, "T", True, "exit:0") for jobid in ("J.1", "J.2")]
        assert list(placed(running, 1)) == ["wide"]


@pytest.mark.parametrize("algorithm", ["lachesis", "easy"])
def test_a_restart_keeps_a_reservation_that_is_near(algorithm):
    with cluster(algorithm, machine()) as running:
        old = offer("J.1", cores=3, timelimit=1000)
        running.news.append(submit_job(old, submitted=0))
        running.news.append(load_task(old, old.parts[0], "T", "a", [("CPU", "0", 3072)], started=0))
        running.hosts["a"].pool.book([("CPU", "0", 3072)])
        for jobid, cores, limit in (("J.2", 4, 100), ("J.3", 1, 900), ("J.4", 1, 5)):
            running.submit(offer(jobid, cores, timelimit=limit))
            running.news[-1]["data"][0]["submitted"] = 10 if jobid == "J.2" else 980
        assert placed(running, 990) == {"J.4": ["a"]}


def test_after_a_restart_an_owner_who_has_had_the_machine_all_along_still_goes_second():
    with cluster("lachesis", machine(cores=2)) as running:
        for jobid, owner, submitted in (("J.3", "hog", 0), ("J.4", "newcomer", 4990)):
            running.submit(offer(jobid, owner=owner))
            running.news[-1]["data"][0]["submitted"] = submitted
        for old in (offer("J.1", owner="hog"), offer("J.2", owner="hog")):
            running.news.append(submit_job(old, submitted=0))
            running.news.append(
                load_task(old, old.parts[0], old.jobid, "a", [("CPU", "0", 1024)], started=4950)
            )
        assert placed(running, 5000) == {}
        running.news.append(stoped("J.1", "J.1", True, "exit:0"))
        assert placed(running, 5010) == {"J.4": ["a"]}
