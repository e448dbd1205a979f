"""The master's state on disk, behind one interface. No SQL is written outside this package."""

import logging
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from gridden_core import files, indexes
from gridden_core.errors import GriddenError
from gridden_core.grid import Row, Subjob
from gridden_core.indexes import Ranges
from gridden_core.records import KeyInfo, Sample
from gridden_master.model import events
from gridden_master.model.records import GridRecord, MachineRecord, StoredGrid, SubjobRecord
from gridden_master.store import lines, retention, rows, schema, writing
from gridden_master.store.archive import Archive
from gridden_master.store.database import Damaged, Database, Unwritable, check, copy
from gridden_master.store.history import History
from gridden_master.store.saved_output import SavedOutput
from gridden_master.store.schema import FORMAT

__all__ = ["FILE", "FORMAT", "Damaged", "Store", "Unwritable", "check", "copy", "counters", "create"]

FILE = "state.db"

log = logging.getLogger("master")


def create(path: Path, settings: dict[str, object]) -> None:
    draft = path.with_suffix(".new")
    draft.unlink(missing_ok=True)
    with closing(Database(draft)) as db, db.becoming(FORMAT):
        for statement in schema.STATEMENTS:
            db.run(statement)
        db.run_many("INSERT INTO settings VALUES (?, ?)", settings.items())
    files.publish(draft, path)


def counters(path: Path) -> tuple[int, int]:
    """The last job's number and the epoch, from a store of any format, which is left as it is."""
    with closing(Database(path)) as db:
        return _last_job(db), db.value("SELECT value FROM settings WHERE name = 'epoch'") or 0


def _last_job(db: Database) -> int:
    passed = "SELECT max(value) FROM settings WHERE name IN ('last_expired', 'last_skipped')"
    return max(db.value("SELECT max(number) FROM jobs") or 0, db.value(passed) or 0)


class Store:
    """Writes gather in one transaction until `commit`, and reads see them at once."""

    def __init__(self, path: Path, journal: str = "WAL") -> None:
        """An earlier format is migrated, in one transaction."""
        self.path = path
        self._db = db = Database(path)
        if (found := db.format) > FORMAT:
            raise GriddenError(
                f"{path} has format {found}, and this gridden reads {FORMAT}; install a newer one"
            )
        db.run(f"PRAGMA journal_mode = {journal}")
        if found < FORMAT:
            from gridden_master.store import migrations

            log.info("migrating %s from format %d to %d", path, found, FORMAT)
            migrations.migrate(db)
        self.history, self.archive, self.saved_output = History(db), Archive(db), SavedOutput(db)
        self._kept: tuple[Ranges, int] | None = None

    def save(self, writes: Iterable[object]) -> None:
        writing.save(self._db, writes)

    def commit(self) -> None:
        self._db.commit()

    def rollback(self) -> None:
        self._db.rollback()
        self._kept = None
        self.archive.forget()

    def close(self) -> None:
        self._db.close()

    def has_room(self) -> bool:
        """Tried, not estimated: a quota or a file size limit can stand in the way too."""
        try:
            self._db.shrink_log()
            for value in (bytes(1 << 18), None):
                self.set("probe", value)
                self.commit()
        except Unwritable:
            self.rollback()
            return False
        return True

    def get(self, name: str) -> Any:
        return self._db.value("SELECT value FROM settings WHERE name = ?", name)

    def set(self, name: str, value: object) -> None:
        self._db.run("REPLACE INTO settings VALUES (?, ?)", name, value)

    # What a start reads

    def load(self) -> events.Loaded:
        db, jobs = self._db, self.history.whole(self.history.live())
        return events.Loaded(
            keys=[KeyInfo(*row) for row in db.rows("SELECT name, role, public_key, added FROM keys")],
            machines=[
                rows.unpack(it, rows.MachineRow, MachineRecord)
                for it in db.column("SELECT record FROM machines")
            ],
            grids=[
                self._grid(rows.unpack(it, rows.GridRow, GridRecord))
                for it in db.column("SELECT record FROM grids")
            ],
            jobs=jobs,
            outcomes=self.history.outcomes(number for job in jobs for number in job.blockers),
        )

    def last_job(self) -> int:
        return _last_job(self._db)

    def _grid(self, record: GridRecord) -> StoredGrid:
        data = self._db.value("SELECT rows FROM grid_rows WHERE grid = ?", record.number)
        found = self._db.stream("SELECT step, idx, record FROM subjobs WHERE grid = ?", record.number)
        subjobs = [
            SubjobRecord(record.number, step, index, rows.decode(it, Subjob)) for step, index, it in found
        ]
        return StoredGrid(record, rows.decode(data, list[Row]) if data else [], subjobs)

    # Uploads

    def add_lines(self, owner: str, token: str, text: bytes, now: float) -> None:
        lines.add(self._db, owner, token, text, now)

    def count_lines(self, owner: str, token: str) -> int | None:
        """How many have come so far; None once a job has them."""
        return lines.count(self._db, owner, token)

    # Retention

    def expire(self, ended_before: float, now: float, limit: int) -> int:
        """Returns how many jobs went."""
        if numbers := retention.expire(self._db, ended_before, now, limit):
            self._note_gone(max(numbers))
        return len(numbers)

    def delete(self, job: int, now: float) -> None:
        """One that has ended."""
        retention.delete(self._db, job)
        self._db.run("REPLACE INTO removed VALUES ('job', ?, ?)", str(job), now)
        self._note_gone(job)

    def collect_garbage(self, limit: int) -> bool:
        return retention.collect_garbage(self._db, limit)

    def kept(self, restored_since: float) -> tuple[Ranges, int]:
        """The jobs that are left among those up to the newest that has gone, and that one's number.

        The jobs that a late restore has forgotten count as left, since their tasks may still run.
        """
        if self._kept is None:
            newest = self.get("last_expired") or 0
            ranges, first = [], 0
            for low, high in [*self._forgotten(restored_since), (newest + 1, newest + 1)]:
                query = "SELECT number FROM jobs WHERE number >= ? AND number < ? ORDER BY number"
                ranges += indexes.compress(
                    it for (it,) in self._db.stream(query, first, min(low, newest + 1))
                )
                ranges += [(low, high, 1)] if low <= newest else []
                first = high + 1
            self._kept = ranges, newest
        return self._kept

    def _forgotten(self, since: float) -> list[tuple[int, int]]:
        return self._db.rows("SELECT first_job, last_job FROM restores WHERE time > ? ORDER BY 1", since)

    def _note_gone(self, job: int) -> None:
        self.set("last_expired", max(job, self.get("last_expired") or 0))
        self.archive.forget()
        self._kept = None

    def was_removed(self, kind: str, name: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM removed WHERE kind = ? AND name = ?", kind, name))

    # Samples

    def add_sample(self, sample: Sample, keep_s: float) -> None:
        self._db.run("REPLACE INTO samples VALUES (?, ?, ?, ?, ?, ?)", *msgspec.structs.astuple(sample))
        self._db.run("DELETE FROM samples WHERE time < ?", sample.time - keep_s)

    def samples(self, since: float, every_s: float) -> list[Sample]:
        query = (
            "SELECT max(time), max(waiting), max(running), avg(cpu), avg(mem), avg(gpu) FROM samples "
            "WHERE time >= ? GROUP BY CAST(time / ? AS INTEGER) ORDER BY 1"
        )
        return [Sample(*row) for row in self._db.rows(query, since, every_s)]

    def last_alive(self) -> float | None:
        """Shortly before a backup was taken, on the wall clock."""
        latest: float | None = self._db.value("SELECT max(time) FROM samples")
        return latest
