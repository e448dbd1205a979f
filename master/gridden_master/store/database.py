"""The one file that knows SQLite. Writes gather in one transaction until `commit`, and reads see them at once."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from gridden_core.errors import GriddenError

_APPLICATION = 0x47524944  # GRID


class Damaged(GriddenError):
    def __init__(self, cause: object, path: Path | None = None) -> None:
        super().__init__(
            f"{path or 'the state of the master'} is damaged ({cause}). Put a backup in its place with "
            f"`gridden restore FILE --state {path.parent if path else 'DIR'}`, "
            "or move that folder aside to start a new cluster"
        )
        self.cause = cause


class Unwritable(Exception):
    """The disk is full or failing. What was not committed is in doubt until it has been rolled back."""


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._errors():
            self._connection = sqlite3.connect(path, check_same_thread=False)
        self.run("PRAGMA synchronous = FULL")
        self.run("PRAGMA journal_size_limit = 16777216")

    def run(self, query: str, *arguments: object) -> int:
        """Returns how many rows it changed."""
        try:
            return self._connection.execute(query, arguments).rowcount
        except sqlite3.DatabaseError as error:
            raise self._translate(error) from error

    def run_many(self, query: str, rows: Iterable[Sequence[object]]) -> None:
        try:
            self._connection.executemany(query, rows)
        except sqlite3.DatabaseError as error:
            raise self._translate(error) from error

    def rows(self, query: str, *arguments: object) -> list[Any]:
        try:
            return self._connection.execute(query, arguments).fetchall()
        except sqlite3.DatabaseError as error:
            raise self._translate(error) from error

    def stream(self, query: str, *arguments: object) -> Iterator[Any]:
        with self._errors():
            yield from self._connection.execute(query, arguments)

    def column(self, query: str, *arguments: object) -> list[Any]:
        return [row[0] for row in self.rows(query, *arguments)]

    def value(self, query: str, *arguments: object) -> Any:
        rows = self.rows(query, *arguments)
        return rows[0][0] if rows else None

    def commit(self) -> None:
        try:
            self._connection.commit()
        except sqlite3.DatabaseError as error:
            raise self._translate(error) from error

    def rollback(self) -> None:
        with self._errors():
            self._connection.rollback()

    def close(self) -> None:
        self._connection.close()

    @property
    def format(self) -> int:
        if self.value("PRAGMA application_id") != _APPLICATION:
            raise Damaged("it is empty, or not gridden's", self.path)
        return int(self.value("PRAGMA user_version"))

    @contextmanager
    def becoming(self, format_: int) -> Iterator[None]:
        """What is done inside, tables and all, is committed together with the new number, or not at all."""
        self.run("BEGIN")
        try:
            yield
            self.run(f"PRAGMA application_id = {_APPLICATION}")
            self.run(f"PRAGMA user_version = {format_}")
            self.commit()
        finally:
            self.rollback()

    def shrink_log(self) -> None:
        self.run("PRAGMA wal_checkpoint(TRUNCATE)")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise self._translate(error) from error

    def _translate(self, error: sqlite3.DatabaseError) -> Exception:
        code = getattr(error, "sqlite_errorcode", None)
        unreadable_text = code is None and isinstance(error, sqlite3.OperationalError)
        if unreadable_text or (code or 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return Damaged(error, self.path)
        return Unwritable(str(error)) if isinstance(error, sqlite3.OperationalError) else RuntimeError(error)


def check(path: Path) -> None:
    """Reads the whole file, on a connection of its own."""
    with closing(Database(path)) as db:
        if (verdict := db.value("PRAGMA quick_check(1)")) != "ok":
            raise Damaged(" ".join(verdict.split()), path)


def copy(path: Path, to: Path) -> None:
    """A backup of a store that may be in use. It is marked, so that no master starts on it until it is restored."""
    with closing(Database(path)) as db:
        db.run("VACUUM INTO ?", str(to))
    with closing(Database(to)) as db:
        db.run("REPLACE INTO settings VALUES ('is_backup', 1)")
        db.commit()
