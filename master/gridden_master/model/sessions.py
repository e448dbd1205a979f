"""Sessions with agents. Within one, messages come once and in order; each new one begins by comparing notes."""

from collections.abc import Sequence
from typing import NoReturn

from gridden_core.errors import BadInput, Denied, NotFound, Unreachable
from gridden_core.orders import (
    BEAT_S,
    SILENCE_S,
    Ack,
    Beat,
    Challenge,
    Description,
    Drain,
    Goodbye,
    HeldBack,
    Holdings,
    Key,
    Lease,
    Report,
    Result,
    Returned,
    Start,
    Switched,
)
from gridden_core.units import format_time
from gridden_master.model import allocations, attempts, changes, envsoft, events, launch, machines, reconcile
from gridden_master.model.state import AllocationPhase, Machine, Session, State

LEASE_SHARE = 0.8  # of --lost-after, so that a task stands still well before it can be replaced


def knock(state: State, event: events.Knocked) -> None:
    """From here on nothing is sent in the old session, so the Holdings that answer this are complete."""
    name, knock, machine = event.name, event.knock, state.machines.get(event.name)
    known = machine.record if machine else state.removed.get(name)
    if known and known.removed and known.agent_run == knock.run:
        raise NotFound(machines.dismissal(name))
    if machine and machine.session and machine.session.home != knock.home:
        _contest(state, machine, machine.session, knock.run)
    if knock.token and not (known and known.token == knock.token):
        for other in state.machines.values():
            if other.record.token == knock.token:
                raise Denied(
                    f"this state folder is {other.name}'s, not {name}'s; give each machine its own --state"
                )
    if machine:
        machines.disconnect(state, machine)
    session = state.sessions[name] = Session(event.route, state.new_number(), knock.home, knock.run)
    beat_s, token = min(BEAT_S, state.lost_after_s / 5), known.token if known else ""
    state.effects.orders[session] = [
        Challenge(session.number, beat_s, state.public_key, name, state.epoch, token)
    ]


def receive(state: State, event: events.Reported) -> bool:
    """False for a repeat. Raises if the agent must start a new session."""
    session, machine = state.sessions.get(event.name), state.machines.get(event.name)
    if session is None or (session.route, session.number) != (event.route, event.session):
        raise Unreachable("the master has closed the session")
    if event.serial <= session.received:
        return False
    try:
        if event.serial != session.received + 1:
            raise Unreachable("a message to the master was lost")
        session.received = event.serial
        if not (machine and machine.session):
            machine = _open(state, event.name, session, event.reports)
        machine.heard = state.now
        _take(state, machine, event.reports)
        if event.serial == 1:
            machines.tell_steps(state, machine)
    except (BadInput, Unreachable):
        _close(state, event.name)
        raise
    return True


def turn_away(state: State, event: events.TurnedAway) -> None:
    """Its machine is not lost for that: its tasks run on, and are taken up once the two agree."""
    if machine := state.machines.get(event.name):
        machine.heard, machine.refusal = state.now, event.reason
        _probe(state, machine)


def undelivered(state: State, event: events.Undelivered) -> None:
    """The message never left the master, so its tasks can go elsewhere at once."""
    for machine in state.machines.values():
        if machine.session is event.session:
            machines.disconnect(state, machine)
            batches = [batch for order in event.orders if isinstance(order, Start) for batch in order.batches]
            keys = [
                (batch.allocation, it.serial, it.attempt) for batch in batches for it in batch.assignments
            ]
            _take_back(state, machine, keys)


def pass_on(state: State, event: events.PassedOn) -> None:
    for machine in [state.machines[event.machine]] if event.machine else state.machines.values():
        state.order(machine, event.order)


def set_keys(state: State, event: events.KeysSet) -> None:
    changes.set_keys(state, event.name, event.keys)
    if not event.keys:
        _close(state, event.name)


def watch(state: State) -> None:
    for machine in state.machines.values():
        silent_s, limit_s = state.now - machine.heard, max(state.lost_after_s, machine.record.lost_after_s)
        if silent_s > limit_s and not machine.lost:
            machines.lose(state, machine, f"{machine.name} was silent for {format_time(limit_s)}")
        elif silent_s > SILENCE_S and machine.session:
            machines.disconnect(state, machine)


def _contest(state: State, machine: Machine, session: Session, run: str) -> NoReturn:
    """The agent that has the session may have died just now. It keeps the name only if it is heard again."""
    if machine.heard > session.contested.setdefault(run, state.now):
        raise Denied(
            f"another agent, with another state folder, is connected as {machine.name}; each needs its own key"
        )
    _probe(state, machine)
    raise Unreachable(f"the master is finding out whether the last agent of {machine.name} is still there")


def _probe(state: State, machine: Machine) -> None:
    """A message to an agent that has gone is not delivered, which closes its session."""
    state.order(machine, Ack([]))


def _close(state: State, name: str) -> None:
    if machine := state.machines.get(name):
        machines.disconnect(state, machine)
    state.sessions.pop(name, None)


def _open(state: State, name: str, session: Session, reports: Sequence[Report]) -> Machine:
    match reports:
        case [Description() as description, Beat(), Holdings() as holdings, *_] if (
            holdings.session == session.number
        ):
            holdings.check()
            is_new = name not in state.machines and name not in state.removed
            machine = machines.describe(state, name, description)
            machine.session, machine.lost, machine.refusal = session, False, ""
            _take(state, machine, holdings.results)
            reconcile.reconcile(state, machine, holdings, is_new)
            changes.set_machine(
                state,
                machine,
                token=holdings.token,
                agent_run=session.agent_run,
                restored=False,
                lost_after_s=state.lost_after_s,
            )
            state.order(machine, Drain(machine.record.draining))
            state.agenda.add(state.ingress)
            return machine
    raise BadInput("a session must open with the machine's description and holdings")


def _take(state: State, machine: Machine, reports: Sequence[Report]) -> None:
    done = []
    for report in reports:
        if isinstance(report, Result):
            done.append(report.key)
            if attempt := attempts.find(machine, report.key):
                attempts.end(state, attempt, report)
            else:
                reconcile.unknown_ended(state, machine, report.key)
        elif isinstance(report, Returned):
            _take_back(state, machine, report.keys)
        elif isinstance(report, HeldBack):
            for attempt in filter(None, (attempts.find(machine, key) for key in report.keys)):
                attempts.hold_back(state, attempt, report.reason[:500])
        elif isinstance(report, Beat):
            _beat(state, machine, report)
        elif isinstance(report, Description):
            machines.describe(state, machine.name, report)
        elif isinstance(report, Switched):
            envsoft.switched(state, machine, report)
        elif isinstance(report, Goodbye):
            machines.disconnect(state, machine)
    if done:
        state.order(machine, Ack(done))


def _take_back(state: State, machine: Machine, keys: list[Key]) -> None:
    for key in keys:
        if attempt := attempts.find(machine, key):
            allocation = attempt.allocation
            allocation.returned += 1
            if allocation.phase is AllocationPhase.OPEN:
                allocations.move(state, allocation, AllocationPhase.STALLED)
            attempt.task.job.kind.never_started(state, attempt)


def _beat(state: State, machine: Machine, beat: Beat) -> None:
    machine.beat = beat
    state.order(machine, Lease(beat.sent + LEASE_SHARE * state.lost_after_s))
    reconcile.end_leaderless(state, machine)
    if not machine.host.healthy or state.now - machine.told_load >= machines.LOAD_EVERY_S:
        machines.refresh(state, machine)
    use = {gpu.id: gpu.use_percent for gpu in beat.gpus if gpu.use_percent is not None}
    for allocation in machine.allocations.values() if use else ():
        if attempt := next(iter(allocation.attempts.values()), None):
            job, readings = (
                attempt.task.job,
                [use[id_] for id_ in launch.ids(allocation, "GPU") if id_ in use],
            )
            job.gpu_use = job.gpu_use[0] + sum(readings), job.gpu_use[1] + len(readings)
