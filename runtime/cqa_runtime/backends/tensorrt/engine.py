"""One TensorRT engine, run on CuPy arrays. TensorRT reports most failures by its return values."""

from collections.abc import Mapping, Sequence
from typing import Any

import cupy
import tensorrt as trt

from cqa_runtime.support.errors import CqaError


class Engine:
    def __init__(self, plan: bytes, name: str) -> None:
        self._name = name
        # TensorRT needs the logger and the runtime to outlive the engine.
        self._logger = trt.Logger(trt.Logger.WARNING)
        self._runtime = trt.Runtime(self._logger)
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        self._expect(self._engine is not None, "load it; run cqa-export --trt again")
        self._context = self._engine.create_execution_context()
        self._expect(self._context is not None, "create its context; the GPU may be out of memory")

    def run(self, inputs: Mapping[str, Any], outputs: Sequence[str]) -> list[Any]:
        """Queues the work on CuPy's current stream, whose order also keeps freed arrays safe until it is done."""
        for name, array in inputs.items():
            self._expect(self._context.set_input_shape(name, array.shape), f"take {name} of shape {array.shape}")
        results = {}
        for name in outputs:
            shape = tuple(self._context.get_tensor_shape(name))
            self._expect(min(shape, default=-1) >= 0, f"work out the shape of {name}")
            results[name] = cupy.empty(shape, trt.nptype(self._engine.get_tensor_dtype(name)))
        for name, array in {**inputs, **results}.items():
            self._expect(self._context.set_tensor_address(name, array.data.ptr), f"bind {name}")
        self._expect(self._context.execute_async_v3(cupy.cuda.get_current_stream().ptr), "run it")
        return list(results.values())

    def _expect(self, succeeded: bool, action: str) -> None:
        if not succeeded:
            raise CqaError(f"{self._name}: TensorRT could not {action}")
