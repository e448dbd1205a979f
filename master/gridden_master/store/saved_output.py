"""The output of machines that have been removed. It is deleted with its job."""

from gridden_core.requests import Chunk, Piece, file_name
from gridden_master.store.database import Database

_FILE = "job = ?1 AND machine = ?2 AND file = ?3"


class SavedOutput:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, job: int, machine: str, file: str, start: int, data: bytes) -> None:
        self._db.run("REPLACE INTO saved_output VALUES (?, ?, ?, ?, ?)", job, machine, file, start, data)

    def has(self, job: int, machine: str) -> bool:
        return bool(
            self._db.value("SELECT 1 FROM saved_output WHERE job = ? AND machine = ? LIMIT 1", job, machine)
        )

    def read(self, job: int, machine: str, pieces: list[Piece]) -> list[Chunk]:
        chunks, held_name, held_start, held = [], "", 0, b""
        sizes: dict[str, int | None] = {}
        for piece in pieces:
            name, end = file_name(piece.file), piece.offset + piece.length
            if name not in sizes:
                query = (
                    f"SELECT start + length(data) FROM saved_output WHERE {_FILE} ORDER BY start DESC LIMIT 1"
                )
                sizes[name] = self._db.value(query, job, machine, name)
            # Many tasks' output lies in one row of a pack.
            if name != held_name or not held_start <= piece.offset <= end <= held_start + len(held):
                held_name, (held_start, held) = name, self._rows_over(job, machine, name, piece.offset, end)
            chunks.append(Chunk(held[piece.offset - held_start : end - held_start], sizes[name]))
        return chunks

    def _rows_over(self, job: int, machine: str, name: str, start: int, end: int) -> tuple[int, bytes]:
        first = f"SELECT max(start) FROM saved_output WHERE {_FILE} AND start <= ?4"
        query = f"SELECT start, data FROM saved_output WHERE {_FILE} AND start >= ({first}) AND start < ?5"
        rows = self._db.rows(f"{query} ORDER BY start", job, machine, name, start, end)
        return (rows[0][0], b"".join(data for _, data in rows)) if rows else (start, b"")
