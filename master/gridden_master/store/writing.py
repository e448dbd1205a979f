"""Turns the model's writes into rows. A job or a task that has moved several times is written once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gridden_master.model import records
from gridden_master.model.changes import NewJob
from gridden_master.model.state import Job, Task
from gridden_master.store import lines, rows
from gridden_master.store.database import Database
from gridden_master.store.rows import encode, pack


def save(db: Database, writes: Iterable[object]) -> None:
    batches: dict[type, list[Any]] = defaultdict(list)
    for write in writes:
        if (kind := type(write)) in _BATCHED:
            batches[kind].append(write)
        else:
            _save_one(db, write)
    if tasks := batches.get(Task):
        batches[Job] += [task.job for task in tasks]
    for kind, save_all in _BATCHED.items():
        if kind in batches:
            save_all(db, batches[kind])


def _new_jobs(db: Database, news: list[NewJob]) -> None:
    digests = {it: rows.digest(it.packed) for it in {new.job.environment for new in news}}
    db.run_many(
        "INSERT OR IGNORE INTO environments VALUES (?, ?)", [(v, k.packed) for k, v in digests.items()]
    )
    db.run_many(
        "INSERT INTO specs VALUES (?, ?, ?, ?, ?)",
        [
            (
                new.job.number,
                new.key,
                digests[new.job.environment],
                pack(new.job.facts, rows.FactsRow),
                encode(new.job.spec),
            )
            for new in news
        ],
    )
    for job in (new.job for new in news):
        if job.facts.after or job.facts.other_after:
            db.run_many(
                "INSERT INTO blockers VALUES (?, ?)", [(job.number, it) for it in job.spec.dependencies]
            )
        if job.facts.numbering:
            db.run("REPLACE INTO settings VALUES ('last_skipped', ?)", job.facts.last_number)
        if job.spec.upload:
            lines.claim(db, job.facts.owner, job.spec.upload.token, job.number)


def _jobs(db: Database, jobs: list[Job]) -> None:
    db.run_many(
        "REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?)",
        [
            (
                job.number,
                job.facts.owner,
                job.status.state,
                job.status.ended,
                job.facts.grid,
                pack(job, rows.ProgressRow),
            )
            for job in dict.fromkeys(jobs)
        ],
    )


def _tasks(db: Database, tasks: list[Task]) -> None:
    db.run_many(
        "REPLACE INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", map(_task_row, dict.fromkeys(tasks))
    )


def _task_row(task: Task) -> Sequence[object]:
    live = None
    if it := task.attempt:
        where = it.allocation
        live = encode(
            rows.LiveAttemptRow(
                where.machine.name,
                where.number,
                it.serial,
                it.phase,
                where.resources,
                it.placed,
                it.started,
                rows.stop_row(it.stop),
            )
        )
    result = str(task.outcome) if task.outcome else None
    return (
        task.job.number,
        task.index,
        task.state,
        task.round,
        task.attempts,
        task.failures,
        task.requeues,
        result,
        task.note,
        task.machine,
        live,
    )


def _attempts(db: Database, attempts: list[records.EndedAttempt]) -> None:
    db.run_many(
        "INSERT INTO attempts VALUES (?, ?, ?, ?)",
        [(it.job, it.index, it.number, pack(it, rows.AttemptRow)) for it in attempts],
    )


def _notes(db: Database, notes: list[records.JobNote]) -> None:
    db.run_many(
        "INSERT INTO notes VALUES (?, ?, ?)", [(it.job, it.serial, pack(it, rows.NoteRow)) for it in notes]
    )


def _unblocked(db: Database, pairs: list[records.Unblocked]) -> None:
    db.run_many("DELETE FROM blockers WHERE job = ? AND after = ?", [(it.job, it.after) for it in pairs])


def _subjobs(db: Database, subjobs: list[records.SubjobRecord]) -> None:
    latest = {(it.grid, it.step, it.index): it.subjob for it in subjobs}
    db.run_many(
        "REPLACE INTO subjobs VALUES (?, ?, ?, ?)", [(*key, encode(it)) for key, it in latest.items()]
    )


def _save_one(db: Database, write: object) -> None:
    match write:
        case records.MachineRecord():
            db.run("REPLACE INTO machines VALUES (?, ?)", write.name, pack(write, rows.MachineRow))
        case records.Roster():
            db.run("REPLACE INTO rosters VALUES (?, ?)", write.job, write.variables)
        case records.GridRecord():
            db.run("REPLACE INTO grids VALUES (?, ?)", write.name, pack(write, rows.GridRow))
        case records.GridRows():
            db.run("INSERT INTO grid_rows VALUES (?, ?)", write.grid, encode(write.rows))
        case records.GridDropped():
            db.run("DELETE FROM grids WHERE name = ?", write.name)
            db.run("INSERT INTO garbage VALUES ('grid', ?)", write.grid)
            db.run("REPLACE INTO removed VALUES ('grid', ?, ?)", write.name, write.time)
        case records.KeysChanged():
            db.run("DELETE FROM keys WHERE name = ?", write.name)
            keys = [(key.public_key, key.name, key.role, key.added) for key in write.keys]
            db.run_many("INSERT INTO keys VALUES (?, ?, ?, ?)", keys)
            if not keys:
                db.run("REPLACE INTO removed VALUES ('key', ?, ?)", write.name, write.time)
        case records.Restore():
            db.run("INSERT INTO restores VALUES (?, ?, ?)", write.time, write.first_job, write.last_job)
            db.run("REPLACE INTO settings VALUES ('last_skipped', ?)", write.last_job)
        case _:
            raise TypeError(f"{write!r} cannot be stored")


_BATCHED: dict[type, Callable[[Database, list[Any]], None]] = {
    NewJob: _new_jobs,
    Job: _jobs,
    Task: _tasks,
    records.EndedAttempt: _attempts,
    records.JobNote: _notes,
    records.Unblocked: _unblocked,
    records.SubjobRecord: _subjobs,
}
