"""What a model remembers of its threads: ids, people, dates, votes, titles and term ids, but no bodies.

It is kept in columns. Only the threads that a caller asks for, or that an update changes, become objects.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from itertools import islice

import numpy as np
from msgspec import structs

from cqa_runtime.posts.merging import merge_thread, without_deleted
from cqa_runtime.posts.people import Identity, People
from cqa_runtime.posts.threads import Thread, asked_at, thread_key
from cqa_runtime.store.markers import marker_of, without_erased_text
from cqa_runtime.store.tables import (
    NO_TIME,
    AnswerTable,
    StoredThread,
    ThreadTable,
    likenesses,
    microseconds,
    moments,
)
from cqa_runtime.support.columns import ABSENT, Lookup, hashes_of, runs, starts_of
from cqa_runtime.support.errors import CqaError

Scrub = Callable[[StoredThread], StoredThread]

_THREADS_AT_ONCE = 20_000
# Writing copies the columns, so larger histories take larger bites, which keeps the total time linear.
_BITES_PER_DOUBLING = 16
_NO_ROWS = np.zeros(0, np.int64)


def stored_form(key: str, thread: Thread) -> StoredThread:
    return StoredThread(
        id=key,
        created=thread.created,
        deleted=thread.deleted,
        title=thread.title,
        tags=thread.tags,
        asker=thread.asker,
        asker_name=thread.asker_name,
        asker_handle=thread.asker_handle,
        url=thread.url,
        category=thread.category,
        answers=thread.answers,
    )


@dataclass(frozen=True, eq=False, repr=False)
class History:
    """A history never changes; `merged` returns a new one. A deleted thread keeps its row, as a marker."""

    threads: ThreadTable = field(default_factory=lambda: ThreadTable.of([], _NO_ROWS))
    answers: AnswerTable = field(default_factory=lambda: AnswerTable.of([], _NO_ROWS, _NO_ROWS))
    people: People = field(default_factory=lambda: People.of([]))

    def __len__(self) -> int:
        """How many threads it holds that are not deleted."""
        return int(np.count_nonzero(~self.threads.deleted))

    def __iter__(self) -> Iterator[StoredThread]:
        """Every thread that is not deleted, without its deleted answers."""
        rows = np.flatnonzero(~self.threads.deleted)
        for first in range(0, len(rows), _THREADS_AT_ONCE):
            yield from map(without_deleted, self.records(rows[first : first + _THREADS_AT_ONCE]))

    def get(self, key: str) -> StoredThread | None:
        """The thread without its deleted answers, or None if it is unknown or deleted."""
        rows = self.rows_of([key])
        if rows[0] == ABSENT or self.threads.deleted[rows[0]]:
            return None
        return without_deleted(self.records(rows)[0])

    def has_seen(self, questions: Sequence[Thread], latest_post: datetime | None) -> list[bool]:
        """Whether each is one of its threads, or older than its latest post."""
        is_stored = (self.rows_of(map(thread_key, questions)) != ABSENT).tolist()
        return [
            stored or bool(latest_post and (asked := asked_at(question)) and asked < latest_post)
            for question, stored in zip(questions, is_stored, strict=True)
        ]

    def rows_of(self, keys: Iterable[str | None]) -> np.ndarray:
        """The row of each key, or ABSENT."""
        return self._by_key.first(hashes_of(keys))

    def records(self, rows: np.ndarray) -> list[StoredThread]:
        """These rows as threads, with the markers of deleted posts and without people's names."""
        threads = self.threads.records(rows, self.user_ids(self.threads.asker[rows]))
        places, answer_rows = self.answers_to(rows)
        answers = self.answers.records(answer_rows, self.user_ids(self.answers.user[answer_rows]))
        for place, answer in zip(places.tolist(), answers, strict=True):
            threads[place].answers.append(answer)
        return threads

    def answers_to(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The answers of these threads, in order: the place of each one's thread among `rows`, and its own row."""
        if not len(rows):
            return _NO_ROWS, _NO_ROWS
        places, answer_rows = self._by_thread.every(rows.astype(np.int32))
        order = np.lexsort((answer_rows, places))
        return places[order], answer_rows[order]

    def user_ids(self, people: np.ndarray) -> list[str | None]:
        ids = iter(self.people.ids.texts(people[people != ABSENT]))
        return [None if row == ABSENT else next(ids) for row in people.tolist()]

    def live_answers(self) -> np.ndarray:
        return np.flatnonzero((self.answers.thread != ABSENT) & ~self.answers.deleted)

    def helpful_answers(self) -> np.ndarray:
        """The rows of the answers that have an owner other than the asker."""
        rows = self.live_answers()
        users = self.answers.user[rows]
        return rows[(users != ABSENT) & (users != self.threads.asker[self.answers.thread[rows]])]

    def asked_times(self) -> np.ndarray:
        """[thread] A question with no date of its own is dated by its first answer."""
        asked, answers, never = self.threads.created, self.answers, np.iinfo(np.int64).max
        if asked.min(initial=0) != NO_TIME:
            return asked
        rows = self.live_answers()
        rows = rows[answers.created[rows] != NO_TIME]
        first_answered = np.full(len(asked), never)
        np.minimum.at(first_answered, answers.thread[rows], answers.created[rows])
        return np.where((asked == NO_TIME) & (first_answered != never), first_answered, asked)

    def latest_post(self) -> datetime | None:
        times = self.threads.created, self.answers.created[self.live_answers()]
        return moments(np.array([max(column.max(initial=NO_TIME) for column in times)]))[0]

    def markers(self) -> list[StoredThread]:
        """Records that make this history's deletions, and the erasure of its questions, in another."""
        marked = self.threads.deleted | self.threads.erased
        marked[self.answers.thread[self.answers.deleted & (self.answers.thread != ABSENT)]] = True
        found = (marker_of(thread.id or "", thread) for thread in self.records(np.flatnonzero(marked)))
        return [marker for marker in found if marker]

    def merged(self, changes: Iterable[StoredThread], scrub: Scrub | None = None) -> "History":
        """With these changes, which have distinct keys. `scrub` has the last word on each changed thread."""
        history, remaining = self, iter(changes)
        while bite := list(islice(remaining, max(_THREADS_AT_ONCE, len(history.threads) // _BITES_PER_DOUBLING))):
            history = history._merged_bite(bite, scrub)
        return history if history is self else history._without_strangers()

    def _merged_bite(self, changes: list[StoredThread], scrub: Scrub | None) -> "History":
        rows = self._rows_meant_by(changes)
        is_known = rows != ABSENT
        stored = iter(self.records(rows[is_known]))
        threads = []
        for change, known in zip(changes, is_known.tolist(), strict=True):
            old = next(stored) if known else None
            try:
                thread = merge_thread(old, change)
            except ValueError as error:
                raise CqaError(f"thread {change.id} conflicts with the model's history: {error}") from None
            if old is not None:
                thread = structs.replace(thread, id=old.id, erased=old.erased or thread.erased)
            threads.append(without_erased_text(scrub(thread) if scrub else thread))
        new_rows = len(self.threads) + np.cumsum(~is_known) - 1
        return self._written(np.where(is_known, rows, new_rows), threads)

    def _rows_meant_by(self, changes: Sequence[StoredThread]) -> np.ndarray:
        """A thread with no id has its asker in its key, so it returns under another once their account is gone."""
        rows = self.rows_of(change.id for change in changes)
        erased = np.flatnonzero(self.threads.erased)
        if len(erased):
            by_likeness = dict(zip(self.threads.likeness[erased].tolist(), erased.tolist(), strict=True))
            taken = set(rows.tolist())
            for place in np.flatnonzero(rows == ABSENT).tolist():
                change = changes[place]
                if change.title and not change.asker and (change.id or "").startswith("#"):
                    row = by_likeness.pop(int(likenesses([change])[0]), ABSENT)
                    rows[place] = ABSENT if row in taken else row
        return rows

    def _written(self, rows: np.ndarray, threads: Sequence[StoredThread]) -> "History":
        answers = [answer for thread in threads for answer in thread.answers]
        counts = np.array([len(thread.answers) for thread in threads])
        people = _with_authors(self.people, threads)
        askers, users = people.rows_of(t.asker for t in threads), people.rows_of(a.user for a in answers)
        answer_rows, unused = self._answer_rows(rows, counts)
        table = self.answers.written(answer_rows, AnswerTable.of(answers, np.repeat(rows, counts), users))
        table = table.written(unused, AnswerTable.unused(len(unused)))
        return History(self.threads.written(rows, ThreadTable.of(threads, askers)), table, people)

    def _answer_rows(self, rows: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where this many answers of each thread go, and which rows they leave unused.

        A thread's answers take the rows that it had, in order, and then new ones.
        """
        known = np.flatnonzero(rows < len(self.threads))
        places, old_rows = self.answers_to(rows[known])
        old_counts = np.bincount(known[places], minlength=len(rows))
        reused_counts = np.minimum(counts, old_counts)
        reused = runs(starts_of(old_counts)[:-1], reused_counts)
        answer_rows = np.full(counts.sum(), ABSENT)
        answer_rows[runs(starts_of(counts)[:-1], reused_counts)] = old_rows[reused]
        is_new = answer_rows == ABSENT
        answer_rows[is_new] = len(self.answers) + np.arange(np.count_nonzero(is_new))
        return answer_rows, np.delete(old_rows, reused)

    def _without_strangers(self) -> "History":
        """Nothing is kept of someone who has no post left."""
        has_posts = np.zeros(len(self.people) + 1, bool)  # The last place takes ABSENT.
        has_posts[self.threads.asker] = has_posts[self.answers.user] = True
        strangers = np.flatnonzero(~has_posts[:-1] & (self.people.id_hashes != 0))
        return replace(self, people=self.people.written(strangers, People.of([Identity("")] * len(strangers))))

    @cached_property
    def _by_key(self) -> Lookup:
        return Lookup(self.threads.key_hashes)

    @cached_property
    def _by_thread(self) -> Lookup:
        return Lookup(self.answers.thread)


def _with_authors(people: People, threads: Sequence[StoredThread]) -> People:
    """With a row for everyone who wrote these posts. A person's handle and name are those of their latest post."""
    authors: dict[str, None] = {}
    named: list[Identity] = []
    posted: list[datetime | None] = []
    for thread in threads:
        posts = [(thread.asker, thread.asker_handle, thread.asker_name, thread.created)]
        posts += [(a.user, a.user_handle, a.user_name, a.created or thread.created) for a in thread.answers]
        for user, handle, name, moment in posts:
            if user:
                authors[user] = None
                if handle or name:
                    named.append(Identity(user, handle, name))
                    posted.append(moment)
    rows = dict(zip(authors, people.rows_of(authors).tolist(), strict=True))
    changed = {user: (Identity(user), NO_TIME) for user, row in rows.items() if row == ABSENT}
    rows.update(zip(changed, range(len(people), len(people) + len(changed)), strict=True))
    renamed = np.array(sorted({rows[person.id] for person in named if person.id not in changed}), np.int64)
    for person, time in zip(people.identities(renamed), people.named_at[renamed].tolist(), strict=True):
        changed[person.id] = person, time
    for person, time in zip(named, microseconds(posted).tolist(), strict=True):
        known, known_time = changed[person.id]
        newer, older = (person, known) if time >= known_time else (known, person)
        merged = Identity(person.id, newer.handle or older.handle, newer.name or older.name)
        changed[person.id] = merged, max(time, known_time)
    times = np.array([time for _, time in changed.values()], np.int64)
    table = People.of((person for person, _ in changed.values()), times)
    return people.written(np.array([rows[user] for user in changed], np.int64), table)
