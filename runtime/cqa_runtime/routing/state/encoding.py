"""Gives new and changed threads their encodings, in a model whose history keeps a transformer's."""

from collections.abc import Iterable, Iterator
from functools import cache

from cqa_runtime.backends.graph_encoder import GraphEncoder
from cqa_runtime.posts.threads import Thread
from cqa_runtime.routing.terms import QuestionReader
from cqa_runtime.store.model import RouterModel
from cqa_runtime.store.tables import StoredThread, quantised
from cqa_runtime.support.columns import ABSENT
from cqa_runtime.support.console import progress
from cqa_runtime.support.cpus import usable_cpus
from cqa_runtime.support.pipeline import growing_batches

_THREADS_AT_ONCE = 256
_TEXT_FIELDS = ("title", "tags", "body_terms")


def with_encodings(model: RouterModel, changes: Iterable[tuple[Thread, StoredThread]]) -> Iterator[StoredThread]:
    """Each change is given whole, and as it is to be stored.

    Bodies are not kept, so an edit that lacks a part of the text cannot be encoded. That thread goes by its terms.
    """
    reader, encoder = QuestionReader(model), cache(lambda: GraphEncoder(model, usable_cpus()))
    for group in growing_batches(progress(changes, "Encoding threads"), _THREADS_AT_ONCE, _THREADS_AT_ONCE):
        rows = model.history.rows_of(change.id for _, change in group)
        stored = iter(model.history.records(rows[rows != ABSENT]))
        wanted = []
        for (thread, change), row in zip(group, rows.tolist(), strict=True):
            old = StoredThread() if row == ABSENT else next(stored)
            parts = [(getattr(old, name) or None, getattr(change, name)) for name in _TEXT_FIELDS]
            is_edited = any(given is not None and (given or None) != kept for kept, given in parts)
            is_whole = all(given is not None or kept is None for kept, given in parts)
            if is_whole and (is_edited or not old.encoding) and (thread.title or thread.body or thread.tags):
                wanted.append((thread, change))
            elif is_edited:
                change.encoding = b""
        if wanted:
            encodings = quantised(encoder()(reader.tokens([thread for thread, _ in wanted])))
            for (_, change), encoding in zip(wanted, encodings, strict=True):
                change.encoding = encoding.tobytes()
        yield from (change for _, change in group)
