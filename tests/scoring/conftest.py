import os
from dataclasses import replace
from importlib.util import find_spec

import pytest
import torch

from cqa_export.exporting import with_engines, with_graph
from cqa_runtime.backends.choice import BACKENDS, check_installed
from cqa_runtime.backends.cuda import GraphBackend
from cqa_runtime.backends.pytorch.backend import TorchBackend
from cqa_runtime.backends.pytorch.steps import DenseStep
from cqa_runtime.backends.sessions import CPU
from cqa_runtime.backends.step_graph import SMALLEST_TILE
from cqa_runtime.routing.router import Router
from cqa_runtime.support.errors import CqaError
from scoring.small_transformer import small_transformer
from support import random_model

ON_GPU = torch.cuda.is_available()
# Triton reads this once, as it is imported.
os.environ["TRITON_INTERPRET"] = "0" if ON_GPU else "1"


def other_torch_step(model):
    """The step that `torch` does not take here: the plain one on a GPU, and the fused one in Triton's interpreter."""
    if ON_GPU:
        return TorchBackend(model, 1, DenseStep)
    if not find_spec("triton"):
        pytest.skip("needs Triton")
    from cqa_runtime.backends.pytorch.fused import FusedStep, Shares

    backend = TorchBackend(model, 1, FusedStep)
    # The interpreter's time goes by the number of programs. test_fused.py runs a GPU's own shares.
    backend.step.shares = Shares(rows=256, entries=1024, picks=512)
    return backend


VARIANTS = {
    "graph-on-cpu": lambda model: GraphBackend(model, 1, tile=SMALLEST_TILE, provider=CPU),
    "torch-plain" if ON_GPU else "torch-interpreted": other_torch_step,
}


@pytest.fixture(scope="session")
def crowd(formula_model):
    """Enough people for several tiles, and with biases so spread that most can be pruned."""
    many = random_model(users=9000)
    return replace(formula_model, users=replace(many.users, scale=many.users.scale / 3, bias=2 * many.users.bias))


@pytest.fixture(scope="session")
def transformer_model(formula_model):
    return with_graph(small_transformer(formula_model, "bert")[0])


@pytest.fixture(scope="session")
def engines_for():
    """Engines are slow to build, and serve any user matrix."""
    built = {}

    def engines(model):
        if model.encoder_graph not in built:
            built[model.encoder_graph] = with_engines(model, "float32").engines
        return built[model.encoder_graph]

    return engines


@pytest.fixture(params=[*BACKENDS, *VARIANTS])
def open_router(request, engines_for):
    """Every back end joins the suite through this."""
    name = request.param
    try:
        check_installed("cpu" if name in VARIANTS else name)
    except CqaError as error:
        pytest.skip(f"{name}: {error}")

    def opened(model):
        if name == "tensorrt":
            model = replace(model, engines=engines_for(model))
        router = Router(model, "onnx" if name in VARIANTS else name, threads=1)
        if name in VARIANTS:
            router.backend = VARIANTS[name](model)
        return router

    return opened
