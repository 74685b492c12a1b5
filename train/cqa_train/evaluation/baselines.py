"""The four baselines: two that count answers, and two that credit the answerers of similar questions."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby, product
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cqa_runtime.posts.threads import Thread, helpful_answers
from cqa_runtime.routing.state.keys import SECONDS_PER_DAY, days_of, tag_terms
from cqa_runtime.text.tokeniser import question_words
from cqa_train.evaluation.protocol import Period, TestDay

_WORDS = 200
_COMMONEST_SHARE = 0.2
_K1, _B = 1.2, 0.75
_ACTIVITY_HALF_LIFE = 7
_IS_HAN = re.compile("[\u3400-\u9fff]").match


class Setting(NamedTuple):
    similar: int = 0  # How many similar questions are credited. None are for the counting baselines.
    power: int = 1
    half_life: float = np.inf
    activity_power: float = 0.0


_SIMILAR = list(product((50, 1000), (1, 3)))
GRID = {
    "most-answers": [Setting()],
    "most-answers-lately": [Setting(half_life=days) for days in (7, 30, 90)],
    "bm25": [Setting(*similar) for similar in _SIMILAR],
    "bm25-recent": [Setting(*s, days, power) for s, days, power in product(_SIMILAR, (30, 90, 365), (0.01, 0.25, 0.5))],
}


def search_terms(thread: Thread) -> Counter[str]:
    """Words, Chinese characters and their bigrams, and tags."""
    terms = tag_terms(thread.tags)
    for is_han, group in groupby(question_words(thread, _WORDS), lambda word: bool(_IS_HAN(word))):
        words = list(group)
        run = "".join(words)
        terms += [*run, *map(str.__add__, run, run[1:])] if is_han else words
    return Counter(terms)


class Baselines:
    """The vocabulary and its IDF come from before the period; the questions searched grow day by day."""

    def __init__(self, period: Period, users: Mapping[str, int]) -> None:
        threads = list(period.threads.values())
        self._asked, self._users = days_of(threads), len(users)
        answers = [(row, a) for row, thread in enumerate(threads) for a in helpful_answers(thread)]
        self._thread = np.array([row for row, _ in answers], np.int64)
        self._user = np.array([users[answer.user or ""] for _, answer in answers], np.int64)
        seconds = np.array([answer.created.timestamp() if answer.created else np.nan for _, answer in answers])
        self._time = np.nan_to_num(np.fmax(seconds / SECONDS_PER_DAY, self._asked[self._thread]))
        # By thread and time, so that sums do not depend on the order of votes.
        order = np.lexsort((self._user, self._time, self._thread))
        self._thread, self._user, self._time = self._thread[order], self._user[order], self._time[order]

        past = int(np.sum(~(self._asked >= period.start.timestamp() / SECONDS_PER_DAY)))
        frequency = Counter(term for thread in threads[:past] for term in search_terms(thread))
        kept = [term for term, count in frequency.items() if count < _COMMONEST_SHARE * past]
        self._columns = {term: column for column, term in enumerate(kept)}
        counts, found_in = self._counts(threads), np.array([frequency[term] for term in kept])
        lengths = counts.sum(axis=1)
        damping = _K1 * (1 - _B + _B * lengths / max(lengths[:past].mean(), 1e-9))
        idf = np.log1p((past - found_in + 0.5) / (found_in + 0.5))
        counts.data *= idf[counts.indices] * (_K1 + 1) / (counts.data + np.repeat(damping, np.diff(counts.indptr)))
        self._index = counts.T.tocsr()

    def scores(self, day: TestDay, questions: Sequence[Thread], settings: Sequence[Setting]) -> Iterator[np.ndarray]:
        """[question, user] for each setting."""
        now = day.morning.timestamp() / SECONDS_PER_DAY
        known = self._time < now
        threads, users, ages = self._thread[known], self._user[known], now - self._time[known]

        @cache
        def answered(half_life: float) -> sparse.csr_array:
            weights = np.exp2(-np.minimum(ages / half_life, 900))
            return sparse.csr_array((weights, (threads, users)), (len(self._asked), self._users))

        @cache
        def similarity() -> np.ndarray:
            return (self._counts(questions).sign() @ self._index).toarray() * (
                np.bincount(threads, minlength=len(self._asked)) > 0
            )

        @cache
        def nearest(count: int) -> sparse.csr_array:
            scores = similarity()
            least = np.partition(scores, -count, axis=1)[:, -count, None] if count < scores.shape[1] else 0
            return sparse.csr_array(scores * (scores >= least))

        credit, credited = np.zeros(0), None
        for setting in settings:
            if not setting.similar:
                yield np.broadcast_to(answered(setting.half_life).sum(axis=0), (len(questions), self._users))
                continue
            if credited != setting[:3]:
                credit, credited = (
                    (nearest(setting.similar).power(setting.power) @ answered(setting.half_life)).toarray(),
                    setting[:3],
                )
            if setting.activity_power:
                activity = answered(_ACTIVITY_HALF_LIFE).sum(axis=0) ** setting.activity_power
                yield (credit / credit.max(axis=1, keepdims=True).clip(1e-300) + 0.001) * activity
            else:
                yield credit

    def _counts(self, threads: Sequence[Thread]) -> sparse.csr_array:
        columns, counts, starts = [], [], [0]
        for thread in threads:
            for term, count in search_terms(thread).items():
                if term in self._columns:
                    columns.append(self._columns[term])
                    counts.append(count)
            starts.append(len(columns))
        arrays = np.array(counts, np.float32), np.array(columns, np.int32), starts
        return sparse.csr_array(arrays, (len(threads), len(self._columns)))
