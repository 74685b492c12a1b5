"""Says who may be asked on a day, and whom the people file lists for a question."""

from collections.abc import Mapping
from datetime import date
from functools import lru_cache, partial

import numpy as np

from cqa_runtime.live.people import Person
from cqa_runtime.live.roster import Roster
from cqa_runtime.posts.threads import Thread
from cqa_runtime.routing.results import Expert
from cqa_runtime.routing.router import Router
from cqa_runtime.support.console import counted, log
from cqa_runtime.support.errors import CqaError
from cqa_runtime.text.tokeniser import question_words, tokenise

_WORDS_SEARCHED = 200
_NAMES_SHOWN = 20

Listed = dict[int, str]  # People's numbers, each with the topic that they are listed for.


class Rules:
    def __init__(self, router: Router, people: Mapping[str, Person]) -> None:
        self.roster = roster = Roster(router, people)
        self.people, self.unmatched = roster.people, roster.unmatched
        if self.unmatched:
            count, shown = counted(len(self.unmatched), "name"), ", ".join(self.unmatched[:_NAMES_SHOWN])
            log.warning("The people file has %s that the model does not know: %s", count, shown)
        self._topics = [
            (number, topic, phrase)
            for user, person in sorted(self.people.items())
            for topic in person.topics
            if (phrase := _phrase(tokenise(topic))).strip() and (number := roster.number_of(user)) is not None
        ]
        self.lists_people = bool(self._topics)
        self._identities = {number: roster.identity(roster.ids[number]) for number, _, _ in self._topics}
        # A group whose only member was erased is empty, not misspelt.
        groups = {group for person in people.values() for group in person.groups}
        # Caching a method would make a cycle, which keeps a replaced model in memory.
        self.barred = lru_cache(16)(partial(_barred, roster, groups))

    def listed(self, question: Thread, barred: np.ndarray) -> Listed:
        """Those who are listed for one of the question's topics, and may be asked it."""
        if not self._topics:
            return {}
        texts = [question_words(question, _WORDS_SEARCHED), *map(tokenise, question.tags or [])]
        text = "|".join(map(_phrase, texts))
        listed: Listed = {}
        for number, topic, phrase in self._topics:
            if phrase in text and not barred[number]:
                listed.setdefault(number, topic)
        if not listed:
            return listed
        shut_out = self.roster.anyone_in(
            filter(None, [question.asker, question.asker_handle, *(question.exclude or ())])
        )
        let_in = listed if question.candidates is None else self.roster.anyone_in(question.candidates)
        return {number: topic for number, topic in listed.items() if number in let_in and number not in shut_out}

    def with_listed(self, listed: Listed, experts: list[Expert], passed_over: float | None = None) -> list[Expert]:
        """Listed people come first, level with the model's best, even if that was a score that caps `passed_over`."""
        others = {expert.user: expert for expert in experts}
        best = max((score for score in (passed_over, *(e.score for e in experts)) if score is not None), default=0.0)
        first = []
        for number, topic in listed.items():
            user, handle, name = self._identities[number]
            confidence = others.pop(user).confidence if user in others else None
            first.append(Expert(user, best, confidence, name, topic, handle=handle))
        return [*first, *others.values()]


def _barred(roster: Roster, groups: set[str], day: date, group: str | None) -> np.ndarray:
    """A flag for each person of the roster. Callers must not change it."""
    if group is not None and group.casefold() not in groups:
        raise CqaError(f"nobody in the people file is in the group {group!r}")
    barred = np.full(len(roster), group is not None)
    for user, person in roster.people.items():
        if (number := roster.number_of(user)) is not None:
            in_group = group is None or group.casefold() in person.groups
            barred[number] = not (in_group and person.available(day))
    return barred


def _phrase(words: list[str]) -> str:
    return f" {' '.join(words)} "
