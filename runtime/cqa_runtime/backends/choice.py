"""The one function that picks a back end."""

from pkgutil import resolve_name

from cqa_runtime.backends.base import Backend
from cqa_runtime.backends.costs import seconds_per_question
from cqa_runtime.backends.gpus import gpu_names, require_gpu
from cqa_runtime.backends.sessions import CPU, CUDA, check_provider
from cqa_runtime.backends.tensorrt.provenance import check_tensorrt
from cqa_runtime.store.model import ExpertModel
from cqa_runtime.support.console import log
from cqa_runtime.support.errors import CqaError, require

BACKENDS = {
    "tensorrt": "cqa_runtime.backends.tensorrt.backend:TensorRtBackend",
    "torch": "cqa_runtime.backends.pytorch.backend:TorchBackend",
    "cuda": "cqa_runtime.backends.cuda:GraphBackend",
    "cpu": "cqa_runtime.backends.cpu.backend:CpuBackend",
    "numpy": "cqa_runtime.backends.plain:PlainBackend",
    "onnx": "cqa_runtime.backends.reference:ReferenceBackend",
}
# Loading Numba takes about as long as NumPy does for this many questions, or for this many (question, user) pairs.
_FEW_QUESTIONS, _FEW_PAIRS = 300, 20_000_000
# Packing the users for the scan takes about as long as NumPy does to score them for this many questions.
_PACKING = 32
# Two estimates, in seconds: for a GPU framework to start, and for the host to read, tokenise and write a question.
# However quick its back end, no job goes faster than the host.
_GPU_START, _HOST_COST = 10, 1e-5


def check_installed(name: str) -> None:
    """Raise with the reason if this machine cannot run the back end, whatever the model."""
    if name not in BACKENDS:
        raise CqaError(f"there is no back end named {name!r}; choose auto or one of {', '.join(BACKENDS)}")
    if name == "tensorrt":
        check_tensorrt()
    elif name == "cuda":
        require_gpu()
        check_provider(CUDA)
        require("gpu", "onnx")
    elif name == "torch":
        require("train", "torch")
    elif name == "onnx":
        check_provider(CPU)


def open_backend(model: ExpertModel, name: str, threads: int, questions: int | None = None) -> Backend:
    """A back end that is named works or fails. `auto` takes the fastest that works, for about that many questions."""
    if name != "auto":
        check_installed(name)
        try:
            backend: Backend = resolve_name(BACKENDS[name])(model, threads)
        except ImportError as error:
            raise CqaError(f"the {name} back end is installed but does not load: {error}") from None
        return backend
    users = len(model.users.bias)
    if questions is not None and questions < _FEW_QUESTIONS and (questions - _PACKING) * users < _FEW_PAIRS:
        return open_backend(model, "numpy", threads)
    cpu = open_backend(model, "cpu", threads)
    if questions is None or not users or not gpu_names():
        return cpu
    return _faster_on_a_gpu(model, threads, questions, seconds_per_question(cpu, model)) or cpu


def _faster_on_a_gpu(model: ExpertModel, threads: int, questions: int, cpu_cost: float) -> Backend | None:
    """None is started unless a GPU that took no time at all would repay its start."""
    if questions * (cpu_cost - _HOST_COST) < _GPU_START:
        return None
    for name in ("tensorrt", "torch", "cuda"):
        try:
            backend = open_backend(model, name, threads)
            if backend.device == "cuda" and seconds_per_question(backend, model) < cpu_cost:
                return backend
            log.info("Not using %s: it is no faster here than the cpu back end.", name)
        except Exception as error:  # Drivers and frameworks each fail in their own way.
            log.info("Not using %s: %s", name, error)
    return None
