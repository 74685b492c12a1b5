"""The one function that picks a back end."""

from pkgutil import resolve_name

from cqa_runtime.backends.base import Backend
from cqa_runtime.backends.gpus import gpu_names, require_gpu
from cqa_runtime.backends.sessions import CPU, CUDA, check_provider
from cqa_runtime.backends.tensorrt.provenance import check_tensorrt
from cqa_runtime.store.model import Model
from cqa_runtime.support.console import log
from cqa_runtime.support.errors import CqaError, require

BACKENDS = {
    "tensorrt": "cqa_runtime.backends.tensorrt.backend:TensorRtBackend",
    "cuda": "cqa_runtime.backends.cuda:GraphBackend",
    "torch": "cqa_runtime.backends.pytorch.backend:TorchBackend",
    "cpu": "cqa_runtime.backends.cpu.backend:CpuBackend",
    "numpy": "cqa_runtime.backends.plain:PlainBackend",
    "onnx": "cqa_runtime.backends.reference:ReferenceBackend",
}
# Below this many questions, loading Numba takes longer than it saves.
_FEW_QUESTIONS = 300
# From this many (question, user) pairs on, the CPU needs longer than a GPU framework takes to start.
_MANY_PAIRS = 10**10


def check_installed(name: str) -> None:
    """Raise with the reason if this machine cannot run the back end, whatever the model."""
    if name not in BACKENDS:
        raise CqaError(f"there is no back end named {name!r}; choose auto or one of {', '.join(BACKENDS)}")
    if name == "tensorrt":
        check_tensorrt()
    elif name == "cuda":
        require_gpu()
        check_provider(CUDA)
    elif name == "torch":
        require("train", "torch")
    elif name == "onnx":
        check_provider(CPU)


def open_backend(model: Model, name: str, threads: int, questions: int | None = None) -> Backend:
    """A back end that is named works or fails. `auto` takes the fastest that works, for about that many questions."""
    if name != "auto":
        check_installed(name)
        try:
            backend: Backend = resolve_name(BACKENDS[name])(model, threads)
        except ImportError as error:
            raise CqaError(f"the {name} back end is installed but does not load: {error}") from None
        return backend
    if questions is not None and questions * len(model.array("bias")) >= _MANY_PAIRS and gpu_names():
        for name in ("tensorrt", "cuda", "torch"):
            try:
                if (backend := open_backend(model, name, threads)).device == "cuda":
                    return backend
            except Exception as error:  # Drivers and frameworks each fail in their own way.
                log.info("Not using %s: %s", name, error)
    few = questions is not None and questions < _FEW_QUESTIONS
    return open_backend(model, "numpy" if few else "cpu", threads)
