"""What is left of a post that was deleted or erased: enough to keep it from coming back, and no text."""

from typing import TypeVar

from cqa_runtime.posts.merging import deleted_answer
from cqa_runtime.posts.threads import Thread
from cqa_runtime.store.tables import StoredThread, likenesses

T = TypeVar("T", bound=Thread)


def is_erased(thread: Thread) -> bool:
    return isinstance(thread, StoredThread) and bool(thread.erased)


def as_erased(thread: Thread) -> StoredThread:
    """The question loses its asker and text, and keeps its answers."""
    kept_likeness = thread.likeness if isinstance(thread, StoredThread) else None
    return StoredThread(
        id=thread.id,
        created=thread.created,
        deleted=thread.deleted,
        answers=thread.answers,
        erased=True,
        likeness=int(likenesses([thread])[0]) or kept_likeness,
    )


def without_erased_text(thread: T) -> T | StoredThread:
    return as_erased(thread) if is_erased(thread) else thread


def marker_of(key: str, thread: Thread) -> StoredThread | None:
    """A record that makes the same removals in another history. None if nothing was removed from this thread."""
    answers = [deleted_answer(answer) for answer in thread.answers if answer.deleted]
    if not (thread.deleted or is_erased(thread) or answers):
        return None
    marker = StoredThread(id=key, deleted=thread.deleted or None, answers=answers)
    if isinstance(thread, StoredThread) and thread.erased:
        marker.erased, marker.likeness = True, thread.likeness
    return marker
