"""Carries messages to where an `Answerer` runs, and its replies back."""

from collections import Counter
from collections.abc import Callable
from itertools import cycle

import numpy as np
import torch

from cqa_runtime.backends.pytorch.messages import Answerer, Shape

Pending = Callable[[], np.ndarray]

# A recording takes as long as many launches, and holds its memory for good. So only shapes that recur get one.
_RECORDED_AT, _MOST_RECORDINGS = 3, 32


class Queue:
    """On the CPU. One thread at a time may submit, and any number may wait for what is pending."""

    def __init__(self, answerer: Answerer) -> None:
        self._answerer = answerer

    def submit(self, message: np.ndarray, shape: Shape) -> Pending:
        return self._answerer(torch.from_numpy(message), shape).numpy

    def drain(self) -> None:
        """Wait until the device is idle."""


class CudaQueue(Queue):
    """Batches take turns on two streams, so that one is copied while the other is scored."""

    def __init__(self, answerer: Answerer) -> None:
        super().__init__(answerer)
        self._streams = cycle([torch.cuda.Stream(), torch.cuda.Stream()])
        # Torch hands out streams from a pool for each priority, so this one is never also a batch's.
        self._recording_stream = torch.cuda.Stream(priority=-1)
        self._recordings: dict[Shape, _Recording] = {}
        self._sightings: Counter[Shape] = Counter()

    def submit(self, message: np.ndarray, shape: Shape) -> Pending:
        if shape.questions == 1:
            self._sightings[shape] += 1
            if self._sightings[shape] == _RECORDED_AT and len(self._recordings) < _MOST_RECORDINGS:
                self._recordings[shape] = _Recording(self._answerer, message, shape, self._recording_stream)
        if shape in self._recordings:
            reply = self._recordings[shape].replay(message)
            return lambda: reply
        with torch.cuda.stream(next(self._streams)):
            on_device = self._answerer(torch.from_numpy(message).pin_memory().cuda(non_blocking=True), shape)
            on_host = torch.empty(on_device.shape, dtype=on_device.dtype, pin_memory=True)
            on_host.copy_(on_device, non_blocking=True)
            copied = torch.cuda.Event(blocking=True)
            copied.record()

        def wait() -> np.ndarray:
            copied.synchronize()
            return on_host.numpy()

        return wait

    def drain(self) -> None:
        torch.cuda.synchronize()


class _Recording:
    """A CUDA graph of all the kernels for one shape. A lone question then takes two copies and one launch."""

    def __init__(self, answerer: Answerer, message: np.ndarray, shape: Shape, stream: torch.cuda.Stream) -> None:
        self._outgoing = torch.from_numpy(message).pin_memory()
        self._message = self._outgoing.cuda()
        # In a first run Triton compiles and cuBLAS sets itself up, which a recording would not allow.
        with torch.cuda.stream(stream):
            answerer(self._message, shape)
        self._graph = torch.cuda.CUDAGraph()
        # Other threads may be waiting for their batches meanwhile.
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._reply = answerer(self._message, shape)
        self._incoming = torch.empty(self._reply.shape, dtype=self._reply.dtype, pin_memory=True)

    def replay(self, message: np.ndarray) -> np.ndarray:
        self._outgoing.numpy()[:] = message
        self._message.copy_(self._outgoing, non_blocking=True)
        self._graph.replay()
        return self._incoming.copy_(self._reply).numpy().copy()
