"""The reference back end: the ONNX encoder in ONNX Runtime, and the rest in plain NumPy."""

from cqa_runtime.backends.base import Encoder
from cqa_runtime.backends.graph_encoder import GraphEncoder
from cqa_runtime.backends.plain import PlainBackend
from cqa_runtime.store.model import ExpertModel


class ReferenceBackend(PlainBackend):
    name = "onnx"

    def open_encoder(self, model: ExpertModel, threads: int) -> Encoder:
        return GraphEncoder(model, threads)
