"""The people file, as a bot that runs for months must read it."""

import hashlib
from collections import defaultdict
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
                names = [name for spelling, person in written.items() for name in (spelling, *person.other_spellings)]
                self._log.note_meanings((_digest(name), own_id(user)) for name in names for user in known.matches(name))

    def entries_by_member(self, written: dict[str, Person]) -> dict[str, list[Person]]:
        """By the site's own id, the entries under any name that has ever meant that person."""
        meanings, entries = self._log.meanings(), defaultdict(list)
        for spelling, person in written.items():
            for name in (spelling, *person.other_spellings):
                for member_id in meanings.get(_digest(name), ()):
                    entries[member_id].append(person)
        return dict(entries)


def _digest(name: str) -> str:
    """The log does not hold the name itself, which may be an e-mail address."""
    return hashlib.sha256(folded(name).encode(errors="replace")).hexdigest()[:16]
