"""Matches the people file to one model, and numbers everyone who could be asked."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from cqa_runtime.live.people import Person
from cqa_runtime.posts.people import Identity, People, own_id, plainest
from cqa_runtime.routing.router import Router
from cqa_runtime.store.erasure import Forgotten
from cqa_runtime.support.columns import ABSENT
from cqa_runtime.support.errors import CqaError


class Roster:
    """The model's users keep their rows as numbers. Those whom only the people file offers come after them."""

    def __init__(self, router: Router, written: Mapping[str, Person]) -> None:
        self._users, self._names, self._known = router.users, router.names, router.model.history.people
        self._forgotten = Forgotten(router.model.manifest)
        self.people: dict[str, Person] = {}  # By id.
        self.ambiguous: list[CqaError] = []  # The limits of such a name bind everyone it may mean.
        strangers: dict[str, str] = {}  # For those whom the history lacks, the first spelling serves as their id.
        for (spelling, person), ids in zip(written.items(), self._known_as(list(written)), strict=True):
            if not ids and person.other_spellings:
                ids = next(filter(None, self._known_as(person.other_spellings)), [])
            if len(ids) > 1:
                self._note_ambiguity(spelling)
                person = replace(person, name=None, groups=set(), topics=[])
            elif not ids and not self._forgotten.was_called(spelling):
                ids = [strangers.setdefault(plainest(spelling), spelling)]
            for user in ids:
                self.people[user] = _strictest(self.people[user], person) if user in self.people else person
        self.unmatched = [user for user in strangers.values() if not self.people[user].topics]
        self._strangers = People.of(Identity(user, name=self.people[user].name) for user in strangers.values())
        added = [user for user, person in self.people.items() if person.topics and user not in self._names.rows]
        self.ids = router.users + added if added else router.users
        self._added = {user: number for number, user in enumerate(added, len(router.users))}
        # People's own caps, by their numbers.
        self.batch_caps = self._by_number({user: person.cap for user, person in self.people.items()})
        self.daily_caps = self._by_number({user: person.daily_cap for user, person in self.people.items()})
        self.weekly_caps = self._by_number({user: person.weekly_cap for user, person in self.people.items()})

    def __len__(self) -> int:
        return len(self.ids)

    def number_of(self, user: str) -> int | None:
        """For an exact id."""
        return self._names.rows.get(user, self._added.get(user))

    def ids_meant(self, spellings: Sequence[str]) -> list[list[str]]:
        """For each spelling, the ids of everyone it may mean."""
        meant = self._known_as(spellings)
        # A stranger may be written without the prefix that their id will have.
        for shortened in (str, own_id) if len(self._strangers) else ():
            places = [place for place, ids in enumerate(meant) if not ids]
            found = self._strangers.meant_by([shortened(spellings[place]) for place in places])
            for place, rows in zip(places, found, strict=True):
                meant[place] = list(map(self._strangers.ids.text, rows))
        return meant

    def numbers_meant(self, spellings: Iterable[str]) -> dict[str, list[int]]:
        distinct = list(set(spellings))
        return {
            spelling: [number for number in map(self.number_of, ids) if number is not None]
            for spelling, ids in zip(distinct, self.ids_meant(distinct), strict=True)
        }

    def anyone_in(self, spellings: Iterable[str]) -> set[int]:
        return {number for numbers in self.numbers_meant(spellings).values() for number in numbers}

    def identity(self, user: str) -> Identity:
        """With the name that the people file gives, if it gives one."""
        known = self._names.identity(user)
        return known._replace(name=self.people[user].name or known.name)

    def is_erased(self, spelling: str) -> bool:
        return self._forgotten.was_called(spelling) and not self._known_as([spelling])[0]

    def _known_as(self, spellings: Sequence[str]) -> list[list[str]]:
        """Looks in the model alone."""
        meanings = self._names.meanings(spellings)

        def ids(spelling: str) -> list[str]:
            meaning = meanings[spelling]
            if meaning.is_ambiguous:
                return self._known.matches(spelling)
            if meaning.users:
                return [self._users[row] for row in meaning.users]
            return [] if meaning.person == ABSENT else [self._known.ids.text(meaning.person)]

        return list(map(ids, spellings))

    def _by_number(self, caps: dict[str, int | None]) -> dict[int, int]:
        numbered = ((self.number_of(user), cap) for user, cap in caps.items())
        return {number: cap for number, cap in numbered if number is not None and cap is not None}

    def _note_ambiguity(self, spelling: str) -> None:
        try:
            self._known.one(spelling)
        except CqaError as error:
            self.ambiguous.append(CqaError(f"in the people file, {error}"))


def _strictest(first: Person, second: Person) -> Person:
    """Two entries for one person. Every opt-out and absence holds, and the lower of two caps."""

    def lower(*caps: int | None) -> int | None:
        return min((cap for cap in caps if cap is not None), default=None)

    return replace(
        first,
        name=first.name or second.name,
        opt_out=first.opt_out or second.opt_out,
        absences=first.absences + second.absences,
        groups=first.groups | second.groups,
        topics=first.topics + second.topics,
        cap=lower(first.cap, second.cap),
        daily_cap=lower(first.daily_cap, second.daily_cap),
        weekly_cap=lower(first.weekly_cap, second.weekly_cap),
    )
