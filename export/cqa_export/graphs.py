"""Traces the torch modules into ONNX graphs with dynamic batch and length."""

import logging
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import Dim

from cqa_runtime.answers.inputs import InputBuilder
from cqa_runtime.networks.encoders import load_encoder
from cqa_runtime.posts.threads import Answer, Thread
from cqa_runtime.routing.state.keys import MOST_TAGS
from cqa_runtime.routing.terms import MOST_REPEATED
from cqa_runtime.store.model import AnswerModel, ExpertModel
from cqa_train.methods import load_method

OPSET = 18


def encoder_graph(model: ExpertModel, precision: str = "float32") -> bytes:
    encoder = load_encoder(model).to(getattr(torch, precision))
    tokens = {"tokens": torch.ones(3, 10, dtype=torch.int32)}
    return _trace(encoder, tokens, {"tokens": ["batch", "length"]}, ["encodings"])


def token_lengths(model: ExpertModel) -> tuple[int, int]:
    """The fewest and the most columns that the encoder's input can have."""
    terms = model.manifest.settings["max_tokens"] + MOST_TAGS
    terms += MOST_REPEATED * (model.manifest.settings.get("title_weight", 1) - 1)
    if model.manifest.encoder == "transformer":
        return 2, 2 * max(terms, len(model.encoder["sentence.positions"]))
    return 1, terms


def ranker_graph(run: AnswerModel) -> bytes:
    answers = [Answer(user=None, text="one two three four five six seven")] * 3
    inputs = InputBuilder(run)([Thread(title="one two three four five six seven eight", answers=answers)] * 2)
    axes = {
        name: ["answers" if name.startswith("answer") else "threads", *([f"{name}_length"] if "tokens" in name else [])]
        for name in inputs
    }
    examples = {name: torch.from_numpy(np.array(array)) for name, array in inputs.items()}
    return _trace(load_method(run.manifest.method).load_ranker(run), examples, axes, ["scores"])


def _trace(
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
