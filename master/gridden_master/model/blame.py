"""Sets aside a machine on which an array's tasks fail at once while they do well elsewhere."""

from gridden_master.model import machines
from gridden_master.model.records import SUCCESS, Outcome
from gridden_master.model.state import Aside, Job, Scores, State

QUICK_S = 10  # a failure sooner than this may be the machine's fault
FAILURES = 10  # with no success
FIRST_REST_S = 30
LONGEST_REST_S = 3600


def score(scores: Scores, machine: str, outcome: Outcome, duration_s: float) -> None:
    if outcome == SUCCESS:
        scores.successes[machine] += 1
        scores.changed |= scores.successes[machine] == 1
    elif duration_s < QUICK_S and outcome.kind not in ("lost", "stopped"):
        scores.failures[machine] += 1
        scores.changed = True


def judge(state: State, job: Job, scores: Scores) -> None:
    successes, failures, scores.changed = scores.successes, scores.failures, False
    failing = [name for name in failures if not successes[name]]
    suspects = [name for name in failing if failures[name] >= FAILURES]
    if not suspects:
        return
    # Where more machines fail it than run it, the job is to blame: its files may be on one host only.
    proven = sum(failures[name] * FAILURES <= count for name, count in successes.items()) >= len(failing)
    # Failing is quicker than working, so it would eat the whole array before the first success elsewhere.
    tried = successes.keys() | failures.keys()
    likely = len(tried) == 1 and any(it.attempts and it.machine.name not in tried for it in job.allocations)
    for machine in filter(None, map(state.machines.get, suspects)):
        if (proven or likely) and not machine.aside:
            rest_s = min(FIRST_REST_S * 2 ** min(scores.relapses[machine.name], 20), LONGEST_REST_S)
            reason = f"set aside: {failures[machine.name]} tasks of {job.id} failed at once here, and not elsewhere"
            machine.aside = Aside(job.number, scores, state.now + rest_s, reason)
        elif not proven and len(tried) > 1 and machine.aside and machine.aside.job == job.number:
            machine.aside = None
        machines.refresh(state, machine)


def probe(state: State) -> None:
    """When its time is up a machine gets tasks again, and one more failure of that job sets it aside for longer."""
    for machine in state.machines.values():
        if aside := machine.aside:
            if aside.job not in state.jobs:
                aside.until = min(aside.until, state.now + FIRST_REST_S)
            if state.now >= aside.until:
                aside.scores.failures[machine.name] = FAILURES - 1
                aside.scores.relapses[machine.name] += 1
                machine.aside = None
                machines.refresh(state, machine)
