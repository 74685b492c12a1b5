"""What an engine was built for. A stale engine returns wrong experts without any error."""

from xxhash import xxh3_64_hexdigest

from cqa_runtime.backends.gpus import require_gpu
from cqa_runtime.backends.step_graph import step_text
from cqa_runtime.store.model import ExpertModel
from cqa_runtime.support.errors import CqaError, require


def check_tensorrt() -> None:
    """Name everything that is missing, not only the first thing."""
    problems = []
    for check in (require_gpu, lambda: require("tensorrt", "tensorrt", "cupy", "onnx")):
        try:
            check()
        except CqaError as error:
            problems.append(str(error))
    if problems:
        raise CqaError("; and ".join(problems))


def provenance(model: ExpertModel, precision: str) -> dict[str, str]:
    """What engines built here and now are for."""
    import tensorrt as trt

    graphs = model.encoder_graph, step_text(model.users.vectors.shape[1], precision).encode()
    hashes = "-".join(map(xxh3_64_hexdigest, graphs))
    return {"gpu": require_gpu(), "tensorrt": trt.__version__, "graphs": hashes, "precision": precision}


def check_engines(model: ExpertModel) -> None:
    """Raise unless the encoder's engine serves. The step's can be built again without the run."""
    if model.engines is None:
        raise CqaError("this model has no TensorRT engines; run cqa-export --trt on this machine")
    built, here = _built_and_here(model)
    for fact in ("gpu", "tensorrt", "encoder"):
        if built[fact] != here[fact]:
            raise CqaError(
                f"the engines were built for {fact} {built[fact]}, and this is {here[fact]}; run cqa-export --trt again"
            )


def has_current_step(model: ExpertModel) -> bool:
    built, here = _built_and_here(model)
    return built["step"] == here["step"]


def _built_and_here(model: ExpertModel) -> list[dict[str, str]]:
    assert model.engines is not None
    built = model.engines.built_for
    return [
        facts | dict(zip(("encoder", "step"), facts["graphs"].split("-"), strict=True))
        for facts in (built, provenance(model, built["precision"]))
    ]
