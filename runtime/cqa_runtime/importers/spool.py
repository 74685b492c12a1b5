"""Holds imported posts on disk until each thread is whole, so that memory does not grow with the export."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Literal

import msgspec

from cqa_runtime.posts.threads import Answer, Thread

Kind = Literal["questions", "answers", "other"]
Standing = Literal["person", "bot", "deleted"]

_QUESTION, _ANSWER, _TAG, _ACCEPTED = range(4)
_ROWS_PER_WRITE = 500
_encode = msgspec.msgpack.Encoder().encode
_DECODERS = [msgspec.msgpack.Decoder(kind).decode for kind in (Thread, Answer, str, str)]


@dataclass
class Pieces:
    """All that the sources said of one thread, in the order they said it."""

    site: "Site"
    questions: list[Thread] = field(default_factory=list)
    answers: list[Answer] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    accepted: list[str] = field(default_factory=list)


class Site:
    """One space of ids. Its label, which prefixes them, may be set after its posts are read."""

    def __init__(self, spool: "Spool", number: int, label: str, named: bool) -> None:
        self._spool, self.number, self.label = spool, number, label
        self.named = named  # Whether the label tells this site from others of its format.
        self.leave_out = spool.leave_out

    def question(self, key: str, thread: Thread) -> None:
        self._spool.add(self.number, key, _QUESTION, thread)

    def answer(self, key: str, answer: Answer) -> None:
        self._spool.add(self.number, key, _ANSWER, answer)

    def tag(self, key: str, tag: str) -> None:
        self._spool.add(self.number, key, _TAG, tag)

    def accepted(self, key: str, answer_id: str) -> None:
        self._spool.add(self.number, key, _ACCEPTED, answer_id)

    def person(self, user: str, name: str | None, standing: Standing = "person") -> None:
        self._spool.database.execute("REPLACE INTO people VALUES (?, ?, ?, ?)", (self.number, user, name, standing))


class Spool:
    def __init__(self) -> None:
        # The empty name gives a private file in the temporary folder, which vanishes even after a kill.
        self.database = sqlite3.connect("")
        self.database.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA page_size = 16384; PRAGMA cache_size = -65536;"
            "CREATE TABLE posts (site INTEGER, thread TEXT, kind INTEGER, content BLOB);"
            "CREATE TABLE people (site INTEGER, user TEXT, name TEXT, standing TEXT, PRIMARY KEY (site, user));"
        )
        self.sites: list[Site] = []
        self.left_out: Counter[tuple[Kind, str]] = Counter()
        self.notes: list[str] = []
        self.person = lru_cache(1 << 16)(self._person)
        self._waiting: list[tuple[int, str, int, bytes]] = []

    def site(self, label: str, named: bool = True) -> Site:
        self.sites.append(Site(self, len(self.sites), label, named))
        return self.sites[-1]

    def leave_out(self, kind: Kind, reason: str, count: int = 1) -> None:
        self.left_out[kind, reason] += count

    def add(self, site: int, key: str, kind: int, content: object) -> None:
        self._waiting.append((site, key, kind, _encode(content)))
        if len(self._waiting) >= _ROWS_PER_WRITE:
            self._write()

    def threads(self) -> Iterator[Pieces]:
        """In the order first met. Sites that ended up with one label are one site."""
        self._write()
        self.database.execute("CREATE INDEX by_thread ON posts (site, thread)")
        first_with: dict[str, int] = {}
        for site in self.sites:
            if (first := first_with.setdefault(site.label, site.number)) != site.number:
                for table in ("posts", "people"):
                    self.database.execute(
                        f"UPDATE OR REPLACE {table} SET site = ? WHERE site = ?", (first, site.number)
                    )
        self.database.executescript(
            "CREATE TABLE threads (first INTEGER PRIMARY KEY, site INTEGER, thread TEXT);"
            "INSERT INTO threads SELECT min(rowid), site, thread FROM posts GROUP BY site, thread;"
        )
        query = "SELECT first, site, kind, content FROM threads CROSS JOIN posts USING (site, thread)"
        rows = self.database.execute(f"{query} ORDER BY first, posts.rowid")
        for (_, number), posts in groupby(rows, itemgetter(0, 1)):
            lists: list[list] = [[], [], [], []]
            for _, _, kind, content in posts:
                lists[kind].append(_DECODERS[kind](content))
            yield Pieces(self.sites[number], *lists)

    def _person(self, site: int, user: str) -> tuple[str | None, Standing]:
        query = "SELECT name, standing FROM people WHERE site = ? AND user = ?"
        return self.database.execute(query, (site, user)).fetchone() or (None, "person")

    def _write(self) -> None:
        self.database.executemany("INSERT INTO posts VALUES (?, ?, ?, ?)", self._waiting)
        self._waiting.clear()
