"""Removes people from a model, and remembers only salted hashes of them, so that they stay removed."""

import hashlib
import secrets
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache, partial
from typing import TypeVar

import numpy as np
from msgspec import structs

from cqa_runtime.posts.merging import deleted_answer, is_resolution
from cqa_runtime.posts.people import Identity, folded, is_typed_name, own_id, plainest
from cqa_runtime.posts.threads import Answer, Thread
from cqa_runtime.store.history import History
from cqa_runtime.store.manifest import Erasure, Manifest
from cqa_runtime.store.markers import as_erased
from cqa_runtime.store.model import ExpertModel, Model, RouterModel, SocialAnswerModel
from cqa_runtime.store.tables import StoredThread

M = TypeVar("M", bound=Model)
T = TypeVar("T", bound=Thread)

_PEOPLE_CACHED = 1 << 16


class Forgotten:
    """The people erased from these models. `user in forgotten` tests an id."""

    def __init__(self, *manifests: Manifest | None) -> None:
        self._records: dict[str, _Hashes] = {}
        for erasure in (erasure for manifest in manifests if manifest for erasure in manifest.erased):
            self._records.setdefault(erasure.salt, _Hashes(erasure.salt)).update(erasure)
        self._start_cache()

    def __len__(self) -> int:
        return sum(len(record.ids) + len(record.barred) for record in self._records.values())

    def __contains__(self, user: object) -> bool:
        return isinstance(user, str) and self.covers(user)

    def covers(self, user: str | None, handle: str | None = None) -> bool:
        return bool(self._records and user) and self._covers(user, handle)

    def was_called(self, written: str) -> bool:
        """Whether this is any spelling of someone who was erased: an id, a handle, an address or a name."""
        spellings = {folded(written), plainest(written)}
        return written in self or any(record.knows_any(spellings) for record in self._records.values())

    def add(self, person: Identity, in_any_case: bool = False) -> None:
        """`in_any_case` also covers their id as another export may spell it, if it is a typed name."""
        record = self._own_record()
        if in_any_case and is_typed_name(person.id):
            record.aliases.add(record.hashed(_caseless_id(person.id)))
        record.ids.add(record.hashed(person.id))
        aliases = person.id, own_id(person.id), person.handle, person.name
        record.aliases.update(record.hashed(folded(alias)) for alias in aliases if alias)
        self._start_cache()

    def bar(self, written: str) -> None:
        """Erase in advance whoever comes with this id, handle or address."""
        record = self._own_record()
        record.barred.add(record.hashed(plainest(written)))
        self._start_cache()

    def erasures(self) -> list[Erasure]:
        records = self._records.values()
        return [Erasure(each.salt, sorted(each.ids), sorted(each.aliases), sorted(each.barred)) for each in records]

    def scrub(self, thread: T) -> T | StoredThread:
        """Without their answers. Their question loses its asker and text, and keeps other people's answers."""
        if any(self.covers(answer.user, answer.user_handle) for answer in thread.answers):
            kept = (self._unless_theirs(answer) for answer in thread.answers)
            thread = structs.replace(thread, answers=[answer for answer in kept if answer])
        if thread.expert and self.was_called(thread.expert):
            thread = structs.replace(thread, expert=None)
        return as_erased(thread) if self.covers(thread.asker, thread.asker_handle) else thread

    def erase_from(self, model: M) -> M:
        """A router loses its state, which the caller works out again."""
        if not self:
            return model
        changed: Model = model.with_history(self._erased_history(model.history)).changed(erased=self.erasures())
        if isinstance(changed, RouterModel):
            changed = replace(changed, users=changed.users.only([]), state=None)
        elif isinstance(changed, ExpertModel):
            changed = replace(changed, users=changed.users.only(self._rows_kept(changed.users.ids)))
        elif isinstance(changed, SocialAnswerModel):
            rows = self._rows_kept(changed.authors)
            changed = replace(changed, authors=[changed.authors[row] for row in rows], contexts=changed.contexts[rows])
        assert isinstance(changed, type(model))
        return changed

    def _erased_history(self, history: History) -> History:
        everyone = history.people.identities(np.arange(len(history.people)))
        rows = [row for row, person in enumerate(everyone) if self.covers(person.id, person.handle)]
        for row in rows:
            if everyone[row].id not in self:  # Barred by their handle, which stored posts do not carry.
                self.add(everyone[row])
        asked = np.flatnonzero(np.isin(history.threads.asker, rows))
        answered = history.answers.thread[np.isin(history.answers.user, rows)]
        keys = history.threads.keys.texts(np.union1d(asked, answered))
        return history.merged((StoredThread(id=key) for key in keys), self.scrub)

    def _unless_theirs(self, answer: Answer) -> Answer | None:
        """A marker keeps their answer from returning without an owner, once the site has deleted the account.

        A ticket's resolution gets none, since its id passes to whoever resolves the ticket next.
        """
        if not self.covers(answer.user, answer.user_handle):
            return answer
        return deleted_answer(answer) if answer.id and not is_resolution(answer) else None

    def _rows_kept(self, users: Iterable[str]) -> list[int]:
        return [row for row, user in enumerate(users) if user not in self]

    def _own_record(self) -> "_Hashes":
        if not self._records:
            salt = secrets.token_hex(16)
            self._records[salt] = _Hashes(salt)
        return next(iter(self._records.values()))

    def _start_cache(self) -> None:
        self._covers = lru_cache(_PEOPLE_CACHED)(partial(_covered, list(self._records.values())))


class _Hashes:
    """An `Erasure`, as sets."""

    def __init__(self, salt: str) -> None:
        self.salt = salt
        self.ids: set[str] = set()
        self.aliases: set[str] = set()
        self.barred: set[str] = set()

    def update(self, erasure: Erasure) -> None:
        self.ids.update(erasure.ids)
        self.aliases.update(erasure.aliases)
        self.barred.update(erasure.barred)

    def hashed(self, text: str) -> str:
        return hashlib.sha256(f"{self.salt}:{text}".encode(errors="replace")).hexdigest()

    def knows_any(self, spellings: Iterable[str]) -> bool:
        return any(digest in self.aliases or digest in self.barred for digest in map(self.hashed, spellings))


def _covered(records: list[_Hashes], user: str, handle: str | None) -> bool:
    for record in records:
        if record.hashed(user) in record.ids:
            return True
        if record.aliases and is_typed_name(user) and record.hashed(_caseless_id(user)) in record.aliases:
            return True
        names = (name for name in (user, own_id(user), handle) if name)
        if record.barred and any(record.hashed(plainest(name)) in record.barred for name in names):
            return True
    return False


def _caseless_id(user: str) -> str:
    """Marked with a tab, which no folded handle or name has."""
    return "\t" + folded(user)
