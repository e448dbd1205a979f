"""Brings a store of an earlier format to the present one. One that is cut off midway is left as it was."""

import re
from typing import Any, NamedTuple

from msgspec.structs import replace

from gridden_core import lines as line_texts
from gridden_core.jobs import JobSpec, Upload, pack_env
from gridden_master.store import lines, rows, schema
from gridden_master.store.database import Damaged, Database
from gridden_master.store.rows import encode

_REBUILT = ("machines", "jobs", "specs", "tasks", "grids", "grid_rows", "subjobs")


class _Task(NamedTuple):
    """As format 1 has it. Each attempt overwrote the one before."""

    idx: int
    state: str
    attempt: int
    failures: int
    slot: int | None
    machine: str | None
    resources: Any
    result: str | None
    message: str
    started: float | None
    ended: float | None
    cpu_seconds: float | None
    peak_mem_mb: float | None
    output: Any


def migrate(db: Database) -> None:
    try:
        with db.becoming(2):
            _from_format_1(db)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise Damaged(f"a record of format 1 cannot be read: {error!r}", db.path) from error
    db.shrink_log()


def _from_format_1(db: Database) -> None:
    for index in ("jobs_by_end", "jobs_by_state", "tasks_by_state"):
        db.run(f"DROP INDEX {index}")
    for table in _REBUILT:
        db.run(f"ALTER TABLE {table} RENAME TO old_{table}")
    for statement in schema.STATEMENTS:
        db.run(statement)
    for data in db.column("SELECT record FROM old_machines"):
        old = _mapping(data)
        identity = old["name"], old["label"], old["description"], old["token"]
        row = rows.MachineRow(*identity, "", old["draining"], removed=False, restored=False, survivors=[])
        db.run("INSERT INTO machines VALUES (?, ?)", old["name"], encode(row))
    for number, data in enumerate(db.column("SELECT record FROM old_grids"), 1):
        _grid(db, number, _mapping(data))
    query = "SELECT number, key, spec, info, progress FROM old_jobs LEFT JOIN old_specs USING (number)"
    for number, key, spec, info, progress in db.stream(query):
        _job(db, number, key, rows.decode(spec, JobSpec), _mapping(info), _mapping(progress))
    for table in _REBUILT:
        db.run(f"DROP TABLE old_{table}")


def _grid(db: Database, number: int, old: dict[str, Any]) -> None:
    steps = [
        rows.StepRow(it["name"], it["rules"], it["command"], it["job"], it["seen"]) for it in old["steps"]
    ]
    row = rows.GridRow(number, old["name"], old["owner"], old["origin"], steps, old["job"], old["post"])
    db.run("INSERT INTO grids VALUES (?, ?)", row.name, encode(row))
    db.run("INSERT INTO grid_rows SELECT ?, rows FROM old_grid_rows WHERE name = ?", number, row.name)
    db.run(
        "INSERT INTO subjobs SELECT ?, step, idx, record FROM old_subjobs WHERE grid = ?", number, row.name
    )


def _job(
    db: Database, number: int, key: str, spec: JobSpec, info: dict[str, Any], progress: dict[str, Any]
) -> None:
    stop = _stop(info, progress)
    last_attempt = _tasks(db, number, info["submitted"], stop)
    facts = rows.FactsRow(
        number=number,
        owner=info["owner"],
        name=info["name"],
        group=info["group"],
        kind=info["kind"],
        command=info["command"],
        submitted=info["submitted"],
        folder=progress["folder"],
        resources=info["resources"],
        time_limit_s=spec.parts[0].time_limit_s,
        after=spec.after,
        grid=progress.get("grid"),
        step=progress.get("step"),
        cwd=spec.cwd,
    )
    status = rows.StatusRow(
        nice=info["nice"],
        max_running=info["max_running"],
        max_failures=progress.get("max_failures"),
        time_limit_s=progress.get("time_limit_s"),
        state=info["state"],
        ready=None,
        started=info["started"],
        ended=info["ended"],
        stop=stop,
        held=False,
        round=0,
        retry_token=progress.get("retry_token", ""),
        gang_attempts=last_attempt if info["kind"] == "gang" else 0,
        gang_failures=progress.get("gang_failures", 0),
        events=2,
    )
    usage, readings = info["usage"], progress.get("gpu_samples", 0)
    used = (
        usage["run_seconds"],
        usage["cpu_seconds"],
        usage["peak_mem_mb"],
        (usage["gpu_percent"] or 0) * readings,
    )
    machines = set(db.column("SELECT DISTINCT machine FROM tasks WHERE job = ? AND machine NOT NULL", number))
    tally = rows.TallyRow(info["counts"], progress.get("cursor", 0), *used, readings, machines)
    row = rows.ProgressRow(status, tally)
    db.run(
        "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?)",
        number,
        facts.owner,
        status.state,
        status.ended,
        facts.grid,
        encode(row),
    )
    _spec(db, key, facts, spec)
    db.run_many(
        "INSERT INTO blockers VALUES (?, ?)", [(number, after) for after in progress.get("blockers", ())]
    )
    if roster := progress.get("gang_env"):
        db.run(
            "INSERT INTO rosters VALUES (?, ?)",
            number,
            pack_env({k.encode(): v.encode() for k, v in roster.items()}),
        )
    if status.ended:  # format 1 does not know when a job was told to stop
        notes = [rows.NoteRow(number, 1, status.ended, "stopped", stop.text, None)] if stop else []
        notes.append(rows.NoteRow(number, 2, status.ended, "finished", status.state, None))
        db.run_many(
            "INSERT INTO notes VALUES (?, ?, ?)", [(number, note.serial, encode(note)) for note in notes]
        )


def _stop(info: dict[str, Any], progress: dict[str, Any]) -> rows.StopRow | None:
    if (halt := progress.get("halt")) is None:
        return None
    cause = "user" if halt == "stopped" else "gang" if info["kind"] == "gang" else "max_failures"
    return rows.StopRow(cause, info["reason"], None)


def _spec(db: Database, key: str, facts: rows.FactsRow, spec: JobSpec) -> None:
    if spec.items is not None:
        spec.upload = Upload(f"job {facts.number}", line_texts.count(spec.items))
        lines.add(db, facts.owner, spec.upload.token, spec.items, facts.submitted)
        lines.claim(db, facts.owner, spec.upload.token, facts.number)
    digest, bare = rows.digest(spec.env), replace(spec, env=b"", items=None)
    db.run("INSERT OR IGNORE INTO environments VALUES (?, ?)", digest, spec.env)
    db.run("INSERT INTO specs VALUES (?, ?, ?, ?, ?)", facts.number, key, digest, encode(facts), encode(bare))


def _tasks(db: Database, job: int, submitted: float, stop: rows.StopRow | None) -> int:
    """Returns the highest number of an attempt."""
    highest = 0
    for (data,) in db.stream("SELECT record FROM old_tasks WHERE job = ?", job):
        old = rows.decode(data, _Task)
        highest, live, note = max(highest, old.attempt), None, ""
        if old.slot is not None and old.machine:
            phase = "stopping" if stop else "running" if old.state == "running" else "queued"
            placed = old.started or submitted
            # Its runner knows it by its slot, its index and its number, so these become its key.
            live = encode(
                rows.LiveAttemptRow(
                    old.machine, old.slot, old.idx, phase, old.resources, placed, old.started, stop
                )
            )
        elif attempt := _last_attempt(job, old):
            db.run("INSERT INTO attempts VALUES (?, ?, ?, ?)", job, old.idx, old.attempt, encode(attempt))
        else:
            note = old.message
        attempts = old.attempt - 1 if live else old.attempt
        row = job, old.idx, old.state, 0, attempts, old.failures, 0, old.result, note, old.machine, live
        db.run("INSERT INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *row)
    return highest


def _last_attempt(job: int, old: _Task) -> rows.AttemptRow | None:
    result, message = old.result, old.message
    # A task that went back to wait kept its last result only in these words.
    if match := re.fullmatch(
        rf"attempt {old.attempt} ended with (\w+(?::\d+)?)(?:: (.*))?", message, re.DOTALL
    ):
        result, message = match[1], match[2] or ""
    if not (old.machine and result and old.started is not None and old.ended is not None):
        return None
    times = old.started, old.started, old.ended
    used = old.cpu_seconds, old.peak_mem_mb, old.output
    return rows.AttemptRow(
        job, old.idx, old.attempt, old.machine, old.resources or [], *times, result, message, *used, None
    )


def _mapping(data: bytes) -> dict[str, Any]:
    return rows.decode(data, dict[str, Any])
