"""A model's exported encoder in ONNX Runtime on the CPU."""

from functools import lru_cache

import numpy as np

from cqa_runtime.backends.sessions import open_session
from cqa_runtime.store.model import ExpertModel

_TOKENS_PER_RUN = 2048
_LEAST_LENGTH = 2  # A transformer's: one word piece and one term.
# Updates leave the graph as it is, and a transformer's is slow to open.
_latest_session = lru_cache(1)(open_session)


class GraphEncoder:
    """Questions of like length are encoded together, so that little time goes on padding."""

    def __init__(self, model: ExpertModel, threads: int) -> None:
        self._session = _latest_session(model.encoder_graph, threads)
        self._size = self._session.get_outputs()[0].shape[1]

    def __call__(self, tokens: np.ndarray) -> np.ndarray:
        encodings = np.empty((len(tokens), self._size), np.float32)
        trailing_padding = (tokens[:, ::-1] != 0).argmax(axis=1)
        lengths = np.maximum(tokens.shape[1] - trailing_padding, _LEAST_LENGTH)
        longest_first = np.argsort(-lengths, kind="stable")
        while len(longest_first):
            length = lengths[longest_first[0]]
            rows, longest_first = np.split(longest_first, [max(_TOKENS_PER_RUN // length, 1)])
            encodings[rows] = self._session.run(None, {"tokens": tokens[rows, :length]})[0]
        return encodings
