"""Reads jobs, live or ended, for listings and for loading. Every answer is bounded, or is a page."""

from collections.abc import Iterable, Sequence
from typing import Any

from gridden_core.jobs import ENDED, JobSpec
from gridden_master.model.records import EndedAttempt, JobNote, LiveAttempt, StoredJob, StoredTask, Summary
from gridden_master.store import rows
from gridden_master.store.database import Damaged, Database
from gridden_master.store.schema import AMONG, RETRIED, as_list, state_is

_SUMMARIES = "SELECT facts, progress FROM jobs JOIN specs ON job = number"
_TASK = "tasks.idx, state, round, attempts, failures, requeues, result, note, machine, live"
_WITH_LAST = "LEFT JOIN attempts AS a ON (a.job, a.idx, a.number) = (tasks.job, tasks.idx, tasks.attempts)"


class History:
    def __init__(self, db: Database) -> None:
        self._db = db

    # Jobs

    def summaries(self, numbers: Iterable[int]) -> dict[int, Summary]:
        found = [
            rows.summary(*row)
            for row in self._db.rows(f"{_SUMMARIES} WHERE number {AMONG}", as_list(numbers))
        ]
        return {summary.facts.number: summary for summary in found}

    def newest(self, before: int, limit: int, state: str | None, owner: str | None) -> list[Summary]:
        where = f"number < ?1 AND (?2 IS NULL OR owner = ?2) AND {state_is(state, '?3')}"
        query = f"{_SUMMARIES} WHERE {where} ORDER BY number DESC LIMIT ?4"
        return [rows.summary(*row) for row in self._db.rows(query, before, owner, state, limit)]

    def outcomes(self, numbers: Iterable[int]) -> dict[int, str]:
        """The states of those that have ended. One that is gone is not known to have succeeded."""
        states = dict.fromkeys(numbers, "stopped")
        if states:
            states.update(
                self._db.rows(f"SELECT number, state FROM jobs WHERE number {AMONG}", as_list(states))
            )
        return {number: state for number, state in states.items() if state in ENDED}

    def with_keys(self, keys: Iterable[str]) -> dict[str, int]:
        found = {key: self._db.value("SELECT job FROM specs WHERE key = ?", key) for key in keys}
        return {key: number for key, number in found.items() if number}

    def dependents(self, number: int) -> list[int]:
        """The jobs that were to run after this one, and have not seen it end as they need."""
        return self._db.column("SELECT job FROM blockers WHERE after = ? ORDER BY job", number)

    def live(self) -> list[int]:
        return self._db.column("SELECT number FROM jobs WHERE ended IS NULL ORDER BY number")

    def ended_since(self, since: float, first: int, limit: int, owner: str | None = None) -> list[int]:
        """And those that have yet to."""
        where = "number >= ?1 AND (ended >= ?2 OR ended IS NULL) AND (?3 IS NULL OR owner = ?3)"
        query = f"SELECT number FROM jobs WHERE {where} ORDER BY number LIMIT ?4"
        return self._db.column(query, first, since, owner, limit)

    def lost_in_restore(self, number: int) -> bool:
        return bool(self._db.value("SELECT 1 FROM restores WHERE ? BETWEEN first_job AND last_job", number))

    def spec(self, number: int) -> JobSpec:
        """Without its environment."""
        return rows.decode(self._db.value("SELECT spec FROM specs WHERE job = ?", number), JobSpec)

    def whole(self, numbers: Sequence[int]) -> list[StoredJob]:
        """With the tasks that wait or run. Each environment is read once."""
        db, jobs, environments = self._db, [], dict[bytes, bytes]()
        query = "SELECT number, environment, spec, facts, progress FROM jobs JOIN specs ON job = number"
        for number, digest, spec, *summary in db.stream(
            f"{query} WHERE number {AMONG} ORDER BY number", as_list(numbers)
        ):
            if digest not in environments:
                environments[digest] = db.value("SELECT packed FROM environments WHERE digest = ?", digest)
            job = StoredJob(
                rows.summary(*summary), rows.decode(spec, JobSpec), set(), b"", self.open_tasks(number)
            )
            job.spec.env = environments[digest]
            if job.summary.facts.after or job.summary.facts.other_after:
                job.blockers = set(db.column("SELECT after FROM blockers WHERE job = ?", number))
            if job.summary.status.gang_attempts:
                job.roster = db.value("SELECT variables FROM rosters WHERE job = ?", number) or b""
            jobs.append(job)
        if len(jobs) < len(numbers) or not all(isinstance(it, bytes) for it in environments.values()):
            raise Damaged("a job's command or environment is missing", db.path)
        return jobs

    def notes(self, job: int, limit: int) -> list[JobNote]:
        """The latest."""
        found = self._db.column(
            "SELECT record FROM notes WHERE job = ? ORDER BY serial DESC LIMIT ?", job, limit
        )
        return [rows.unpack(data, rows.NoteRow, JobNote) for data in reversed(found)]

    # Tasks and attempts

    def tasks(
        self, job: int, start: int, limit: int, state: str | None = None, round_: int = 0
    ) -> list[StoredTask]:
        """Those that have a row. With a state, not those that were last written before this round."""
        index = "" if state in (None, "success") else "INDEXED BY tasks_by_state"
        where = f"tasks.job = ?1 AND tasks.idx >= ?2 AND {state_is(state, '?3')} AND round >= ?4"
        query = f"SELECT {_TASK}, record FROM tasks {index} {_WITH_LAST} WHERE {where} ORDER BY tasks.idx LIMIT ?5"
        return [_task(*row) for row in self._db.rows(query, job, start, state, round_, limit)]

    def count_stopped(self, job: int, round_: int) -> int:
        """Of those that have a row from this round."""
        where = f"job = ?1 AND {state_is('stopped', '?2')} AND round = ?3"
        return int(self._db.value(f"SELECT count(*) FROM tasks WHERE {where}", job, "stopped", round_))

    def retried(self, job: int, start: int, limit: int) -> list[int]:
        """The indexes of those that have had, or are to have, several attempts."""
        query = f"SELECT idx FROM tasks INDEXED BY tasks_retried WHERE job = ? AND idx >= ? AND {RETRIED}"
        return self._db.column(f"{query} ORDER BY idx LIMIT ?", job, start, limit)

    def tasks_at(self, job: int, indexes: Iterable[int]) -> list[StoredTask]:
        query = f"SELECT {_TASK}, record FROM tasks {_WITH_LAST} WHERE tasks.job = ? AND tasks.idx {AMONG}"
        return [_task(*row) for row in self._db.rows(query, job, as_list(indexes))]

    def failures(
        self, job: int, round_: int, start: int, limit: int
    ) -> list[tuple[str, str | None, int, int, int]]:
        """Of the next `limit` failed tasks: result, machine, count, lowest index and highest."""
        page = (
            "SELECT result, machine, idx FROM tasks INDEXED BY tasks_by_state WHERE job = ? AND state = 'failed' "
            "AND state != 'success' AND round = ? AND idx >= ? ORDER BY idx LIMIT ?"
        )
        query = f"SELECT result, machine, count(*), min(idx), max(idx) FROM ({page}) GROUP BY 1, 2"
        return self._db.rows(query, job, round_, start, limit)

    def attempts(self, job: int, first: int, last: int, limit: int) -> list[EndedAttempt]:
        """Of the tasks with these indexes."""
        query = (
            "SELECT record FROM attempts WHERE job = ? AND idx BETWEEN ? AND ? ORDER BY idx, number LIMIT ?"
        )
        return list(map(rows.attempt, self._db.column(query, job, first, last, limit)))

    def attempts_of(self, job: int, index: int, numbers: range) -> list[EndedAttempt]:
        query = "SELECT record FROM attempts WHERE job = ? AND idx = ? AND number >= ? AND number < ? ORDER BY number"
        return list(map(rows.attempt, self._db.column(query, job, index, numbers.start, numbers.stop)))

    def open_tasks(self, job: int) -> list[StoredTask]:
        where = "job = ? AND state IN ('waiting', 'running') AND state != 'success'"
        query = f"SELECT {_TASK}, NULL FROM tasks INDEXED BY tasks_by_state WHERE {where}"
        return [_task(*row) for row in self._db.rows(query, job)]


def _task(*columns: Any) -> StoredTask:
    task, (live, last) = StoredTask(*columns[:-2]), columns[-2:]
    task.live = None if live is None else rows.unpack(live, rows.LiveAttemptRow, LiveAttempt)
    task.last = None if last is None else rows.attempt(last)
    return task
