"""Joins the tuned encoder and the 8-bit scan."""

import numpy as np

from cqa_runtime.backends.base import Adjustments, Backend, TopK
from cqa_runtime.backends.cpu.encoders import BagEncoder, CnnEncoder
from cqa_runtime.backends.cpu.scan import build_index, scan
from cqa_runtime.store.model import Model


class CpuBackend(Backend):
    name = "cpu"

    def __init__(self, model: Model, threads: int) -> None:
        self.concurrency = threads
        self._encoder = CnnEncoder(model) if model.manifest.encoder == "cnn" else BagEncoder(model)
        users, scale, bias = map(model.array, ("users", "scale", "bias"))
        self._index = build_index(users, scale, bias, self._encoder.centre())

    def encode(self, tokens: np.ndarray) -> np.ndarray:
        return self._encoder(tokens)

    def top_k(self, tokens: np.ndarray, adjustments: Adjustments, barred: np.ndarray, k: int) -> TopK:
        return TopK(*scan(self._index, self.encode(tokens), *adjustments, barred, k))
