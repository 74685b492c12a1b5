"""Traces torch modules into ONNX graphs with dynamic batch and length."""

import logging
import warnings
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.export import Dim

from cqa_runtime.networks.encoders import load_encoder
from cqa_runtime.store.model import ExpertModel

OPSET = 18


def encoder_graph(model: ExpertModel, precision: str = "float32") -> bytes:
    encoder = load_encoder(model).to(getattr(torch, precision))
    tokens = {"tokens": torch.ones(3, 10, dtype=torch.int32)}
    return trace(encoder, tokens, {"tokens": ["batch", "length"]}, ["encodings"])


def trace(
    module: nn.Module, examples: Mapping[str, Tensor], axes: Mapping[str, Sequence[str]], outputs: Sequence[str]
) -> bytes:
    """`axes` names each input's leading axes that are dynamic."""
    dimensions = {name: Dim(name, min=1) for names in axes.values() for name in names}
    shapes = {name: {axis: dimensions[label] for axis, label in enumerate(axes[name])} for name in examples}
    # The exporter and its libraries warn of things that the parity check settles.
    quiet_below = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module,
                kwargs=dict(examples),
                input_names=list(examples),
                output_names=list(outputs),
                dynamic_shapes=shapes,
                opset_version=OPSET,
                verbose=False,
            )
    finally:
        logging.disable(quiet_below)
    assert program is not None
    graph = program.model_proto
    for part in (graph.graph, *graph.graph.node, *graph.graph.value_info, *graph.graph.initializer):
        del part.metadata_props[:]  # Stack traces, with the paths of this machine.
    content: bytes = graph.SerializeToString()
    return content
