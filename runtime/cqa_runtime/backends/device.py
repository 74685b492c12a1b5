"""Drives the scoring step on a device. The torch, CUDA and TensorRT back ends differ only in how they run it."""

import threading
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cqa_runtime.backends.base import NOBODY, Adjustments, Backend, TopK
from cqa_runtime.store.model import Model

# The scoring step keeps this many users per question. A larger k takes more passes.
KEPT = 128
MOST_QUESTIONS = 1024
MOST_ADJUSTMENTS = 1 << 22
TILE = 1 << 17
# A few more than k come back, so that a tie at the k-th place seldom needs another pass.
_SPARE = 8

STEP_INPUTS = (
    "encodings",
    *("users", "scale", "bias", "first"),
    *("rows", "adjusted", "values"),
    *("kept_scores", "kept_users", "places"),
)
STEP_OUTPUTS = ("next_scores", "next_users", "top_scores", "top_users")


class DeviceBackend(Backend):
    """The user matrix is uploaded once, in tiles. Only tokens and adjustments go up with each batch."""

    def __init__(self, model: Model, tile: int = TILE) -> None:
        self._lock = threading.Lock()
        self._bias = model.array("bias")
        self._spans = [slice(first, first + tile) for first in range(0, len(self._bias), tile)]
        self._tiles = [
            {
                "users": self._upload_tile(model.array("users")[span], 0),
                "scale": self._upload_tile(model.array("scale")[span], 0),
                "first": self.upload(np.array([span.start])),
            }
            for span in self._spans
        ]
        self._barred: np.ndarray | None = None

    @abstractmethod
    def upload(self, array: np.ndarray) -> Any: ...

    @abstractmethod
    def download(self, array: Any) -> np.ndarray: ...

    @abstractmethod
    def run_encoder(self, tokens: Any) -> Any: ...

    @abstractmethod
    def run_step(self, inputs: Mapping[str, Any]) -> Sequence[Any]:
        """STEP_INPUTS to STEP_OUTPUTS, all on the device."""

    def encode(self, tokens: np.ndarray) -> np.ndarray:
        blocks = np.split(tokens, range(MOST_QUESTIONS, len(tokens), MOST_QUESTIONS))
        with self._lock:
            return np.concatenate([self.download(self.run_encoder(self.upload(block))) for block in blocks])

    def top_k(self, tokens: np.ndarray, adjustments: Adjustments, barred: np.ndarray, k: int) -> TopK:
        count = len(tokens)
        if count > MOST_QUESTIONS or (count > 1 and len(adjustments.users) + count * k > MOST_ADJUSTMENTS // 2):
            halves = (0, count // 2), (count // 2, count)
            return TopK.joined(self.top_k(tokens[a:b], adjustments.between(a, b), barred, k) for a, b in halves)
        with self._lock:
            self._bar(barred)
            return self._search(self.run_encoder(self.upload(tokens)), adjustments, k)

    def _upload_tile(self, rows: np.ndarray, fill: float) -> Any:
        spare = [(0, max(KEPT - len(rows), 0))] + [(0, 0)] * (rows.ndim - 1)
        return self.upload(np.pad(rows, spare, constant_values=fill))

    def _bar(self, barred: np.ndarray) -> None:
        if self._barred is None or not np.array_equal(barred, self._barred):
            bias = np.where(barred, np.float32(-np.inf), self._bias)
            for tile, span in zip(self._tiles, self._spans, strict=True):
                tile["bias"] = self._upload_tile(bias[span], -np.inf)
            self._barred = barred.copy()

    def _search(self, encodings: Any, adjustments: Adjustments, k: int) -> TopK:
        """Each pass excludes those found so far. It ends past the k-th score, as devices order ties freely."""
        count = len(adjustments.starts) - 1
        scores, users = self._pass(encodings, adjustments, min(k + _SPARE, KEPT))
        while True:
            last = scores.min(axis=1)
            if scores.shape[1] >= k and ((last == -np.inf) | ((scores > last[:, None]).sum(axis=1) >= k)).all():
                break
            rows, places = np.nonzero(scores > -np.inf)
            codes = np.concatenate([rows << 32 | users[rows, places], adjustments.rows << 32 | adjustments.users])
            values = np.concatenate([np.full(len(rows), -np.inf, np.float32), adjustments.values])
            more = self._pass(encodings, Adjustments.of(codes, values, count), KEPT)
            scores, users = np.hstack([scores, more[0]]), np.hstack([users, more[1]])
        order = np.lexsort((users, -scores))[:, :k]
        scores, users = np.take_along_axis(scores, order, 1), np.take_along_axis(users, order, 1)
        return TopK(np.where(scores > -np.inf, users, NOBODY).astype(np.int32), scores)

    def _pass(self, encodings: Any, adjustments: Adjustments, width: int) -> tuple[np.ndarray, np.ndarray]:
        count = len(adjustments.starts) - 1
        # One entry for nobody keeps these inputs from being empty.
        host = {
            "rows": np.append(adjustments.rows, 0),
            "adjusted": np.append(adjustments.users, NOBODY).astype(np.int64),
            "values": np.append(adjustments.values, np.float32(0)),
            "kept_scores": np.full((count, KEPT), -np.inf, np.float32),
            "kept_users": np.full((count, KEPT), NOBODY, np.int64),
            "places": np.arange(width),
        }
        inputs = {name: self.upload(array) for name, array in host.items()} | {"encodings": encodings}
        for tile in self._tiles:
            inputs["kept_scores"], inputs["kept_users"], scores, users = self.run_step(inputs | tile)
        return self.download(scores), self.download(users)
