"""Answers the calls of the clients that drive consoles, and stops what a client has left behind."""

import time
from functools import partial

from gridden_agent.runner.console import Console
from gridden_agent.runner.feed import Answer
from gridden_agent.runner.processes import Processes
from gridden_agent.runner.task import Task
from gridden_core.consoles import ABANDONED_S, Close, Give, Reply, Resize, StartStep, Take, Target
from gridden_core.orders import BEAT_S, Relayed, Replied


class Clients:
    def __init__(self, processes: Processes) -> None:
        self._processes, self._consoles = processes, processes.wiring.consoles
        self._master_heard = 0.0

    def serve(self, order: Relayed) -> None:
        target, call, answer = order.target, order.call, partial(self._answer, order.ticket)
        if console := self._consoles.get(target) or self._open(order, answer):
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

    def _open(self, order: Relayed, answer: Answer) -> Console | None:
        """A new step's console. For anything else, it answers that there is none."""
        target, processes = order.target, self._processes
        if isinstance(order.call, StartStep):
            processes.recall_all()
        task = self._running(Target(target.job, target.index, target.attempt))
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
