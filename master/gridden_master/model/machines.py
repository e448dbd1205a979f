"""A machine's life: described, drained, away, lost, removed; and what the algorithm is told of it."""

from gridden_core import protocol
from gridden_core.cards import Card
from gridden_core.errors import BadInput, NotFound, hint
from gridden_core.orders import Description, Dismiss, Drain, Running
from gridden_core.protocol import Host
from gridden_core.units import format_time, plural
from gridden_master.model import allocations, attempts, changes, events, offers
from gridden_master.model.records import MachineRecord
from gridden_master.model.state import WHOLE_MACHINE, AllocationPhase, AttemptPhase, Machine, State

LOAD_EVERY_S = 30

_LISTED = "; `gridden machines` lists them"


def find(state: State, name: str, group: str | None = None) -> Machine:
    """By name or by address. Of several at one address, one of this group is preferred."""
    if name in state.machines:
        return state.machines[name]
    if there := [machine for machine in state.machines.values() if machine.record.description.ip == name]:
        return min(there, key=lambda machine: (machine.host.group != group, machine.name))
    raise NotFound(f"there is no machine {name}{hint(name, state.machines) or _LISTED}")


def task_count(machine: Machine) -> int:
    return sum(it.idle_until is None for it in machine.allocations.values()) + len(machine.record.survivors)


def condition(state: State, machine: Machine) -> tuple[str, str]:
    """Its state and the reason."""
    if not machine.session:
        silence = f"its agent has not been heard for {format_time(round(state.now - machine.heard))}"
        return "unreachable", (machine.refusal or silence) + (
            ", so its tasks count as lost" if machine.lost else ""
        )
    if reason := _sickness(machine):
        return "sick", reason
    if _is_draining(machine):
        left = f"{plural(count, 'task')} left" if (count := task_count(machine)) else "no task is left"
        upgrade = "its runner is of an earlier release, and gives way after its last task; "
        left += (
            "; its cards can be reset"
            if machine.record.description.cards_resting and machine.record.draining
            else ""
        )
        return "draining", (upgrade if machine.record.description.upgrading else "") + left
    return "ready", ""


def add(state: State, record: MachineRecord) -> Machine:
    host = state.hosts[record.label] = Host(record.label, record.name, "", healthy=False)
    machine = state.machines[record.name] = Machine(record, host, state.now)
    for survivor in record.survivors:
        host.pool.book(survivor.resources)
    _apply_description(state, machine)
    return machine


def describe(state: State, name: str, description: Description) -> Machine:
    description.check()
    machine = state.machines.get(name)
    if machine is None:
        changes.add_machine(
            state, record := MachineRecord(name, _label(state, name, description.ip), description)
        )
        machine = add(state, record)
        _offer_afresh(state, name)
    elif (old := machine.record.description) != description:
        if old.ip != description.ip and not machine.allocations:
            _forget_label(state, machine)
            machine.host.ip = _label(state, name, description.ip)
            state.hosts[machine.host.ip] = machine.host
        changes.set_machine(state, machine, description=description, label=machine.host.ip)
        _apply_description(state, machine)
        if (old.ip, old.group) != (description.ip, description.group):
            _offer_afresh(state, name)
        refresh(state, machine)
    return machine


def refresh(state: State, machine: Machine) -> None:
    """Tell the algorithm if its health has changed, and now and then its load."""
    host, calls = machine.host, state.effects.calls
    was_healthy, was_workable, mon = host.healthy, host.workable, host.mon
    host.workable = not _is_draining(machine)
    # One that drains counts as unhealthy too, since AntDen's own algorithm does not look at `workable`.
    host.healthy = host.workable and machine.session is not None and not _sickness(machine)
    if state.now - machine.told_load >= LOAD_EVERY_S:
        host.mon, machine.told_load = {"MEM": machine.beat.free_mem_mib, "load": machine.beat.load}, state.now
    if (host.healthy, host.mon) != (was_healthy, mon):
        calls.append(protocol.call("setMachineAttr", host.ip, "mon", protocol.mon(host)))
    if host.workable != was_workable:
        calls.append(protocol.call("setMachineAttr", host.ip, "workable", int(host.workable)))
    if (host.healthy, host.workable) != (was_healthy, was_workable):
        state.machines_version += 1
        now, reason = condition(state, machine)
        state.effects.log.append(f"{machine.name} is {now}{reason and ': '}{reason}")


def set_survivors(state: State, machine: Machine, survivors: tuple[Running, ...]) -> None:
    if survivors != machine.record.survivors:
        for survivor in machine.record.survivors:
            machine.host.pool.release(survivor.resources)
        for survivor in survivors:
            machine.host.pool.book(survivor.resources)
        changes.set_machine(state, machine, survivors=survivors)
        allocations.tell_resources(state, machine)


def drain(state: State, event: events.Drained) -> None:
    machine = state.machines[event.machine]
    changes.set_machine(state, machine, draining=event.draining)
    state.order(machine, Drain(event.draining, resumed=not event.draining))
    refresh(state, machine)


def apply_complaints(state: State, machine: Machine) -> None:
    """One is enough to set a card aside. A machine takes those of several owners."""
    before, machine.aside = machine.aside, {}
    for card, jobs in machine.complaints.items():
        if len({scores.owner for scores in jobs}) > (card == WHOLE_MACHINE):
            where = "here, and not elsewhere" if card == WHOLE_MACHINE else "on it, and not on its twin"
            machine.aside[card] = (
                f"set aside: tasks of {', '.join(list(jobs.values())[:5])} failed at once {where}"
            )
    if machine.aside.keys() != before.keys():
        _apply_description(state, machine)
        refresh(state, machine)


def disconnect(state: State, machine: Machine) -> None:
    if machine.session:
        del state.sessions[machine.name]
    machine.session, machine.switch_ordered, machine.routes = None, False, None
    for allocation in machine.allocations.values():
        allocations.close(state, allocation)
    refresh(state, machine)


def lose(state: State, machine: Machine, reason: str, for_good: bool = False) -> None:
    """An attempt that would be replaced is only missing until it is, since its machine may come back."""
    disconnect(state, machine)
    machine.lost = True
    state.effects.log.append(reason)
    for allocation in machine.allocations.values():
        for attempt in list(allocation.attempts.values()):
            task = attempt.task
            if for_good or attempt.stop or not task.job.kind.replaceable(task):
                attempts.lose(state, attempt, reason)
            elif attempt.phase is not AttemptPhase.MISSING:
                attempts.miss(state, attempt)
        if allocation.phase is AllocationPhase.CLOSING:
            allocations.move(state, allocation, AllocationPhase.MISSING)
    tell_steps(state, machine)


def tell_steps(state: State, machine: Machine) -> None:
    for grid in state.grids.values():
        if job := state.jobs.get(grid.record.job or 0):
            job.kind.machine_changed(state, machine.name)


def check_removable(machine: Machine, force: bool) -> None:
    if (count := task_count(machine)) and not (machine.lost or force):
        tasks = plural(count, "task")
        if machine.session:
            raise BadInput(f"{machine.name} still runs {tasks}; drain it and wait, or add --force")
        raise BadInput(
            f"{machine.name} is not heard, and may still run {tasks}, which a retry would run beside; "
            "wait until its tasks count as lost, or add --force if you know that it is off"
        )


def remove(state: State, event: events.MachineRemoved) -> None:
    machine = state.machines[event.machine]
    check_removable(machine, event.force)
    state.order(machine, Dismiss(dismissal(machine.name)))
    lose(state, machine, f"{machine.name} was removed", for_good=True)
    state.sessions.pop(machine.name, None)
    for allocation in list(machine.allocations.values()):
        allocations.release(state, allocation)
    _forget_label(state, machine)
    changes.remove_machine(state, machine)
    _offer_afresh(state, machine.name)


def dismissal(name: str) -> str:
    return f"an admin has removed {name}; restart this agent to join again"


def _is_draining(machine: Machine) -> bool:
    description = machine.record.description
    return machine.record.draining or description.upgrading or description.cards_resting


def _sickness(machine: Machine) -> str:
    if machine.stale:
        return f"stopping {plural(len(machine.stale), 'task')} that had been given up as lost"
    return machine.record.description.sick or machine.aside.get(WHOLE_MACHINE, "")


def _forget_label(state: State, machine: Machine) -> None:
    del state.hosts[machine.host.ip]
    state.effects.calls.append(protocol.call("delMachine", machine.host.ip))
    state.machines_version += 1


def _label(state: State, name: str, ip: str) -> str:
    return f"{ip}#{name}" if ip in state.hosts else ip


def _apply_description(state: State, machine: Machine) -> None:
    host, description = machine.host, machine.record.description
    host.group, host.roles, host.switchable = description.group, description.roles, description.switchable
    host.envhard, host.envsoft = description.envhard, description.envsoft
    host.workable = not _is_draining(machine)
    host.pool.resize(it for it in description.resources if it[0] != "GPU" or it[1] not in machine.aside)
    model = description.envhard.get("gpu", "")
    declared = [Card(id_, model, None, False) for kind, id_, _ in description.resources if kind == "GPU"]
    host.cards = {card.id: card for card in declared + description.cards}
    state.effects.calls.append(protocol.set_machine(host))
    allocations.tell_resources(state, machine)
    state.agenda.add(state.ingress)


def _offer_afresh(state: State, name: str) -> None:
    """Offers that name this machine hold its old label and group."""
    for offer in list(state.offers.values()):
        if offer.queue.node == name or any(
            name in part.machines or name in part.not_on for part in offer.job.spec.parts
        ):
            offers.withdraw(state, offer)
