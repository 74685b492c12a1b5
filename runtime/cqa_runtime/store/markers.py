"""What is left of a post that was deleted or erased: enough to keep it from coming back, and no text."""

from typing import TypeVar

from msgspec import structs

from cqa_runtime.posts.threads import Answer, Thread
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


def without_removed_text(thread: T) -> T | StoredThread:
    if thread.deleted:
        return StoredThread(id=thread.id, deleted=True, erased=is_erased(thread), answers=_answer_markers(thread))
    kept = as_erased(thread) if is_erased(thread) else thread
    if not any(answer.deleted for answer in kept.answers):
        return kept
    return structs.replace(kept, answers=[_marker(a) if a.deleted else a for a in kept.answers])


def marker_of(key: str, thread: Thread) -> StoredThread | None:
    """A record that makes the same removals in another history. None if nothing was removed from this thread."""
    answers = _answer_markers(thread)
    if not (thread.deleted or is_erased(thread) or answers):
        return None
    marker = StoredThread(id=key, deleted=thread.deleted or None, answers=answers)
    if isinstance(thread, StoredThread) and thread.erased:
        marker.erased, marker.likeness = True, thread.likeness
    return marker


def _answer_markers(thread: Thread) -> list[Answer]:
    return [_marker(answer) for answer in thread.answers if answer.deleted]


def _marker(answer: Answer) -> Answer:
    """An export with no answer ids knows it by its user and date."""
    return Answer(id=answer.id, user=answer.user, created=answer.created, deleted=True)
