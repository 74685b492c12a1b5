"""Routing with rules, caps and reasons. The command line, Python and HTTP all come through here."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, date, datetime
from functools import cached_property
from itertools import chain, islice

import numpy as np
from msgspec import structs

from cqa_runtime.formats.records import Question, number_questions
from cqa_runtime.live.caps import Caps
from cqa_runtime.live.ledger import Ledger
from cqa_runtime.live.people import Person, read_people
from cqa_runtime.live.policy import Policy
from cqa_runtime.live.reasons import Explainer
from cqa_runtime.live.rules import Rules
from cqa_runtime.posts.threads import Thread, thread_key
from cqa_runtime.routing.preference import ANSWERERS
from cqa_runtime.routing.results import Routing
from cqa_runtime.routing.router import Numbered, Router
from cqa_runtime.store.history import History
from cqa_runtime.store.model import RouterModel
from cqa_runtime.support.columns import ABSENT
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import PathLike
from cqa_runtime.support.pipeline import growing_batches

Routed = Iterator[tuple[list[Numbered], list[Routing]]]

MOST_CAPPED_QUESTIONS = 100_000
_LOOKED_UP_AT_ONCE = 256


class Dispatcher:
    """A router with a people file, and a ledger in which daily and weekly caps are counted.

    It raises if a name in the people file could mean several people, or if erased people cannot be cleared from the
    ledger. With `strict=False` it does neither: the limits of such a name bind everyone it may mean, the errors are
    in `rules.roster.ambiguous`, and the caller runs `clear_ledger`. `ledger_wait` is how many seconds it waits
    for another process that holds the ledger.
    """

    def __init__(
        self,
        router: Router,
        people: PathLike | Mapping[str, Person] | None = None,
        ledger: PathLike = "ledger.sqlite",
        *,
        strict: bool = True,
        ledger_wait: float = 600,
    ) -> None:
        self.router, self.ledger = router, Ledger(ledger, ledger_wait)
        self.rules = Rules(router, people if isinstance(people, Mapping) else read_people(people) if people else {})
        self._caps = Caps(router, self.rules, self.ledger)
        if strict:
            self.clear_ledger()
            if self.rules.roster.ambiguous:
                raise self.rules.roster.ambiguous[0]

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.router)

    def route(self, question: Question, policy: Policy | None = None) -> Routing:
        """The people to ask about one question: a title, or a dict shaped like a line of a questions file."""
        return next(self.route_many([question], policy))

    def route_many(self, questions: Iterable[Question], policy: Policy | None = None) -> Iterator[Routing]:
        """A result per question, in order. Caps are shared out over all of the questions."""
        for _, routings in self.stream(number_questions(questions), policy or Policy()):
            yield from routings

    def stream(self, questions: Iterable[Numbered], policy: Policy, in_turn: bool = False) -> Routed:
        """Batches of numbered questions, each with its results.

        Under caps the whole input is one batch, unless `in_turn` serves each question as if it had come alone.
        """
        if policy.min_confidence is not None:
            self._check_confidence(policy)
        day = policy.day or datetime.now(UTC).date()
        if self.skips_answered(policy):
            groups = growing_batches(questions, _LOOKED_UP_AT_ONCE, _LOOKED_UP_AT_ONCE)
            questions = chain.from_iterable(map(self._without_answerers, groups))
        if self.is_capped(policy):
            routed = self._capped(questions, policy, day, in_turn)
        else:
            routed = self._uncapped(questions, policy, day)
        for batch, routings in routed:
            if policy.explain:
                self.explainer.explain([question for _, question in batch], routings, policy.prefer)
            yield batch, routings

    def only_bars(self, policy: Policy) -> np.ndarray | None:
        """The users to leave out, if the results are then just the router's. None if anything else shapes them."""
        if self.is_capped(policy) or self.skips_answered(policy) or self.rules.lists_people:
            return None
        if policy.explain or policy.min_confidence is not None:
            return None
        return self.rules.barred(policy.day or datetime.now(UTC).date(), policy.group)[: len(self.router.users)]

    def is_capped(self, policy: Policy) -> bool:
        return self._caps.apply_to(policy)

    def skips_answered(self, policy: Policy) -> bool:
        return self.is_capped(policy) if policy.skip_answered is None else policy.skip_answered

    def clear_ledger(self) -> None:
        """Remove the people who were erased from the model."""
        if self.router.model.manifest.erased:
            self.ledger.erase(self.rules.roster.is_erased)

    def _check_confidence(self, policy: Policy) -> None:
        model = self.router.model
        if not isinstance(model, RouterModel):
            raise CqaError(f"{model.manifest.method} models give no confidence; use --method router")
        if policy.prefer != ANSWERERS and not model.shares:
            raise CqaError("this model gives no confidence when experts are preferred; train it again")

    def _without_answerers(self, batch: Sequence[Numbered]) -> list[Numbered]:
        """Each question excludes those who have answered it, by its own `answers` or by the model's history."""
        answerers = _stored_answerers(self.router.model.history, [question for _, question in batch])
        named = [
            (place, name)
            for place, (_, question) in enumerate(batch)
            for answer in question.answers
            for name in (answer.user, answer.user_handle)
            if name and not answer.deleted
        ]
        for (place, _), ids in zip(named, self.rules.roster.ids_meant([name for _, name in named]), strict=True):
            answerers[place] += ids
        changed = list(batch)
        for place, users in answerers.items():
            number, question = batch[place]
            changed[place] = number, structs.replace(question, exclude=[*(question.exclude or ()), *users])
        return changed

    def _uncapped(self, questions: Iterable[Numbered], policy: Policy, day: date) -> Routed:
        barred, least = self.rules.barred(day, policy.group), policy.min_confidence
        for batch, routings in self.router.stream(
            questions, policy.top_k, barred[: len(self.router.users)], policy.prefer
        ):
            if self.rules.people or least is not None:
                for (_, question), routing in zip(batch, routings, strict=True):
                    if least is not None:
                        sure = (expert for expert in routing.experts if (expert.confidence or 0) >= least)
                        routing.experts = [] if routing.no_record else list(sure)
                    if listed := self.rules.listed(question, barred):
                        routing.experts = self.rules.with_listed(listed, routing.experts)[: policy.top_k]
            yield batch, routings

    def _capped(self, questions: Iterable[Numbered], policy: Policy, day: date, in_turn: bool) -> Routed:
        batch = list(islice(questions, MOST_CAPPED_QUESTIONS + 1))
        if len(batch) > MOST_CAPPED_QUESTIONS:
            raise CqaError(f"caps share out one batch of at most {MOST_CAPPED_QUESTIONS:,} questions; split the input")
        if batch:
            yield batch, self._caps.route(batch, policy, day, in_turn)


def _stored_answerers(history: History, questions: Sequence[Thread]) -> defaultdict[int, list[str]]:
    """By the place of each question that the history has answers to."""
    answerers = defaultdict[int, list[str]](list)
    rows = history.rows_of(map(thread_key, questions))
    if len(stored := np.flatnonzero(rows != ABSENT)):
        places, answers = history.answers_to(rows[stored])
        live = ~history.answers.deleted[answers]
        users = history.user_ids(history.answers.user[answers[live]])
        for place, user in zip(stored[places[live]].tolist(), users, strict=True):
            if user:
                answerers[place].append(user)
    return answerers
