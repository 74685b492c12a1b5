"""Builds TensorRT engines from ONNX graphs. TensorRT reports most failures by its return values."""

from collections.abc import Mapping

import onnx
import tensorrt as trt

from cqa_runtime.backends.step_graph import LARGEST_TILE, MOST_ADJUSTMENTS, MOST_QUESTIONS, SMALLEST_TILE, step_graph
from cqa_runtime.support.errors import CqaError

Range = tuple[int, int, int]  # The least, usual and greatest size of a dynamic axis.

_BATCH = (1, MOST_QUESTIONS, MOST_QUESTIONS)


def build_encoder(graph: bytes, shortest: int, longest: int) -> bytes:
    """For batches whose rows have that many tokens."""
    return build_engine(graph, "the encoder", {"batch": _BATCH, "length": (shortest, longest, longest)})


def build_step(size: int, precision: str) -> bytes:
    """For any number of users whose vectors have this size."""
    ranges = {
        "batch": _BATCH,
        "tile": (SMALLEST_TILE, LARGEST_TILE, LARGEST_TILE),
        "entries": (1, MOST_QUESTIONS, MOST_ADJUSTMENTS),
    }
    return build_engine(step_graph(size, precision), "the scoring step", ranges)


def build_engine(graph: bytes, name: str, ranges: Mapping[str, Range]) -> bytes:
    """Networks are strongly typed, so the engine has the graph's own precision."""

    def expect(succeeded: bool, action: str) -> None:
        if not succeeded:
            raise CqaError(f"{name}: TensorRT could not {action}")

    logger = trt.Logger(trt.Logger.WARNING)
    try:
        builder = trt.Builder(logger)
    except TypeError:  # How the bindings report a null builder.
        raise CqaError(f"{name}: TensorRT could not start; check that its CUDA version suits the driver") from None
    network = builder.create_network(0)
    expect(network is not None, "create a network")
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(graph):
        expect(False, "parse it: " + "; ".join(parser.get_error(index).desc() for index in range(parser.num_errors)))
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    expect(config is not None and profile is not None, "configure the build")
    config.clear_flag(trt.BuilderFlag.TF32)
    for tensor in onnx.load_from_string(graph).graph.input:
        axes = tensor.type.tensor_type.shape.dim
        if any(axis.dim_param for axis in axes):
            sizes = [ranges[axis.dim_param] if axis.dim_param else (axis.dim_value,) * 3 for axis in axes]
            least, usual, most = (trt.Dims(list(shape)) for shape in zip(*sizes, strict=True))
            try:
                profile.set_shape(tensor.name, least, usual, most)
            except (ValueError, RuntimeError) as error:
                expect(False, f"take the shapes of {tensor.name}: {error}")
    expect(config.add_optimization_profile(profile) >= 0, "take the optimisation profile")
    plan = builder.build_serialized_network(network, config)
    expect(plan is not None, "build it; its log is above")
    return bytes(plan)
