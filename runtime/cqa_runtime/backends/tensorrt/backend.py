"""Runs the encoder and the scoring step as TensorRT engines."""

from collections.abc import Mapping, Sequence
from typing import Any

import cupy
import numpy as np

from cqa_runtime.backends.step_graph import OUTPUTS
from cqa_runtime.backends.tensorrt.building import build_step
from cqa_runtime.backends.tensorrt.engine import Engine
from cqa_runtime.backends.tensorrt.provenance import check_engines, has_current_step
from cqa_runtime.backends.tiled import TiledBackend
from cqa_runtime.store.model import ExpertModel
from cqa_runtime.support.console import log


class TensorRtBackend(TiledBackend):
    name = "tensorrt"
    device = "cuda"

    def __init__(self, model: ExpertModel, threads: int) -> None:
        check_engines(model)
        assert model.engines is not None
        self.precision = model.engines.built_for["precision"]
        if has_current_step(model):
            step = model.engines.step
        else:
            log.info("Building the scoring engine, as the model's is another version's. cqa-export --trt stores it.")
            step = build_step(model.users.vectors.shape[1], self.precision)
        self._stream = cupy.cuda.Stream()
        self._encoder = Engine(model.engines.encoder, "encoder.engine")
        self._step = Engine(step, "scoring.engine")
        super().__init__(model, threads)

    def upload(self, array: Any) -> Any:
        """An array that is on the device already stays where it is."""
        with self._stream:
            return cupy.asarray(array, order="C")

    def download(self, array: Any) -> np.ndarray:
        with self._stream:
            return cupy.asnumpy(array)

    def run_encoder(self, tokens: np.ndarray) -> Any:
        return self._run(self._encoder, {"tokens": tokens}, ["encodings"])[0]

    def run_step(self, inputs: Mapping[str, Any]) -> Sequence[np.ndarray]:
        return [self.download(output) for output in self._run(self._step, inputs, OUTPUTS)]

    def _run(self, engine: Engine, inputs: Mapping[str, Any], outputs: Sequence[str]) -> list[Any]:
        on_device = {name: self.upload(array) for name, array in inputs.items()}
        with self._stream:
            return engine.run(on_device, outputs)
