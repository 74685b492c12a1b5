"""Holds imported posts on disk until each thread is whole, so that memory does not grow with the export."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from itertools import groupby
from operator import itemgetter
from typing import Any, Literal, Self

import msgspec
from msgspec import Struct

from cqa_runtime.posts.threads import Answer, Thread
from cqa_runtime.support.errors import CqaError

Kind = Literal["questions", "answers", "other"]
Standing = Literal["person", "bot", "deleted"]
_PersonRow = tuple[int, str, str | None, str | None, Standing]


class Account(Struct, frozen=True, gc=False):
    name: str | None = None
    handle: str | None = None
    standing: Standing = "person"


class Resolution(Struct, array_like=True):
    """Who resolved a ticket or issue, as one record of it says."""

    credits: list[Answer]  # One for each person, with no id.
    as_of: datetime | None


class Extent(Struct, array_like=True):
    """How much of a thread one record of it holds."""

    present: list[str]  # The ids of the posts in the record.
    listed: list[str] = []  # The ids of all the thread's posts, if the record lists them.
    total: int = 0  # How many there are, if it counts them.
    is_later_page: bool = False


_QUESTION, _ANSWER, _TAG, _ACCEPTED, _RESOLUTION, _EXTENT = range(6)
_DECODERS = [msgspec.msgpack.Decoder(kind).decode for kind in (Thread, Answer, str, str, Resolution, Extent)]
_encode = msgspec.msgpack.Encoder().encode
_ROWS_PER_WRITE = 500
_TABLES = """
PRAGMA journal_mode = OFF; PRAGMA page_size = 16384; PRAGMA cache_size = -65536;
CREATE TABLE posts (site INTEGER, thread TEXT, kind INTEGER, content BLOB);
CREATE TABLE people (site INTEGER, user TEXT, name TEXT, handle TEXT, standing TEXT, PRIMARY KEY (site, user));
"""
# An export may mark an account as a bot in one place and not in another.
_ADD_PERSON = """
INSERT INTO people VALUES (?, ?, ?, ?, ?) ON CONFLICT (site, user) DO UPDATE SET
    name = coalesce(excluded.name, name),
    handle = coalesce(excluded.handle, handle),
    standing = CASE standing WHEN 'bot' THEN standing ELSE excluded.standing END
"""


class Pieces(Struct, gc=False):
    """All that the sources said of one thread, in the order they said it."""

    site: "Site"
    key: str
    exports: list[list[Answer]]  # The answers, cut wherever the question was given again.
    questions: list[Thread]
    answers: list[Answer]
    tags: list[str]
    accepted: list[str]
    resolutions: list[Resolution]
    extents: list[Extent]


class Site:
    """One space of ids. Its label, which prefixes them, and its address may be set after its posts are read."""

    def __init__(self, spool: "Spool", number: int, label: str, named: bool, address: str | None) -> None:
        self._spool, self.number, self.label = spool, number, label
        self.named = named  # Whether the label tells this site from others of its format.
        self.address = address  # What a thread's url that starts with a slash is joined to.
        self.category_names: dict[str, str] = {}  # For threads that have only their category's id.
        self.leave_out, self.note = spool.leave_out, spool.note

    def question(self, key: str, thread: Thread) -> None:
        self._spool.add(self.number, key, _QUESTION, thread)

    def answer(self, key: str, answer: Answer) -> None:
        self._spool.add(self.number, key, _ANSWER, answer)

    def delete_thread(self, key: str) -> None:
        self.question(key, Thread(id=key, deleted=True))

    def delete_answer(self, key: str, answer_id: str) -> None:
        self.answer(key, Answer(id=answer_id, user=None, deleted=True))

    def tag(self, key: str, tag: str) -> None:
        self._spool.add(self.number, key, _TAG, tag)

    def accepted(self, key: str, answer_id: str) -> None:
        self._spool.add(self.number, key, _ACCEPTED, answer_id)

    def resolved(self, key: str, resolution: Resolution) -> None:
        self._spool.add(self.number, key, _RESOLUTION, resolution)

    def extent(self, key: str, extent: Extent) -> None:
        self._spool.add(self.number, key, _EXTENT, extent)

    def person(self, user: str, name: str | None, handle: str | None = None, standing: Standing = "person") -> None:
        self._spool.add_person((self.number, user, name or None, handle or None, standing))

    def account(self, user: str) -> Account | None:
        return self._spool.account(self.number, user)


class Spool:
    """Use it in a `with` block."""

    def __init__(self) -> None:
        # The empty name gives a private file in the temporary folder, which vanishes even after a kill.
        self._database = sqlite3.connect("")
        self._database.executescript(_TABLES)
        self.sites: list[Site] = []
        self.left_out: Counter[tuple[Kind, str]] = Counter()
        self.notes: dict[str, None] = {}  # A set that keeps its order.
        self._posts: list[tuple[int, str, int, bytes]] = []
        self._people: dict[_PersonRow, None] = {}  # Most sources repeat a person with each post.
        self._has_people = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._database.close()
        if isinstance(error, sqlite3.OperationalError):
            raise CqaError(f"the import needs temporary space about the size of the export (set TMPDIR): {error}")

    def site(self, label: str, named: bool = True, address: str | None = None) -> Site:
        self.sites.append(Site(self, len(self.sites), label, named, address))
        return self.sites[-1]

    def leave_out(self, kind: Kind, reason: str, count: int = 1) -> None:
        if count > 0:
            self.left_out[kind, reason] += count

    def note(self, sentence: str) -> None:
        self.notes[sentence] = None

    def add(self, site: int, key: str, kind: int, content: object) -> None:
        self._posts.append((site, key, kind, _encode(content)))
        if len(self._posts) >= _ROWS_PER_WRITE:
            self._write_posts()

    def add_person(self, person: _PersonRow) -> None:
        self._people[person] = None
        self._has_people = True
        if len(self._people) >= _ROWS_PER_WRITE:
            self._write_people()

    def account(self, site: int, user: str) -> Account | None:
        if self._people:
            self._write_people()
        if not self._has_people:
            return None
        query = "SELECT name, handle, standing FROM people WHERE site = ? AND user = ?"
        row = self._database.execute(query, (site, user)).fetchone()
        return Account(*row) if row else None

    def seal(self) -> None:
        """Call when all is read, before `authors` or `threads`. Sites that ended up with one label become one site."""
        self._write_posts()
        self._write_people()
        self._database.execute("CREATE INDEX by_thread ON posts (site, thread)")
        first_with: dict[str, Site] = {}
        for site in self.sites:
            if (first := first_with.setdefault(site.label, site)) is not site:
                first.address = first.address or site.address
                first.category_names |= site.category_names
                for table in ("posts", "people"):
                    move = f"UPDATE OR REPLACE {table} SET site = ? WHERE site = ?"
                    self._database.execute(move, (first.number, site.number))
        self._database.executescript(
            "CREATE TABLE threads (first INTEGER PRIMARY KEY, site INTEGER, thread TEXT);"
            "INSERT INTO threads SELECT min(rowid), site, thread FROM posts GROUP BY site, thread;"
        )

    def authors(self) -> Iterator[tuple[Site, str | None, str | None, str | None]]:
        """The site, user, name and handle of every post."""
        query = f"SELECT site, kind, content FROM posts WHERE kind IN ({_QUESTION}, {_ANSWER}, {_RESOLUTION})"
        for number, kind, content in self._database.execute(query):
            site, post = self.sites[number], _DECODERS[kind](content)
            if kind == _QUESTION:
                yield site, post.asker, post.asker_name, post.asker_handle
            else:
                for answer in [post] if kind == _ANSWER else post.credits:
                    yield site, answer.user, answer.user_name, answer.user_handle

    def threads(self) -> Iterator[Pieces]:
        """In the order first met."""
        query = "SELECT site, thread, kind, content FROM threads CROSS JOIN posts USING (site, thread)"
        rows = self._database.execute(f"{query} ORDER BY first, posts.rowid")
        for (number, key), posts in groupby(rows, itemgetter(0, 1)):
            by_kind: list[list[Any]] = [[], [], [], [], [], []]
            exports: list[list[Answer]] = [[]]
            for _, _, kind, content in posts:
                piece = _DECODERS[kind](content)
                if kind == _ANSWER:
                    exports[-1].append(piece)
                elif kind == _QUESTION and by_kind[_QUESTION]:
                    exports.append([])
                by_kind[kind].append(piece)
            yield Pieces(self.sites[number], key, exports, *by_kind)

    def _write_posts(self) -> None:
        self._database.executemany("INSERT INTO posts VALUES (?, ?, ?, ?)", self._posts)
        self._posts.clear()

    def _write_people(self) -> None:
        self._database.executemany(_ADD_PERSON, self._people)
        self._people.clear()
