"""The half-precision graphs that engines are built from, run on the CPU."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from cqa_runtime import Router
from cqa_runtime.backends.cuda import GraphBackend
from cqa_runtime.backends.sessions import CPU
from cqa_runtime.backends.step_graph import step_graph
from cqa_runtime.networks.encoders import load_encoder
from cqa_runtime.store import folder
from cqa_train.tracing import encoder_graph
from support import random_titles, users_of


def in_half(model, graph):
    router = Router(model, "onnx")
    router.backend = GraphBackend(replace(model, encoder_graph=graph), 1, provider=CPU, precision="float16")
    return router


def assert_close(half, exact, questions):
    overlap = []
    for ours, theirs in zip(half.route_many(questions), exact.route_many(questions), strict=True):
        assert [e.score for e in ours.experts] == pytest.approx([e.score for e in theirs.experts], abs=2e-2)
        overlap.append(len(set(users_of(ours)) & set(users_of(theirs))) / 10)
    assert np.mean(overlap) >= 0.99


def test_cnn(formula_model):
    graph = encoder_graph(formula_model, "float16")
    assert_close(in_half(formula_model, graph), Router(formula_model, "cpu"), ["", *random_titles(300)])
    weights = onnx.load_from_string(graph).graph.initializer
    assert max(weights, key=lambda tensor: np.prod(tensor.dims)).data_type == onnx.TensorProto.FLOAT16
    step = onnx.shape_inference.infer_shapes(step_graph(22, "float16"), check_type=True, strict_mode=True).graph
    types = {tensor.name: tensor.type.tensor_type.elem_type for tensor in (*step.input, *step.output, *step.value_info)}
    assert {types[name] for name in ("bias", "scores")} == {onnx.TensorProto.FLOAT}
    assert types[next(node for node in step.node if node.op_type == "MatMul").output[0]] == onnx.TensorProto.FLOAT16


def test_router(router_home, later):
    model = folder.load(router_home / "model")
    everything = " ".join(model.vocabulary)
    assert_close(in_half(model, encoder_graph(model, "float16")), Router(model, "cpu"), ["", "zzz", everything, *later])


def test_true_half_arithmetic_does_not_overflow(formula_model):
    """ONNX Runtime's CPU provider widens some operators to float32; torch rounds after each."""
    import torch

    encoder = load_encoder(formula_model)
    encoder.dense.weight.data *= 100  # The squares of the outputs are now far past 65,504.
    tokens = torch.randint(0, 60, (8, 50), generator=torch.Generator().manual_seed(0))
    tokens[0] = 0
    expected = encoder(tokens)
    torch.testing.assert_close(encoder.half()(tokens), expected, atol=5e-3, rtol=0)
