"""A question with its answers: the record that every part of cqa reads."""

import hashlib
from datetime import UTC, datetime

from msgspec import Struct

from cqa_runtime.posts.dates import in_utc

UNDATED = datetime.min.replace(tzinfo=UTC)
ACCEPTED_WINS = 1e6  # As many votes as no answer gets, and few enough for float32 to count single ones on top.


class Post(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """None always means "not given", so that merging never mistakes absence for a change."""

    id: str | None = None
    created: datetime | None = None
    deleted: bool | None = None  # Only an explicit False brings a deleted post back.

    def __post_init__(self) -> None:
        if self.created is not None and self.created.tzinfo is not UTC:
            self.created = in_utc(self.created)
        self.id = self.id or None


class Answer(Post, kw_only=True):
    user: str | None
    user_name: str | None = None
    user_handle: str | None = None
    text: str | None = None
    votes: float | None = None
    accepted: bool | None = None


class Thread(Post, kw_only=True):
    title: str | None = None
    body: str | None = None
    tags: list[str] | None = None
    asker: str | None = None
    asker_name: str | None = None
    asker_handle: str | None = None
    url: str | None = None
    category: str | None = None  # Or channel.
    waited: float | None = None  # For a question to route: how many hours it has gone unanswered.
    answers: list[Answer] = []
    expert: str | None = None
    candidates: list[str] | None = None
    exclude: list[str] | None = None


def thread_key(thread: Thread) -> str:
    """A thread's identity: its id, else a hash of asker, date and title (or body, if it has no title)."""
    if thread.id is not None:
        return thread.id
    content = f"{thread.asker}\0{thread.created}\0{thread.title or thread.body}"
    return "#" + hashlib.blake2b(content.encode(), digest_size=12).hexdigest()


def asked_at(thread: Thread) -> datetime | None:
    """A question with no date of its own is dated by its first answer."""
    return thread.created or min((a.created for a in thread.answers if a.created), default=None)


def helpful_answers(thread: Thread) -> list[Answer]:
    """The answers that have an owner other than the asker, best first.

    Best is the accepted one, else the most voted, else the earliest, else the first in the file.
    """
    answers = [a for a in thread.answers if a.user and a.user != thread.asker and not a.deleted]
    if len(answers) > 1:
        answers.sort(key=lambda a: (-merit(a), a.created or thread.created or UNDATED))
    return answers


def right_user(thread: Thread) -> str | None:
    """The thread's `expert`, else its best answerer."""
    if thread.expert or not thread.answers:
        return thread.expert or None
    answers = helpful_answers(thread)
    return answers[0].user if answers else None


def named_answers(thread: Thread) -> list[tuple[str, Answer]]:
    """The answers that are not deleted, each with its id, or else its place in the thread from 1."""
    return [(answer.id or str(place), answer) for place, answer in enumerate(thread.answers, 1) if not answer.deleted]


def merit(answer: Answer, acceptance: float = ACCEPTED_WINS) -> float:
    """The better of two answers has more: its votes, and that many more if it was accepted."""
    return (answer.votes or 0) + acceptance * bool(answer.accepted)


def clear_best(thread: Thread) -> str | None:
    """The name of the accepted or most voted answer, if the thread has at least two and no tie for best."""
    ranked = sorted(named_answers(thread), key=lambda named: merit(named[1]), reverse=True)
    return ranked[0][0] if len(ranked) > 1 and merit(ranked[0][1]) > merit(ranked[1][1]) else None
