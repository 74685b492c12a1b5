"""The bot's copy of the site's threads, from which it trains and updates the model. It can be downloaded again."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from enum import IntEnum
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import structs

from cqa_runtime.bot.databases import open_database
from cqa_runtime.posts.merging import deleted_answer
from cqa_runtime.posts.threads import Answer, Thread

FILE = "history.sqlite"

_APPLICATION_ID, _VERSION = 0x63716168, 1  # "cqah"
_TABLES = """
CREATE TABLE threads (
    key TEXT PRIMARY KEY, id TEXT NOT NULL, thread TEXT NOT NULL, change INTEGER NOT NULL,
    created REAL, standing INTEGER NOT NULL, revisit_until REAL
);
CREATE INDEX threads_by_id ON threads (id);
CREATE INDEX threads_by_age ON threads (created);
CREATE INDEX changed_threads ON threads (change) WHERE change > 0;
CREATE TABLE facts (name TEXT PRIMARY KEY, value)
"""
_decode = msgspec.json.Decoder(Thread).decode


class Change(IntEnum):
    """How a thread differs from what the model has."""

    NONE = 0
    EDIT = 1
    DELETION = 2


class Standing(IntEnum):
    IGNORED = 0  # Outside `only`, by a bot, or without text.
    SETTLED = 1  # Answered, solved or closed.
    WAITING = 2


class Waiting(NamedTuple):
    key: str
    created: datetime


class History:
    """Writes join the crawler's transaction, unless a method says otherwise."""

    def __init__(self, folder: Path) -> None:
        self.database = open_database(folder / FILE, _APPLICATION_ID, _VERSION, _TABLES)
        # Each thread is a transaction, and one that a power cut loses is simply read again.
        self.database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")

    def close(self) -> None:
        self.database.close()

    def fact(self, name: str) -> Any:
        row = self.database.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return row[0] if row else None

    def set_fact(self, name: str, value: str | float) -> None:
        """Commits."""
        with self.database:
            self.database.execute("REPLACE INTO facts VALUES (?, ?)", (name, value))

    def thread(self, key: str) -> Thread | None:
        row = self.database.execute("SELECT thread FROM threads WHERE key = ?", (key,)).fetchone()
        return _decode(row[0]) if row else None

    def key_of(self, thread_id: str) -> str | None:
        row = self.database.execute("SELECT key FROM threads WHERE id = ?", (thread_id,)).fetchone()
        return row[0] if row else None

    def put(
        self, key: str, thread: Thread | None, standing: Standing = Standing.IGNORED, revisit_until: float | None = None
    ) -> None:
        """Store a thread as the site has it now, or None if it is gone.

        A new log reads a thread again if its `revisit_until` has not passed.
        """
        old, created = self.thread(key), thread and thread.created
        if thread is None or thread.deleted:
            if old is None:
                return
            thread, standing = Thread(id=old.id, deleted=True), Standing.IGNORED
        elif old is not None:
            if old == without_question(old):
                thread, standing = without_question(thread), Standing.IGNORED
            thread = _following(old, thread)
        row = key, thread.id, _text(thread), _change(old, thread), created and created.timestamp()
        self.database.execute(
            "INSERT INTO threads VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET id = excluded.id, "
            "thread = excluded.thread, change = max(change, excluded.change), created = excluded.created, "
            "standing = excluded.standing, revisit_until = excluded.revisit_until",
            (*row, standing, revisit_until),
        )

    def waiting(self, since: datetime) -> list[Waiting]:
        """The open, unanswered questions from this time on, oldest first."""
        query = "SELECT key, created FROM threads WHERE standing = ? AND created >= ? ORDER BY created, key"
        rows = self.database.execute(query, (Standing.WAITING, since.timestamp()))
        return [Waiting(key, datetime.fromtimestamp(created, UTC)) for key, created in rows]

    def waiting_since(self, key: str) -> datetime | None:
        """When the question was asked, if it is open and unanswered."""
        query = "SELECT created FROM threads WHERE key = ? AND standing = ?"
        row = self.database.execute(query, (key, Standing.WAITING)).fetchone()
        return datetime.fromtimestamp(row[0], UTC) if row else None

    def has_questions(self) -> bool:
        return bool(self.database.execute("SELECT 1 FROM threads WHERE standing > ?", (Standing.IGNORED,)).fetchone())

    def has_answers(self) -> bool:
        """Whether anyone has answered someone else's question."""
        threads = (_decode(thread) for (thread,) in self.database.execute("SELECT thread FROM threads"))
        return any(answer.user for thread in threads for answer in answers_by_others(thread))

    def to_revisit(self, now: datetime) -> list[str]:
        query = "SELECT key FROM threads WHERE revisit_until > ?"
        return [key for (key,) in self.database.execute(query, (now.timestamp(),))]

    def with_commands(self) -> list[str]:
        """The threads that hold a stop, a pause or a start."""
        return [key for (key,) in self.database.execute("SELECT key FROM threads WHERE revisit_until = ?", (inf,))]

    def lately_answered_by(self, user: str, most: int) -> list[str]:
        query = "SELECT key FROM threads WHERE instr(thread, ?) ORDER BY created DESC LIMIT ?"
        return [key for (key,) in self.database.execute(query, (f'"user":{_text(user)}', most))]

    def keys_since(self, since: datetime) -> list[str]:
        query = "SELECT key FROM threads WHERE created >= ?"
        return [key for (key,) in self.database.execute(query, (since.timestamp(),))]

    def keys_with_handle(self, handle: str) -> list[str]:
        """The threads that this account has answered, however it is capitalised."""
        query = "SELECT key FROM threads WHERE instr(lower(thread), lower(?))"
        return [key for (key,) in self.database.execute(query, (f'"user_handle":{_text(handle)}',))]

    def questions_since(self, since: datetime) -> Iterator[tuple[str, Thread]]:
        query = "SELECT key, thread FROM threads WHERE created >= ? AND standing > ?"
        rows = self.database.execute(query, (since.timestamp(), Standing.IGNORED))
        return ((key, _decode(thread)) for key, thread in rows)

    def handle_of(self, own_id: str) -> str | None:
        user = ":".join(filter(None, [self.fact("prefix"), own_id]))
        threads = filter(None, map(self.thread, self.lately_answered_by(user, 1)))
        return next((a.user_handle for thread in threads for a in thread.answers if a.user == user), None)

    def count(self) -> int:
        count: int = self.database.execute("SELECT count(created) FROM threads").fetchone()[0]
        return count

    def gravest_change(self) -> Change:
        return Change(self.database.execute("SELECT max(change) FROM threads WHERE change > 0").fetchone()[0] or 0)

    def write(self, path: Path, changes_only: bool = False) -> None:
        """As a threads file."""
        query = f"SELECT thread FROM threads {'WHERE change > 0' if changes_only else ''} ORDER BY created, key"
        path.touch(mode=0o600)
        with path.open("w", encoding="utf-8") as file:
            file.writelines(f"{thread}\n" for (thread,) in self.database.execute(query))

    def mark_applied(self) -> None:
        """Commits."""
        with self.database:
            self.database.execute("UPDATE threads SET change = 0 WHERE change > 0")
        self._drop_old_pages()

    def rewrite(self, scrub: Callable[[Thread], Thread]) -> None:
        """Commits."""
        with self.database:
            for key, thread in list(self._changed_by(scrub)):
                change = "UPDATE threads SET thread = ?, standing = iif(?, standing, ?) WHERE key = ?"
                has_text = bool(thread.title or thread.body)
                self.database.execute(change, (_text(thread), has_text, Standing.IGNORED, key))
        self._drop_old_pages()

    def _drop_old_pages(self) -> None:
        """The write-ahead log still holds deleted text."""
        self.database.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _changed_by(self, scrub: Callable[[Thread], Thread]) -> Iterator[tuple[str, Thread]]:
        for key, stored in self.database.execute("SELECT key, thread FROM threads"):
            thread = _decode(stored)
            if (scrubbed := scrub(thread)) != thread:
                yield key, scrubbed


def answers_by_others(thread: Thread) -> list[Answer]:
    kept = (answer for answer in thread.answers if not answer.deleted)
    return [answer for answer in kept if answer.user is None or answer.user != thread.asker]


def without_question(thread: Thread) -> Thread:
    """What stays of an erased person's thread: other people's answers, under an empty title."""
    return Thread(id=thread.id, created=thread.created, title="", answers=thread.answers)


def _following(old: Thread, new: Thread) -> Thread:
    """`new` as an update must put it to a model that has `old`: what is gone or back is marked; id and dates stay."""
    earlier = {answer.id: answer for answer in old.answers}
    answers = [_following_answer(earlier.pop(answer.id, None), answer) for answer in new.answers]
    return structs.replace(
        new,
        id=old.id,
        created=old.created or new.created,
        deleted=None if old.deleted is None else False,
        body=new.body or (None if old.body is None else ""),
        tags=new.tags or (None if old.tags is None else []),
        answers=answers + [deleted_answer(answer) for answer in earlier.values()],
    )


def _following_answer(old: Answer | None, new: Answer) -> Answer:
    if old is None or new.deleted:
        return new
    if old.deleted and new.user is None:  # It may be an erased person's, whose account has since been deleted.
        return old
    return structs.replace(new, created=old.created or new.created, deleted=None if old.deleted is None else False)


def _change(old: Thread | None, new: Thread) -> Change:
    if new == old:
        return Change.NONE
    return Change.DELETION if old and _deletes(old, new) else Change.EDIT


def _deletes(old: Thread, new: Thread) -> bool:
    gone = {answer.id for answer in new.answers if answer.deleted}
    return bool(new.deleted) or any(answer.id in gone and not answer.deleted for answer in old.answers)


def _text(value: Thread | str) -> str:
    return msgspec.json.encode(value).decode()
