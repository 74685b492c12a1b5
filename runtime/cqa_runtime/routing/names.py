"""Finds the people whom questions name, among a model's users."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cqa_runtime.posts.people import Identity
from cqa_runtime.store.model import ExpertModel
from cqa_runtime.support.columns import ABSENT

_NAMES_CACHED = 200_000


class Meaning(NamedTuple):
    person: int  # Their row among the history's people, or ABSENT if the name is unknown or ambiguous.
    users: tuple[int, ...]  # The user rows of everyone it may mean. Only those who have answered have one.
    is_ambiguous: bool


class UserNames:
    def __init__(self, model: ExpertModel) -> None:
        self._ids, self._people = model.users.ids, model.history.people
        self._meanings: dict[str, Meaning] = {}
        self.has_names, self.has_handles = len(self._people.names.data) > 0, len(self._people.handles.data) > 0
        self._identities: dict[int, Identity] = {}

    @cached_property
    def rows(self) -> dict[str, int]:
        """Each user's row, by their exact id."""
        return dict(zip(self._ids, range(len(self._ids)), strict=True))

    def meanings(self, written: Iterable[str]) -> dict[str, Meaning]:
        """A dict that holds at least these names."""
        known = self._meanings if len(self._meanings) < _NAMES_CACHED else {}
        if names := list(set(written).difference(known)):
            known.update(zip(names, map(self._meaning, names, self._people.meant_by(names)), strict=True))
        self._meanings = known
        return known

    def identities(self, rows: Sequence[int]) -> list[Identity]:
        """The id, handle and name of the users in these rows."""
        if missing := list(set(rows).difference(self._identities)):
            ids = [self._ids[row] for row in missing]
            people = self._people.rows_of(ids)
            found = dict.fromkeys(ids) | {each.id: each for each in self._people.identities(people[people != ABSENT])}
            self._identities.update(
                (row, found[user] or Identity(user)) for row, user in zip(missing, ids, strict=True)
            )
        return list(map(self._identities.__getitem__, rows))

    def identity(self, user: str) -> Identity:
        """Of anyone in the history, by their exact id."""
        people = self._people.rows_of([user])
        return self._people.identities(people)[0] if np.all(people != ABSENT) else Identity(user)

    def _meaning(self, written: str, people: list[int]) -> Meaning:
        ids = [written] if written in self.rows else map(self._people.ids.text, people)
        users = tuple(self.rows[user] for user in ids if user in self.rows)
        return Meaning(people[0] if len(people) == 1 else ABSENT, users, len(people) > 1)
