"""Finds the machines and cards on which a job's tasks fail at once, while they do well elsewhere.

The job avoids such a place for a while, since it may only lack that job's data. The place is taken from everybody
if the fault must be its own: a machine fails the jobs of several owners, or a card fails what its twin runs.
"""

from collections import Counter

from gridden_core import resources
from gridden_master.model import avoidance, machines, offers
from gridden_master.model.state import WHOLE_MACHINE, Machine, Place, Score, Scores, State

FAILURES = 10  # in a row
FIRST_REST_S = 30
LONGEST_REST_S = 3600
FORGET_S = 600  # after the last result of separate jobs


def judge(state: State, scores: Scores) -> None:
    """Cards first, since a broken one makes its whole machine look bad."""
    before = set(scores.avoided)
    if not (before or any(score.streak >= FAILURES for score in scores.at.values())):
        return
    peers: dict[str | None, dict[Place, Score]] = {}
    for place, score in scores.at.items():
        if place[0] in state.machines:
            peers.setdefault(_peer_group(place), {})[place] = score
    hopes = Counter(map(_peer_group, _running_untried(scores)))
    for group in sorted(peers, key=lambda group: group is None):
        _judge_among(state, scores, peers[group], hopes[group])
    if set(scores.avoided) != before:
        _offer_afresh(state, scores)


def probe(state: State) -> None:
    """When its time is up a place gets tasks again, and one more failure there sets it aside for longer."""
    for scores in list(state.scores.values()):
        is_one_job = isinstance(scores.family, int)
        is_over = scores.family not in state.jobs if is_one_job else state.now > scores.heard + FORGET_S
        for place, until in list(scores.avoided.items()):
            if state.now >= until or (is_over and state.now >= scores.heard + FIRST_REST_S):
                score = scores.at.setdefault(place, Score())
                score.streak, score.relapses = FAILURES - 1, score.relapses + 1
                _lift(state, scores, place)
                _offer_afresh(state, scores)
        if not scores.avoided and is_over:
            del state.scores[scores.family]


def forgive(state: State, machine: Machine) -> None:
    for scores in state.scores.values():
        for place in [place for place in scores.at if place[0] == machine.name]:
            del scores.at[place]
            if place in scores.avoided:
                _lift(state, scores, place)
                _offer_afresh(state, scores)


def _peer_group(place: Place) -> str | None:
    """A card is compared with those of its machine, and a machine with all machines."""
    return None if place[1] == WHOLE_MACHINE else place[0]


def _judge_among(state: State, scores: Scores, peers: dict[Place, Score], hopes: int) -> None:
    failing = [
        place for place, it in peers.items() if it.streak >= FAILURES or (it.streak and not it.successes)
    ]
    good = [
        place
        for place, it in peers.items()
        if place not in failing and it.failures * FAILURES <= it.successes
    ]
    for place in (place for place in failing if peers[place].streak >= FAILURES):
        # Where more places fail it than run it, the job is to blame. But failing is quicker than working, so the
        # first success elsewhere cannot be waited for.
        is_only_one = len(peers) == 1
        if len(good) + hopes >= len(failing) or (is_only_one and _has_other_place(state, scores, place)):
            _avoid(state, scores, place)
            if len(good) >= len(failing):
                _convict(state, scores, place, good)
        elif place in scores.avoided and not is_only_one:
            _lift(state, scores, place)


def _running_untried(scores: Scores) -> set[Place]:
    """Where its tasks run, and none has ended yet."""
    latest = scores.latest
    allocations = (latest.offer.job.allocations or latest.queue.allocations) if latest else ()
    return {place for it in allocations if it.attempts for place in avoidance.places(it)} - scores.at.keys()


def _has_other_place(state: State, scores: Scores, place: Place) -> bool:
    (name, card), latest = place, scores.latest
    if latest is None or latest.queue.node:
        return False
    if card == WHOLE_MACHINE:
        return avoidance.has_other_machine(state, latest, [name])
    host = state.machines[name].host
    request = latest.offer.job.spec.parts[latest.queue.part].resources
    others = {id_: free for id_, free in host.pool.free.get("GPU", {}).items() if id_ != card}
    return bool(resources.room_for([triple for triple in request if triple[0] == "GPU"], {"GPU": others}, 1))


def _avoid(state: State, scores: Scores, place: Place) -> None:
    if place not in scores.avoided:
        score = scores.at[place]
        scores.avoided[place] = state.now + min(FIRST_REST_S * 2 ** min(score.relapses, 20), LONGEST_REST_S)
        if place[1] != WHOLE_MACHINE:
            machine = scores.at[place[0], WHOLE_MACHINE]
            machine.failures, machine.streak = max(machine.failures - score.streak, 0), 0


def _convict(state: State, scores: Scores, place: Place, good: list[Place]) -> None:
    machine, card = state.machines[place[0]], place[1]
    models = {id_: it.model for id_, it in machine.host.cards.items()}
    if scores.latest and (
        card == WHOLE_MACHINE or any(models.get(id_) == models.get(card) for _, id_ in good)
    ):
        machine.complaints.setdefault(card, {})[scores] = scores.latest.offer.job.id
        machines.apply_complaints(state, machine)


def _lift(state: State, scores: Scores, place: Place) -> None:
    del scores.avoided[place]
    if (machine := state.machines.get(place[0])) and machine.complaints.get(place[1], {}).pop(scores, None):
        machines.apply_complaints(state, machine)


def _offer_afresh(state: State, scores: Scores) -> None:
    for offer in [offer for offer in state.offers.values() if offer.job.kind.family == scores.family]:
        offers.withdraw(state, offer)
        state.agenda.add(offer.queue)
    if isinstance(scores.family, int) and (job := state.jobs.get(scores.family)):
        job.kind.avoidance_changed(state)
