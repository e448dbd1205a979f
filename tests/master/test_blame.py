from gridden_core.jobs import JobSpec, Part
from gridden_core.orders import Description
from gridden_master.model import blame, events, machines, reactor
from gridden_master.model.state import Scores, State


def test_a_machine_that_is_set_aside_is_tried_again_later_and_a_relapse_doubles_its_rest():
    state = State("c", "key", 1, 300, archive=None, last_job=0, last_number=0, now=0, wall=0, slice_size=99)
    bad = machines.describe(state, "bad", Description("10.0.0.1", "default", ["slave"], []))
    spec = JobSpec([Part([b"true"], [("CPU", ".", 1)])], array=[(1, 999, 1)])
    (job,) = reactor.apply(state, events.Submitted("user", [(spec, "key")], {})).reply
    scores = Scores()
    scores.successes["good"], scores.failures["good"], scores.failures["bad"] = 50, 1, blame.FAILURES

    def aside_at(now):
        state.now = now
        blame.probe(state)
        blame.judge(state, job, scores)
        return bad.aside is not None

    assert [aside_at(now) for now in (0, 29, 30)] == [True, True, False]
    scores.failures["bad"] += 1
    assert [aside_at(now) for now in (31, 90, 91)] == [True, True, False]
