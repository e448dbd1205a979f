"""The lines of arrays. They come in pieces ahead of their job, and are read back a small piece at a time."""

from gridden_core import lines
from gridden_master.store.database import Damaged, Database

_PIECE_BYTES = 16_384


def add(db: Database, owner: str, token: str, text: bytes, now: float) -> None:
    """After those that the upload has."""
    name = _name(owner, token)
    db.run("INSERT OR IGNORE INTO uploads (name, count, added) VALUES (?, 0, ?)", name, now)
    ((number, count),) = db.rows("SELECT number, count FROM uploads WHERE name = ?", name)
    pieces = lines.pieces(text, _PIECE_BYTES, count + 1)
    db.run_many("INSERT INTO lines VALUES (?, ?, ?)", ((number, first, piece) for first, piece in pieces))
    db.run("UPDATE uploads SET count = ? WHERE number = ?", count + lines.count(text), number)


def count(db: Database, owner: str, token: str) -> int | None:
    """None once a job has them."""
    rows = db.rows("SELECT count, job FROM uploads WHERE name = ?", _name(owner, token))
    return 0 if not rows else None if rows[0][1] else int(rows[0][0])


def claim(db: Database, owner: str, token: str, job: int) -> None:
    db.run("UPDATE uploads SET job = ? WHERE name = ?", job, _name(owner, token))


def piece_with(db: Database, owner: str, token: str, index: int) -> tuple[int, list[bytes]]:
    """The number of its first line, and its lines."""
    query = "SELECT first, text FROM lines JOIN uploads ON number = upload WHERE name = ? AND first <= ?"
    for first, text in db.rows(f"{query} ORDER BY first DESC LIMIT 1", _name(owner, token), index):
        if isinstance(text, bytes) and index < first + lines.count(text):
            return first, text.split(b"\n")
    raise Damaged(f"line {index} of an array is missing", db.path)


def _name(owner: str, token: str) -> str:
    return f"{owner} {token}"
