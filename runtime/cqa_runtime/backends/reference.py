"""The reference back end: the ONNX encoder in ONNX Runtime, and the rest in plain NumPy."""

import numpy as np

from cqa_runtime.backends.plain import PlainBackend
from cqa_runtime.backends.sessions import open_session
from cqa_runtime.store.model import ExpertModel

_QUESTIONS_PER_RUN = 64


class ReferenceBackend(PlainBackend):
    name = "onnx"

    def __init__(self, model: ExpertModel, threads: int) -> None:
        super().__init__(model, threads)
        self._session = open_session(model.encoder_graph, threads)

    def encode(self, tokens: np.ndarray) -> np.ndarray:
        blocks = np.split(tokens, range(_QUESTIONS_PER_RUN, len(tokens), _QUESTIONS_PER_RUN))
        return np.concatenate([self._session.run(None, {"tokens": block})[0] for block in blocks])
