"""The formula in plain NumPy, with nothing to load or compile: the quickest way to score a few questions."""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cqa_runtime.backends.base import Adjustments, Backend, Encoder, TopK, best_of
from cqa_runtime.backends.graph_encoder import GraphEncoder
from cqa_runtime.store.model import SMALLEST_NORM, ExpertModel, Weights

_SCORES_PER_BLOCK = 1 << 24


class PlainBackend(Backend):
    name = "numpy"
    compiled = False

    def __init__(self, model: ExpertModel, threads: int) -> None:
        self._encoder = self.open_encoder(model, threads)
        self._users = model.users

    def open_encoder(self, model: ExpertModel, threads: int) -> Encoder:
        if model.manifest.encoder == "transformer":
            return GraphEncoder(model, threads)
        if model.manifest.encoder == "bag":
            return partial(_encode_bags, model.encoder["embedding"])
        return partial(_encode_cnn, model.encoder, model.manifest.settings["regions"])

    def encode(self, tokens: np.ndarray) -> np.ndarray:
        return self._encoder(tokens)

    def search(self, encodings: np.ndarray, adjustments: Adjustments, barred: np.ndarray, k: int) -> TopK:
        bias = np.where(barred, np.float32(-np.inf), self._users.bias)
        step = max(1, _SCORES_PER_BLOCK // len(bias))
        blocks = []
        for first in range(0, len(encodings), step):
            scores = self._users.scale * (encodings[first : first + step] @ self._users.vectors.T) + bias
            block = adjustments.between(first, first + step)
            scores[block.rows, block.users] += block.values
            blocks.append(best_of(scores, k))
        return TopK.joined(blocks)


def _encode_bags(embedding: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    return _unit_rows(np.stack([embedding[terms].sum(axis=0) for terms in tokens]))


def _encode_cnn(weights: Weights, regions: list[int], tokens: np.ndarray) -> np.ndarray:
    return _unit_rows(np.stack([_convolve(weights, regions, row[row > 0]) for row in tokens]))


def _convolve(weights: Weights, regions: list[int], words: np.ndarray) -> np.ndarray:
    padding = max(max(regions) - len(words), 0)
    vectors = weights["embedding.weight"][np.pad(words, (0, padding))]
    pooled = []
    for index, region in enumerate(regions):
        windows = sliding_window_view(vectors, region, axis=0)
        products = np.tensordot(windows, weights[f"filters.{index}.weight"], axes=((1, 2), (1, 2)))
        pooled.append(products.max(axis=0) + weights[f"filters.{index}.bias"])
    return weights["dense.weight"] @ np.concatenate(pooled).clip(0) + weights["dense.bias"]


def _unit_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(SMALLEST_NORM)
