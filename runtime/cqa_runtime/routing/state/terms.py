"""Reduces a thread's text to the sets of terms that the history keeps."""

import struct
from collections.abc import Iterable

from cqa_runtime.posts.threads import Thread
from cqa_runtime.routing.state.keys import tag_terms
from cqa_runtime.store.history import StoredThread, stored_form
from cqa_runtime.text.tokeniser import question_words, tokenise
from cqa_runtime.text.vocabulary import Vocabulary


def stored_with_terms(key: str, thread: Thread, vocabulary: Vocabulary, limit: int) -> StoredThread:
    """Each field has its own set, so that a later export that lacks one field leaves that set alone."""

    def packed(terms: Iterable[str]) -> bytes:
        rows = sorted({row for term in terms if (row := vocabulary.rows.get(term))})
        return struct.pack(f"<{len(rows)}i", *rows)

    stored, title = stored_form(key, thread), tokenise(thread.title or "", limit)
    if thread.title is not None:
        stored.title_terms = packed(title)
    if thread.body is not None:
        stored.body_terms = packed(question_words(thread, limit)[len(title) :])
    if thread.tags is not None:
        stored.tag_terms = packed(tag_terms(thread.tags))
    return stored
