"""The bot's log: whom it asked, what people told it, and which questions it left alone. It holds no text."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from cqa_runtime.bot.commands import Command
from cqa_runtime.bot.databases import open_database
from cqa_runtime.sites.conversations import Conversation, Member, Note, Post
from cqa_runtime.store.manifest import Erasure

FILE = "log.sqlite"
GROUP = Member("", "")
# An ask is written down as "unsure" before it is sent, and stays so until the site is seen to have taken it.
State = Literal["unsure", "sent", "refused"]

_APPLICATION_ID, _VERSION = 0x6371616C, 1  # "cqal"
_ASKS = """(
    question TEXT NOT NULL, person TEXT, handle TEXT, round INTEGER NOT NULL, at REAL NOT NULL, way TEXT NOT NULL,
    state TEXT NOT NULL, place TEXT, passed INTEGER NOT NULL DEFAULT 0, answered REAL, UNIQUE (question, person)
)"""
_TABLES = f"""
CREATE TABLE asks {_ASKS};
CREATE INDEX asks_by_person ON asks (person, at);
CREATE TABLE commands (post TEXT PRIMARY KEY, person TEXT NOT NULL, verb TEXT NOT NULL, at REAL NOT NULL, until REAL);
CREATE TABLE trials (
    question TEXT PRIMARY KEY, created REAL NOT NULL, entered REAL NOT NULL, share REAL NOT NULL,
    held INTEGER NOT NULL, answered REAL
);
CREATE TABLE facts (name TEXT PRIMARY KEY, value)
"""
# A dry run's asks last as long as its process, so that it goes through rounds and caps as a live run would.
_REHEARSAL = f"""
CREATE TEMP TABLE rehearsed {_ASKS};
CREATE TEMP VIEW every_ask AS SELECT * FROM asks UNION ALL SELECT * FROM rehearsed;
"""


class Ask(NamedTuple):
    question: str
    person: str | None  # The site's own id. Empty for the group, and None for someone who was erased.
    handle: str | None
    round: int
    at: datetime
    way: str
    state: State
    place: str | None  # The key of the thread or private exchange that holds it.
    passed: bool
    answered: datetime | None


class Trial(NamedTuple):
    """A question that waited, and so was put in one of the two groups."""

    question: str
    created: datetime
    entered: datetime
    share: float  # The holdout's size at the time.
    held: bool
    answered: datetime | None


class Log:
    def __init__(self, folder: Path) -> None:
        self._database = open_database(folder / FILE, _APPLICATION_ID, _VERSION, _TABLES)
        self._database.executescript(_REHEARSAL)

    def close(self) -> None:
        self._database.close()

    def asks(self) -> list[Ask]:
        return self._asks("TRUE")

    def asks_about(self, question: str) -> list[Ask]:
        return self._asks("question = ?", question)

    def asks_of(self, person: str) -> list[Ask]:
        return self._asks("person = ? AND state != 'refused'", person)

    def claim(self, note: Note, members: Iterable[Member], way: str, now: datetime, rehearsal: bool = False) -> None:
        """Write an ask down, on disk, before it is sent."""
        table, state = ("rehearsed", "sent") if rehearsal else ("asks", "unsure")
        place = None if way == "message" else note.question
        rows = [(note.question, *member, note.round, now.timestamp(), way, state, place) for member in members]
        columns = "question, person, handle, round, at, way, state, place"
        with self._database:
            self._database.executemany(f"INSERT INTO {table} ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def settle(self, question: str, members: Iterable[Member], state: State, place: str | None = None) -> None:
        change = "UPDATE asks SET state = ?, place = coalesce(?, place) WHERE question = ? AND person = ?"
        with self._database:
            self._database.executemany(change, [(state, place, question, member.id) for member in members])

    def release(self, question: str, members: Iterable[Member]) -> None:
        """Take back claims that the site is known not to have acted on."""
        removal = "DELETE FROM asks WHERE question = ? AND person = ? AND state = 'unsure'"
        with self._database:
            self._database.executemany(removal, [(question, member.id) for member in members])

    def learn(
        self, conversation: Conversation, commands: list[Command], answers: list[Post], is_erased: Callable[[str], bool]
    ) -> None:
        """Take in the asks, commands and answers that the site shows. Repeating this changes nothing."""
        with self._database:
            for post in [conversation.opening, *conversation.replies]:
                if post.note:
                    self._learn_ask(post.note, post.created, conversation, is_erased)
            for handle in conversation.assignees:
                confirmation = (
                    "UPDATE asks SET state = 'sent' WHERE question = ? AND way = 'assign' AND lower(handle) = lower(?)"
                )
                self._database.execute(confirmation, (conversation.key, handle))
            for command in commands:
                if not is_erased(command.post.author or ""):
                    self._learn_command(command)
            if not conversation.is_message:
                self._learn_answers(conversation.key, answers)

    def is_willing(self, person: str, now: datetime) -> bool:
        """A stop holds until a start, and a pause until it ends or a start."""
        stopped, paused_until = False, 0.0
        query = "SELECT verb, until FROM commands WHERE person = ? ORDER BY at, rowid"
        for verb, until in self._database.execute(query, (person,)):
            stopped = verb == "stop" or (stopped and verb != "start")
            paused_until = until or 0.0
        return not stopped and paused_until <= now.timestamp()

    def people_with_commands(self) -> list[str]:
        return [person for (person,) in self._database.execute("SELECT DISTINCT person FROM commands")]

    def enter(self, trial: Trial) -> None:
        times = trial.created.timestamp(), trial.entered.timestamp()
        with self._database:
            row = (trial.question, *times, trial.share, trial.held)
            self._database.execute("INSERT OR IGNORE INTO trials VALUES (?, ?, ?, ?, ?, NULL)", row)

    def is_held(self, question: str) -> bool | None:
        """None if the question is in neither group yet."""
        row = self._database.execute("SELECT held FROM trials WHERE question = ?", (question,)).fetchone()
        return bool(row[0]) if row else None

    def trials(self) -> list[Trial]:
        return [
            Trial(question, _time(created), _time(entered), share, bool(held), answered and _time(answered))
            for question, created, entered, share, held, answered in self._database.execute("SELECT * FROM trials")
        ]

    def erase(self, is_erased: Callable[[str], bool]) -> None:
        """Their asks stay, with nobody's name, so that rounds are still counted."""
        everyone = self._database.execute("SELECT person FROM asks UNION SELECT person FROM commands").fetchall()
        erased = [(person,) for (person,) in everyone if person and is_erased(person)]
        with self._database:
            blanking = "UPDATE asks SET person = NULL, handle = NULL, place = NULL, answered = NULL WHERE person = ?"
            self._database.executemany(blanking, erased)
            self._database.executemany("DELETE FROM commands WHERE person = ?", erased)
        kept = {name: {person for person in meant if not is_erased(person)} for name, meant in self.meanings().items()}
        self._set_fact("meanings", {name: meant for name, meant in kept.items() if meant})

    def erasures(self) -> list[Erasure]:
        return msgspec.convert(self._fact("erasures") or [], list[Erasure])

    def keep_erasures(self, erasures: list[Erasure]) -> None:
        self._set_fact("erasures", erasures)

    def meanings(self) -> dict[str, set[str]]:
        """For the digest of each name in the people file, everyone whom it has meant."""
        return msgspec.convert(self._fact("meanings") or {}, dict[str, set[str]])

    def note_meanings(self, pairs: Iterable[tuple[str, str]]) -> None:
        meanings = self.meanings()
        for name, person in pairs:
            meanings.setdefault(name, set()).add(person)
        self._set_fact("meanings", meanings)

    def has_read_own_posts(self) -> bool:
        return bool(self._fact("has_read_own_posts"))

    def mark_own_posts_read(self) -> None:
        self._set_fact("has_read_own_posts", 1)

    def _fact(self, name: str) -> Any:
        row = self._database.execute("SELECT CAST(value AS TEXT) FROM facts WHERE name = ?", (name,)).fetchone()
        return msgspec.json.decode(row[0]) if row else None

    def _set_fact(self, name: str, value: object) -> None:
        with self._database:
            self._database.execute("REPLACE INTO facts VALUES (?, ?)", (name, msgspec.json.encode(value).decode()))

    def _asks(self, condition: str, *values: str) -> list[Ask]:
        rows = self._database.execute(f"SELECT * FROM every_ask WHERE {condition} ORDER BY at", values)
        return list(map(_ask_in, rows))

    def _learn_ask(self, note: Note, at: datetime, where: Conversation, is_erased: Callable[[str], bool]) -> None:
        way = "message" if where.is_message else "reply"
        for person in note.people or [GROUP.id]:
            if person and is_erased(person):
                self._database.execute(
                    "INSERT INTO asks (question, round, at, way, state) SELECT ?1, ?2, ?3, ?4, 'sent' "
                    "WHERE NOT EXISTS (SELECT 1 FROM asks WHERE question = ?1 AND round = ?2 AND person IS NULL)",
                    (note.question, note.round, at.timestamp(), way),
                )
            else:
                self._database.execute(
                    "INSERT INTO asks (question, person, round, at, way, state, place) "
                    "VALUES (?, ?, ?, ?, ?, 'sent', ?) "
                    "ON CONFLICT DO UPDATE SET state = 'sent', place = excluded.place",
                    (note.question, person, note.round, at.timestamp(), way, where.key),
                )

    def _learn_command(self, command: Command) -> None:
        post = command.post
        if command.verb != "start":  # Whoever stops or pauses also passes on the question at hand.
            passing = "UPDATE asks SET passed = 1 WHERE question = ? AND person = ?"
            self._database.execute(passing, (command.question, post.author))
        if command.verb != "pass":
            until = command.until and command.until.timestamp()
            self._database.execute(
                "INSERT INTO commands VALUES (?, ?, ?, ?, ?) "
                "ON CONFLICT DO UPDATE SET person = excluded.person, verb = excluded.verb, until = excluded.until",
                (post.id, post.author, command.verb, post.created.timestamp(), until),
            )

    def _learn_answers(self, question: str, answers: list[Post]) -> None:
        first = min((answer.created.timestamp() for answer in answers), default=None)
        self._database.execute("UPDATE trials SET answered = ? WHERE question = ?", (first, question))
        self._database.execute("UPDATE asks SET answered = NULL WHERE question = ?", (question,))
        self._database.executemany(
            "UPDATE asks SET answered = ? WHERE question = ? AND person = ? AND answered IS NULL",
            [(answer.created.timestamp(), question, answer.author) for answer in answers],
        )


def _ask_in(row: tuple[Any, ...]) -> Ask:
    question, person, handle, number, at, way, state, place, passed, answered = row
    answered_at = answered and _time(answered)
    return Ask(question, person, handle, number, _time(at), way, state, place, bool(passed), answered_at)


def _time(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)
