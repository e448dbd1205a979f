"""Runs the handlers, a slice at a time. A fault in one fails that request, and no other."""

import heapq
import itertools
import logging
import time
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from functools import cache
from typing import Union

import msgspec

from gridden_core import wire
from gridden_core.errors import BadInput, Denied, GriddenError
from gridden_core.jobs import job_id
from gridden_core.requests import GetStatus, Request
from gridden_master.api.context import ENDPOINTS, Caller, Context, Steps, Until
from gridden_master.cluster import OutOfStep
from gridden_master.store import Damaged, Unwritable

log = logging.getLogger("master")

SLICE_S = 0.02


@dataclass(eq=False, slots=True)
class _Call:
    caller: Caller | None  # None for the master's own chores
    steps: Steps[object]
    awaited: set[object] = field(default_factory=set)
    any_one: bool = False
    due: float = 0


class Dispatcher:
    def __init__(self, context: Context, slice_s: float = SLICE_S) -> None:
        self._context, self._slice_s = context, slice_s
        self.replies: list[tuple[bytes, int, bytes]] = []  # route, serial, message
        self.prompt_replies: list[tuple[bytes, int, bytes]] = []  # those that wait for no commit
        self._paused: deque[_Call] = deque()
        self._sleepers: dict[object, set[_Call]] = {}  # by what they wait for
        self._alarms: list[tuple[float, int, _Call]] = []
        self._order = itertools.count()
        self._batch_ends: float | None = None

    @property
    def due(self) -> float:
        """When there is something to do, even if nothing comes."""
        if self._paused or self._context.happened or (self._sleepers and self._context.cluster.pending.moved):
            return 0
        return self._alarms[0][0] if self._alarms else float("inf")

    def serve(self, caller: Caller, body: msgspec.Raw) -> None:
        """The requests that come between two calls of `work` share one slice."""
        self._batch_ends = self._batch_ends or time.monotonic() + self._slice_s
        self._advance(_Call(caller, self._handle(caller, body)), pause_at=self._batch_ends)

    def start_chore(self, steps: Steps[object]) -> None:
        self._paused.append(_Call(None, steps))

    def work(self) -> None:
        """Give one paused call its next slice, and wake those whose wait is over."""
        context, self._batch_ends = self._context, None
        if self._paused:
            self._advance(self._paused.popleft())
        for what, value in self._take_news():
            for call in self._sleepers.pop(what, ()):
                call.awaited.discard(what)
                if call.any_one or not call.awaited:
                    self._wake(call)
                    self._advance(call, value)
        while self._alarms and self._alarms[0][0] <= context.state.now:
            due, _, call = heapq.heappop(self._alarms)
            if call.awaited and call.due == due:
                self._wake(call)
                self._advance(call)

    def fail_all(self, failure: GriddenError) -> None:
        """The model is loaded afresh, so no reply holds, and what was paused has lost its footing."""
        self.replies = [
            (route, serial, wire.wrap_error(serial, failure)) for route, serial, _ in self.replies
        ]
        while self._paused:
            call = self._paused.popleft()
            call.steps.close()
            self._fail(call, failure)

    def _take_news(self) -> list[tuple[object, object]]:
        context, pending = self._context, self._context.cluster.pending
        moved = {(task.job.number, task.index): None for task in pending.moved} if self._sleepers else {}
        news = [*(job.number for job in pending.ended), *moved, *{(job, None): None for job, _ in moved}]
        happened, context.happened, pending.ended, pending.moved = context.happened, [], [], []
        return [*happened, *((what, None) for what in news if what in self._sleepers)]

    def _handle(self, caller: Caller, body: msgspec.Raw) -> Steps[object]:
        try:
            request = _decoder()(body)
        except wire.Malformed as error:
            raise BadInput(f"the master cannot read this request: {error}") from None
        endpoint = ENDPOINTS[type(request)]
        if caller.key.role == "agent" and not isinstance(request, GetStatus):
            raise Denied(f"the key of {caller.name} is an agent's, and speaks only for its machine")
        if caller.job is not None and not (
            endpoint.tasks and getattr(request, "job", caller.job) == caller.job
        ):
            raise Denied(
                f"without credentials, a task can only exec in, signal and requeue its own job, {job_id(caller.job)}"
            )
        if endpoint.admin and caller.key.role != "admin":
            raise Denied(f"only an admin may do this, and {caller.name} is a user")
        if endpoint.writes and self._context.trouble:
            raise GriddenError(self._context.trouble)
        caller.is_prompt = endpoint.prompt
        reply = endpoint.handler(self._context, caller, request)
        return (yield from reply) if isinstance(reply, Generator) else reply

    def _advance(self, call: _Call, value: object = None, pause_at: float | None = None) -> None:
        pause_at = pause_at or time.monotonic() + self._slice_s
        try:
            if not self._context.trouble:
                self._context.cluster.flush()
            until = call.steps.send(value)
            while until is None and time.monotonic() < pause_at:
                until = next(call.steps)
        except StopIteration as done:
            if caller := call.caller:
                replies = self.prompt_replies if caller.is_prompt else self.replies
                replies.append((caller.route, caller.serial, wire.wrap(0, caller.serial, done.value)))
        except (OutOfStep, Unwritable):
            self._paused.append(call)  # for `fail_all`, which gives the reason
            raise
        except GriddenError as error:
            if isinstance(error, Damaged):
                log.error("%s", error)
            self._fail(call, error)
        except Exception as error:
            log.exception("this is a bug in gridden")
            self._fail(
                call, GriddenError(f"the master met a bug in this request ({error!r}); its log has more")
            )
        else:
            if until is None:
                self._paused.append(call)
            else:
                self._sleep(call, until)

    def _sleep(self, call: _Call, until: Until) -> None:
        call.awaited, call.any_one = until.awaited, until.any_one
        call.due = self._context.state.now + until.timeout_s
        for what in call.awaited:
            self._sleepers.setdefault(what, set()).add(call)
        heapq.heappush(self._alarms, (call.due, next(self._order), call))

    def _wake(self, call: _Call) -> None:
        while call.awaited:
            sleepers = self._sleepers.get(what := call.awaited.pop(), set())
            sleepers.discard(call)
            if not sleepers:
                self._sleepers.pop(what, None)

    def _fail(self, call: _Call, error: GriddenError) -> None:
        if caller := call.caller:
            self.replies.append((caller.route, caller.serial, wire.wrap_error(caller.serial, error)))


@cache
def _decoder() -> Callable[[msgspec.Raw], Request]:
    return msgspec.msgpack.Decoder(Union[*ENDPOINTS]).decode
