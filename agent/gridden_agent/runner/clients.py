"""Answers the calls of the clients that drive consoles, and stops what a client has left behind."""

import time
from functools import partial

from gridden_agent.runner.claims import Ledger
from gridden_agent.runner.console import Console
from gridden_agent.runner.feed import Answer
from gridden_agent.runner.processes import Processes
from gridden_agent.runner.task import Task
from gridden_core.consoles import (
    ABANDONED_S,
    Claim,
    Close,
    Give,
    Reply,
    Resize,
    SignalSteps,
    StartStep,
    StopSteps,
    Take,
    Target,
)
from gridden_core.orders import BEAT_S, Relayed, Replied
from gridden_core.resources import ids_of


class Clients:
    def __init__(self, processes: Processes) -> None:
        self._processes, self._consoles = processes, processes.wiring.consoles
        self._ledgers: dict[Target, Ledger] = {}  # by task
        self._master_heard = 0.0

    def serve(self, order: Relayed) -> None:
        target, call, answer = order.target, order.call, partial(self._answer, order.ticket)
        ledger = self._ledgers.get(target.task)
        if isinstance(call, Claim):
            self._claim(target, call, answer)
        elif isinstance(call, SignalSteps | StopSteps):
            self._reach_steps(target, call)
            answer(Reply())
        elif ledger and target.step in ledger.claimants:
            ledger.claimants[target.step].silent_s = 0
            if isinstance(call, Close):
                ledger.release(target.step)
            answer(Reply())
        elif console := self._consoles.get(target) or self._open(order, answer):
            console.silent_s = 0
            match call:
                case Take():
                    console.take(call, answer)
                case Give():
                    console.give(call, answer)
                case Resize():
                    console.resize(call.window)
                case Close() if console.has_output:
                    self._drop(target, "its client has left")
            if not isinstance(call, Take | Give):
                answer(Reply())

    def master_is_there(self) -> None:
        """A client's silence counts only while it could be heard."""
        now = time.monotonic()
        passed_s, self._master_heard = min(now - self._master_heard, BEAT_S), now
        for target, console in list(self._consoles.items()):
            console.silent_s += passed_s
            if console.has_output and console.silent_s > ABANDONED_S:
                self._drop(target, f"its client was silent for {ABANDONED_S:g} s")
        for task, ledger in list(self._ledgers.items()):
            if has_ended := self._running(task) is None:
                del self._ledgers[task]
            # The latest first, so that none is granted what another gives up as they all go.
            for name, claimant in reversed(list(ledger.claimants.items())):
                claimant.silent_s += passed_s
                if has_ended or claimant.silent_s > ABANDONED_S:
                    ledger.release(name)

    def _claim(self, target: Target, claim: Claim, answer: Answer) -> None:
        if task := self._running(target.task):
            allocation = task.allocation
            fresh = Ledger(allocation.cpus, len(ids_of(allocation.grant.resources, "GPU")))
            self._ledgers.setdefault(target.task, fresh).claim(target.step, claim, answer)
        else:
            answer(Reply("absent"))

    def _reach_steps(self, target: Target, call: SignalSteps | StopSteps) -> None:
        task = self._running(target.task)
        for step in task.steps if task else ():
            if f"{step.target.step}.".startswith(f"{target.step}."):
                if isinstance(call, StopSteps):
                    self._processes.stop(step, "stopped", at_once=call.now)
                else:
                    step.signal(call.number, call.token, "all")

    def _open(self, order: Relayed, answer: Answer) -> Console | None:
        """A new step's console. For anything else, it answers that there is none."""
        target, processes = order.target, self._processes
        if isinstance(order.call, StartStep):
            processes.recall_all()
        task = self._running(target.task)
        if task and isinstance(order.call, StartStep) and not task.is_over:
            processes.start_step(task, target, order.call)
        if target not in self._consoles:
            answer(Reply("gone" if task else "absent"))
        return self._consoles.get(target)

    def _drop(self, target: Target, reason: str) -> None:
        self._consoles.pop(target).hang_up()
        if task := self._running(target):
            self._processes.stop(task, "stopped", reason)

    def _running(self, target: Target) -> Task | None:
        return next((task for task in self._processes.everything() if task.target == target), None)

    def _answer(self, ticket: int, reply: Reply) -> None:
        self._processes.allocations.tell(Replied(ticket, reply))
