"""Runs a model's plain arrays in torch: on CUDA where there is a GPU, else on the CPU."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from cqa_runtime.backends.device import TILE, DeviceBackend
from cqa_runtime.backends.pytorch.step import ScoringStep
from cqa_runtime.networks.encoders import load_encoder
from cqa_runtime.store.model import Model


class TorchBackend(DeviceBackend):
    name = "torch"

    def __init__(self, model: Model, threads: int, tile: int = TILE) -> None:
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self._threads = threads
        self._encoder, self._step = load_encoder(model).to(self.device), ScoringStep()
        super().__init__(model, tile)

    def upload(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.device)

    def download(self, array: Tensor) -> np.ndarray:
        return array.cpu().numpy()

    @torch.inference_mode()
    def run_encoder(self, tokens: Tensor) -> Tensor:
        torch.set_num_threads(self._threads)
        # cuDNN would otherwise convolve in TF32, and scores would differ from the CPU's.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            return self._encoder(tokens)

    @torch.inference_mode()
    def run_step(self, inputs: Mapping[str, Tensor]) -> Sequence[Tensor]:
        return self._step(**inputs)
