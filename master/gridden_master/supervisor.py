"""Keeps an algorithm running: asks it, takes its answers, restarts it, and replaces one that keeps failing."""

import logging
import time
from collections import deque

from gridden_core import pipe
from gridden_core.errors import BadInput
from gridden_core.pipe import AlgorithmFault, Pipe
from gridden_master.cluster import Cluster
from gridden_master.config import Config
from gridden_master.model import events

log = logging.getLogger("master")

ASK_EVERY_S = 1.0
PATIENCE_S = 5.0  # and a second more for each 2,000 calls. The master's own stalls do not count
BYTES_PER_S = 500_000  # earn a second more too, since a busy master moves one pipe's worth in a turn
REFUSALS = 5  # bad answers that make a fault
FAULTS = 3  # within the span below, and the default takes over
FAULT_SPAN_S = 60.0


class Supervisor:
    def __init__(self, config: Config, chosen: str) -> None:
        self._config = config
        self.pipe: Pipe | None = None
        self.answers, self.answer_seconds, self.faults = 0, 0.0, 0
        self.use(chosen)

    def use(self, name: str) -> None:
        self.close()
        self.chosen = self.running = name
        self.notice = ""
        self._recent_faults: deque[float] = deque(maxlen=FAULTS)
        self._asked = self._patience_s = 0.0
        self._again = False
        self._machines_version = 0

    def close(self) -> None:
        if self.pipe:
            self.pipe.close()
        self.pipe = None
        self.due = 0.0

    def listen(self, cluster: Cluster) -> None:
        """Call when one of the pipe's descriptors is ready."""
        state = cluster.state
        try:
            if self.pipe and (answer := self.pipe.pump()) is not None:
                self.answers += 1
                self.answer_seconds += state.now - self._asked
                self.due = self._asked + ASK_EVERY_S
                waiting = len(state.offers)
                refusals = cluster.apply(events.Placed(answer, self._machines_version)) if answer else []
                self._again = len(state.offers) < waiting
                self._count(refusals, placed=self._again)
            elif self.pipe and self.pipe.asking:
                self._set_deadline(self.pipe)
        except AlgorithmFault as fault:
            self._fail(state.now, fault)

    def ask(self, cluster: Cluster) -> None:
        """At once if there is news and something to place; otherwise once a second."""
        state, pending, fresh = cluster.state, cluster.pending, self.pipe is None
        is_due = state.now >= self.due
        try:
            if self.pipe and self.pipe.asking:
                if is_due:
                    raise pipe.silence(round(self.due - self._asked))
                return
            if fresh:
                pending.calls.clear()
            if not (is_due or (self.pipe and (pending.wants_round or self._again or pending.calls))):
                return
            self.pipe = self.pipe or self._start(state.wall)
            if state.changed_queues or fresh:
                cluster.apply(events.Round(fresh))
            again, self._again, pending.wants_round = self._again, False, False
            if is_due or (state.offers and (pending.calls or again)):
                calls, pending.calls = pending.calls, []
                self._asked, self._machines_version = state.now, state.machines_version
                self._patience_s = PATIENCE_S + len(calls) / 2000
                self.pipe.ask(round(time.monotonic() + self._epoch_s, 3), calls)
                self._set_deadline(self.pipe)
        except AlgorithmFault as fault:
            self._fail(state.now, fault)

    def _set_deadline(self, asked: Pipe) -> None:
        self.due = self._asked + self._patience_s + asked.round_bytes / BYTES_PER_S

    def _start(self, wall: float) -> Pipe:
        try:
            command = pipe.find(self.running, self._config.algorithm_dir)
        except BadInput as error:
            raise AlgorithmFault(f"cannot be started: {error}") from None
        self._refusals = 0
        self._epoch_s = wall - time.monotonic()  # its clock is Unix time that never jumps
        return Pipe(command, self._config.transcripts)

    def _count(self, refusals: list[str], placed: bool) -> None:
        if refusals:
            log.warning(
                "refused %d placements of %s; the first: %s", len(refusals), self.running, refusals[0]
            )
            self._refusals += 1
            if self._refusals >= REFUSALS:
                raise AlgorithmFault(f"keeps breaking a rule: {refusals[0]}")
        elif placed:
            self._refusals = 0

    def _fail(self, now: float, fault: AlgorithmFault) -> None:
        self.close()
        self.faults += 1
        self._recent_faults.append(now)
        repeated = len(self._recent_faults) == FAULTS and now - self._recent_faults[0] < FAULT_SPAN_S
        self.due = now + (1 if repeated and self.running == pipe.DEFAULT else 0)
        if repeated and self.running != pipe.DEFAULT:
            self.notice = (
                f"the algorithm {self.chosen} failed {FAULTS} times and has been replaced by {pipe.DEFAULT}; "
                f"the last time it {fault}"
            )
            self.running = pipe.DEFAULT
            self._recent_faults.clear()
            log.error("%s", self.notice)
        else:
            log.error("restarting the algorithm %s, which %s", self.running, fault)
