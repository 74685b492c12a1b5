"""Runs a model's plain arrays in torch: on CUDA where there is a GPU, else on the CPU."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from cqa_runtime.backends.device import DeviceBackend, Search, Shortlist
from cqa_runtime.backends.pytorch.messages import Answerer, pack, unpack
from cqa_runtime.backends.pytorch.queues import CudaQueue, Queue
from cqa_runtime.backends.pytorch.steps import BLOCK, DenseStep, Step
from cqa_runtime.networks.encoders import WindowCnnEncoder, load_encoder
from cqa_runtime.store.model import ExpertModel
from cqa_runtime.support.console import log

# What the encoder and the step take on at once.
_MOST_TOKENS, _MOST_CELLS = 1 << 17, 1 << 27
_LEAST_REACH = 8 * BLOCK
_OLDEST_FOR_TRITON = 80
# While one thread records a CUDA graph, no other in the process may wait for the whole device.
_launching = threading.Lock()


class TorchBackend(DeviceBackend):
    name = "torch"

    def __init__(self, model: ExpertModel, threads: int, step: type[Step] | None = None) -> None:
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self._threads = threads
        self._encoder = load_encoder(model, WindowCnnEncoder).requires_grad_(False).to(self.device)
        super().__init__(model, threads)
        self.widest = max(-(-len(self.slots) // BLOCK), 1) * BLOCK
        doublings = ((self.widest - 1) // _LEAST_REACH).bit_length()
        self.reaches = [*(_LEAST_REACH << doubling for doubling in range(doublings)), self.widest]
        arrays = self.users_by_slot(), self.by_slot(self.vectors, 0), self.by_slot(self.scale, 0)
        self.step = (step or _best_step(self.device))(*map(self._upload, arrays))
        answerer = Answerer(self._encoder, self.step, self._upload(self.limits.centre))
        self._queue = CudaQueue(answerer) if self.device == "cuda" else Queue(answerer)
        with self._turn():
            self._bar(np.zeros(len(self.slots), bool))
        if self.device == "cpu":
            self.concurrency = 1

    def encode(self, tokens: np.ndarray) -> np.ndarray:
        with self._turn():
            blocks = torch.tensor(tokens, device=self.device).split(_MOST_TOKENS // tokens.shape[1])
            return torch.cat([self._encoder(block) for block in blocks]).cpu().numpy()

    def most_questions(self, search: Search) -> int:
        for_the_step = _MOST_CELLS // self.step.cells(search.width, search.reach)
        return for_the_step if search.is_encoded else min(for_the_step, _MOST_TOKENS // search.questions.shape[1])

    def shortlist(self, search: Search) -> Shortlist:
        message, shape = pack(search, self.slots)
        with self._turn():
            if not np.array_equal(search.barred, self._barred):
                self._bar(search.barred)
            pending = self._queue.submit(message, shape)
        return unpack(pending(), shape)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with _launching:
            if self.device == "cpu":
                torch.set_num_threads(self._threads)
            yield

    def _bar(self, barred: np.ndarray) -> None:
        """Searches under way must end with the old bias, and no stream may start one before the new is in place."""
        self._queue.drain()
        self.step.set_bias(self._upload(self.bias_by_slot(barred)))
        self._queue.drain()
        self._barred = barred.copy()

    def _upload(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device)


def _best_step(device: str) -> type[Step]:
    if device == "cpu":
        return DenseStep
    try:
        from triton.runtime import driver

        # Triton builds its launcher here, with the system's C compiler and Python's headers.
        architecture = driver.active.get_current_target().arch
    except Exception as error:
        log.warning("Scoring without the fused kernels, which is slower, since Triton does not start: %s", error)
        return DenseStep
    from cqa_runtime.backends.pytorch.fused import FusedStep

    return FusedStep if architecture >= _OLDEST_FOR_TRITON else DenseStep
