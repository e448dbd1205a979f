"""Why a job waits, in plain words. It reads the model alone, so it holds for any algorithm."""

from collections import Counter

from gridden_core import resources
from gridden_core.jobs import job_id
from gridden_core.placement import Mismatch, mismatch, take
from gridden_core.protocol import Offer
from gridden_core.records import Why
from gridden_core.resources import ANY, Triple, describe
from gridden_core.units import format_time, plural, some
from gridden_master.model import fit, holds, machines
from gridden_master.model.holds import Hold
from gridden_master.model.state import Allocation, AllocationPhase, Job, Machine, Queue, State
from gridden_master.views.obstacles import Sliced, fits, obstacle

_WEIGHED_QUEUES = 200


def explain(state: State, job: Job) -> Sliced[Why]:
    """The model may change between two slices, so each part works on what it has listed for itself."""
    if hold := holds.on_job(job):
        return _held(state, job, hold)
    counts = job.tally.counts
    progress = [f"{counts['running']:,} running, {counts['waiting']:,} waiting"] if job.status.started else []
    if any(it.phase is AllocationPhase.SWITCHING for offer in job.offers for it in offer.allocations):
        return Why(
            "envsoft", ["it has its place, and waits for the machine's envsoft to be switched", *progress]
        )
    if note := next((task.note for task in job.tasks.values() if task.attempt and task.note), None):
        return Why("held_back", [note, *progress])
    queue = job.kind.fullest_queue(state)
    if queue is None and job.blockers and job.unstarted:
        names = some(map(job_id, sorted(job.blockers)))
        return Why("dependency", [f"each of its tasks runs after the same task of {names}", *progress])
    if queue is None:
        resting = job.kind.endless and counts["waiting"]
        return Why(
            "running", ["some copies have ended, and start again soon" if resting else "it runs", *progress]
        )
    if holds.room(job) <= 0:
        remedy = f"`gridden update {job.id} --max-running N` changes it"
        return Why(
            "max_running",
            [f"it has reached its --max-running of {job.status.max_running}; {remedy}", *progress],
        )
    terms = job.kind.terms(state, queue)
    why = (yield from obstacle(state, terms)) or (yield from _competition(state, job, queue, terms))
    why.lines += [*progress, *_sieve(state, terms), *_largest_now(state, terms)]
    return why


def in_brief(state: State, job: Job, known: dict[Queue, str]) -> Sliced[str]:
    """For a listing, of a job that nothing holds. `known` has the answers so far, since many jobs share a queue."""
    queue = job.kind.fullest_queue(state)
    if queue is None or job.status.state != "waiting":
        return ""
    if queue not in known and len(known) < _WEIGHED_QUEUES:
        found = yield from obstacle(state, job.kind.terms(state, queue))
        known[queue] = found.lines[0] if found else "it waits for room, or for its turn"
    return known.get(queue, "")


def _held(state: State, job: Job, hold: Hold) -> Why:
    if job.status.stop:
        return Why("stopping", [f"it is being stopped: {job.status.stop.text}"])
    if hold is Hold.RESTORED:
        remedy = f"an admin lets it go on with `gridden release {job.id}`"
        return Why(
            "held", [f"it is held, since it may have run after the backup that was restored; {remedy}"]
        )
    if hold is Hold.BY_HAND:
        return Why("held", [f"it is held by {job.status.held_by}; `gridden release {job.id}` lets it go on"])
    if hold is Hold.BEGIN:
        return Why(
            "begin", [f"it begins in {format_time(max(round((job.status.begin or 0) - state.wall), 0))}"]
        )
    awaited = sorted(job.blockers - job.kind.chained_to)
    blockers = (f"{job_id(number)} ({state.jobs[number].status.state})" for number in awaited)
    return Why("dependency", [f"it runs after {some(blockers)}"])


def _competition(state: State, job: Job, queue: Queue, terms: Offer) -> Sliced[Why]:
    able = []
    for machine in list(state.machines.values()):
        if any(fit.could_take(machine.host, terms.group, part) for part in terms.parts):
            able.append(machine)
        yield
    well = [machine for machine in able if machine.host.usable]
    if not (yield from fits(terms, ((it.host, fit.capacity(it.host)) for it in well))):
        states = (
            "{} is {}: {}".format(it.name, *machines.condition(state, it))
            for it in able
            if not it.host.usable
        )
        return Why("machines", [f"the machines that it needs take no work: {some(states, '; ')}"])
    ahead, place = _place_in_line(state, job, queue, terms.group)
    if (yield from fits(terms, ((it.host, fit.free(it.host)) for it in well))):
        # Why the algorithm has not placed it is not known.
        text = "there is room for it, but the algorithm has not placed it"
        return (
            Why("others_ahead", [f"{text}, and other jobs are ahead", place])
            if ahead
            else Why("algorithm", [text, place])
        )
    holders = yield from _holders(terms, well)
    earliest = yield from _earliest(state, terms, well)
    return Why("resources", [f"what it needs is held by {holders}", place, earliest])


def _place_in_line(state: State, job: Job, queue: Queue, group: str) -> tuple[bool, str]:
    """Whether any job is ahead of it, and that in words."""
    rivals = {(job.status.nice, job.number)}
    for its in {queue, *(offer.queue for offer in state.offers.values() if offer.terms.group == group)}:
        waiting = [its.job] if its.job and its.size else [state.jobs[number] for number, _ in its.entries]
        rivals.update((rival.status.nice, rival.number) for rival in waiting)
    ahead = sorted(rival for rival in rivals if rival < (job.status.nice, job.number))
    text = f"it is number {len(ahead) + 1} of {len(rivals)} in the queue of group {group}, by nice and age"
    return bool(ahead), text + (f", behind {some(job_id(number) for _, number in ahead)}" if ahead else "")


def _holders(terms: Offer, well: list[Machine]) -> Sliced[str]:
    wanted = {kind for part in terms.parts for kind, _, _ in part.resources}
    held: dict[tuple[int, str], list[Triple]] = {}
    for machine in well:
        for it in machine.allocations.values():
            job = it.job
            held.setdefault((job.number, job.facts.owner), []).extend(it.resources)
        for survivor in machine.record.survivors:
            held.setdefault((survivor.job, survivor.owner), []).extend(survivor.resources)
        yield
    useful = {holder: [triple for triple in its if triple[0] in wanted] for holder, its in held.items()}
    most_first = sorted(filter(useful.get, useful), key=lambda holder: -len(useful[holder]))
    return some(
        f"{job_id(number)} of {owner} ({describe(useful[number, owner])})" for number, owner in most_first
    )


def _earliest(state: State, terms: Offer, well: list[Machine]) -> Sliced[str]:
    """Bisect over the moments at which time limits end running tasks."""
    ends = [
        (left_s, it)
        for machine in well
        for it in machine.allocations.values()
        if (left_s := _left_s(state, it))
    ]
    ends.sort(key=lambda end: end[0])
    free_now = {machine.host: fit.free(machine.host) for machine in well} if ends else {}
    low, high = 0, len(ends)
    while low < high:
        middle, rooms = (low + high) // 2, {host: resources.copy(free) for host, free in free_now.items()}
        for _, allocation in ends[: middle + 1]:
            resources.add(rooms[allocation.machine.host], allocation.resources, 1)
        low, high = (low, middle) if (yield from fits(terms, rooms.items())) else (middle + 1, high)
    if low == len(ends):
        return "when there will be room is unknown, as those tasks have no time limit"
    return f"by their time limits there is room within {format_time(ends[low][0])}, unless others take it"


def _left_s(state: State, allocation: Allocation) -> float | None:
    attempt = next(iter(allocation.attempts.values()), None)
    if not (attempt and attempt.started):
        return None
    job = attempt.task.job
    limit_s = job.time_limit_s(job.spec.parts[job.kind.part_of(attempt.task.index)])
    return max(round(attempt.started + limit_s - state.wall), 1) if limit_s else None


def _sieve(state: State, terms: Offer) -> list[str]:
    """How many machines each condition rules out."""
    part, verdicts = terms.parts[0], Counter[Mismatch | tuple[str, str]]()
    for machine in state.machines.values():
        host = machine.host
        if reason := mismatch(host, terms.group, part):
            verdicts[reason] += 1
            continue
        if not fit.could_take(host, terms.group, part):
            what = "too small" + (" while a GPU is withheld" if fit.withheld(machine) else "")
        elif not host.usable:
            what = machines.condition(state, machine)[0]
        else:
            what = "" if take(host, part, fit.free(host), part.per_machine or 1) else "busy"
        verdicts[(f"is {what}", f"are {what}") if what else ("has room", "have room")] += 1
    return [
        f"{count:,} of {plural(len(state.machines), 'machine')} "
        + (verdict.words(count) if isinstance(verdict, Mismatch) else verdict[count != 1])
        for verdict, count in verdicts.most_common()
    ]


def _largest_now(state: State, terms: Offer) -> list[str]:
    """The machine that comes closest to one task of the request."""
    part = terms.parts[0]
    asked = {kind: resources.total(part.resources, kind) for kind, _, _ in part.resources}
    best: list[Triple] = []
    for host in state.hosts.values():
        if host.usable and not mismatch(host, terms.group, part):
            spare = {kind: sum(n for n in host.pool.free.get(kind, {}).values() if n > 0) for kind in asked}
            room = [(kind, ANY, min(resources.plain(spare[kind]), amount)) for kind, amount in asked.items()]
            if sum(n / asked[kind] for kind, _, n in room) > sum(n / asked[kind] for kind, _, n in best):
                best = room
    if part.exclusive or part.per_machine or not (best and all(amount for _, _, amount in best)):
        return []
    return [f"the largest such task that fits now has {describe(best)}"]
