"""Applies a people file to one model."""

from collections.abc import Mapping
from datetime import date
from functools import lru_cache, partial

import numpy as np

from cqa_runtime.live.people import Person
from cqa_runtime.posts.threads import Thread
from cqa_runtime.routing.results import Expert
from cqa_runtime.routing.router import Router
from cqa_runtime.store.erasure import Forgotten
from cqa_runtime.support.console import log
from cqa_runtime.support.errors import CqaError
from cqa_runtime.text.tokeniser import question_words, tokenise

_WORDS_SEARCHED = 200
_IDS_NAMED = 20


class Rules:
    def __init__(self, router: Router, people: Mapping[str, Person]) -> None:
        self._router = router
        forgotten = Forgotten(router.model.manifest)
        self.people = {user: person for user, person in people.items() if user not in forgotten}
        self.unmatched = [u for u, p in self.people.items() if u not in router.batcher.user_rows and not p.topics]
        if self.unmatched:
            named = ", ".join(self.unmatched[:_IDS_NAMED])
            log.warning("%d id(s) in the people file match nobody in the model: %s", len(self.unmatched), named)
        self._topics = [
            (user, topic, phrase)
            for user, person in sorted(self.people.items())
            for topic in person.topics
            if (phrase := _phrase(tokenise(topic))).strip()
        ]
        # Caching a method would make a cycle, which keeps a replaced model in memory.
        self.barred = lru_cache(16)(partial(_barred, router, self.people))

    def with_listed(self, question: Thread, experts: list[Expert], day: date, group: str | None) -> list[Expert]:
        """People listed for one of the question's topics come first, level with the model's best."""
        if not self._topics:
            return experts
        texts = [question_words(question, _WORDS_SEARCHED), *map(tokenise, question.tags or [])]
        text, known = "|".join(map(_phrase, texts)), {expert.user: expert for expert in experts}
        listed: dict[str, Expert] = {}
        for user, topic, phrase in self._topics:
            shut_out = user == question.asker or user in (question.exclude or ())
            shut_out = shut_out or (question.candidates is not None and user not in question.candidates)
            if phrase in text and not shut_out and _may_be_asked(self.people[user], day, group):
                name = self.people[user].name or self._router.names.get(user)
                confidence = known[user].confidence if user in known else None
                listed.setdefault(user, Expert(user, experts[0].score if experts else 0.0, confidence, name, topic))
        return [*listed.values(), *(expert for expert in experts if expert.user not in listed)]


def _barred(router: Router, people: Mapping[str, Person], day: date, group: str | None) -> np.ndarray:
    """A flag per user of the model. Callers must not change it."""
    if group is not None and not any(group.casefold() in person.groups for person in people.values()):
        raise CqaError(f"nobody in the people file is in the group {group!r}")
    barred = np.full(len(router.users), group is not None)
    for user, person in people.items():
        if (row := router.batcher.user_rows.get(user)) is not None:
            barred[row] = not _may_be_asked(person, day, group)
    return barred


def _phrase(words: list[str]) -> str:
    return f" {' '.join(words)} "


def _may_be_asked(person: Person, day: date, group: str | None) -> bool:
    return person.available(day) and (group is None or group.casefold() in person.groups)
