"""Who may be chosen for each question, and where each method ranks the right person among them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from cqa_runtime.posts.threads import helpful_answers
from cqa_train.evaluation.metrics import mean_ranks
from cqa_train.evaluation.protocol import Case, Period

POOL_SIZES = (2, 10, 20)
FIRST_ROUND = 3  # How many people are taken to have been asked before a second round.
_QUESTIONS_AT_ONCE = 32


class Chunk(NamedTuple):
    """Some scorable questions, with people as columns."""

    cases: Sequence[Case]
    right: np.ndarray  # [question]
    eligible: np.ndarray  # [question, person]

    def ranks(self, scores: np.ndarray) -> np.ndarray:
        return mean_ranks(scores, self.right, self.eligible)


class Candidates:
    """Everyone who has answered in or before a period. Each is eligible from their first answer on."""

    def __init__(self, period: Period) -> None:
        self.columns = {user: column for column, user in enumerate(period.first_answers)}
        self._since = np.array([moment.timestamp() for moment in period.first_answers.values()])

    def chunks(self, cases: Sequence[Case]) -> Iterator[Chunk]:
        for first in range(0, len(cases), _QUESTIONS_AT_ONCE):
            some = cases[first : first + _QUESTIONS_AT_ONCE]
            eligible = self._since < np.array([[case.now.timestamp()] for case in some])
            for allowed, case in zip(eligible, some, strict=True):
                if case.thread.asker in self.columns:
                    allowed[self.columns[case.thread.asker]] = False
            yield Chunk(some, np.array([self.columns[cast(str, case.expert)] for case in some]), eligible)


class Scoreboard:
    """Each method's ranks, in the order of the questions."""

    def __init__(self) -> None:
        self.ranks: dict[str, list[float]] = defaultdict(list)

    def record(self, method: str, chunk: Chunk, scores: np.ndarray) -> None:
        self.ranks[method] += chunk.ranks(scores).tolist()


class WithSecondRound(Scoreboard):
    """Also ranks the rest for the questions at which the first three choices of `leader` were all wrong.

    The leader's scores for a question must be recorded before any other method's.
    """

    def __init__(self, leader: str) -> None:
        super().__init__()
        self.second_round: dict[str, list[float]] = defaultdict(list)
        self._leader = leader
        self._asked: dict[str, np.ndarray] = {}

    def record(self, method: str, chunk: Chunk, scores: np.ndarray) -> None:
        super().record(method, chunk, scores)
        unasked = chunk.eligible.copy()
        for case, allowed, line in zip(chunk.cases, unasked, scores, strict=True):
            if method == self._leader:
                people = np.flatnonzero(allowed)
                self._asked[case.id] = people[np.argsort(-line[people], kind="stable")[:FIRST_ROUND]]
            allowed[self._asked[case.id]] = False
        still_open = unasked[np.arange(len(unasked)), chunk.right]
        self.second_round[method] += mean_ranks(scores, chunk.right, unasked)[still_open].tolist()


class WithPools(Scoreboard):
    """Also finds Top-1 among a few candidates, which is what papers report. Every method meets the same pools."""

    def __init__(self, candidates: Candidates, seed: int) -> None:
        super().__init__()
        self._columns, self._random = candidates.columns, np.random.default_rng(seed)
        self._rivals: dict[str, dict[str, np.ndarray]] = {}
        self._wins: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def record(self, method: str, chunk: Chunk, scores: np.ndarray) -> None:
        super().record(method, chunk, scores)
        for case, right, allowed, line in zip(*chunk, scores, strict=True):
            if case.id not in self._rivals:
                self._draw(case, right, allowed)
            for pool, rivals in self._rivals[case.id].items():
                self._wins[method][pool].append(bool(line[right] > line[rivals].max()))

    def pools(self) -> dict[str, dict[str, float]]:
        return {
            method: {pool: float(np.mean(wins)) for pool, wins in pools.items()} for method, pools in self._wins.items()
        }

    def _draw(self, case: Case, right: int, allowed: np.ndarray) -> None:
        others = np.flatnonzero(allowed)
        others = others[others != right]
        drawn = self._random.choice(others, min(max(POOL_SIZES) - 1, len(others)), replace=False)
        answerers = {self._columns[cast(str, answer.user)] for answer in helpful_answers(case.thread)} - {right}
        pools = {"own_answerers": np.array([other for other in answerers if allowed[other]], np.int64)}
        pools |= {f"pool_of_{size}": drawn[: size - 1] for size in POOL_SIZES}
        self._rivals[case.id] = {pool: rivals for pool, rivals in pools.items() if len(rivals)}
        for pool, rivals in self._rivals[case.id].items():
            self._wins["chance"][pool].append(1 / (len(rivals) + 1))
