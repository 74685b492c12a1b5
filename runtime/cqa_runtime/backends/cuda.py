"""Runs the encoder and the scoring step in ONNX Runtime's CUDA provider."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnxruntime import OrtValue

from cqa_runtime.backends.sessions import CUDA, open_session
from cqa_runtime.backends.step_graph import LARGEST_TILE, OUTPUTS, step_graph
from cqa_runtime.backends.tiled import TiledBackend
from cqa_runtime.store.model import ExpertModel


class GraphBackend(TiledBackend):
    """With the CPU provider, this is how the graphs that GPUs run are checked without one."""

    name = "cuda"

    def __init__(
        self,
        model: ExpertModel,
        threads: int,
        tile: int = LARGEST_TILE,
        provider: str = CUDA,
        precision: str = "float32",
    ) -> None:
        self.device = "cuda" if provider == CUDA else "cpu"
        self.precision = precision
        self._encoder = open_session(model.encoder_graph, threads, provider)
        self._step = open_session(step_graph(model.users.vectors.shape[1], precision), threads, provider)
        super().__init__(model, threads, tile)

    def upload(self, array: np.ndarray) -> OrtValue:
        return OrtValue.ortvalue_from_numpy(np.ascontiguousarray(array), self.device, 0)

    def download(self, array: OrtValue) -> np.ndarray:
        return np.array(array.numpy())

    def run_encoder(self, tokens: np.ndarray) -> OrtValue:
        return _run(self._encoder, {"tokens": np.ascontiguousarray(tokens)}, ["encodings"], self.device)[0]

    def run_step(self, inputs: Mapping[str, Any]) -> Sequence[np.ndarray]:
        return [self.download(output) for output in _run(self._step, inputs, OUTPUTS, "cpu")]


def _run(session: Any, inputs: Mapping[str, Any], outputs: Sequence[str], output_device: str) -> Sequence[OrtValue]:
    binding = session.io_binding()
    for name, value in inputs.items():
        if isinstance(value, np.ndarray):
            binding.bind_cpu_input(name, value)
        else:
            binding.bind_ortvalue_input(name, value)
    for name in outputs:
        binding.bind_output(name, output_device)
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    return binding.get_outputs()
