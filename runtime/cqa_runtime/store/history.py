"""What a model remembers of its threads: ids, people, dates, votes, titles and term ids, but no bodies."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

import msgspec
from msgspec import structs

from cqa_runtime.posts.merging import answer_key, merge_thread, without_deleted
from cqa_runtime.posts.threads import UNDATED, Thread
from cqa_runtime.posts.timeline import last_posted
from cqa_runtime.support.errors import CqaError


class StoredThread(Thread, kw_only=True):
    """Its id is its key. Terms are ascending vocabulary rows, as little-endian int32: sets, not text."""

    title_terms: bytes | None = None
    body_terms: bytes | None = None
    tag_terms: bytes | None = None

    @property
    def terms(self) -> bytes:
        return (self.title_terms or b"") + (self.body_terms or b"") + (self.tag_terms or b"")


def stored_form(key: str, thread: Thread) -> StoredThread:
    return StoredThread(
        id=key,
        created=thread.created,
        deleted=thread.deleted,
        title=thread.title,
        tags=thread.tags,
        asker=thread.asker,
        asker_name=thread.asker_name,
        answers=[a if a.text is None else structs.replace(a, text=None) for a in thread.answers],
    )


class History:
    """Stored threads by key. A history never changes; `merged` returns a new one."""

    def __init__(self, threads: Iterable[StoredThread] = ()) -> None:
        self.threads = {thread.id or "": thread for thread in threads}

    @classmethod
    def decode(cls, content: Any) -> "History":
        return cls(msgspec.json.Decoder(StoredThread).decode_lines(content))

    def encode(self) -> bytes:
        return msgspec.json.Encoder().encode_lines(self.in_order())

    def in_order(self) -> list[StoredThread]:
        """By key, so that nothing depends on the order in which threads arrived."""
        return [self.threads[key] for key in sorted(self.threads)]

    def merged(self, changes: Iterable[StoredThread]) -> "History":
        result = History()
        threads = result.threads = dict(self.threads)
        for change in changes:
            key = change.id or ""
            if change.deleted:
                threads.pop(key, None)
                continue
            try:
                threads[key] = without_deleted(merge_thread(threads.get(key), change))
            except ValueError as error:
                raise CqaError(f"thread {key} conflicts with the model's history: {error}") from None
        return result

    def latest_post(self) -> datetime | None:
        latest = max(map(last_posted, self.threads.values()), default=UNDATED)
        return None if latest == UNDATED else latest

    def names(self) -> dict[str, str]:
        """Each answerer's most recent display name."""
        named = [
            (answer.created or UNDATED, answer.user, answer.user_name)
            for thread in self.threads.values()
            for answer in thread.answers
            if answer.user_name and answer.user
        ]
        return {user: name for _, user, name in sorted(named)}

    def posts_missing_from(self, other: "History") -> int:
        missing = 0
        for key, thread in self.threads.items():
            twin = other.threads.get(key)
            known = set(map(answer_key, twin.answers)) if twin else set()
            missing += (twin is None) + sum(answer_key(answer) not in known for answer in thread.answers)
        return missing
