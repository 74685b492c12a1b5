"""The fused step as a GPU launches it. Without one, Triton interprets it, and compiles it for two kinds."""

import json
import os
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch

from cqa_runtime import Router
from cqa_runtime.backends.pytorch.steps import Entries

pytestmark = pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture
def fused():
    return import_module("cqa_runtime.backends.pytorch.fused")


def tensor(values, kind=torch.float32):
    return torch.tensor(np.array(values), dtype=kind, device=DEVICE)


def step_of(fused, vectors, scale, bias):
    step = fused.FusedStep(tensor(np.arange(len(bias)), torch.int32), tensor(vectors), tensor(scale))
    step.set_bias(tensor(bias))
    return step


def entries_of(changes):
    rows, users = np.nonzero(changes)
    starts = rows.searchsorted(np.arange(len(changes) + 1))
    whole = (tensor(column, torch.int32) for column in (starts, *(np.append(c, 0) for c in (rows, users, users))))
    return Entries(*whole, tensor(np.append(changes[rows, users], 0)))


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.mark.parametrize("scale", [7, -7])
def test_the_bound_holds_where_every_number_rounds_the_wrong_way(fused, scale):
    """Each lies just short of halfway between two half-precision numbers, so the error is nearly the bound."""
    vector = np.r_[np.full(63, (1 + (0.499 if scale > 0 else 0.501) * 2**-10) / 8), 0]
    step = step_of(fused, [vector] * 128, [scale] * 128, [0] * 128)
    bounds = step.bounds(tensor([vector]), entries_of(np.zeros((1, 128))), 128).cpu().numpy()
    room = bounds - scale * vector @ vector
    assert (room >= 0).all() and (room < 7 * 2**-10 / 10).all()


@pytest.mark.parametrize("seed, questions, size, spread", [(0, 1, 200, 1), (1, 18, 22, 1), (2, 3, 64, 0.02)])
@pytest.mark.parametrize("many_users", [0, 1 << 20])
def test_no_one_left_out_beats_the_ceiling(fused, monkeypatch, seed, questions, size, spread, many_users):
    """With both sizes of group, and also among users too alike for half precision to tell apart."""
    monkeypatch.setattr(fused, "_MANY_USERS", many_users)
    random = np.random.default_rng(seed)
    vectors, encodings = (unit(1 + spread * random.normal(size=(count, size))) for count in (384, questions))
    scale, bias = 2 + spread**2 * random.normal(size=384), spread**2 * random.normal(size=384)
    changes = random.choice([0, 3 * spread**2, -1e30], (questions, 384), p=[0.98, 0.01, 0.01])
    listed = step_of(fused, vectors, scale, bias)(tensor(encodings), entries_of(changes), 2, 384)
    slots, scores, ceilings = (column.cpu().numpy() for column in listed)
    exact = scale * (encodings @ vectors.T) + bias + changes
    np.testing.assert_allclose(scores, np.take_along_axis(exact, slots, 1), atol=1e-5)
    np.put_along_axis(exact, slots, -np.inf, 1)
    assert (exact.max(axis=1) <= ceilings + 1e-6).all()


def test_the_ceiling_covers_someone_whose_group_lost_to_excluded_users(fused):
    bias, changes = np.zeros(128), np.zeros((1, 128))
    bias[[0, 32, 64]], changes[0, [0, 32]] = (9, 9, 5), -1e30
    listed = step_of(fused, np.zeros((128, 4)), np.ones(128), bias)(tensor([[1, 0, 0, 0]]), entries_of(changes), 2, 128)
    assert listed.scores.tolist() == [[0, 0]] and listed.ceilings.item() >= 5


def test_the_kernels_compile_for_ampere_and_hopper():
    script = Path(__file__).with_name("compile_kernels.py")
    output = subprocess.check_output([sys.executable, script], env=os.environ | {"TRITON_INTERPRET": "0"}, text=True)
    kernels = [json.loads(line) for line in output.splitlines()]
    assert {(kernel["name"], kernel["architecture"]) for kernel in kernels if kernel["cubin"]} == {
        (name, architecture) for name in ("bound_groups", "raise_bounds", "rescore_groups") for architecture in (80, 90)
    }
    for kernel in kernels:
        assert kernel["tensor_cores"] == (kernel["name"] == "bound_groups")
        assert kernel["shared"] <= 99 * 1024, "more shared memory than the smallest of these GPUs gives a program"


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
def test_a_gpu_takes_the_fused_step(fused, formula_model):
    assert isinstance(Router(formula_model, "torch").backend.step, fused.FusedStep)
