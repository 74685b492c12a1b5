"""The simple methods that a router must beat. Two count answers, and the rest credit those of similar questions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from cqa_runtime.posts.dates import DAY
from cqa_runtime.posts.threads import helpful_answers
from cqa_runtime.support.console import progress
from cqa_train.evaluation.protocol import Case, Period, Split, answered, posted
from cqa_train.evaluation.scoreboard import Candidates, Scoreboard
from cqa_train.evaluation.searches import KeywordSearch, Search, VectorSearch

KEYWORDS, SENTENCES = "keywords", "sentences"
_BUSIEST = 3
_BUSY_HALF_LIFE = 30
_ACTIVITY_HALF_LIFE = 7
_MOST_HALVINGS = 900  # So that no weight fades to zero.
_LEAST_CREDIT = 0.001  # Lets activity order those who answered nothing similar.
_PASSED_BY = (1.0, 0.5, 0.25, 2.0)


class Setting(NamedTuple):
    search: str | None = None  # The counting baselines have none.
    similar: int = 0  # How many similar questions are credited.
    power: int = 1
    half_life: float = np.inf
    activity_power: float = 0.0
    passed_by: float = 1.0  # A factor for those who have answered elsewhere since the question was asked.

    def chosen(self) -> dict[str, float]:
        """The numbers that apply."""
        defaults = self._field_defaults
        return {name: value for name, value in self._asdict().items() if name != "search" and value != defaults[name]}


def _recent(search: str, powers: Iterable[int]) -> list[Setting]:
    choices = product(_SIMILAR, powers, (30, 90, 365), (0.01, 0.25, 0.5))
    return [Setting(search, similar, power, half_life, activity) for similar, power, half_life, activity in choices]


_SIMILAR = (50, 1000)
GRID = {
    "most-answers": [Setting()],
    "most-answers-lately": [Setting(half_life=days) for days in (7, 30, 90)],
    "bm25": [Setting(KEYWORDS, similar, power) for similar, power in product(_SIMILAR, (1, 3))],
    "bm25-recent": _recent(KEYWORDS, (1, 3)),
    "sentences-recent": _recent(SENTENCES, (3, 8)),  # Cosines lie closer together than BM25's scores.
}


class _Matches(NamedTuple):
    """One entry for each known answer to a thread that resembles a question."""

    question: np.ndarray
    user: np.ndarray
    similarity: np.ndarray
    age: np.ndarray  # Seconds.


class Baselines:
    """Each question is scored with the answers posted before its own `now`. Times are in seconds."""

    def __init__(self, period: Period, searches: Mapping[str, Search]) -> None:
        self.candidates = Candidates(period)
        self._rows = {key: row for row, key in enumerate(period.threads)}
        # In time order, so that what is known at any moment is a prefix, and sums do not depend on votes.
        answers = sorted(
            (answered(answer, thread).timestamp(), row, self.candidates.columns[cast(str, answer.user)])
            for row, thread in enumerate(period.threads.values())
            for answer in helpful_answers(thread)
        )
        self._time, rows, users = np.array(answers).reshape(-1, 3).T.copy()
        self._user = users.astype(np.int64)

        # Only answered threads are searched, in the order of their first answers.
        distinct, first_answers, of_answer = np.unique(rows.astype(np.int64), return_index=True, return_inverse=True)
        order = np.argsort(first_answers)
        self._searchable_from = self._time[first_answers[order]]
        cells = of_answer, np.arange(len(answers))
        self._answers_of = sparse.csr_array((np.ones(len(answers), bool), cells), (len(order), len(answers)))[order]
        past = len(period.threads) - len(period.questions())
        self._similarity = {name: search.among(distinct[order], past) for name, search in searches.items()}

    def tune(self, cases: Sequence[Case]) -> dict[str, Setting]:
        """Each baseline's setting with the best MRR on these questions."""
        factors = _PASSED_BY if any(case.question.waited for case in cases) else _PASSED_BY[:1]
        grids = {
            name: [setting._replace(passed_by=factor) for setting in grid for factor in factors]
            for name, grid in GRID.items()
            if grid[0].search in (None, *self._similarity)
        }
        totals = {setting: 0.0 for grid in grids.values() for setting in grid}
        for chunk in progress(list(self.candidates.chunks(cases)), "Tuning the simple methods"):
            for setting, scores in zip(totals, self.scores(chunk.cases, list(totals)), strict=True):
                totals[setting] += np.sum(1 / chunk.ranks(scores))
        return {name: max(grid, key=totals.__getitem__) for name, grid in grids.items()}

    def record(self, cases: Sequence[Case], chosen: Mapping[str, Setting], board: Scoreboard) -> None:
        for chunk in progress(list(self.candidates.chunks(cases)), "Scoring the simple methods"):
            for name, scores in zip(chosen, self.scores(chunk.cases, chosen.values()), strict=True):
                board.record(name, chunk, scores)

    def scores(self, cases: Sequence[Case], settings: Iterable[Setting]) -> Iterator[np.ndarray]:
        """[question, person] for each setting. Settings that are alike should be adjacent, to share their work."""
        nows = np.array([case.now.timestamp() for case in cases])
        rows = np.array([self._rows[case.id] for case in cases])
        similarity = cache(lambda search: self._similarity[search](rows))
        matches = cache(lambda search, count: self._matches(similarity(search), nows, count))
        activity = cache(lambda half_life: self._activity(nows, half_life))
        recency = cache(lambda power: activity(_ACTIVITY_HALF_LIFE) ** power)
        passed_by = cache(lambda factor: np.where(self._active_since_asked(cases), factor, 1))

        @lru_cache(1)
        def credit(search: str, count: int, power: int, half_life: float, relative: bool) -> np.ndarray:
            found = matches(search, count)
            weights = found.similarity**power * _faded(found.age, half_life)
            shape = len(cases), len(self.candidates.columns)
            totals = sparse.coo_array((weights, (found.question, found.user)), shape).toarray()
            if relative:
                totals /= totals.max(axis=1, keepdims=True).clip(1e-300)
                totals += _LEAST_CREDIT
            return totals

        for setting in settings:
            if setting.search is None:
                scores = activity(setting.half_life)
            else:
                relative = bool(setting.activity_power)
                scores = credit(setting.search, setting.similar, setting.power, setting.half_life, relative)
            if setting.activity_power:
                scores = scores * recency(setting.activity_power)
            yield scores if setting.passed_by == 1 else scores * passed_by(setting.passed_by)

    def is_among_busiest(self, cases: Sequence[Case]) -> np.ndarray:
        """Whether each question's best answerer was one of the three with the most answers lately."""

        @lru_cache(1)
        def busiest(now: float) -> np.ndarray:
            return np.argsort(-self._faded_counts(now, _BUSY_HALF_LIFE), kind="stable")[:_BUSIEST]

        columns = self.candidates.columns
        return np.array([columns[cast(str, case.expert)] in busiest(case.now.timestamp()) for case in cases])

    def _activity(self, nows: np.ndarray, half_life: float) -> np.ndarray:
        distinct, places = np.unique(nows, return_inverse=True)
        return np.stack([self._faded_counts(now, half_life) for now in distinct])[places]

    def _active_since_asked(self, cases: Sequence[Case]) -> np.ndarray:
        active = np.zeros((len(cases), len(self.candidates.columns)), bool)
        for line, case in zip(active, cases, strict=True):
            since, until = np.searchsorted(self._time, [posted(case.question).timestamp(), case.now.timestamp()])
            line[self._user[since:until]] = True
        return active

    def _faded_counts(self, now: float, half_life: float) -> np.ndarray:
        known = np.searchsorted(self._time, now)
        weights = _faded(now - self._time[:known], half_life)
        return np.bincount(self._user[:known], weights, len(self.candidates.columns))

    def _matches(self, similarity: np.ndarray, nows: np.ndarray, count: int) -> _Matches:
        """For each question's `count` most similar answered threads, and any that tie with the last of them."""
        nearest = []
        for line, searchable in zip(similarity, np.searchsorted(self._searchable_from, nows), strict=True):
            alike = np.flatnonzero(line[:searchable] > 0)
            if len(alike) > count:
                values = line[alike]
                alike = alike[values >= np.partition(values, -count)[-count]]
            nearest.append(alike)
        questions = np.repeat(np.arange(len(nearest)), list(map(len, nearest)))
        threads = np.concatenate(nearest)
        pairs, answers = self._answers_of[threads].tocoo().coords
        known = self._time[answers] < nows[questions[pairs]]
        questions, threads, answers = questions[pairs[known]], threads[pairs[known]], answers[known]
        ages = nows[questions] - self._time[answers]
        return _Matches(questions, self._user[answers], similarity[questions, threads].astype(float), ages)


def baselines_for(split: Split, vectors: np.ndarray | None) -> tuple[Baselines, Baselines]:
    """Those for dev and for test. With no sentence vectors for the threads, there is no search by meaning."""
    searches: dict[str, Search] = {KEYWORDS: KeywordSearch(split.test.threads.values())}
    if vectors is not None:
        searches[SENTENCES] = VectorSearch(vectors)
    return Baselines(split.dev, searches), Baselines(split.test, searches)


def _faded(ages: np.ndarray, half_life: float) -> np.ndarray:
    return np.exp2(-np.minimum(ages / (half_life * DAY.total_seconds()), _MOST_HALVINGS))
