"""Deletes what is old. A thing is gone at once, and the rows that belonged to it follow in slices."""

from gridden_master.store.database import Database

_UNCLAIMED_S = 86400  # how long an upload waits for its job

# For each kind of garbage: the tables that it has rows in, and their keys, of which it is the first.
_ROWS = {
    "job": {
        "attempts": "job, idx, number",
        "tasks": "job, idx",
        "notes": "job, serial",
        "blockers": "job, after",
        "rosters": "job",
        "saved_output": "job, machine, file, start",
    },
    "upload": {"lines": "upload, first"},
    "grid": {"subjobs": "grid, step, idx", "grid_rows": "grid"},
}
_WEIGHTS = {"saved_output": 100}  # one of its rows takes as long to delete as so many others


def expire(db: Database, ended_before: float, now: float, limit: int) -> list[int]:
    """Old jobs, but not those of a grid property that still stands. Returns their numbers."""
    query = (
        "SELECT number FROM jobs WHERE ended < ? AND (grid IS NULL OR grid NOT IN (SELECT name FROM grids))"
    )
    numbers = db.column(f"{query} ORDER BY ended LIMIT ?", ended_before, limit)
    for number in numbers:
        delete(db, number)
    _discard_uploads(db, "job IS NULL AND added < ?", now - _UNCLAIMED_S)
    db.run("DELETE FROM removed WHERE time < ?", min(ended_before, now - _UNCLAIMED_S))
    return numbers


def delete(db: Database, job: int) -> None:
    digest = db.value("SELECT environment FROM specs WHERE job = ?", job)
    db.run("DELETE FROM jobs WHERE number = ?", job)
    db.run("DELETE FROM specs WHERE job = ?", job)
    unused = "NOT EXISTS (SELECT 1 FROM specs WHERE environment = ?1)"
    db.run(f"DELETE FROM environments WHERE digest = ?1 AND {unused}", digest)
    db.run("INSERT INTO garbage VALUES ('job', ?)", job)
    _discard_uploads(db, "job = ?", job)


def collect_garbage(db: Database, limit: int) -> bool:
    """Delete about so many rows. False if none was left."""
    garbage = db.rows("SELECT kind, number FROM garbage LIMIT ?", limit // 10 + 1)
    for kind, number in garbage:
        for table, key in _ROWS[kind].items():
            some = f"SELECT {key} FROM {table} WHERE {key.partition(',')[0]} = ? LIMIT ?"
            weight = _WEIGHTS.get(table, 1)
            limit -= weight * db.run(
                f"DELETE FROM {table} WHERE ({key}) IN ({some})", number, -(-limit // weight)
            )
            if limit <= 0:
                return True
        db.run("DELETE FROM garbage WHERE kind = ? AND number = ?", kind, number)
    return bool(garbage)


def _discard_uploads(db: Database, condition: str, argument: float) -> None:
    if db.run(f"INSERT INTO garbage SELECT 'upload', number FROM uploads WHERE {condition}", argument):
        db.run(f"DELETE FROM uploads WHERE {condition}", argument)
