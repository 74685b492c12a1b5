"""The reference back end: the ONNX encoder in ONNX Runtime, and the formula in plain NumPy."""

import numpy as np

from cqa_runtime.backends.base import Adjustments, Backend, TopK, best_of
from cqa_runtime.backends.sessions import open_session
from cqa_runtime.model import Model

_SCORES_PER_BLOCK = 1 << 24
_QUESTIONS_PER_RUN = 64


class ReferenceBackend(Backend):
    name = "onnx"

    def __init__(self, model: Model, threads: int) -> None:
        self._session = open_session(model.blob("encoder.onnx"), threads)
        self._users, self._scale, self._bias = map(model.array, ("users", "scale", "bias"))

    def encode(self, tokens: np.ndarray) -> np.ndarray:
        blocks = np.split(tokens, range(_QUESTIONS_PER_RUN, len(tokens), _QUESTIONS_PER_RUN))
        return np.concatenate([self._session.run(None, {"tokens": block})[0] for block in blocks])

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
