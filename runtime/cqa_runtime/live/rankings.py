"""Ranks one batch of questions again and again, as deep as sharing them under caps needs."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from cqa_runtime.backends.base import NOBODY, TopK
from cqa_runtime.live.assignment import Offers, is_among
from cqa_runtime.live.policy import Policy
from cqa_runtime.live.rules import Listed, Rules
from cqa_runtime.routing.batches import Batch
from cqa_runtime.routing.results import SCORE_DECIMALS, Routing
from cqa_runtime.routing.router import Numbered, Router
from cqa_runtime.support.pipeline import in_background

_CHUNK = 1024
# Listed people score this much above the model's best, so that they win a tie with them.
_LISTED_LEAD = 1e-5


class Rankings:
    """`barred` flags the people of the roster whom the rules leave out."""

    def __init__(
        self, router: Router, rules: Rules, questions: Sequence[Numbered], barred: np.ndarray, policy: Policy
    ) -> None:
        self._router, self._rules, self._barred, self._policy = router, rules, barred, policy
        self._numbered, self._questions = questions, [question for _, question in questions]
        self._chunks: dict[int, Batch] = {}
        listed = (rules.listed(question, barred) for question in self._questions)
        self._listed: dict[int, Listed] = {row: people for row, people in enumerate(listed) if people}
        self._own_scores: dict[tuple[int, int], float] = {}  # What the model gave a listed person for a question.

    def offer(self, rows: np.ndarray, depth: int, full: np.ndarray) -> Offers:
        """See `assignment.Offer`."""
        barred = self._barred | full

        def ranked(part: np.ndarray) -> Offers:
            return self._ranked(part, self._batch(part), depth, barred)

        offers = Offers.joined(in_background(ranked, _by_chunk(rows), self._router.backend.concurrency))
        if not self._listed:
            return offers
        pairs = [(row, person) for row in rows.tolist() for person in self._listed.get(row, ()) if not full[person]]
        return self._with_listed(offers, pairs, offers)

    def among(self, people: Sequence[set[int] | None]) -> Offers:
        """Offers of just these people for each question, as far as they may be asked it."""
        allowed = {row: sorted(numbers) for row, numbers in enumerate(people) if numbers}
        depth, users = max(map(len, allowed.values())), len(self._router.users)
        firsts, parts = [], []
        for rows in _by_chunk(np.array(list(allowed))):
            batch = self._batch(rows)
            # Confidence, and the score of listed people, come from a ranking of everyone.
            firsts.append(self._ranked(rows, batch, 1, self._barred))
            candidates = {}
            for place, row in enumerate(rows.tolist()):
                known = np.array([person for person in allowed[row] if person < users], np.int32)
                candidates[place] = np.intersect1d(known, batch.candidates.get(place, known))
            parts.append(self._ranked(rows, replace(batch, candidates=candidates), depth, self._barred))
        pairs = [(row, person) for row in allowed for person in self._listed.get(row, ()) if person in allowed[row]]
        return self._with_listed(Offers.joined(parts), pairs, Offers.joined(firsts))

    def routings(self, picks: Offers) -> list[Routing]:
        """The result of every question, in order."""
        picks = picks.only(np.lexsort((picks.people, -picks.scores, picks.questions)))
        listed, leads, picks = self._set_listed_apart(picks) if self._listed else ({}, {}, picks)
        places = picks.places()
        shape = len(self._questions), int(places.max(initial=0)) + 1
        best = TopK(np.full(shape, NOBODY, np.int32), np.full(shape, -np.inf, np.float32))
        best.users[picks.questions, places], best.scores[picks.questions, places] = picks.people, picks.scores
        routings: list[Routing] = []
        for start, end in pairwise([*range(0, len(self._questions), _CHUNK), len(self._questions)]):
            part = TopK(best.users[start:end], best.scores[start:end])
            batch = self._batch(np.arange(start, end))
            routings += self._router.routings(self._numbered[start:end], batch, part, self._policy.prefer)
        for row, people in listed.items():
            routings[row].experts = self._rules.with_listed(people, routings[row].experts, leads[row])
        return routings

    def _batch(self, rows: np.ndarray) -> Batch:
        """For ascending rows of one chunk, which is tokenised only once."""
        chunk = int(rows[0]) // _CHUNK
        if chunk not in self._chunks:
            self._chunks[chunk] = self._router.batcher.batch(self._questions[chunk * _CHUNK : (chunk + 1) * _CHUNK])
        batch = self._chunks[chunk]
        return batch if len(rows) == len(batch.tokens) else batch.take(rows % _CHUNK)

    def _ranked(self, rows: np.ndarray, batch: Batch, depth: int, barred: np.ndarray) -> Offers:
        router, policy = self._router, self._policy
        best = router.rank(batch, depth, barred[: len(router.users)], policy.prefer)
        found = best.users != NOBODY
        if policy.min_confidence is not None:
            confidence = router.confidence(best.scores, batch, policy.prefer)
            assert confidence is not None
            found &= (confidence >= policy.min_confidence) & ~batch.no_record[:, None]
        return Offers(np.repeat(rows, found.sum(axis=1)), best.users[found], best.scores[found])

    def _with_listed(self, offers: Offers, pairs: list[tuple[int, int]], rivals: Offers) -> Offers:
        """Puts each (question, person) pair first, just above that question's best of the `rivals`."""
        questions, people = np.array(pairs, np.int64).reshape(-1, 2).T
        best_scores, firsts = np.zeros(len(self._questions)), rivals.only(rivals.places() == 0)
        best_scores[firsts.questions] = firsts.scores
        listed = Offers(questions, people, best_scores[questions] + _LISTED_LEAD)
        is_listed = is_among(offers, listed)
        for row, person, score in zip(*(column.tolist() for column in offers.only(is_listed)), strict=True):
            self._own_scores[row, person] = score
        return Offers.joined([listed, offers.only(~is_listed)])

    def _set_listed_apart(self, picks: Offers) -> tuple[dict[int, Listed], dict[int, float], Offers]:
        """The listed people among the picks, the score they show, and the picks as the model scored them."""
        listed: dict[int, Listed] = {}
        leads: dict[int, float] = {}
        scores = picks.scores.copy()
        for place, (row, person) in enumerate(zip(picks.questions.tolist(), picks.people.tolist(), strict=True)):
            if topic := self._listed.get(row, {}).get(person):
                listed.setdefault(row, {})[person] = topic
                leads.setdefault(row, round(float(scores[place]) - _LISTED_LEAD, SCORE_DECIMALS))
                scores[place] = self._own_scores.get((row, person), np.nan)
        return listed, leads, picks._replace(scores=scores).only(~np.isnan(scores))


def _by_chunk(rows: np.ndarray) -> list[np.ndarray]:
    return [rows] if rows[-1] < _CHUNK else np.split(rows, np.flatnonzero(np.diff(rows // _CHUNK)) + 1)
