"""Notices an export that was imported under another prefix than the model's, and would count everyone twice."""

from collections.abc import Iterator

import numpy as np

from cqa_runtime.posts.people import Identity, folded, own_id, prefix_of
from cqa_runtime.store.history import History
from cqa_runtime.support.columns import Lookup
from cqa_runtime.support.errors import CqaError


def refuse_another_prefix(history: History, old_threads: int, old_people: int) -> None:
    """The rows after the first `old_threads` and `old_people` are those that an update would add."""
    for what, twins in (("thread", _thread_twins(history, old_threads)), ("person", _twins(history, old_people))):
        for new, old in twins:
            remedy = f"--site {prefix_of(old)}" if prefix_of(old) else "no prefix"
            raise CqaError(
                f"the {what} {new} is already in the model under another prefix, as {old}; import the export again "
                f"with {remedy}. If it really is from another site, give --force"
            )


def _thread_twins(history: History, old_threads: int) -> Iterator[tuple[str, str]]:
    """Threads with the same date, title and own id."""
    threads = history.threads
    new_rows = old_threads + np.flatnonzero(threads.likeness[old_threads:])
    suspects = np.flatnonzero(np.isin(threads.likeness[:old_threads], threads.likeness[new_rows]))
    known = {
        (likeness, own_id(key)): key
        for likeness, key in zip(threads.likeness[suspects].tolist(), threads.keys.texts(suspects), strict=True)
    }
    if known:
        for likeness, key in zip(threads.likeness[new_rows].tolist(), threads.keys.texts(new_rows), strict=True):
            if twin := known.get((likeness, own_id(key))):
                yield key, twin


def _twins(history: History, old_people: int) -> Iterator[tuple[str, str]]:
    """People with the same own id, who come under a prefix that is new to the model and may be the same person."""
    people = history.people
    newcomers = old_people + np.flatnonzero(people.id_hashes[old_people:])
    places, rows = Lookup(people.own_id_hashes[:old_people]).every(people.own_id_hashes[newcomers])
    pairs = zip(people.identities(newcomers[places]), people.identities(rows), strict=True)
    suspects = [(new.id, old.id) for new, old in pairs if _may_be_one(new, old)]
    if suspects:
        known_prefixes = set(map(prefix_of, filter(None, people.ids.texts(np.arange(old_people)))))
        yield from ((new, old) for new, old in suspects if prefix_of(new) not in known_prefixes)


def _may_be_one(new: Identity, old: Identity) -> bool:
    """Two sites both have a user 7, but seldom by one name."""
    if new.handle and old.handle:
        return folded(new.handle) == folded(old.handle)
    return not (new.name and old.name) or folded(new.name) == folded(old.name)
