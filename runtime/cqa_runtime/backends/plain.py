"""The formula in plain NumPy, with nothing to load or compile: the quickest way to score a few questions."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cqa_runtime.backends.base import Adjustments, Backend, TopK, best_of
from cqa_runtime.store.model import SMALLEST_NORM, ExpertModel

_SCORES_PER_BLOCK = 1 << 24


class PlainBackend(Backend):
    name = "numpy"
    compiled = False

    def __init__(self, model: ExpertModel, threads: int) -> None:
        self._manifest, self._weights = model.manifest, model.encoder
        self._users, self._scale, self._bias = model.users.vectors, model.users.scale, model.users.bias

    def encode(self, tokens: np.ndarray) -> np.ndarray:
        is_bag = self._manifest.encoder == "bag"
        vectors = np.stack(
            [self._weights["embedding"][row].sum(axis=0) if is_bag else self._cnn(row) for row in tokens]
        )
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(SMALLEST_NORM)

    def top_k(self, tokens: np.ndarray, adjustments: Adjustments, barred: np.ndarray, k: int) -> TopK:
        encodings = self.encode(tokens)
        bias = np.where(barred, np.float32(-np.inf), self._bias)
        step = max(1, _SCORES_PER_BLOCK // len(bias))
        blocks = []
        for first in range(0, len(tokens), step):
            scores = self._scale * (encodings[first : first + step] @ self._users.T) + bias
            block = adjustments.between(first, first + step)
            scores[block.rows, block.users] += block.values
            blocks.append(best_of(scores, k))
        return TopK.joined(blocks)

    def _cnn(self, tokens: np.ndarray) -> np.ndarray:
        weights, regions, words = self._weights, self._manifest.settings["regions"], tokens[tokens > 0]
        vectors = weights["embedding.weight"][np.pad(words, (0, max(max(regions) - len(words), 0)))]
        pooled = [
            np.tensordot(
                sliding_window_view(vectors, region, 0), weights[f"filters.{index}.weight"], ((1, 2), (1, 2))
            ).max(0)
            + weights[f"filters.{index}.bias"]
            for index, region in enumerate(regions)
        ]
        return weights["dense.weight"] @ np.concatenate(pooled).clip(0) + weights["dense.bias"]
