"""Says why each expert was chosen."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from cqa_runtime.posts.threads import Thread, asked_at
from cqa_runtime.routing.results import Reasons, Routing, SimilarQuestion
from cqa_runtime.routing.router import Router
from cqa_runtime.routing.state.keys import as_sets
from cqa_runtime.store.model import RouterModel
from cqa_runtime.store.tables import NO_TIME, moments
from cqa_runtime.support.columns import Lookup
from cqa_runtime.text.vocabulary import UNKNOWN

_SIMILAR = 3
_PEOPLE_CACHED = 2048


class _Past(NamedTuple):
    last_answered: datetime | None
    threads: list[Any]
    encodings: np.ndarray
    terms: Any


class Explainer:
    def __init__(self, router: Router) -> None:
        self._router, model = router, router.model
        terms = len(model.vocabulary)
        weights = (
            model.keys.weights[:terms] if isinstance(model, RouterModel) else (np.arange(terms) > UNKNOWN).astype("f4")
        )
        self._describe = describe = partial(_describe, router, weights)
        history = model.history
        helpful = history.helpful_answers()
        by_user = Lookup(history.answers.user[helpful])

        def past(user: str) -> _Past:
            rows = helpful[by_user.every(history.people.rows_of([user]))[1]]
            threads = history.answers.thread[rows]
            times = np.where(
                history.answers.created[rows] == NO_TIME,
                history.threads.created[threads],
                history.answers.created[rows],
            )
            kept = [t for t in history.records(np.unique(threads)) if t.title or t.body_terms]
            last = moments(np.array([times.max(initial=NO_TIME)]))[0]
            if not kept:
                return _Past(last, [], np.zeros(0), None)
            tokens = router.batcher.tokens(kept)
            return _Past(last, kept, *describe(tokens))

        self._past = lru_cache(_PEOPLE_CACHED)(past)

    def explain(self, questions: Sequence[Thread], routings: Sequence[Routing]) -> None:
        """Fill in the reasons of every expert whom the model knows."""
        encodings, terms = self._describe(self._router.batcher.tokens(questions))
        chosen_for: dict[str, list[tuple[int, Reasons]]] = defaultdict(list)
        for row, (routing, activity) in enumerate(zip(routings, self._activity(questions, routings), strict=True)):
            for expert in routing.experts:
                if (usual := activity.get(expert.user)) is not None:
                    expert.reasons = Reasons(expert.score - usual, usual, self._past(expert.user).last_answered, [])
                    chosen_for[expert.user].append((row, expert.reasons))
        for user, entries in chosen_for.items():
            if self._past(user).threads:
                rows = [row for row, _ in entries]
                self._add_similar(user, encodings[rows], terms[rows], [reasons for _, reasons in entries])

    def _add_similar(self, user: str, encodings: np.ndarray, terms: Any, reasons: list[Reasons]) -> None:
        """Similarity is the mean of two cosines: of the encodings, and of the terms themselves."""
        _, past, past_encodings, past_terms = self._past(user)
        similarity = (encodings @ past_encodings.T + (past_terms @ terms.T).toarray().T) / 2
        for _ in range(_SIMILAR):
            best = np.arange(len(reasons)), similarity.argmax(axis=1)
            for entry, place, value in zip(reasons, best[1].tolist(), similarity[best].tolist(), strict=True):
                if value > 0:
                    thread = past[place]
                    entry.similar.append(SimilarQuestion(thread.id or "", thread.title, round(value, 3), thread.url))
            similarity[best] = 0

    def _activity(self, questions: Sequence[Thread], routings: Sequence[Routing]) -> list[dict[str, float]]:
        """What each expert would score for an empty question asked at the same time."""
        router = self._router
        named = [[e.user for e in routing.experts if e.user in router.batcher.user_rows] for routing in routings]
        if not router.model.manifest.shortlist:
            bias, rows = router.model.users.bias, router.batcher.user_rows
            return [{user: float(bias[rows[user]]) for user in users} for users in named]
        blanks = [Thread(created=asked_at(q), candidates=users) for q, users in zip(questions, named, strict=True)]
        best = router.rank(router.batcher.batch(blanks), max(1, *map(len, named)))
        return [
            {router.users[row]: score for row, score in zip(rows_, scores, strict=True) if row >= 0}
            for rows_, scores in zip(best.users.tolist(), best.scores.tolist(), strict=True)
        ]


def _describe(router: Router, term_weights: np.ndarray, tokens: np.ndarray) -> tuple[np.ndarray, Any]:
    """Encodings, and sparse unit rows of term weights."""
    from scipy import sparse

    distinct = as_sets(tokens)
    weights = term_weights[distinct]
    weights /= np.linalg.norm(weights, axis=1, keepdims=True).clip(1e-9)
    used = weights > 0
    starts = np.concatenate([[0], used.sum(axis=1).cumsum()])
    terms = sparse.csr_array((weights[used], distinct[used], starts), (len(tokens), len(term_weights)))
    return router.backend.encode(tokens), terms
