"""Top-1 among a few candidates, which is what papers report."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from cqa_runtime.posts.threads import Thread, helpful_answers

_SIZES = (2, 10, 20)


class Pools:
    """Every method meets the same pools."""

    def __init__(self, users: Mapping[str, int], seed: int) -> None:
        self._users, self._random = users, np.random.default_rng(seed)
        self._rivals: list[dict[str, np.ndarray]] = []
        self._results: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def draw(self, threads: Sequence[Thread], right: np.ndarray, eligible: np.ndarray) -> None:
        self._rivals = []
        for thread, user, allowed in zip(threads, right, eligible, strict=True):
            others = np.flatnonzero(allowed)
            others = others[others != user]
            drawn = self._random.choice(others, min(max(_SIZES) - 1, len(others)), replace=False)
            answerers = {self._users[answer.user or ""] for answer in helpful_answers(thread)} - {user}
            pools = {"own_answerers": np.array([other for other in answerers if allowed[other]], np.int64)}
            pools |= {f"pool_of_{size}": drawn[: size - 1] for size in _SIZES}
            self._rivals.append({name: rivals for name, rivals in pools.items() if len(rivals)})
            for name, rivals in self._rivals[-1].items():
                self._results["chance"][name].append(1 / (len(rivals) + 1))

    def add(self, method: str, scores: np.ndarray, right: np.ndarray) -> None:
        for row, user, pools in zip(scores, right, self._rivals, strict=True):
            for name, rivals in pools.items():
                self._results[method][name].append(bool(row[user] > row[rivals].max()))

    def report(self) -> dict[str, dict[str, float]]:
        return {
            method: {name: float(np.mean(v)) for name, v in pools.items()} for method, pools in self._results.items()
        }
