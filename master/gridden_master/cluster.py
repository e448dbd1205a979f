"""The model together with its store: loading the one from the other, and keeping them in step."""

import secrets
from collections.abc import Iterable
from typing import Any

from gridden_core.errors import NotFound
from gridden_core.indexes import LARGEST, Ranges
from gridden_core.jobs import job_id, require
from gridden_master.model import events, reactor
from gridden_master.model.records import Summary, TaskRecord
from gridden_master.model.state import Effects, Job, State
from gridden_master.store import Store, Unwritable

SLICE_SIZE = 2000


class OutOfStep(Exception):
    """A change was left half made, so the model must be loaded afresh. The cause says why."""


class _FreshArchive:
    """The store's, which also knows of the tasks that have moved since the last flush."""

    def __init__(self, cluster: "Cluster") -> None:
        self._cluster, self._archive = cluster, cluster.store.archive
        self.attempts, self.line = self._archive.attempts, self._archive.line

    def unstarted(
        self, job: int, ranges: Ranges, round_: int, cursor: int, start: int, limit: int
    ) -> list[int]:
        self._catch_up()
        return self._archive.unstarted(job, ranges, round_, cursor, start, limit)

    def records(self, job: int, among: Iterable[int]) -> dict[int, TaskRecord]:
        self._catch_up()
        return self._archive.records(job, among)

    def _catch_up(self) -> None:
        """The event that is being applied has its tasks written now, and again when it is through."""
        cluster = self._cluster
        cluster.pending.writes += cluster.state.effects.moved
        cluster.flush()


class Cluster:
    def __init__(
        self, store: Store, lost_after_s: float, now: float, wall: float, slice_size: int = SLICE_SIZE
    ) -> None:
        """Each loading is a new epoch, which is committed before any agent is spoken to."""
        self.store = store
        self.state = State(
            name=store.get("cluster"),
            public_key=store.get("public_key"),
            epoch=store.get("epoch") + 1,
            lost_after_s=lost_after_s,
            archive=_FreshArchive(self),
            last_job=store.last_job(),
            last_number=secrets.randbits(62),
            now=now,
            wall=wall,
            slice_size=slice_size,
        )
        self.pending = Effects()  # of all the events since they were last taken
        self._epoch_saved = False
        self.apply(store.load())

    def apply(self, event: events.Event) -> Any:
        """Returns the event's reply, or raises its refusal."""
        try:
            effects = reactor.apply(self.state, event)
        except Exception as error:
            raise OutOfStep from error
        pending = self.pending
        pending.writes += effects.writes
        for session, orders in effects.orders.items():
            pending.orders.setdefault(session, []).extend(orders)
        pending.calls += effects.calls
        pending.wants_round |= effects.wants_round
        pending.ended += effects.ended
        pending.moved += effects.moved
        pending.log += effects.log
        pending.outcomes += effects.outcomes
        pending.waits += effects.waits
        if effects.error:
            raise effects.error
        return effects.reply

    def flush(self) -> None:
        """Bring the store up to date, for reading. Only `commit` makes it last."""
        if writes := self.pending.writes:
            self.pending.writes = []
            try:
                self.store.save(writes)
            except Unwritable:
                raise
            except Exception as error:
                raise OutOfStep from error

    def commit(self) -> None:
        self.flush()
        if not self._epoch_saved:
            self.store.set("epoch", self.state.epoch)
        self.store.commit()
        self._epoch_saved = True

    def find(self, *numbers: int) -> list[Job | Summary]:
        """Each job, from memory or else from the store. Raises for one that neither has."""
        for number in numbers:
            require(0 <= number < LARGEST, f"{number} is not a job's number")
        live = self.state.jobs
        others = [number for number in numbers if number not in live]
        ended = self.store.history.summaries(others) if others else {}
        return [live.get(number) or ended.get(number) or self._missing(number) for number in numbers]

    def task_numbered(self, number: int) -> tuple[int, int] | None:
        """The job and the index of the task that has this number as its own."""
        for it in self.store.history.newest(number, 1, None, None):
            facts = it.facts
            if facts.numbering and (index := facts.numbering.index(facts.number, number)) is not None:
                return facts.number, index
        return None

    def _missing(self, number: int) -> Summary:
        if task := self.task_numbered(number):
            raise NotFound(f"{number} is not a job, but the number of task {task[1]} of {job_id(task[0])}")
        if self.store.history.lost_in_restore(number):
            raise NotFound(
                f"nothing is known of {job_id(number)}: the master was restored from an earlier backup"
            )
        if self.store.was_removed("job", str(number)):
            raise NotFound(f"{job_id(number)} has been deleted")
        if 0 < number <= self.state.last_job:
            raise NotFound(
                f"{job_id(number)} has expired: ended jobs are kept only for the master's --retention"
            )
        raise NotFound(f"there is no job {job_id(number)}; `gridden jobs` lists them")
