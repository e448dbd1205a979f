"""Requests about what tasks read and print. That lies on their machines, and only passes through the master."""

import shutil
from collections.abc import Callable
from functools import partial

from gridden_core import limits
from gridden_core import requests as ask
from gridden_core.consoles import Claim, Give, Reply, StartStep, Take
from gridden_core.errors import Denied, GriddenError, Unreachable
from gridden_core.indexes import LARGEST
from gridden_core.jobs import job_id, job_of_folder, require
from gridden_core.orders import SILENCE_S, Answer, Chunks, Export, Exported, Order, Read, Relayed, Replied
from gridden_core.records import Place
from gridden_core.requests import PARKED_S, Chunk
from gridden_master.api.context import Caller, Context, Steps, Until, handles
from gridden_master.api.jobs import own_job
from gridden_master.model import control
from gridden_master.model.records import Summary
from gridden_master.model.state import Attempt, Job, Machine, State

EXPORT_S = 2.0  # of work in one request
_ANSWER_S = SILENCE_S / 2


@handles(prompt=True)
def read_output(context: Context, caller: Caller, request: ask.ReadOutput) -> Steps[list[Chunk]]:
    facts, saved = own_job(context, caller, request.job).facts, context.store.saved_output
    if not (pieces := request.pieces):
        return []
    require(
        len(pieces) <= (2 if request.follow else 2 * limits.PAGE_ROWS)
        and all(0 <= piece.offset < LARGEST and piece.length >= 0 for piece in pieces)
        and sum(piece.length for piece in pieces) <= limits.OUTPUT_CHUNK_BYTES,
        "too much output in one message",
    )
    read = partial(
        Read, folder=facts.folder, pieces=pieces, owner=facts.owner if facts.output or facts.error else ""
    )
    machine, answer = context.state.machines.get(request.machine), None
    if request.follow and machine and (file := pieces[0].file):
        if live_attempt(context.state, request.job, *file[:2]):
            moves = (request.job, file[0])
            answer = yield from _await_machine(
                context, machine, partial(read, wait_s=PARKED_S - _ANSWER_S), moves
            )
        return answer.chunks if isinstance(answer, Chunks) else [Chunk(b"", None)] * len(pieces)
    if machine:
        answer = yield from _ask_machine(context, machine, read)
    if isinstance(answer, Chunks) and any(chunk.file_bytes is not None for chunk in answer.chunks):
        return answer.chunks
    if isinstance(answer, Chunks) or saved.has(request.job, request.machine):
        return saved.read(request.job, request.machine, pieces)
    if machine:
        raise Unreachable(f"the output is on {machine.name}, whose agent does not answer")
    raise GriddenError(
        f"the output was on {request.machine[:100]}, which was removed while it did not answer"
    )


@handles(tasks=True)
def list_running(context: Context, caller: Caller, request: ask.ListRunning) -> Steps[list[Place] | None]:
    job = _job_to_enter(context, caller, request.job)
    if isinstance(job, Job) and request.wait_s > 0 and _places(job) == request.known:
        yield Until({job.number, (job.number, None)}, min(request.wait_s, PARKED_S), any_one=True)
    return _places(live) if (live := context.state.jobs.get(request.job)) else None


def _job_to_enter(context: Context, caller: Caller, number: int) -> Job | Summary:
    """Not for admins, since what is typed at a terminal may be a password."""
    (job,) = context.cluster.find(number)
    if job.facts.owner != caller.name:
        raise Denied(f"{job_id(number)} belongs to {job.facts.owner}; nobody else may enter it")
    return job


def _places(job: Job) -> list[Place]:
    return sorted(Place(it.task.index, it.number, it.allocation.machine.name) for it in control.running(job))


@handles(tasks=True, prompt=True)
def relay(context: Context, caller: Caller, request: ask.Relay) -> Steps[Reply]:
    target, call = request.target, request.call
    _job_to_enter(context, caller, target.job)
    if caller.job is not None and not target.step:
        raise Denied("without credentials, a task can drive steps, but not its job's own input or terminal")
    require(
        len(target.step) < 100 and (target.step or not isinstance(call, StartStep)), "a bad name for a step"
    )
    call.check()
    machine = context.state.machines.get(request.machine)
    if machine is None or machine.lost:
        return Reply("gone")
    if machine.record.description.upgrading:
        raise GriddenError(
            f"the tasks of {machine.name} were started by an earlier release, and cannot be entered"
        )
    order = partial(Relayed, target=target, call=call)
    ask_it = _await_machine if isinstance(call, Take | Give | Claim) else _ask_machine
    answer = yield from ask_it(context, machine, order)
    if not isinstance(answer, Replied):
        return Reply("later")
    if answer.reply.state == "absent":  # it has ended, or has yet to begin
        return Reply(
            "later" if live_attempt(context.state, target.job, target.index, target.attempt) else "gone"
        )
    return answer.reply


def live_attempt(state: State, job: int, index: int, number: int) -> Attempt | None:
    task = state.jobs[job].tasks.get(index) if job in state.jobs else None
    return task.attempt if task and task.attempt and task.attempt.number == number else None


def save_output(context: Context, machine: Machine) -> Steps[bool]:
    """Copy more of a machine's output to the store. Returns whether all of it is there."""
    name, cluster, pause_at = machine.name, context.state.name, context.state.now + EXPORT_S
    while context.state.now < pause_at:
        _check_room(context, name)
        order = partial(Export, cluster=cluster, start=context.exports.get(name, ("", "", 0)))
        answer = yield from _ask_machine(context, machine, order)
        if context.trouble or not isinstance(answer, Exported):
            raise Unreachable(
                context.trouble or f"{name} has stopped answering, and its output is not all copied"
            )
        if not answer.pieces:
            return True
        kept = context.store.history.summaries({job_of_folder(piece[0]) for piece in answer.pieces})
        for folder, file, start, data in answer.pieces:
            if (job := kept.get(job_of_folder(folder))) and job.facts.folder == folder:
                context.store.saved_output.add(job.facts.number, name, file, start, data)
        context.exports[name] = folder, file, start + len(data)
    return False


def _check_room(context: Context, name: str) -> None:
    disk = shutil.disk_usage(context.store.path.parent)
    if disk.free < min(1024 * limits.MIB, disk.total / 10):
        raise GriddenError(
            f"the master has no room for the output of {name}; `gridden delete` some of its jobs"
        )


def _ask_machine(context: Context, machine: Machine, order: Callable[[int], Order]) -> Steps[Answer | None]:
    """`order` gets the ticket that the answer will have. None if the machine does not answer."""
    if not machine.session or context.state.machines.get(machine.name) is not machine:
        return None
    context.tell(machine, order(ticket := next(context.tickets)))
    answer: Answer | None = yield Until({(machine.name, ticket)}, _ANSWER_S)
    return answer


def _await_machine(
    context: Context, machine: Machine, order: Callable[[int], Order], *other_news: object
) -> Steps[Answer | None]:
    """For an answer that comes only when there is something to tell. A new session ends the wait: it may be lost."""
    context.tell(machine, order(ticket := next(context.tickets)))
    awaited = {(machine.name, ticket), machine.name, *other_news}
    answer: Answer | None = yield Until(awaited, PARKED_S, any_one=True)
    return answer
