"""The people file, as a bot that runs for months must read it."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from cqa_runtime.bot.log import Log
from cqa_runtime.live.people import Person, read_people
from cqa_runtime.posts.people import folded, own_id
from cqa_runtime.store import folder
from cqa_runtime.support.errors import CqaError


class PeopleFile:
    """It may appear at any time, and its limits keep binding someone who has changed their handle."""

    def __init__(self, path: Path, log: Log) -> None:
        self._path, self._log = path, log
        self._is_expected = path.exists()

    def read(self) -> dict[str, Person]:
        """Once there has been a file, its absence is an error rather than the end of every opt-out."""
        self._is_expected |= self._path.exists()
        return read_people(self._path) if self._is_expected else {}

    def note_who_is_meant(self, model: Path) -> None:
        """Call this before the model changes, as it keeps only each person's latest handle."""
        with suppress(CqaError, OSError):  # A bad file stops all asking, but must not keep deletions from the model.
            if written := self.read():
                known = folder.load(model).history.people
                names = [name for name, _ in _under_each_name(written)]
                self._log.note_meanings((_digest(name), own_id(user)) for name in names for user in known.matches(name))


class Entries:
    """Finds the people file's entries under names that the model does not have: earlier handles and newer ones."""

    def __init__(self, written: dict[str, Person], log: Log) -> None:
        self._by_name: dict[str, list[Person]] = defaultdict(list)
        self._by_member: dict[str, list[Person]] = defaultdict(list)
        meanings = log.meanings()
        for name, person in _under_each_name(written):
            self._by_name[folded(name)].append(person)
            for member_id in meanings.get(_digest(name), ()):
                self._by_member[member_id].append(person)

    def of(self, member_id: str, names: Iterable[str]) -> list[Person]:
        named = (person for name in names for person in self._by_name.get(folded(name), ()))
        return [*self._by_member.get(member_id, ()), *named]


def _under_each_name(written: dict[str, Person]) -> list[tuple[str, Person]]:
    return [(name, person) for spelling, person in written.items() for name in (spelling, *person.other_spellings)]


def _digest(name: str) -> str:
    """The log does not hold the name itself, which may be an e-mail address."""
    return hashlib.sha256(folded(name).encode(errors="replace")).hexdigest()[:16]
