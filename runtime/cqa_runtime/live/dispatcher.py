"""Routing with rules, caps and reasons. The command line, Python and HTTP all come through here."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property

from msgspec import structs

from cqa_runtime.formats.records import Question, number_questions
from cqa_runtime.live.assignment import Room, assign
from cqa_runtime.live.ledger import Ledger
from cqa_runtime.live.people import Person, read_people
from cqa_runtime.live.reasons import Explainer
from cqa_runtime.live.rules import Rules
from cqa_runtime.posts.threads import Thread, thread_key
from cqa_runtime.routing.results import Expert, Routing
from cqa_runtime.routing.router import Numbered, Router
from cqa_runtime.store.erasure import Forgotten
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import PathLike

Routed = Iterator[tuple[list[Numbered], list[Routing]]]

MOST_CAPPED_QUESTIONS = 100_000


@dataclass(frozen=True)
class Policy:
    top_k: int = 10
    group: str | None = None  # Ask only this group of the people file.
    cap: int | None = None  # Most questions per person in this batch.
    daily_cap: int | None = None
    preview: bool = False  # Use no daily quota.
    skip_answered: bool | None = None  # Leave out those who have answered already. By default, when there are caps.
    explain: bool = False
    min_confidence: float | None = None
    day: date | None = None  # For absences and daily caps. By default, today in UTC.
    weekly_cap: int | None = None  # Most questions per person in any seven days running.


class Dispatcher:
    def __init__(
        self, router: Router, people: PathLike | Mapping[str, Person] | None = None, ledger: PathLike = "ledger.sqlite"
    ) -> None:
        self.router, self.ledger = router, Ledger(ledger)
        self.rules = Rules(router, people if isinstance(people, Mapping) else read_people(people) if people else {})
        self._personal_caps = any(person.cap is not None for person in self.rules.people.values())
        self._personal_daily_caps = any((p.daily_cap, p.weekly_cap) != (None, None) for p in self.rules.people.values())
        if forgotten := Forgotten(router.model.manifest):
            self.ledger.erase(forgotten)

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.router)

    def route(self, question: Question, policy: Policy | None = None) -> Routing:
        return next(self.route_many([question], policy))

    def route_many(self, questions: Iterable[Question], policy: Policy | None = None) -> Iterator[Routing]:
        for _, routings in self.stream(number_questions(questions), policy or Policy()):
            yield from routings

    def is_capped(self, policy: Policy) -> bool:
        return policy.cap is not None or self._personal_caps or self._is_daily(policy)

    def skips_answered(self, policy: Policy) -> bool:
        return self.is_capped(policy) if policy.skip_answered is None else policy.skip_answered

    def stream(self, questions: Iterable[Numbered], policy: Policy) -> Routed:
        """Batches of numbered questions, each with its results. Under caps, the whole input is one batch."""
        if policy.min_confidence is not None and "calibration.npy" not in self.router.model:
            raise CqaError(f"{self.router.model.manifest.method} models give no confidence; use --method router")
        day = policy.day or datetime.now(UTC).date()
        if self.skips_answered(policy):
            questions = ((number, self._without_answerers(question)) for number, question in questions)
        if self.is_capped(policy):
            routed = self._capped(questions, policy, day)
        else:
            routed = self._ranked(questions, policy.top_k, policy, day, set())
        for batch, routings in routed:
            if policy.explain:
                self.explainer.explain([question for _, question in batch], routings)
            yield batch, routings

    def _is_daily(self, policy: Policy) -> bool:
        return policy.daily_cap is not None or policy.weekly_cap is not None or self._personal_daily_caps

    def _without_answerers(self, question: Thread) -> Thread:
        stored = self.router.model.history.threads.get(thread_key(question))
        answers = [*question.answers, *(stored.answers if stored else ())]
        users = [answer.user for answer in answers if answer.user and not answer.deleted]
        return structs.replace(question, exclude=[*(question.exclude or ()), *users]) if users else question

    def _ranked(self, questions: Iterable[Numbered], k: int, policy: Policy, day: date, full: set[str]) -> Routed:
        """`full` are the people who have no room left."""
        barred, least = self.rules.barred(day, policy.group), policy.min_confidence
        if full:
            barred, rows = barred.copy(), self.router.batcher.user_rows
            barred[[rows[user] for user in full if user in rows]] = True
        for batch, routings in self.router.stream(questions, k, barred):
            if self.rules.people or least is not None:
                for (_, question), routing in zip(batch, routings, strict=True):
                    if least is not None:
                        sure = (expert for expert in routing.experts if (expert.confidence or 0) >= least)
                        routing.experts = [] if routing.no_record else list(sure)
                    experts = self.rules.with_listed(question, routing.experts, day, policy.group)
                    routing.experts = [expert for expert in experts if expert.user not in full][:k]
            yield batch, routings

    def _capped(self, questions: Iterable[Numbered], policy: Policy, day: date) -> Routed:
        batch: list[Numbered] = []
        for question in questions:
            batch.append(question)
            if len(batch) > MOST_CAPPED_QUESTIONS:
                raise CqaError(
                    f"caps share out one batch of at most {MOST_CAPPED_QUESTIONS:,} questions; split the input"
                )
        keys = [_ask_key(question) for _, question in batch]
        distinct = dict(zip(reversed(keys), reversed(batch), strict=True))
        with self.ledger.held(day) if self._is_daily(policy) else nullcontext() as entries:
            # A retry gets the people it was given before, as far as they may still be asked.
            asked = {key: users for key in distinct if entries and (users := entries.asked_about(key))}
            retries = [
                (distinct[key][0], structs.replace(distinct[key][1], candidates=users)) for key, users in asked.items()
            ]
            repeated = [r for _, routings in self._ranked(retries, policy.top_k, policy, day, set()) for r in routings]
            fresh = [key for key in reversed(distinct) if key not in asked]
            used = (entries.used(), entries.used_in_week()) if entries else (Counter(), Counter())
            shared = self._share([distinct[key] for key in fresh], policy, day, used)
            results = dict(zip([*asked, *fresh], [*repeated, *shared], strict=True))
            if entries and not policy.preview:
                entries.record((key, expert.user) for key in fresh for expert in results[key].experts)
        if batch:
            yield (
                batch,
                [structs.replace(results[key], id=q.id or str(n)) for key, (n, q) in zip(keys, batch, strict=True)],
            )

    def _share(self, batch: list[Numbered], policy: Policy, day: date, used: tuple[Counter[str], ...]) -> list[Routing]:
        room = self._room(policy, used)
        results: dict[int, Routing] = {}

        def offer(rows: list[int], depth: int, picks: list[list[Expert]]) -> list[list[Expert]]:
            taken = Counter(expert.user for experts in picks for expert in experts)
            suspects = self.router.users if room("") == 0 else []
            full = {user for user in (*suspects, *used[1], *self.rules.people, *taken) if room(user) == taken[user]}
            questions = [_excluding(batch[row], picks[row]) for row in rows]
            routings = [r for _, part in self._ranked(questions, depth, policy, day, full) for r in part]
            results.update(zip(rows, routings, strict=True))
            return [routing.experts for routing in routings]

        picks = assign(len(batch), policy.top_k, offer, room)
        return [structs.replace(results[row], experts=experts) for row, experts in enumerate(picks)]

    def _room(self, policy: Policy, used: tuple[Counter[str], ...]) -> Room:
        anyone = Person()

        def room(user: str) -> int | None:
            person = self.rules.people.get(user, anyone)
            cap = policy.cap if person.cap is None else person.cap
            daily = policy.daily_cap if person.daily_cap is None else person.daily_cap
            weekly = policy.weekly_cap if person.weekly_cap is None else person.weekly_cap
            limits = zip((cap, daily, weekly), (0, *(counts[user] for counts in used)), strict=True)
            return min((max(limit - spent, 0) for limit, spent in limits if limit is not None), default=None)

        return room


def _ask_key(question: Thread) -> str:
    """With no id, two questions are the same only if all of their text is."""
    return thread_key(
        question if question.id else structs.replace(question, title=f"{question.title}\n{question.body}")
    )


def _excluding(numbered: Numbered, picked: list[Expert]) -> Numbered:
    number, question = numbered
    users = [*(question.exclude or ()), *(expert.user for expert in picked)]
    return (number, structs.replace(question, exclude=users)) if picked else numbered
