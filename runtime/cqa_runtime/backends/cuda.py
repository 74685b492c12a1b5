"""Runs the encoder and the scoring graph in ONNX Runtime, with every array kept on the device."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cqa_runtime.backends.device import STEP_OUTPUTS, TILE, DeviceBackend
from cqa_runtime.backends.sessions import CUDA, open_session
from cqa_runtime.store.model import Model


class GraphBackend(DeviceBackend):
    """With the CPU provider, this is how the graphs that GPUs run are checked without one."""

    name = "cuda"

    def __init__(self, model: Model, threads: int, tile: int = TILE, provider: str = CUDA) -> None:
        self.device = "cuda" if provider == CUDA else "cpu"
        self._encoder = open_session(model.blob("encoder.onnx"), threads, provider)
        self._step = open_session(model.blob("scoring.onnx"), threads, provider)
        super().__init__(model, tile)

    def upload(self, array: np.ndarray) -> Any:
        from onnxruntime import OrtValue

        return OrtValue.ortvalue_from_numpy(np.ascontiguousarray(array), self.device, 0)

    def download(self, array: Any) -> np.ndarray:
        return np.array(array.numpy())

    def run_encoder(self, tokens: Any) -> Any:
        return self._run(self._encoder, {"tokens": tokens}, ["encodings"])[0]

    def run_step(self, inputs: Mapping[str, Any]) -> Sequence[Any]:
        return self._run(self._step, inputs, STEP_OUTPUTS)

    def _run(self, session: Any, inputs: Mapping[str, Any], outputs: Sequence[str]) -> Sequence[Any]:
        binding = session.io_binding()
        for name, value in inputs.items():
            binding.bind_ortvalue_input(name, value)
        for name in outputs:
            binding.bind_output(name, self.device)
        session.run_with_iobinding(binding)
        return binding.get_outputs()
