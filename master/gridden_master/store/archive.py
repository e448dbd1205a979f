"""What the model reads as it needs it. See `model.state.Archive`."""

from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import islice

from gridden_core import indexes
from gridden_core.indexes import LARGEST, Ranges
from gridden_master.model.records import TaskRecord
from gridden_master.store import lines
from gridden_master.store.database import Database
from gridden_master.store.schema import AMONG, as_list

_CACHED_PIECES = 64


class Archive:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._pieces: dict[tuple[str, str], tuple[int, list[bytes]]] = {}  # the latest of each upload

    def unstarted(
        self, job: int, ranges: Ranges, round_: int, cursor: int, start: int, limit: int
    ) -> list[int]:
        query = (
            "SELECT idx FROM tasks INDEXED BY tasks_by_state "
            "WHERE job = ? AND state = ? AND state != 'success' AND idx >= ? AND round < ? ORDER BY idx LIMIT ?"
        )
        again = [
            self._db.column(query, job, state, start, round_, limit)
            for state in ("failed", "stopped")
            if round_
        ]
        return list(islice(merge(*again, self._unrecorded(job, ranges, max(start, cursor))), limit))

    def records(self, job: int, among: Iterable[int]) -> dict[int, TaskRecord]:
        query = f"SELECT idx, state, round, attempts FROM tasks WHERE job = ? AND idx {AMONG}"
        return {index: TaskRecord(*rest) for index, *rest in self._db.rows(query, job, as_list(among))}

    def attempts(self, job: int, index: int) -> int:
        return self._db.value("SELECT attempts FROM tasks WHERE job = ? AND idx = ?", job, index) or 0

    def line(self, owner: str, token: str, index: int) -> bytes:
        first, its_lines = self._pieces.get((owner, token), (0, []))
        if not first <= index < first + len(its_lines):
            if len(self._pieces) >= _CACHED_PIECES:
                self._pieces.clear()
            first, its_lines = self._pieces[owner, token] = lines.piece_with(self._db, owner, token, index)
        return its_lines[index - first]

    def forget(self) -> None:
        self._pieces.clear()

    def _unrecorded(self, job: int, ranges: Ranges, start: int) -> Iterator[int]:
        recorded = self._db.stream(
            "SELECT idx FROM tasks WHERE job = ? AND idx >= ? ORDER BY idx", job, start
        )
        next_recorded = -1
        for index in indexes.walk(ranges, start):
            while next_recorded < index:
                (next_recorded,) = next(recorded, (LARGEST,))
            if next_recorded != index:
                yield index
