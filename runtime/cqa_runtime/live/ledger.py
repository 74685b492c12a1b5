"""Records who was asked what on which day, so that daily and weekly caps hold across runs, processes and kills."""

import json
import sqlite3
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import PathLike

WEEK = 7

_DAYS_KEPT = 30
_APPLICATION_ID = 0x637161  # "cqa"


class LedgerError(CqaError):
    """The ledger cannot be used, which is no fault of the question."""


class Entries:
    """The ledger while one caller holds it. `memo` keeps what callers put there until someone else writes."""

    def __init__(self, database: sqlite3.Connection, day: date, memo: dict[Any, Any]) -> None:
        self._database, self._day, self.memo = database, day, memo

    def counts_within_a_week(self) -> list[tuple[str, int, int]]:
        """Each row has a user, a number of days after this one, which may be negative, and that day's asks."""
        query = """SELECT user, CAST(julianday(day) - julianday(?) AS INTEGER), count(*)
                   FROM asks WHERE day BETWEEN ? AND ? GROUP BY day, user"""
        return self._database.execute(query, list(map(self._in_days, (0, 1 - WEEK, WEEK - 1)))).fetchall()

    def asked_about(self, questions: Iterable[str]) -> dict[str, list[str]]:
        """Who has been asked each of these. What was booked for a later day has not been asked."""
        query = """SELECT question, user FROM json_each(?) CROSS JOIN asks ON question = value
                   WHERE +day BETWEEN ? AND ?"""
        days = self._in_days(-_DAYS_KEPT), self._day.isoformat()
        asked = defaultdict(list)
        for question, user in self._database.execute(query, (json.dumps(list(questions)), *days)):
            asked[question].append(user)
        return asked

    def rename(self, old_and_new: Iterable[tuple[str, str]]) -> None:
        self._database.executemany("UPDATE OR IGNORE asks SET question = ?2 WHERE question = ?1", old_and_new)

    def record(self, asks: Iterable[tuple[str, str]]) -> None:
        """Each ask is a question and a user."""
        # Only the real clock may drop entries, so that a run for another day cannot wipe them.
        if self._day == datetime.now(UTC).date():
            self._database.execute("DELETE FROM asks WHERE day < ?", (self._in_days(-_DAYS_KEPT),))
        day = self._day.isoformat()
        self._database.executemany("INSERT OR REPLACE INTO asks VALUES (?, ?, ?)", ((day, *ask) for ask in asks))

    def _in_days(self, days: int) -> str:
        return date.fromordinal(min(max(self._day.toordinal() + days, 1), date.max.toordinal())).isoformat()


class Ledger:
    """An SQLite file, created when first used and then kept open. A writer waits `wait` seconds for its turn."""

    def __init__(self, path: PathLike, wait: float) -> None:
        self.path, self._wait = Path(path).absolute(), wait
        self._lock = threading.Lock()
        self._open: _OpenFile | None = None

    @contextmanager
    def held(self, day: date, writing: bool) -> Iterator[Entries]:
        """Writers take turns, and what one writes is kept whole or not at all."""
        with self._opened() as file, file.database as database:
            database.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
            yield Entries(database, day, file.memo())

    def erase(self, is_erased: Callable[[str], bool]) -> None:
        if not self.path.exists():
            return
        with self._opened() as file:
            users = file.database.execute("SELECT DISTINCT user FROM asks").fetchall()
            if erased := [user for (user,) in users if is_erased(user)]:
                query = "DELETE FROM asks WHERE user IN (SELECT value FROM json_each(?))"
                file.database.execute(query, (json.dumps(erased),))
                file.database.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    @contextmanager
    def _opened(self) -> Iterator["_OpenFile"]:
        with self._lock:
            # After any failure the file is opened afresh, since the memo may tell of asks that were rolled back.
            file, self._open = self._open, None
            try:
                if file is None or not file.is_at(self.path):
                    if file is not None:
                        file.close()
                    file = _OpenFile(self.path, self._wait)
                yield file
            except sqlite3.DatabaseError as error:
                raise LedgerError(f"the ledger {self.path} cannot be used: {error}") from None
            self._open = file


class _OpenFile:
    def __init__(self, path: Path, wait: float) -> None:
        self.database = database = sqlite3.connect(path, wait, isolation_level=None, check_same_thread=False)
        self.close = weakref.finalize(self, database.close)
        self._inode = path.stat().st_ino
        self._version, self._memo = None, dict[Any, Any]()
        if not self._is_ours():
            self._create(path)
        # A write-ahead log commits with no wait for the disk. If another process is in the way, the old mode serves.
        with suppress(sqlite3.OperationalError):
            database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = NORMAL")
        database.execute("PRAGMA secure_delete = ON")

    def is_at(self, path: Path) -> bool:
        """False once the file has been removed or replaced."""
        try:
            return path.stat().st_ino == self._inode
        except FileNotFoundError:
            return False

    def memo(self) -> dict[Any, Any]:
        (version,) = self.database.execute("PRAGMA data_version").fetchone()
        if version != self._version:
            self._version, self._memo = version, {}
        return self._memo

    def _is_ours(self) -> bool:
        return self.database.execute("PRAGMA application_id").fetchone() == (_APPLICATION_ID,)

    def _create(self, path: Path) -> None:
        with self.database as database:
            database.execute("BEGIN IMMEDIATE")
            if self._is_ours():
                return
            if database.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise LedgerError(f"{path} is not a cqa ledger, so it is left alone; choose another --ledger")
            database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            database.execute("CREATE TABLE asks (day TEXT, question TEXT, user TEXT, PRIMARY KEY (question, user))")
            database.execute("CREATE INDEX by_day ON asks (day, user)")
