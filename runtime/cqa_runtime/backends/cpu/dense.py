"""Exact top-k by scoring everyone, which beats the scan when k is a large share of all users."""

import numpy as np

from cqa_runtime.backends.base import NOBODY, Adjustments, TopK
from cqa_runtime.backends.cpu.best import pack, unpack_score, unpack_user
from cqa_runtime.backends.cpu.simd import kernel
from cqa_runtime.backends.cpu.tiles import dot

_PAIRS_PER_BLOCK = 1 << 17


def dense_top_k(
    vectors: np.ndarray,
    scale: np.ndarray,
    bias: np.ndarray,
    encodings: np.ndarray,
    adjustments: Adjustments,
    barred: np.ndarray,
    k: int,
) -> TopK:
    """Scores are the scan's, to the last bit. NumPy does the sorting, which it has vector code for."""
    best = TopK(np.empty((len(encodings), k), np.int32), np.empty((len(encodings), k), np.float32))
    bias = np.where(barred, np.float32(-np.inf), bias)
    step = max(_PAIRS_PER_BLOCK // len(bias), 1)
    for first in range(0, len(encodings), step):
        block = slice(first, first + step)
        pairs = _score_everyone(vectors, scale, bias, encodings[block], *adjustments.between(first, first + step))
        if 2 * k < len(bias):
            pairs = np.partition(pairs, -k)[:, -k:].copy()
        pairs.sort()
        _unpack_falling(pairs, best.users[block], best.scores[block])
    return best


@kernel
def _score_everyone(
    vectors: np.ndarray,
    scale: np.ndarray,
    bias: np.ndarray,
    encodings: np.ndarray,
    starts: np.ndarray,
    adjusted: np.ndarray,
    adjustments: np.ndarray,
) -> np.ndarray:
    pairs = np.empty((len(encodings), len(vectors)), np.int64)
    for user in range(len(vectors)):
        for row in range(len(encodings)):
            pairs[row, user] = pack(scale[user] * dot(encodings, row, vectors, user) + bias[user], user)
    for row in range(len(encodings)):
        for entry in range(starts[row], starts[row + 1]):
            user = adjusted[entry]
            pairs[row, user] = pack(unpack_score(pairs[row, user]) + adjustments[entry], user)
    return pairs


@kernel
def _unpack_falling(rising_pairs: np.ndarray, users: np.ndarray, scores: np.ndarray) -> None:
    questions, k = users.shape
    for row in range(questions):
        for place in range(k):
            pair = rising_pairs[row, -1 - place]
            scores[row, place] = unpack_score(pair)
            users[row, place] = unpack_user(pair) if scores[row, place] > -np.inf else NOBODY
