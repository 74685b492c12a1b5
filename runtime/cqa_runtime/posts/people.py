"""Turns whatever a user writes for a person into that person's id."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from cqa_runtime.support.columns import ABSENT, Blobs, Lookup, Table, hashes_of
from cqa_runtime.support.errors import CqaError

# The look-behind lets a match start only where a word does, which keeps the search linear.
EMAIL = re.compile(r"(?<![^\s@<>])([^\s@<>]+)@[^\s@<>]+\.\w+")
_IDS_LISTED = 10
# An id on Matrix has a colon of its own: @ann:example.org.
_FEDERATED_ID = re.compile(r"(?<![^:])@[^:]+:[^:.]+\.[^:]+$")
_SLACK_MENTION = re.compile(r"<@(\w+)(\|[^<>]*)?>")


class Identity(NamedTuple):
    id: str
    handle: str | None = None
    name: str | None = None


def address_id(text: str) -> str | None:
    """What stands for the e-mail address in this text, if it has one. Addresses themselves are never kept."""
    address = EMAIL.search(text) if "@" in text else None
    return hashlib.sha256(address[0].casefold().encode(errors="replace")).hexdigest()[:16] if address else None


def folded(name: str) -> str:
    """Without what people vary when they type a name: case, width, spacing, invisible marks and a leading @."""
    if not name.isascii():
        name = "".join(each for each in unicodedata.normalize("NFKC", name) if unicodedata.category(each) != "Cf")
    plain = " ".join(name.casefold().split())
    mention = _SLACK_MENTION.fullmatch(plain) if "<" in plain else None
    return mention[1] if mention else plain.removeprefix("@")


def plainest(spelling: str) -> str:
    """What the spellings of one name or address have in common, for someone whom the model does not know."""
    return address_id(spelling) or folded(spelling)


def own_id(qualified: str) -> str:
    """An id without the prefix of its site."""
    federated = _FEDERATED_ID.search(qualified) if "@" in qualified else None
    return federated[0] if federated else qualified.rpartition(":")[2]


def is_typed_name(user: str) -> bool:
    """Whether an id is a name that people type, in any case. One with digits is a program's, and its case counts."""
    return not any(map(str.isdigit, own_id(user)))


def prefix_of(qualified: str) -> str:
    return qualified.removesuffix(own_id(qualified)).removesuffix(":")


@dataclass(frozen=True)
class People(Table):
    """Everyone who has posted. The row of someone who was erased is blank."""

    ids: Blobs
    handles: Blobs
    names: Blobs
    id_hashes: np.ndarray
    # Of the folded spellings.
    own_id_hashes: np.ndarray
    handle_hashes: np.ndarray
    name_hashes: np.ndarray
    named_at: np.ndarray  # The time of the post that the handle and name were read from.

    @classmethod
    def of(cls, identities: Iterable[Identity], named_at: np.ndarray | None = None) -> Self:
        people = list(identities)
        return cls(
            ids=Blobs.of_texts(person.id for person in people),
            handles=Blobs.of_texts(person.handle for person in people),
            names=Blobs.of_texts(person.name for person in people),
            id_hashes=hashes_of(person.id for person in people),
            own_id_hashes=hashes_of(folded(own_id(person.id)) for person in people),
            handle_hashes=hashes_of(person.handle and folded(person.handle) for person in people),
            name_hashes=hashes_of(person.name and folded(person.name) for person in people),
            named_at=np.full(len(people), np.iinfo(np.int64).min) if named_at is None else named_at,
        )

    def identities(self, rows: np.ndarray) -> list[Identity]:
        columns = zip(self.ids.texts(rows), self.handles.texts(rows), self.names.texts(rows), strict=True)
        return [Identity(user, handle or None, name or None) for user, handle, name in columns]

    def rows_of(self, ids: Iterable[str | None]) -> np.ndarray:
        """The row of each exact id, or ABSENT."""
        hashes = hashes_of(ids)
        if not hashes.any():  # Spares building the lookup.
            return np.full(len(hashes), ABSENT)
        return np.where(hashes == 0, ABSENT, self._by_id.first(hashes))

    def meant_by(self, written: Sequence[str]) -> list[list[int]]:
        """For each name, the rows of everyone it may mean.

        An exact id means that person alone. Otherwise it is an id in any case and with or without its prefix, a
        handle, or an e-mail address. Only if it is none of those is it a display name.
        """
        meant = [[] if row == ABSENT else [row] for row in self.rows_of(written).tolist()]
        inexact = [place for place, rows in enumerate(meant) if not rows and folded(written[place])]
        if inexact:
            for place, rows in zip(inexact, self._loosely([written[place] for place in inexact]), strict=True):
                meant[place] = sorted(rows)
        return meant

    def matches(self, written: str) -> list[str]:
        """The id of everyone this name may mean."""
        return sorted(map(self.ids.text, self.meant_by([written])[0]))

    def one(self, written: str) -> str | None:
        """The id of the person this name means, or None if it means nobody. An ambiguous name is an error."""
        ids = self.matches(written)
        if len(ids) > 1:
            listed = ", ".join(ids[:_IDS_LISTED]) + (", …" if len(ids) > _IDS_LISTED else "")
            raise CqaError(f"{written!r} could be any of {len(ids)} people; give one of their ids: {listed}")
        return ids[0] if ids else None

    def has_twin_in_case(self, user: str) -> bool:
        """Whether someone else's id differs from this one only in case or spacing."""
        others = (other for other in map(self.ids.text, self._loosely([user])[0]) if other != user)
        return folded(user) in map(folded, others)

    def _loosely(self, written: Sequence[str]) -> list[set[int]]:
        names = list(map(folded, written))
        found: list[set[int]] = [set() for _ in names]
        own_ids = _never_zero(folded(own_id(name.strip())) for name in written)
        for place, row in zip(*self._by_own_id.every(own_ids), strict=True):
            user = self.ids.text(row)
            if names[place] == folded(own_id(user)) or f":{folded(user)}".endswith(f":{names[place]}"):
                found[place].add(int(row))
        hashes, addresses = _never_zero(names), _never_zero(map(address_id, written))
        for matches in (self._by_handle.every(hashes), self._by_own_id.every(addresses)):
            for place, row in zip(*matches, strict=True):
                found[place].add(int(row))
        is_open = [not rows for rows in found]
        for place, row in zip(*self._by_name.every(hashes), strict=True):
            if is_open[place]:
                found[place].add(int(row))
        return found

    @cached_property
    def _by_id(self) -> Lookup:
        return Lookup(self.id_hashes)

    @cached_property
    def _by_own_id(self) -> Lookup:
        return Lookup(self.own_id_hashes)

    @cached_property
    def _by_handle(self) -> Lookup:
        return Lookup(self.handle_hashes)

    @cached_property
    def _by_name(self) -> Lookup:
        return Lookup(self.name_hashes)


def _never_zero(texts: Iterable[str | None]) -> np.ndarray:
    """Hashes to search for. A column has 0 where a person has no value, which nothing may match."""
    hashes: np.ndarray = np.maximum(hashes_of(texts), 1)
    return hashes
