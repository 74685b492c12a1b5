"""Records who was asked what on which day, so that daily caps hold across runs and restarts."""

import sqlite3
import threading
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import date, timedelta
from pathlib import Path

from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import PathLike

_KEPT = timedelta(days=30)
_APPLICATION_ID = 0x637161  # "cqa"
_WAIT_SECONDS = 600


class Entries:
    """The ledger while one caller holds it."""

    def __init__(self, database: sqlite3.Connection, day: date) -> None:
        self._database, self._day = database, day

    def used(self) -> Counter[str]:
        query = "SELECT user, count(*) FROM asks WHERE day = ? GROUP BY user"
        return Counter(dict(self._database.execute(query, (self._day.isoformat(),))))

    def used_in_week(self) -> Counter[str]:
        """Each person's most asks in any seven days running that include this day."""
        query = "SELECT user, count(*) FROM asks WHERE day BETWEEN ? AND ? GROUP BY user"
        most: Counter[str] = Counter()
        for ahead in range(7):
            week = [(self._day + timedelta(days=days)).isoformat() for days in (ahead - 6, ahead)]
            most |= Counter(dict(self._database.execute(query, week)))
        return most

    def asked_about(self, question: str) -> list[str]:
        return [user for (user,) in self._database.execute("SELECT user FROM asks WHERE question = ?", (question,))]

    def record(self, asks: Iterable[tuple[str, str]]) -> None:
        self._database.execute("DELETE FROM asks WHERE day < ?", ((self._day - _KEPT).isoformat(),))
        self._database.executemany("INSERT INTO asks VALUES (?, ?, ?)", ((self._day.isoformat(), *ask) for ask in asks))


class Ledger:
    """An SQLite file, created when first used."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self._lock = threading.Lock()

    @contextmanager
    def held(self, day: date) -> Iterator[Entries]:
        with self._transaction() as database:
            yield Entries(database, day)

    def erase(self, users: Container[str]) -> None:
        if self.path.exists():
            with self._transaction() as database:
                found = [row for row in database.execute("SELECT DISTINCT user FROM asks") if row[0] in users]
                database.executemany("DELETE FROM asks WHERE user = ?", found)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, closing(sqlite3.connect(self.path, _WAIT_SECONDS)) as database, database:
                database.execute("PRAGMA secure_delete = ON")
                database.execute("BEGIN IMMEDIATE")
                if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
                    self._create(database)
                yield database
        except sqlite3.DatabaseError as error:
            raise CqaError(f"the ledger {self.path} cannot be used: {error}") from None

    def _create(self, database: sqlite3.Connection) -> None:
        if database.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise CqaError(f"{self.path} is not a cqa ledger, so it is left alone; choose another --ledger")
        database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        database.execute("CREATE TABLE asks (day TEXT, question TEXT, user TEXT, PRIMARY KEY (question, user))")
        database.execute("CREATE INDEX by_day ON asks (day, user)")
