"""The tables of the present format. Each BLOB is msgpack, of a type in `rows`."""

from collections.abc import Iterable

import msgspec

FORMAT = 2
AMONG = "IN (SELECT value FROM json_each(?))"  # its parameter comes from `as_list`

RETRIED = "(attempts > 1 OR failures > 0 OR round > 0)"  # of a task

TABLES = {
    "settings": "(name TEXT PRIMARY KEY, value) WITHOUT ROWID",
    "keys": "(public_key TEXT PRIMARY KEY, name TEXT, role TEXT, added REAL) WITHOUT ROWID",
    "machines": "(name TEXT PRIMARY KEY, record BLOB) WITHOUT ROWID",
    "samples": "(time REAL PRIMARY KEY, waiting, running, cpu, mem, gpu) WITHOUT ROWID",
    # A job's row is small, since it is written often. What never changes is in `specs`.
    "jobs": "(number INTEGER PRIMARY KEY, owner TEXT, state TEXT, ended REAL, grid TEXT, progress BLOB)",
    "specs": "(job INTEGER PRIMARY KEY, key TEXT UNIQUE, environment BLOB, facts BLOB, spec BLOB)",
    "environments": "(digest BLOB PRIMARY KEY, packed BLOB)",
    "uploads": "(number INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT UNIQUE, count INTEGER, added REAL, job INTEGER)",
    "lines": "(upload INTEGER, first INTEGER, text BLOB, PRIMARY KEY (upload, first))",
    "blockers": "(job INTEGER, after INTEGER, PRIMARY KEY (job, after)) WITHOUT ROWID",
    "rosters": "(job INTEGER PRIMARY KEY, variables BLOB)",
    "notes": "(job INTEGER, serial INTEGER, record BLOB, PRIMARY KEY (job, serial)) WITHOUT ROWID",
    # A task has no row until it is first taken from its queue.
    "tasks": """(
        job INTEGER, idx INTEGER, state TEXT, round INTEGER, attempts INTEGER, failures INTEGER, requeues INTEGER,
        result TEXT, note TEXT, machine TEXT, live BLOB, PRIMARY KEY (job, idx)
    ) WITHOUT ROWID""",
    "attempts": "(job INTEGER, idx INTEGER, number INTEGER, record BLOB, PRIMARY KEY (job, idx, number)) WITHOUT ROWID",
    "saved_output": """(
        job INTEGER, machine TEXT, file TEXT, start INTEGER, data BLOB, PRIMARY KEY (job, machine, file, start)
    )""",
    "grids": "(name TEXT PRIMARY KEY, record BLOB) WITHOUT ROWID",
    "grid_rows": "(grid INTEGER PRIMARY KEY, rows BLOB)",
    "subjobs": "(grid INTEGER, step TEXT, idx INTEGER, record BLOB, PRIMARY KEY (grid, step, idx)) WITHOUT ROWID",
    # What was removed lately, so that removing it again is no error.
    "removed": "(kind TEXT, name TEXT, time REAL, PRIMARY KEY (kind, name)) WITHOUT ROWID",
    # The jobs, uploads and grid properties that are gone, and whose rows are being deleted in slices.
    "garbage": "(kind TEXT, number INTEGER, PRIMARY KEY (kind, number)) WITHOUT ROWID",
    "restores": "(time REAL, first_job INTEGER, last_job INTEGER)",
}

INDEXES = {
    "jobs_by_end": "jobs (ended)",
    "jobs_by_state": "jobs (state) WHERE state != 'success'",
    "blockers_by_after": "blockers (after)",
    "specs_by_environment": "specs (environment)",
    "uploads_by_job": "uploads (job)",
    "tasks_by_state": "tasks (job, state, idx, round, result, machine) WHERE state != 'success'",
    "tasks_retried": f"tasks (job, idx) WHERE {RETRIED}",
}

STATEMENTS = [
    *(f"CREATE TABLE IF NOT EXISTS {name} {columns}" for name, columns in TABLES.items()),
    *(f"CREATE INDEX {name} ON {columns}" for name, columns in INDEXES.items()),
]


def as_list(numbers: Iterable[int]) -> str:
    return msgspec.json.encode(list(numbers)).decode()


def state_is(state: str | None, parameter: str) -> str:
    """SQLite uses a partial index only when the query repeats its condition."""
    if state is None:
        return f"{parameter} IS NULL"
    return f"state = {parameter}" + ("" if state == "success" else " AND state != 'success'")
