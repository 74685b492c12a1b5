"""What an engine was built for. A stale engine returns wrong experts without any error."""

from xxhash import xxh3_64_hexdigest

from cqa_runtime.backends.gpus import require_gpu
from cqa_runtime.store.model import Model
from cqa_runtime.support.errors import CqaError, require

GRAPHS = ("encoder", "scoring")


def check_tensorrt() -> None:
    """Name everything that is missing, not only the first thing."""
    problems = []
    for check in (require_gpu, lambda: require("tensorrt", "tensorrt", "cupy")):
        try:
            check()
        except CqaError as error:
            problems.append(str(error))
    if problems:
        raise CqaError("; and ".join(problems))


def provenance(model: Model) -> dict[str, str]:
    import tensorrt as trt

    graphs = "-".join(xxh3_64_hexdigest(model[f"{graph}.onnx"]) for graph in GRAPHS)
    return {"gpu": require_gpu(), "tensorrt": trt.__version__, "graphs": graphs}


def check_engines(model: Model) -> None:
    if "engines.json" not in model:
        raise CqaError("this model has no TensorRT engines; run cqa-export --trt on this machine")
    for fact, here in provenance(model).items():
        if (built := model["engines.json"].get(fact)) != here:
            raise CqaError(f"the engines were built for {fact} {built}, and this is {here}; run cqa-export --trt again")
