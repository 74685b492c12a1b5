"""The history's two tables, and how a stored thread becomes rows of them and back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import Annotated, Self

import numpy as np
from msgspec import structs

from cqa_runtime.posts.threads import Answer, Thread
from cqa_runtime.support.columns import ABSENT, Blobs, Table, hashes_of, starts_of

NO_TIME = np.iinfo(np.int64).min
# A stored term is its row in the vocabulary, shifted left past two flags. A term with neither is a tag.
TERM_SHIFT, IN_TITLE, IN_BODY = 2, 1, 2
TERM_BYTES = 4
OPTIONAL = "optional"  # Marks a column that a folder lacks while it is empty.
ENCODING_SCALE = 127  # A unit vector is kept as int8, multiplied by this.

_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_TAG_SEPARATOR = "\x1f"
_NOT_GIVEN = -1


class StoredAnswer(Answer, kw_only=True):
    encoding: bytes | None = None  # Of its text, as int8. Empty if that has none.

    @classmethod
    def of(cls, answer: Answer, encoding: bytes | None) -> Self:
        return structs.replace(cls(**structs.asdict(answer)), encoding=encoding)


class StoredThread(Thread, kw_only=True):
    """A thread without bodies, whose id is its key.

    Terms are sets of vocabulary rows. Each field has its own, so that an export that lacks one leaves it alone.
    """

    title_terms: set[int] | None = None
    body_terms: set[int] | None = None
    tag_terms: set[int] | None = None
    encoding: bytes | None = None  # By a transformer, as int8. Empty if there is none for its present text.
    erased: bool | None = None  # Its asker was erased, so its text is never stored again.
    likeness: int | None = None  # Stands in for its title once that is gone.


def microseconds(moments: Sequence[datetime | None]) -> np.ndarray:
    return np.array([(moment - _EPOCH) // _MICROSECOND if moment else NO_TIME for moment in moments], np.int64)


def moments(times: np.ndarray) -> list[datetime | None]:
    return [None if time == NO_TIME else _EPOCH + time * _MICROSECOND for time in times.tolist()]


def quantised(encodings: np.ndarray) -> np.ndarray:
    return np.rint(encodings * ENCODING_SCALE).astype(np.int8)


def likenesses(threads: Sequence[Thread]) -> np.ndarray:
    """A hash of date and title, which knows a thread under another id. 0 if it has no title."""
    return hashes_of(
        thread.title and f"{thread.created and thread.created.timestamp()} {thread.title}" for thread in threads
    )


@dataclass(frozen=True)
class ThreadTable(Table):
    keys: Blobs
    key_hashes: np.ndarray
    created: np.ndarray  # Microseconds since 1970, or NO_TIME.
    asker: np.ndarray  # A row of the people, or ABSENT.
    titles: Blobs
    tags: Blobs
    urls: Blobs
    categories: Blobs
    terms: Blobs  # Ascending little-endian int32.
    likeness: np.ndarray
    deleted: np.ndarray
    erased: np.ndarray
    encodings: Annotated[Blobs, OPTIONAL]

    @classmethod
    def of(cls, threads: Sequence[StoredThread], askers: np.ndarray) -> Self:
        terms = list(map(_flagged_terms, threads))
        packed = np.fromiter(chain.from_iterable(terms), "<i4").view(np.uint8)
        kept_likeness, likeness = np.array([t.likeness or 0 for t in threads], np.uint64), likenesses(threads)
        return cls(
            keys=Blobs.of_texts(thread.id for thread in threads),
            key_hashes=hashes_of(thread.id for thread in threads),
            created=microseconds([thread.created for thread in threads]),
            asker=askers.astype(np.int32),
            titles=Blobs.of_texts(thread.title for thread in threads),
            tags=Blobs.of_texts(_TAG_SEPARATOR.join(thread.tags or ()) for thread in threads),
            urls=Blobs.of_texts(thread.url for thread in threads),
            categories=Blobs.of_texts(thread.category for thread in threads),
            terms=Blobs(starts_of(list(map(len, terms))) * TERM_BYTES, packed),
            likeness=np.where(likeness == 0, kept_likeness, likeness),
            deleted=np.array([bool(thread.deleted) for thread in threads], bool),
            erased=np.array([bool(thread.erased) for thread in threads], bool),
            encodings=Blobs.of([thread.encoding or b"" for thread in threads]),
        )

    def records(self, rows: np.ndarray, askers: list[str | None]) -> list[StoredThread]:
        """Without their answers."""
        keys, created = self.keys.texts(rows), moments(self.created[rows])
        titles, tags = self.titles.texts(rows), self.tags.texts(rows)
        urls, categories = self.urls.texts(rows), self.categories.texts(rows)
        deleted, erased, likeness = (
            self.deleted[rows].tolist(),
            self.erased[rows].tolist(),
            self.likeness[rows].tolist(),
        )
        encodings = self.encodings.items(rows)
        terms = [np.frombuffer(item, "<i4").tolist() for item in self.terms.items(rows)]
        return [
            StoredThread(
                id=keys[at],
                created=created[at],
                asker=askers[at],
                title=titles[at] or None,
                tags=tags[at].split(_TAG_SEPARATOR) if tags[at] else None,
                url=urls[at] or None,
                category=categories[at] or None,
                title_terms={term >> TERM_SHIFT for term in terms[at] if term & IN_TITLE},
                body_terms={term >> TERM_SHIFT for term in terms[at] if term & IN_BODY},
                tag_terms={term >> TERM_SHIFT for term in terms[at] if not term & (IN_TITLE | IN_BODY)},
                encoding=encodings[at] or None,
                likeness=likeness[at] or None,
                deleted=deleted[at] or None,
                erased=erased[at] or None,
            )
            for at in range(len(rows))
        ]


@dataclass(frozen=True)
class AnswerTable(Table):
    """A thread's answers are in the order of their rows. A row that is no longer used has no thread."""

    thread: np.ndarray
    ids: Blobs
    user: np.ndarray  # A row of the people, or ABSENT.
    created: np.ndarray
    votes: np.ndarray  # NaN if not given.
    accepted: np.ndarray  # 1, 0, or -1 if not given.
    has_text: np.ndarray  # Tells a reply from a ticket's assignee. In a record, its text is then empty.
    deleted: np.ndarray
    encodings: Annotated[Blobs, OPTIONAL]

    @classmethod
    def of(cls, answers: Sequence[Answer], threads: np.ndarray, users: np.ndarray) -> Self:
        return cls(
            thread=threads.astype(np.int32),
            ids=Blobs.of_texts(answer.id for answer in answers),
            user=users.astype(np.int32),
            created=microseconds([answer.created for answer in answers]),
            votes=np.array([math.nan if answer.votes is None else answer.votes for answer in answers], np.float64),
            accepted=np.array([_NOT_GIVEN if a.accepted is None else a.accepted for a in answers], np.int8),
            has_text=np.array([answer.text is not None for answer in answers], bool),
            deleted=np.array([bool(answer.deleted) for answer in answers], bool),
            encodings=Blobs.of([isinstance(a, StoredAnswer) and a.encoding or b"" for a in answers]),
        )

    @classmethod
    def unused(cls, count: int) -> Self:
        nobody = np.full(count, ABSENT)
        return cls.of([Answer(user=None)] * count, nobody, nobody)

    def records(self, rows: np.ndarray, users: list[str | None]) -> list[Answer]:
        ids, created, votes = self.ids.texts(rows), moments(self.created[rows]), self.votes[rows].tolist()
        accepted, deleted = self.accepted[rows].tolist(), self.deleted[rows].tolist()
        has_text, encodings = self.has_text[rows].tolist(), self.encodings.items(rows)
        return [
            StoredAnswer(
                id=ids[at],
                user=users[at],
                text="" if has_text[at] else None,
                created=created[at],
                votes=None if math.isnan(votes[at]) else votes[at],
                accepted=None if accepted[at] == _NOT_GIVEN else bool(accepted[at]),
                encoding=encodings[at] or None,
                deleted=deleted[at] or None,
            )
            for at in range(len(rows))
        ]


def _flagged_terms(thread: StoredThread) -> list[int]:
    title, body = thread.title_terms or (), thread.body_terms or ()
    terms = [term << TERM_SHIFT | IN_TITLE | IN_BODY * (term in body) for term in title]
    terms += [term << TERM_SHIFT | IN_BODY for term in body if term not in title]
    terms += [term << TERM_SHIFT for term in thread.tag_terms or ()]
    terms.sort()
    return terms
