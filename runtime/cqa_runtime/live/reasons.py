"""Says why each expert was chosen."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from cqa_runtime.posts.threads import Thread, asked_at
from cqa_runtime.routing.preference import ANSWERERS, Preference
from cqa_runtime.routing.results import Reasons, Routing, SimilarQuestion
from cqa_runtime.routing.router import Router
from cqa_runtime.routing.state.keys import as_sets
from cqa_runtime.store.history import History
from cqa_runtime.store.model import RouterModel
from cqa_runtime.store.tables import NO_TIME, TERM_BYTES, TERM_SHIFT, moments
from cqa_runtime.support.columns import ABSENT, starts_of
from cqa_runtime.text.vocabulary import UNKNOWN

_THREADS_CACHED = 1 << 16
_TITLES_AT_ONCE = 20_000


class Explainer:
    def __init__(self, router: Router) -> None:
        from cqa_runtime.live import similar

        self._router, history = router, router.model.history
        answers = history.helpful_answers()
        people, threads = history.answers.user[answers], history.answers.thread[answers]
        self._corpus = similar.Corpus(*_past_terms(router))
        # One more person, who has answered nothing, stands for any user whom the history lacks.
        self._index = similar.build_index(self._corpus, people, threads, len(history.people) + 1)
        self._most_similar = partial(similar.most_similar, self._corpus, self._index)
        self._people = history.people.rows_of(router.users) % (len(history.people) + 1)

        posted = history.answers.created[answers]
        self._last_answered = np.full(len(history.people) + 1, NO_TIME)
        np.maximum.at(
            self._last_answered, people, np.where(posted == NO_TIME, history.threads.created[threads], posted)
        )
        # The cache must not refer to self: a cycle keeps a replaced model in memory.
        self._described = lru_cache(_THREADS_CACHED)(partial(_described, history))

    def explain(self, questions: Sequence[Thread], routings: Sequence[Routing], prefer: Preference = ANSWERERS) -> None:
        """Fill in the reasons of every expert whom the model knows."""
        router, user_rows = self._router, self._router.batcher.user_rows
        known = [[expert for expert in routing.experts if expert.user in user_rows] for routing in routings]
        experts = [expert for group in known for expert in group]
        if not experts:
            return
        users = np.array([user_rows[expert.user] for expert in experts], np.int32)
        rows = np.repeat(np.arange(len(questions)), list(map(len, known)))
        people, terms = self._people[users], router.batcher.reader.terms(questions).rows
        own_threads = router.model.history.rows_of(question.id for question in questions)
        threads, similarities = self._most_similar(terms, own_threads, rows, people)

        is_found = threads != ABSENT
        cited = [
            SimilarQuestion(key, title, similarity, url)
            for (key, title, url), similarity in zip(
                map(self._described, threads[is_found].tolist()),
                similarities[is_found].astype(float).round(3).tolist(),
                strict=True,
            )
        ]
        starts = starts_of(is_found.sum(axis=1)).tolist()
        activities, last_answered = (
            self._activity(questions, rows, users, prefer).tolist(),
            moments(self._last_answered[people]),
        )
        for pair, (expert, activity, last) in enumerate(zip(experts, activities, last_answered, strict=True)):
            expert.reasons = Reasons(expert.score - activity, activity, last, cited[starts[pair] : starts[pair + 1]])

    def _activity(
        self, questions: Sequence[Thread], rows: np.ndarray, users: np.ndarray, prefer: Preference
    ) -> np.ndarray:
        """What each of these users would score for an empty question, asked when the one in their row was."""
        router = self._router
        if not router.model.manifest.shortlist:
            return router.model.users.bias[users]
        blanks = router.batcher.batch([Thread(created=asked_at(q), waited=q.waited) for q in questions])
        pairs = rows << 32 | users
        starts = starts_of(np.bincount(rows, minlength=len(questions)))
        ascending = np.sort(pairs).astype(np.int32)
        blanks.candidates = {row: ascending[starts[row] : starts[row + 1]] for row in range(len(questions))}
        best = router.rank(blanks, int(np.diff(starts).max()), prefer=prefer)
        ranked_pairs = (np.arange(len(questions))[:, None] << 32 | best.users).ravel()
        order = np.argsort(ranked_pairs)
        activity: np.ndarray = best.scores.ravel()[order[np.searchsorted(ranked_pairs[order], pairs)]]
        return activity


def _described(history: History, row: int) -> tuple[str, str | None, str | None]:
    threads = history.threads
    return threads.keys.text(row), threads.titles.text(row) or None, threads.urls.text(row) or None


def _past_terms(router: Router) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The fields of a `similar.Corpus`. Only the router keeps terms, so for other models they come from titles."""
    model, size = router.model, len(router.model.vocabulary)
    if isinstance(model, RouterModel):
        column, weights = model.history.threads.terms, model.keys.weights[:size]
        starts, terms, embedding = column.starts // TERM_BYTES, column.data.view("<i4"), model.term_vectors
    else:
        starts, terms = _title_terms(router)
        embedding, weights = np.zeros((size, 0), np.float32), np.ones(size, np.float32)
    frequencies = np.bincount(terms >> TERM_SHIFT, minlength=size)
    idf = np.log(len(starts) / (frequencies + 0.5)).astype(np.float32) * (weights > 0)
    idf[: UNKNOWN + 1] = 0
    terms, embedding = terms.view(), embedding.view()
    terms.flags.writeable = embedding.flags.writeable = False  # So that the kernels are compiled once.
    return starts, terms, idf, embedding


def _title_terms(router: Router) -> tuple[np.ndarray, np.ndarray]:
    titles = router.model.history.threads.titles
    sizes, terms = [np.zeros(0, np.int64)], [np.zeros(0, np.int32)]
    for first in range(0, len(titles), _TITLES_AT_ONCE):
        texts = titles.texts(np.arange(first, min(first + _TITLES_AT_ONCE, len(titles))))
        tokens = as_sets(router.batcher.reader.tokens([Thread(title=text) for text in texts]))
        sizes.append(np.count_nonzero(tokens > UNKNOWN, axis=1))
        terms.append(tokens[tokens > UNKNOWN] << TERM_SHIFT)
    return starts_of(np.concatenate(sizes)), np.concatenate(terms)
