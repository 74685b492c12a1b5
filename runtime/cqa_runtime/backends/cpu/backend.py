"""Joins the tuned encoder and the 8-bit scan."""

import numpy as np

from cqa_runtime.backends.base import Adjustments, Backend, Encoder, TopK
from cqa_runtime.backends.cpu.encoders import BagEncoder, CnnEncoder
from cqa_runtime.backends.cpu.scan import Scanner
from cqa_runtime.backends.graph_encoder import GraphEncoder
from cqa_runtime.backends.pruning import Limits, typical_encoding
from cqa_runtime.store.model import ExpertModel


class CpuBackend(Backend):
    name = "cpu"

    def __init__(self, model: ExpertModel, threads: int) -> None:
        self.concurrency = threads
        self._encoder = _open_encoder(model, threads)
        users, scale, bias = model.users.vectors, model.users.scale, model.users.bias
        limits = Limits.of(users, scale, bias, typical_encoding(model, self.encode))
        self._scanner = Scanner(users, scale, bias, limits, threads)

    def encode(self, tokens: np.ndarray) -> np.ndarray:
        return self._encoder(tokens)

    def search(self, encodings: np.ndarray, adjustments: Adjustments, barred: np.ndarray, k: int) -> TopK:
        return self._scanner.top_k(encodings, adjustments, barred, k)


def _open_encoder(model: ExpertModel, threads: int) -> Encoder:
    if model.manifest.encoder == "transformer":
        return GraphEncoder(model, threads)
    return CnnEncoder(model) if model.manifest.encoder == "cnn" else BagEncoder(model)
