"""A history as arrays: one event per answer to someone else's question."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np
from scipy import sparse

from cqa_runtime.posts.dates import DAY
from cqa_runtime.posts.threads import helpful_answers
from cqa_runtime.posts.timeline import VOTES_SETTLE
from cqa_runtime.routing.state import keys
from cqa_runtime.store.history import StoredThread
from cqa_runtime.store.model import SMALLEST_NORM

# An answer also counts for the hours around it. People answer up to some hours after a question is asked.
_HOUR_SPREAD = {-2: 0.1, -1: 0.2, 0: 0.4, 1: 0.2, 2: 0.1}
_ANSWER_HOUR_SPREAD = {-3: 0.1, -2: 0.2, -1: 0.3, 0: 0.3, 1: 0.1}


class Events:
    """Times are in days. Events are sorted by user and time, and `users` by id.

    Every column may be read as of any morning: none tells of anything later than its own event, except
    `beaten`, which is a time.
    """

    def __init__(
        self, threads: Sequence[StoredThread], embedding: np.ndarray, order_as_days: np.ndarray | None = None
    ) -> None:
        self.dated = order_as_days is None
        self.settle_days = VOTES_SETTLE / DAY if self.dated else 0.0
        stated = keys.days_of(threads) if self.dated else np.full(len(threads), math.nan)
        # An undated thread in a dated history counts as the oldest.
        oldest = np.fmin.reduce(stated, initial=math.inf)
        self.asked = np.where(np.isnan(stated), oldest, stated) if order_as_days is None else order_as_days

        answers = [helpful_answers(thread) for thread in threads]
        flat = [answer for group in answers for answer in group]
        self.users, user = _number([cast(str, answer.user) for answer in flat])
        thread = np.repeat(np.arange(len(threads)), list(map(len, answers)))
        seconds = np.array([a.created.timestamp() if a.created and self.dated else math.nan for a in flat])
        time = np.fmax(seconds / keys.SECONDS_PER_DAY, self.asked[thread])
        order = np.lexsort((thread, time, user))
        self.user, self.thread, self.time = user[order], thread[order], time[order]
        self.votes = np.array([answer.votes or 0 for answer in flat], np.float32)[order]
        self.accepted = np.array([bool(answer.accepted) for answer in flat], bool)[order]
        self.beaten = _first_better(thread, time)[order] + self.settle_days

        self.askers, self.asker = _number([thread.asker or None for thread in threads])
        rows = {name: row for row, name in enumerate(self.users)}
        self.asker_user = np.array([*(rows.get(name, -1) for name in self.askers), -1])
        self.terms = term_matrix([thread.terms for thread in threads], len(embedding))
        self.context = keys.context_of(stated, [keys.style_of(t.title) for t in threads], self._experience())
        self.keys = self._key_matrix(keys.hours_of(seconds[order] / keys.SECONDS_PER_DAY))
        self.encodings = encode_terms(self.terms, embedding)

    def _experience(self) -> np.ndarray:
        mornings = np.floor(self.asked)
        asked = _count_before(self.asker, self.asked, self.asker, mornings)
        answered = _count_before(self.user, self.time, self.asker_user[self.asker], mornings)
        return np.where(self.asker < 0, keys.NO_KEY, keys.experience_of(asked, answered))

    def _key_matrix(self, answer_hours: np.ndarray) -> sparse.csr_array:
        """[event, key] how much each answer counts towards each key."""
        context = self.context[self.thread]
        blocks = [
            self.terms[self.thread],
            _one_hot(context[:, 0], 24, _HOUR_SPREAD),
            _one_hot(answer_hours, 24, _ANSWER_HOUR_SPREAD),
        ]
        for column, (channel, size) in enumerate(keys.CONTEXT_SIZES.items()):
            if channel not in (keys.HOUR, keys.ANSWER_HOUR):
                blocks.append(_one_hot(context[:, column] - keys.CONTEXT_STARTS[channel], size))
        return sparse.hstack([*blocks, _one_hot(self.asker[self.thread], len(self.askers))], format="csr")


def encode_terms(terms: sparse.csr_array, embedding: np.ndarray) -> np.ndarray:
    encodings: np.ndarray = terms @ embedding
    encodings /= np.sqrt(np.einsum("ij,ij->i", encodings, encodings)).clip(SMALLEST_NORM)[:, None]
    return encodings


def term_matrix(rows: Sequence[bytes], size: int) -> sparse.csr_array:
    """[thread, term] ones, from the sets of terms that a history keeps."""
    columns = np.frombuffer(bytearray().join(rows), "<i4")
    starts = np.cumsum([0, *map(len, rows)]) // 4
    matrix = sparse.csr_array((np.ones(len(columns), np.float32), columns, starts), (len(rows), size))
    matrix.sum_duplicates()
    matrix.data[:] = 1
    return matrix


def _number(names: Sequence[str | None]) -> tuple[list[str], np.ndarray]:
    distinct = sorted({name for name in names if name is not None})
    rows: dict[str | None, int] = {None: -1} | {name: row for row, name in enumerate(distinct)}
    return distinct, np.fromiter(map(rows.__getitem__, names), np.int64, len(names))


def _first_better(thread: np.ndarray, time: np.ndarray) -> np.ndarray:
    """For answers listed best first within each thread, when the first better one was posted."""
    first = np.full(len(time), math.inf)
    later = np.flatnonzero(thread[1:] == thread[:-1]) + 1
    place = later - np.searchsorted(thread, thread[later])
    order = np.argsort(place, kind="stable")
    for step in np.split(later[order], np.flatnonzero(np.diff(place[order])) + 1):
        first[step] = np.minimum(first[step - 1], time[step - 1])
    return first


def _count_before(owners: np.ndarray, times: np.ndarray, who: np.ndarray, mornings: np.ndarray) -> np.ndarray:
    span = 1 << 24  # More days than any date is from 1970.
    posts = np.sort(owners * span + np.floor(times))
    return np.searchsorted(posts, who * span + mornings) - np.searchsorted(posts, who * span - span // 2)


def _one_hot(values: np.ndarray, size: int, spread: dict[int, float] | None = None) -> sparse.csr_array:
    spread, known = spread or {0: 1.0}, values >= 0
    columns = (values[known, None] + list(spread)) % max(size, 1)
    weights = np.tile(np.array(list(spread.values()), np.float32), len(columns))
    starts = np.concatenate([[0], np.cumsum(known)]) * len(spread)
    return sparse.csr_array((weights, columns.ravel().astype(np.int32), starts), (len(values), size))
