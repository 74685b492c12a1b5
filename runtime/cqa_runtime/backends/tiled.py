"""Runs the ONNX scoring step over tiles of users. The CUDA and TensorRT back ends differ only in what runs a graph."""

import threading
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from cqa_runtime.backends.device import DeviceBackend, Search, Shortlist
from cqa_runtime.backends.step_graph import KEPT, LARGEST_TILE, MOST_ADJUSTMENTS, MOST_QUESTIONS, SMALLEST_TILE
from cqa_runtime.store.model import ExpertModel

# The first tile is small, as the most promising users often settle a question.
_FIRST_TILE_SHARE = 8


class TiledBackend(DeviceBackend):
    """A graph's inputs may be on the host or on the device."""

    widest = KEPT

    def __init__(self, model: ExpertModel, threads: int, tile: int = LARGEST_TILE) -> None:
        self._lock = threading.Lock()
        super().__init__(model, threads)
        slots = max(-(-len(self.slots) // SMALLEST_TILE), 1) * SMALLEST_TILE
        self.reaches = [*range(max(tile // _FIRST_TILE_SHARE, SMALLEST_TILE), slots, tile), slots]
        self._tiles = [slice(*ends) for ends in pairwise([0, *self.reaches])]
        self._users = self.users_by_slot()
        vectors = self.by_slot(self.vectors, 0)
        vectors *= self.by_slot(self.scale, 0)[:, None]
        self._tile_vectors = [self.upload(vectors[tile]) for tile in self._tiles]
        self._centre = self.upload(self.limits.centre)
        self._bar(np.zeros(len(self.slots), bool))

    @abstractmethod
    def upload(self, array: np.ndarray) -> Any: ...

    @abstractmethod
    def download(self, array: Any) -> np.ndarray: ...

    @abstractmethod
    def run_encoder(self, tokens: np.ndarray) -> Any:
        """The encodings, on the device."""

    @abstractmethod
    def run_step(self, inputs: Mapping[str, Any]) -> Sequence[np.ndarray]:
        """The step's outputs, on the host."""

    def encode(self, tokens: np.ndarray) -> np.ndarray:
        blocks = np.split(tokens, range(MOST_QUESTIONS, len(tokens), MOST_QUESTIONS))
        with self._lock:
            return np.concatenate([self.download(self.run_encoder(block)) for block in blocks])

    def most_questions(self, search: Search) -> int:
        most_in_a_tile = min(np.diff(search.adjustments.starts).max(initial=1), LARGEST_TILE)
        return min(MOST_QUESTIONS, MOST_ADJUSTMENTS // int(most_in_a_tile))

    def shortlist(self, search: Search) -> Shortlist:
        tiles = [tile for tile in self._tiles if tile.start < search.reach]
        adjustments = [self._adjustments_in(tile, search) for tile in tiles]
        tile_scores, tile_slots = [], []
        with self._lock:
            if not np.array_equal(search.barred, self._barred):
                self._bar(search.barred)
            encodings = self.upload(search.questions) if search.is_encoded else self.run_encoder(search.questions)
            questions = {"encodings": encodings, "centre": self._centre}
            for number, tile in enumerate(tiles):
                users = {"vectors": self._tile_vectors[number], "bias": self._tile_biases[number]}
                scores, columns, distances = self.run_step(questions | users | adjustments[number])
                tile_scores.append(scores[:, : search.width])
                tile_slots.append(columns[:, : search.width] + tile.start)
        scores, slots = np.hstack(tile_scores), np.hstack(tile_slots)
        if len(tiles) > 1:
            order = np.argsort(-scores, axis=1)[:, : search.width]
            scores, slots = np.take_along_axis(scores, order, axis=1), np.take_along_axis(slots, order, axis=1)
        return Shortlist(self._users[slots], scores, scores[:, -1], distances)

    def _adjustments_in(self, tile: slice, search: Search) -> dict[str, np.ndarray]:
        slots = self.slots[search.adjustments.users]
        inside = (tile.start <= slots) & (slots < tile.stop)
        if not inside.any():  # An engine takes no empty input.
            return {"cells": np.zeros(1, np.int64), "adjustments": np.zeros(1, np.float32)}
        rows, columns = search.adjustments.rows[inside], slots[inside] - tile.start
        return {"cells": rows * (tile.stop - tile.start) + columns, "adjustments": search.adjustments.values[inside]}

    def _bar(self, barred: np.ndarray) -> None:
        bias = self.bias_by_slot(barred)
        self._tile_biases = [self.upload(bias[tile]) for tile in self._tiles]
        self._barred = barred.copy()
