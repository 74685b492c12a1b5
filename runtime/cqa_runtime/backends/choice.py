"""The one function that picks a back end."""

from importlib.util import find_spec
from pkgutil import resolve_name

from cqa_runtime.backends.base import Backend
from cqa_runtime.errors import CqaError
from cqa_runtime.model import Model

BACKENDS = {
    "cpu": "cqa_runtime.backends.cpu.backend:CpuBackend",
    "onnx": "cqa_runtime.backends.reference:ReferenceBackend",
}
# Below this many questions, loading Numba takes longer than it saves.
_FEW_QUESTIONS = 200


def open_backend(model: Model, name: str, threads: int, questions: int | None = None) -> Backend:
    """A back end that is named works or fails. `auto` takes the fastest for about that many questions."""
    if name == "auto":
        few = questions is not None and questions < _FEW_QUESTIONS
        plain = few and not model.manifest.shortlist and "encoder.onnx" in model and find_spec("onnxruntime")
        name = "onnx" if plain else "cpu"
    if name not in BACKENDS:
        raise CqaError(f"there is no back end named {name!r}; choose auto or one of {', '.join(BACKENDS)}")
    backend: Backend = resolve_name(BACKENDS[name])(model, threads)
    return backend
