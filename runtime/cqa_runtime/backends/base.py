"""What every back end does.

score = scale[user] * (encode(question) . users[user]) + bias[user] + adjustment(question, user)
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

NOBODY = -1

Encoder = Callable[[np.ndarray], np.ndarray]  # As `Backend.encode`.


class Adjustments(NamedTuple):
    """Sparse rows: question i adds values[starts[i]:starts[i + 1]] to those users, which ascend within a row.

    Minus infinity excludes a user.
    """

    starts: np.ndarray  # int64
    users: np.ndarray  # int32
    values: np.ndarray  # float32

    @classmethod
    def of(cls, codes: np.ndarray, values: np.ndarray, questions: int) -> "Adjustments":
        """From entries coded as question << 32 | user, in any order. Of two for one cell, the first counts."""
        if len(codes) > 1:
            codes, kept = np.unique(codes, return_index=True)
            values = values[kept]
        return cls(np.searchsorted(codes >> 32, np.arange(questions + 1)), codes.astype(np.int32), values)

    @classmethod
    def none(cls, questions: int) -> "Adjustments":
        return cls(np.zeros(questions + 1, np.int64), np.zeros(0, np.int32), np.zeros(0, np.float32))

    @property
    def rows(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def between(self, first: int, last: int) -> "Adjustments":
        starts = self.starts[first : last + 1]
        entries = slice(starts[0], starts[-1])
        return Adjustments(starts - starts[0], self.users[entries], self.values[entries])

    def only(self, kept: np.ndarray) -> "Adjustments":
        """The entries whose flag is set."""
        if kept.all():
            return self
        return Adjustments(np.append(0, kept.cumsum())[self.starts], self.users[kept], self.values[kept])

    def of_rows(self, rows: np.ndarray) -> "Adjustments":
        """For these questions, which ascend."""
        starts, users, values = self.only(np.isin(self.rows, rows))
        return Adjustments(np.append(starts[rows], len(users)), users, values)


class TopK(NamedTuple):
    """[question, k] arrays, best first and ties by lower row. Spare places hold NOBODY and minus infinity."""

    users: np.ndarray  # int32
    scores: np.ndarray  # float32

    def by_user(self, users: int) -> np.ndarray:
        """[question, user] scores, with minus infinity for those not listed."""
        scores = np.full((len(self.users), users + 1), -np.inf, np.float32)
        np.put_along_axis(scores, self.users, self.scores, axis=1)
        return scores[:, :users]

    @classmethod
    def joined(cls, blocks: Iterable["TopK"]) -> "TopK":
        return cls(*map(np.concatenate, zip(*blocks, strict=True)))


class Backend(ABC):
    """Built as `Backend(model, threads)`, which raises CqaError if it cannot run. Calls are thread-safe."""

    name: str
    device = "cpu"
    precision = "float32"
    compiled = True  # Whether a second stage should be, too.
    concurrency = 1  # How many batches are worth running at once.

    @abstractmethod
    def encode(self, tokens: np.ndarray) -> np.ndarray:
        """int32 [question, position], padded with zeros, to float32 rows of length 1 (or 0, if empty)."""

    @abstractmethod
    def search(self, encodings: np.ndarray, adjustments: Adjustments, barred: np.ndarray, k: int) -> TopK:
        """The best k users (1 <= k <= all) of each question, never one whose flag in `barred` is set."""

    def top_k(self, tokens: np.ndarray, adjustments: Adjustments, barred: np.ndarray, k: int) -> TopK:
        """Encode and search. A device keeps the encodings to itself."""
        return self.search(self.encode(tokens), adjustments, barred, k)


def best_of(scores: np.ndarray, k: int) -> TopK:
    """The top k columns of each row of a dense block of scores."""
    kth = np.partition(scores, -k, axis=1)[:, -k]
    users = np.empty((len(scores), k), np.int32)
    for row, (line, threshold) in enumerate(zip(scores, kth, strict=True)):
        reached = np.flatnonzero(line >= threshold)
        users[row] = reached[np.argsort(-line[reached], kind="stable")[:k]]
    best = np.take_along_axis(scores, users, axis=1)
    return TopK(np.where(best > -np.inf, users, np.int32(NOBODY)), best)
