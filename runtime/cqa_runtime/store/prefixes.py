"""Notices an export that was imported under another prefix than the model's, and would count everyone twice."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from cqa_runtime.posts.people import Identity, People, folded, own_id, prefix_of
from cqa_runtime.store.erasure import Forgotten
from cqa_runtime.store.history import History
from cqa_runtime.support.columns import Lookup
from cqa_runtime.support.errors import CqaError

# Under a mistaken prefix, a model gains only newcomers, as anyone whom it knows is refused.
_PEOPLE_OF_A_REAL_SITE = 20


def refuse_another_prefix(history: History, old_threads: int, old_people: int, forgotten: Forgotten) -> None:
    """The rows after the first `old_threads` and `old_people` are those that an update would add."""
    people = _Newcomers(history.people, old_people)
    findings = (
        ("the thread {} is already in the model", _thread_twins(history, old_threads)),
        ("the person {} is already in the model", people.twins()),
        ("the person {} was erased from the model", people.erased_twins(forgotten)),
    )
    for finding, twins in findings:
        for new, old in twins:
            remedy = f"--site {prefix_of(old)}" if prefix_of(old) else "no prefix"
            raise CqaError(
                f"{finding.format(new)} under another prefix, as {old}; import the export again with {remedy}. "
                "If it really is from another site, give --force"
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


class _Newcomers:
    """The people whom an update would add, and who may be known already by the same own id."""

    def __init__(self, people: People, old_people: int) -> None:
        self._people, self._old_people = people, old_people
        self._rows = old_people + np.flatnonzero(people.id_hashes[old_people:])

    def twins(self) -> Iterator[tuple[str, str]]:
        people = self._people
        places, rows = Lookup(people.own_id_hashes[: self._old_people]).every(people.own_id_hashes[self._rows])
        for new, old in zip(people.identities(self._rows[places]), people.identities(rows), strict=True):
            if _may_be_one(new, old) and not self._are_two_sites(prefix_of(new.id), prefix_of(old.id)):
                yield new.id, old.id

    def erased_twins(self, forgotten: Forgotten) -> Iterator[tuple[str, str]]:
        for new in self._people.ids.texts(self._rows) if forgotten else ():
            if prefix_of(new) not in self._own_ids:
                twins = (f"{prefix}:{own_id(new)}" if prefix else own_id(new) for prefix in self._own_ids)
                yield from ((new, twin) for twin in twins if twin in forgotten)

    def _are_two_sites(self, new_prefix: str, old_prefix: str) -> bool:
        """Whether the model holds both already, each with its own people."""
        known = self._own_ids.get(new_prefix, set())
        return len(known) >= _PEOPLE_OF_A_REAL_SITE or not known.isdisjoint(self._own_ids[old_prefix])

    @cached_property
    def _own_ids(self) -> dict[str, set[str]]:
        """Of the people who were there before, by prefix."""
        by_prefix: dict[str, set[str]] = {}
        for user in filter(None, self._people.ids.texts(np.arange(self._old_people))):
            by_prefix.setdefault(prefix_of(user), set()).add(own_id(user))
        return by_prefix


def _may_be_one(new: Identity, old: Identity) -> bool:
    """Two sites both have a user 7, but seldom by one name."""
    if new.handle and old.handle:
        return folded(new.handle) == folded(old.handle)
    return not (new.name and old.name) or folded(new.name) == folded(old.name)
