from gridden_core.jobs import JobSpec, Part
from gridden_core.orders import Beat, Result
from gridden_master.model import blame
from tests.master.offline import Offline


def test_a_machine_that_a_job_avoids_is_tried_again_later_and_a_relapse_doubles_its_rest(tmp_path):
    master = Offline.empty(tmp_path / "state.db")
    for name in ("good", "bad"):
        master.connect(name, cores=1)
    master.submit(JobSpec([Part([b"true"], [("CPU", ".", 1024)])], array=[(1, 9999, 1)]))

    failures_at = []
    for now in range(1, 120):
        master.settle(now)
        master.place()
        for name, machine in master.state.machines.items():
            running = [
                it for allocation in machine.allocations.values() for it in allocation.attempts.values()
            ]
            results = [Result(it.key, f"exit:{int(name == 'bad')}", "", 1, 1) for it in running]
            master.report(name, Beat(), *results)
            failures_at += [now] * len(results) * (name == "bad")
    assert failures_at == [*range(1, blame.FAILURES + 1), 40, 100]
