"""The only way into the model: apply an event, draw its consequences, and return the effects."""

from collections.abc import Callable
from typing import Any

from gridden_core.errors import GriddenError
from gridden_master.model import (
    blame,
    control,
    envsoft,
    events,
    grids,
    jobs,
    machines,
    notices,
    offers,
    queues,
    recovery,
    retrying,
    routes,
    sessions,
    streaming,
    submission,
)
from gridden_master.model.state import Allocation, Effects, Ingress, Job, Machine, Queue, Scores, State, Task

WATCH_EVERY_S = 0.5


def apply(state: State, event: events.Event) -> Effects:
    """A refusal is among the effects. After an exception, the state must be loaded afresh."""
    effects = state.effects = Effects()
    try:
        effects.reply = _HANDLERS[type(event)](state, event)
    except GriddenError as error:
        effects.error = error
    for _ in range(state.slice_size):
        if (subject := state.agenda.take()) is None:
            break
        _REVIEWS[type(subject)](state, subject)
        while effects.to_notify:
            notices.send(state, *effects.to_notify.pop(0))
    return effects


def _advance_clock(state: State, event: events.Clock) -> None:
    state.now, state.wall = event.now, event.wall
    state.agenda.advance(state.now)
    if state.now >= state.watch_at:
        state.watch_at = state.now + WATCH_EVERY_S
        sessions.watch(state)
        blame.probe(state)
        envsoft.look_for_better_machines(state)


def _drain(state: State, event: events.Drained) -> None:
    if not event.draining:
        blame.forgive(state, state.machines[event.machine])
    machines.drain(state, event)


_HANDLERS: dict[type[events.Event], Callable[[State, Any], object]] = {
    events.Loaded: recovery.load,
    events.Restored: recovery.restore,
    events.Clock: _advance_clock,
    events.Round: offers.begin_round,
    events.Placed: offers.place,
    events.Knocked: sessions.knock,
    events.Reported: sessions.receive,
    events.TurnedAway: sessions.turn_away,
    events.Undelivered: sessions.undelivered,
    events.PassedOn: sessions.pass_on,
    events.Submitted: submission.submit,
    events.Stopped: jobs.stop_by_user,
    events.Updated: jobs.update,
    events.TasksStopped: control.stop_tasks,
    events.Signalled: control.signal,
    events.Requeued: control.requeue,
    events.Held: control.hold,
    events.HoldsReleased: control.release,
    events.Retried: retrying.retry,
    events.TasksRetried: retrying.retry_tasks,
    events.Revived: retrying.revive,
    events.GridBegun: grids.begin,
    events.RowsRegistered: grids.register,
    events.StepPrepared: grids.prepare_step,
    events.SubjobsReset: grids.reset_subjobs,
    events.StepStarted: grids.start_step,
    events.OutcomeSeen: grids.seen,
    events.GridEnded: grids.end,
    events.GridRemoved: grids.remove,
    events.Drained: _drain,
    events.MachineRemoved: machines.remove,
    events.KeysSet: sessions.set_keys,
}

_REVIEWS: dict[type, Callable[[State, Any], None]] = {
    Allocation: streaming.review_allocation,
    Task: queues.review_task,
    Job: jobs.review,
    Scores: blame.judge,
    Machine: envsoft.review_machine,
    Queue: streaming.review_queue,
    Ingress: routes.publish,
}
