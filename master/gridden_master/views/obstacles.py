"""What keeps a job from starting even on a healthy and empty cluster."""

from collections import Counter
from collections.abc import Generator, Iterable
from typing import TypeVar

from gridden_core import resources
from gridden_core.errors import hint
from gridden_core.placement import card_sets, first_fit, mismatch, take
from gridden_core.protocol import Demand, Host, Offer
from gridden_core.records import Receipt, Why
from gridden_core.resources import ANY, COUNTED, Amounts, describe, describe_amount
from gridden_core.units import format_size, plural, some
from gridden_master.model import fit
from gridden_master.model.state import Job, Machine, State

T = TypeVar("T")
Sliced = Generator[None, None, T]  # long work, which yields wherever it may be paused


def fits(terms: Offer, rooms: Iterable[tuple[Host, Amounts]]) -> Sliced[bool]:
    return not (yield from _short(terms, rooms))


def receipt(state: State, job: Job) -> Sliced[Receipt]:
    """For a job that has just been submitted."""
    if job.status.stop:
        return Receipt(job.id, f"{job.id} is stopped: {job.status.stop.text}")
    if not job.kind.is_known_to_fit(state) and (
        found := (yield from obstacle(state, job.kind.first_terms(state)))
    ):
        return Receipt(job.id, f"{job.id} will wait: {found.lines[0]}", found.lines[0])
    group = job.facts.group
    doors = (host for host in state.hosts.values() if host.group == group and "ingress" in host.roles)
    if job in state.ingress.jobs and not any(doors):
        return Receipt(
            job.id, f"{job.id} cannot be reached yet: no machine of group {group} has the role ingress"
        )
    return Receipt(job.id)


def obstacle(state: State, terms: Offer) -> Sliced[Why | None]:
    machines = list(state.machines.values())
    short = yield from _short(terms, ((machine.host, fit.capacity(machine.host)) for machine in machines))
    for part in short:
        named = [machine for machine in machines if part.ip in (None, machine.host.ip)]
        suitable = [machine for machine in named if not mismatch(machine.host, terms.group, part)]
        room = 0
        for machine in suitable:
            room += take(machine.host, part, fit.capacity(machine.host), part.count - room)
            yield
            if room == part.count:
                break
        else:
            return _too_large(suitable, part, room) if suitable else _unsuited(named, terms.group, part)
    return Why("too_large", ["each of its parts fits, but not all of them at once"]) if short else None


def _short(terms: Offer, rooms: Iterable[tuple[Host, Amounts]]) -> Sliced[list[Demand]]:
    """The parts for which first fit finds too little room."""
    placed = Counter[int]()
    for _, number, taken in first_fit(terms, rooms):
        placed[number] += taken
        yield
    return [part for number, part in enumerate(terms.parts) if placed[number] < part.count]


def _unsuited(named: list[Machine], group: str, part: Demand) -> Why:
    hosts = [machine.host for machine in named]
    if part.ip and not hosts:
        return Why("machine", [f"the machine {part.ip} has been removed"])
    reasons = {
        host: reason for host in hosts if host.group == group and (reason := mismatch(host, group, part))
    }
    if not reasons:
        if part.ip:
            return Why("group", [f"{hosts[0].hostname} is in group {hosts[0].group}, not {group}"])
        return Why("group", [f"group {group} has no machine{hint(group, {host.group for host in hosts})}"])
    reason = Counter(reasons.values()).most_common(1)[0][0]
    example = next(host.hostname for host in reasons if reasons[host] == reason)
    advice = hint(
        reason.wanted, {f"{key}={value}" for host in reasons for key, value in host.envhard.items()}
    )
    if reason.cause == "gpu":
        models = {
            f"{it.model} ({format_size(it.mem_mib or 0)})" for host in reasons for it in host.cards.values()
        }
        advice = f"; there are {some(sorted(models))}" if models else ""
    return Why(
        reason.cause, [f"no machine of group {group} suits it: {example}, for one, {reason.words()}{advice}"]
    )


def _too_large(suitable: list[Machine], part: Demand, room: int) -> Why:
    text = _shortfall([machine.host for machine in suitable], part, room)
    withheld = sum(len(fit.withheld(machine)) for machine in suitable)
    if withheld and resources.total(part.resources, "GPU"):
        text += f", with {plural(withheld, 'GPU')} withheld; `gridden machines` says why"
    return Why("too_large", [text])


def _shortfall(hosts: list[Host], part: Demand, room: int) -> str:
    kinds = {kind for host in hosts for kind in host.pool.capacity}
    for kind in dict.fromkeys(kind for kind, _, _ in part.resources):
        asked = resources.total(part.resources, kind)
        most = resources.plain(max(sum(host.pool.capacity.get(kind, {}).values()) for host in hosts))
        opening = f"it asks for {describe_amount(kind, asked)}, and"
        if kind not in kinds:
            return f"{opening} no machine that suits it has any {kind}{'' if kind in COUNTED else hint(kind, kinds)}"
        if asked > most:
            return f"{opening} the largest machine has {describe_amount(kind, most)}"
    each = describe(part.resources)
    if part.per_machine:
        needed, able = part.count // part.per_machine, room // part.per_machine
        share = f"{plural(part.per_machine, 'task')} of {each}"
        return f"it needs {plural(needed, 'machine')} with room for {share}, and the cluster has {able}"
    if room:
        return f"it needs room for {part.count} tasks of {each} at once, and there is for {room}"
    if part.cards or any(card_sets(host, part) for host in hosts):
        has_slices = any(card.is_slice for host in hosts for card in host.cards.values())
        slices = "; --gpu-model mig asks for MIG slices" if has_slices else ""
        return f"no one machine has {each} on cards that suit it and are like each other{slices}"
    named = [f"{kind} {id_}" for kind, id_, _ in part.resources if id_ != ANY]
    return f"no one machine has {each}" + (f" (it names {some(named)})" if named else "")
