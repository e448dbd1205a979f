"""Requests about what tasks read and print. That lies on their machines, and only passes through the master."""

import shutil
from collections.abc import Callable
from functools import partial

from gridden_core import limits
from gridden_core import requests as ask
from gridden_core.errors import GriddenError, Unreachable
from gridden_core.indexes import LARGEST
from gridden_core.jobs import job_of_folder, require
from gridden_core.orders import SILENCE_S, Answer, Chunks, Export, Exported, Input, InputTaken, Order, Read
from gridden_core.requests import Chunk
from gridden_master.api.context import Caller, Context, Steps, Until, handles
from gridden_master.api.jobs import own_job
from gridden_master.model import events
from gridden_master.model.state import Job, Machine

EXPORT_S = 2.0  # of work in one request


@handles()
def read_output(context: Context, caller: Caller, request: ask.ReadOutput) -> Steps[list[Chunk]]:
    folder, saved = own_job(context, caller, request.job).facts.folder, context.store.saved_output
    if not (pieces := request.pieces):
        return []
    require(
        len(pieces) <= 2 * limits.PAGE_ROWS
        and all(0 <= piece.offset < LARGEST and piece.length >= 0 for piece in pieces)
        and sum(piece.length for piece in pieces) <= limits.OUTPUT_CHUNK_BYTES,
        "too much output in one message",
    )
    machine, answer = context.state.machines.get(request.machine), None
    if machine:
        answer = yield from _ask_machine(context, machine, lambda ticket: Read(ticket, folder, pieces))
    if isinstance(answer, Chunks) and any(chunk.file_bytes is not None for chunk in answer.chunks):
        return answer.chunks
    if isinstance(answer, Chunks) or saved.has(request.job, request.machine):
        return saved.read(request.job, request.machine, pieces)
    if machine:
        raise Unreachable(f"the output is on {machine.name}, whose agent does not answer")
    raise GriddenError(
        f"the output was on {request.machine[:100]}, which was removed while it did not answer"
    )


@handles()
def send_input(context: Context, caller: Caller, request: ask.SendInput) -> Steps[bool]:
    job = own_job(context, caller, request.job)
    require(job.facts.owner == caller.name, "only its owner can send a task its input")
    require(len(request.data) <= limits.INPUT_CHUNK_BYTES and 0 <= request.offset < LARGEST, "too much input")
    task = job.tasks.get(request.index) if isinstance(job, Job) else None
    if not (task and (attempt := task.attempt) and attempt.number == request.attempt):
        return False
    answer = yield from _ask_machine(
        context,
        attempt.allocation.machine,
        lambda ticket: Input(ticket, attempt.key, request.offset, request.data),
    )
    return isinstance(answer, InputTaken) and answer.taken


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
    ticket = next(context.tickets)
    context.cluster.apply(events.PassedOn(machine.name, order(ticket)))
    answer: Answer | None = yield Until({(machine.name, ticket)}, SILENCE_S / 2)
    return answer
