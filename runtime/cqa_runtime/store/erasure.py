"""Removes people from a model, and remembers only a salted hash of each, so that they stay removed."""

import hashlib
import secrets
from collections.abc import Iterable
from functools import cache
from typing import TypeVar

from msgspec import structs

from cqa_runtime.posts.threads import Thread
from cqa_runtime.store.history import History, StoredThread
from cqa_runtime.store.model import Manifest, Model, array_parts

T = TypeVar("T", bound=Thread)

# The arrays that have one row per entry of user_ids.json, in models whose state is not rebuilt from the history.
_PER_USER = ("users", "scale", "bias", "people", "contexts")


class Forgotten:
    """`user in forgotten` hashes the id and looks it up."""

    def __init__(self, manifest: Manifest | None) -> None:
        self.salt = manifest.salt if manifest else ""
        self.hashes = set(manifest.forgotten if manifest else ())
        self._hash = cache(lambda user: hashlib.sha256(f"{self.salt}:{user}".encode()).hexdigest())

    def __bool__(self) -> bool:
        return bool(self.hashes)

    def __contains__(self, user: object) -> bool:
        return user is not None and bool(self.hashes) and self._hash(user) in self.hashes

    def add(self, users: Iterable[str]) -> None:
        for user in users:
            self.salt = self.salt or secrets.token_hex(16)
            self.hashes.add(self._hash(user))

    def scrub(self, thread: T) -> T:
        """Without their answers. Their question loses its asker and text, and keeps other people's answers."""
        if any(answer.user in self for answer in thread.answers):
            thread = structs.replace(thread, answers=[a for a in thread.answers if a.user not in self])
        if thread.asker not in self:
            return thread
        return type(thread)(id=thread.id, created=thread.created, deleted=thread.deleted, answers=thread.answers)

    def erase_from(self, model: Model) -> Model:
        if not self:
            return model
        threads: list[StoredThread] = list(map(self.scrub, model.history.threads.values()))
        model = model.with_history(History(threads)).changed(salt=self.salt, forgotten=sorted(self.hashes))
        if "user_ids.json" not in model:
            return model
        users = model["user_ids.json"]
        kept = [row for row, user in enumerate(users) if user not in self]
        arrays = {name: model.array(name)[kept] for name in _PER_USER if f"{name}.npy" in model}
        return model.changed(array_parts(arrays) | {"user_ids.json": [users[row] for row in kept]})
