import os
from dataclasses import replace
from importlib.util import find_spec

import pytest
import torch

from cqa_runtime.backends.cuda import GraphBackend
from cqa_runtime.backends.pytorch.backend import TorchBackend
from cqa_runtime.backends.pytorch.steps import DenseStep
from cqa_runtime.backends.sessions import CPU
from cqa_runtime.backends.step_graph import SMALLEST_TILE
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
