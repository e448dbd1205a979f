"""Work on many tasks is done in slices or not at all, and what is large is held and sent once."""

import msgspec
import pytest

from gridden_core import grid, limits, requests
from gridden_core.jobs import JobSpec, Part
from gridden_core.records import EntryPage, TaskInfo, Why
from gridden_master.model import events

CORE = ("CPU", ".", 1024)


def spec(count=1, resources=(CORE,), **more):
    return JobSpec([Part([b"true"], list(resources), count)], **more)


def test_retry_and_stop_write_nothing_for_each_failed_task(offline):
    offline.connect("node", 3000)
    (job,) = offline.submit(spec(array=[(1, 3000, 1)]))
    while job in offline.state.jobs:
        offline.place()
        offline.finish("exit:1", duration_s=60)
    offline.writes()
    assert offline.ask(requests.Retry(job, "token")) == 3000
    assert (offline.writes() < 20, offline.state.jobs[job].tasks) == (True, {})
    assert [
        task.attempt for task in offline.ask(requests.ListTasks(job, 2999, 5, "waiting"), list[TaskInfo])
    ] == [1, 1]
    offline.ask(requests.Stop([job]))
    assert offline.writes() < 20
    assert offline.ask(requests.ListTasks(job, state="failed")) == []
    assert len(offline.ask(requests.ListTasks(job, limit=5000, state="stopped"))) == 3000


def test_a_huge_gang_that_waits_costs_nothing_for_each_task_or_port(offline):
    offline.connect("node", 100_000, [("PORT", str(port), 1) for port in range(59_000)])
    offline.writes()
    (job,) = offline.submit(spec(100_000, [CORE, ("PORT", ".", 1)]))
    assert offline.writes() < 10
    assert "there is for 59000" in offline.ask(requests.Explain(job), Why).lines[0]


def test_why_for_many_parts_on_many_machines_pauses_often(offline):
    for number in range(100):
        offline.connect(f"node{number}", 1)
    (job,) = offline.submit(JobSpec([Part([b"true"], [("CPU", ".", 1024 - at)]) for at in range(100)]))
    assert offline.ask(requests.Explain(job), Why).cause == "algorithm"
    assert offline.slices > 100


def test_a_machine_hears_a_gangs_hosts_and_environment_once(offline):
    for number in range(4):
        offline.connect(f"node{number}", 250)
    offline.submit(spec(1000, env=b"BIG=" + b"x" * 10_000))
    offline.place()
    starts = offline.starts()
    assert [len(start.batches) for start in starts] == [250] * 4
    assert len(msgspec.msgpack.encode(starts)) < 4 * 20_000 + 1000 * 200


def test_a_job_after_many_others_is_not_written_again_for_each(offline):
    offline.connect("node", 1)
    others = offline.submit(*[spec()] * 200)
    (last,) = offline.submit(spec(after=others))
    offline.place()
    offline.writes()
    assert offline.finish() == [1]
    assert offline.state.jobs[last] not in offline.cluster.pending.writes
    assert len(offline.state.jobs[last].blockers) == 199


def test_an_environment_is_held_once_in_memory_and_on_disk(offline):
    offline.submit(*[spec(env=b"BIG=" + b"x" * 50_000, variables=b"N=%d" % n) for n in range(500)])
    offline.writes()
    assert offline.store.path.stat().st_size < 1_000_000
    for master in (offline, type(offline)(offline.store.path)):
        assert len({id(job.environment.packed) for job in master.state.jobs.values()}) == 1


def test_lines_are_read_as_they_are_needed(offline):
    offline.connect("node", 1)
    (job,) = offline.submit(spec(items=b"\n".join(b"line %d" % n for n in range(1, 200_001))))
    offline.place()
    assert offline.starts()[0].batches[0].assignments[0].variables == b"GRIDDEN_ITEM=line 1"
    assert len(msgspec.msgpack.encode(offline.state.jobs[job].spec)) < 500


@pytest.mark.parametrize("then", [requests.Stop([1]), grid.GridRemove("big")])
def test_a_step_is_listed_and_cancelled_in_slices(offline, then):
    offline.connect("node", 1)
    size = 5 * offline.state.slice_size
    offline.ask(grid.GridBegin("big", None, "", False))
    offline.ask(grid.GridRegister("big", [grid.Row(str(line), (), (), line) for line in range(size)]))
    offline.ask(grid.GridExec("big", "one", spec(), grid.Rules()))
    step, (queue,) = offline.state.grids["big"].steps["one"], offline.state.jobs[1].queues.values()
    assert offline.slices > 5 and 0 < queue.size < size
    offline.settle()
    assert queue.size == size
    offline.ask(then)
    assert step.counts["cancel"] < size
    offline.settle()
    assert not offline.state.jobs
    assert "big" not in offline.state.grids or step.counts["cancel"] == size


def test_the_queue_comes_in_pages_that_miss_and_repeat_nothing(offline, monkeypatch):
    monkeypatch.setattr(limits, "PAGE_ROWS", 2)
    offline.connect("node", 1500)
    (array,) = offline.submit(spec(array=[(1, 1500, 1)]))
    while array in offline.state.jobs:
        offline.place()
        offline.finish("exit:0", duration_s=60)
    singles = offline.submit(*[spec(hold=True)] * 3)
    request, pages = requests.ListEntries(ended_since=0), []
    while request.start:
        pages.append(page := offline.ask(request, EntryPage))
        request.start = page.rest
    expected = [(array, [(index, index, 1)]) for index in range(1, 1501)] + [(it, None) for it in singles]
    assert [(it.job, it.tasks) for page in pages for it in page.entries] == expected
    assert len(pages) > 3


def test_one_event_does_a_bounded_share_of_its_consequences(offline):
    (first,) = offline.submit(spec())
    for _ in range(5):
        offline.submit(*[spec(after=[first])] * 1000)
    offline.cluster.apply(events.Stopped(first, "root"))
    assert len(offline.state.jobs) > 2000
    offline.settle()
    assert not offline.state.jobs
