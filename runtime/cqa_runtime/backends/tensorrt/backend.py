"""Runs the encoder and the scoring graph as TensorRT engines."""

from collections.abc import Mapping, Sequence
from typing import Any

import cupy
import numpy as np

from cqa_runtime.backends.device import STEP_OUTPUTS, TILE, DeviceBackend
from cqa_runtime.backends.tensorrt.engine import Engine
from cqa_runtime.backends.tensorrt.provenance import GRAPHS, check_engines
from cqa_runtime.store.model import Model


class TensorRtBackend(DeviceBackend):
    name = "tensorrt"
    device = "cuda"

    def __init__(self, model: Model, threads: int, tile: int = TILE) -> None:
        check_engines(model)
        self.precision = model["engines.json"]["precision"]
        self._stream = cupy.cuda.Stream()
        self._encoder, self._step = (Engine(model.blob(f"{graph}.engine"), f"{graph}.engine") for graph in GRAPHS)
        super().__init__(model, tile)

    def upload(self, array: np.ndarray) -> Any:
        with self._stream:
            return cupy.asarray(array, order="C")

    def download(self, array: Any) -> np.ndarray:
        with self._stream:
            return cupy.asnumpy(array)

    def run_encoder(self, tokens: Any) -> Any:
        with self._stream:
            return self._encoder.run({"tokens": tokens}, ["encodings"])[0]

    def run_step(self, inputs: Mapping[str, Any]) -> Sequence[Any]:
        with self._stream:
            return self._step.run(inputs, STEP_OUTPUTS)
