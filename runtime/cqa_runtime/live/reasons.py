"""Says why each expert was chosen."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache

import numpy as np

from cqa_runtime.history import StoredThread
from cqa_runtime.results import Reasons, Routing, SimilarQuestion
from cqa_runtime.router import Router
from cqa_runtime.threads import Thread, asked_at, helpful_answers

_SIMILAR = 3
_PEOPLE_CACHED = 2048


class Explainer:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._answered: dict[str | None, list[StoredThread]] = defaultdict(list)
        self._last: dict[str | None, datetime] = {}
        for thread in router.model.history.threads.values():
            answers = helpful_answers(thread)
            # A question whose asker was erased has no text left to show.
            if thread.title is not None or thread.body_terms:
                for user in {answer.user for answer in answers}:
                    self._answered[user].append(thread)
            for answer in answers:
                if moment := answer.created or thread.created:
                    self._last[answer.user] = max(moment, self._last.get(answer.user, moment))
        self._encodings = lru_cache(_PEOPLE_CACHED)(self._encode_past)

    def explain(self, questions: Sequence[Thread], routings: Sequence[Routing]) -> None:
        """Fill in the reasons of every expert whom the model knows."""
        router = self._router
        encodings = router.backend.encode(router.batcher.tokens(questions))
        for encoding, routing, activity in zip(encodings, routings, self._activity(questions, routings), strict=True):
            for expert in routing.experts:
                if expert.user not in activity:
                    continue
                past, similar = self._answered.get(expert.user), []
                if past:
                    similarity = self._encodings(expert.user) @ encoding
                    for row in np.argsort(-similarity)[:_SIMILAR].tolist():
                        if (value := round(float(similarity[row]), 3)) > 0:
                            similar.append(SimilarQuestion(past[row].id or "", past[row].title, value))
                usual = activity[expert.user]
                expert.reasons = Reasons(expert.score - usual, usual, self._last.get(expert.user), similar)

    def _activity(self, questions: Sequence[Thread], routings: Sequence[Routing]) -> list[dict[str, float]]:
        """What each expert would score for an empty question asked at the same time."""
        router = self._router
        named = [[e.user for e in routing.experts if e.user in router.batcher.user_rows] for routing in routings]
        if not router.model.manifest.shortlist:
            bias, rows = router.model.array("bias"), router.batcher.user_rows
            return [{user: float(bias[rows[user]]) for user in users} for users in named]
        blanks = [Thread(created=asked_at(q), candidates=users) for q, users in zip(questions, named, strict=True)]
        best = router.rank(router.batcher.batch(blanks), max(1, *map(len, named)))
        return [
            {router.users[row]: score for row, score in zip(rows_, scores, strict=True) if row >= 0}
            for rows_, scores in zip(best.users.tolist(), best.scores.tolist(), strict=True)
        ]

    def _encode_past(self, user: str) -> np.ndarray:
        return self._router.backend.encode(self._router.batcher.stored_tokens(self._answered[user]))
