"""TensorRT without a GPU.

TensorRT-RTX's real parser and builder make the engines, and ONNX Runtime stands in for running them. Our calls are also
type-checked against the bindings of TensorRT itself.
"""

import importlib
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from types import SimpleNamespace
from unittest.mock import MagicMock, create_autospec

import numpy as np
import onnxruntime
import pytest

from cqa_export.exporting import export, with_engines
from cqa_export.graphs import token_lengths
from cqa_runtime import CqaError, Router, update
from cqa_runtime.backends import gpus
from cqa_runtime.backends.step_graph import step_graph
from cqa_runtime.store import folder
from cqa_train.tracing import encoder_graph
from support import PLANTED, cli, users_of, write_lines

OURS = [f"cqa_runtime.backends.tensorrt.{name}" for name in ("building", "engine", "backend")]


@pytest.fixture(scope="module")
def empty_libraries(tmp_path_factory):
    if not find_spec("tensorrt_bindings") or not shutil.which("cc") or find_spec("tensorrt_libs"):
        pytest.skip("needs TensorRT's bindings without its libraries, and a linker to make stand-ins")
    place = tmp_path_factory.mktemp("libraries")
    # The bindings take the addresses of a few functions as they load. None is ever called.
    taken = "-Wl," + ",".join(
        f"--defsym={name}=1"
        for name in ("getNvOnnxParserVersion", "getPluginRegistry", "getBuilderPluginRegistry", "initLibNvInferPlugins")
    )
    for name in ("libnvinfer.so.11", "libnvinfer_plugin.so.11", "libnvonnxparser.so.11"):
        subprocess.run(
            ["cc", "-shared", taken, f"-Wl,-soname,{name}", "-x", "c", os.devnull, "-o", place / name], check=True
        )
    return place


class DeviceArray(np.ndarray):
    @property
    def data(self):
        return SimpleNamespace(ptr=self)


class StandIn:
    """Runs the graph that an engine was built from. Every object has the real class's attributes and no others.

    `fail` names the call that reports failure.
    """

    def __init__(self, real):
        self.real, self.fail, self.distort, self.sources = real, None, 0.0, {}

    def spec(self, kind, **methods):
        instance = create_autospec(getattr(self.real, kind), instance=True, spec_set=True)
        for name, method in methods.items():
            getattr(instance, name)  # Fails if the real class has no such method.
            failure = (-1, 3) if name == "get_tensor_shape" else None
            setattr(instance, name, (lambda *_, failure=failure: failure) if name == self.fail else method)
        return instance

    def load(self, plan):
        return None if self.fail == "deserialize_cuda_engine" else self.engine(plan)

    def engine(self, plan):
        graph, ranges = self.sources[plan]
        session, shapes, bound = onnxruntime.InferenceSession(graph), {}, {}
        outputs = {tensor.name: tensor for tensor in session.get_outputs()}

        def set_input_shape(name, shape):
            shapes[name] = shape
            axes = next(tensor.shape for tensor in session.get_inputs() if tensor.name == name)
            allowed = [ranges.get(axis, (axis,)) for axis in axes]
            return all(min(sizes) <= size <= max(sizes) for sizes, size in zip(allowed, shape, strict=True))

        def shape_of(name):
            sizes = {
                axis: size for t in session.get_inputs() for axis, size in zip(t.shape, shapes[t.name], strict=True)
            }
            return self.real.Dims([axis if isinstance(axis, int) else sizes[axis] for axis in outputs[name].shape])

        def execute(_):
            for name, result in zip(outputs, session.run(None, {n: np.asarray(bound[n]) for n in shapes}), strict=True):
                bound[name][...] = result + self.distort * (name == "scores")
            return True

        def context():
            bind = {"set_tensor_address": lambda name, array: bound.update({name: array}) or True}
            return self.spec(
                "IExecutionContext",
                set_input_shape=set_input_shape,
                get_tensor_shape=shape_of,
                execute_async_v3=execute,
                **bind,
            )

        types = {"tensor(float)": self.real.float32, "tensor(int64)": self.real.int64}
        return self.spec(
            "ICudaEngine", create_execution_context=context, get_tensor_dtype=lambda n: types[outputs[n].type]
        )


@pytest.fixture
def building(monkeypatch):
    if find_spec("tensorrt"):
        pytest.skip("TensorRT itself is here, and the suite of all back ends runs it")
    monkeypatch.setitem(sys.modules, "tensorrt", pytest.importorskip("tensorrt_rtx"))
    yield importlib.import_module(OURS[0])
    for name in OURS:
        sys.modules.pop(name, None)


@pytest.fixture(scope="module")
def plans():
    """So that each graph is built once."""
    return {}


@pytest.fixture
def trt(building, plans, monkeypatch):
    stand_in, build = StandIn(building.trt), building.build_engine

    def build_and_note(graph, name, ranges):
        plan = plans[graph] = plans.get(graph) or build(graph, name, ranges)
        stand_in.sources[plan] = graph, ranges
        return plan

    cupy = SimpleNamespace(
        __spec__=np.__spec__,
        asarray=lambda array, order: np.array(array, order=order).view(DeviceArray),
        empty=lambda shape, kind: np.empty(shape, kind).view(DeviceArray),
        asnumpy=np.array,
        cuda=MagicMock(),
    )
    monkeypatch.setattr(building, "build_engine", build_and_note)
    monkeypatch.setattr(building.trt, "Runtime", lambda _: SimpleNamespace(deserialize_cuda_engine=stand_in.load))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(gpus, "gpu_names", lambda: ["Stand-in GPU"])
    return stand_in


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_the_real_builder_takes_every_graph(building, formula_model, router_home, transformer_model, precision):
    models = formula_model, folder.load(router_home / "model"), transformer_model
    graphs = [model.encoder_graph if precision == "float32" else encoder_graph(model, precision) for model in models]
    plans = [building.build_encoder(graph, *token_lengths(model)) for graph, model in zip(graphs, models, strict=True)]
    plans.append(building.build_step(200, precision))
    assert all(len(plan) > 1000 for plan in plans)


def test_the_real_parser_and_builder_refuse_with_a_reason(building):
    unknown = step_graph(22, "float32").replace(b"ReduceL2", b"ReduceL9")
    with pytest.raises(CqaError, match="could not parse it: .+"):
        building.build_engine(unknown, "a graph", {})
    too_narrow = {"batch": (1, 1, 1), "tile": (33, 33, 33), "entries": (1, 1, 1)}
    with pytest.raises(CqaError, match="could not build it"):
        building.build_engine(step_graph(22, "float32"), "a graph", too_narrow)


def test_calls_match_the_real_signatures(empty_libraries, tmp_path):
    script = (
        "import os, sys; sys.setdlopenflags(os.RTLD_LAZY); import pybind11_stubgen; "
        f"pybind11_stubgen.main(['tensorrt_bindings.tensorrt', '-o', {str(tmp_path)!r}, '--ignore-all-errors'])"
    )
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"LD_LIBRARY_PATH": str(empty_libraries)}, check=True
    )
    stubs = next(tmp_path.glob("tensorrt_bindings/tensorrt*"))
    stubs = (stubs / "__init__.pyi" if stubs.is_dir() else stubs).read_text()
    stubs = re.sub(r"def add_(?!optimization_profile)(\w+)\(.*", r"def add_\1(self):", stubs)  # Not all valid Python.
    stubs = re.sub(r"\b(in|from|lambda):", r"\1_:", stubs)
    # Generated stubs show neither the buffer protocol nor iteration by index.
    for kind, method in (
        ("IHostMemory", "__buffer__(self, flags: int, /) -> memoryview"),
        ("Dims", "__iter__(self) -> typing.Iterator[int]"),
    ):
        stubs = stubs.replace(f"class {kind}:\n", f"class {kind}:\n    def {method}: ...\n")
    (tmp_path / "tensorrt.pyi").write_text(f"# mypy: ignore-errors\n{stubs}\ndef nptype(kind: DataType) -> type: ...\n")
    sources = [shutil.copy(find_spec(name).origin, tmp_path) for name in OURS[:2]]
    (tmp_path / "wrong.py").write_text("import tensorrt as trt\ntrt.Builder(trt.Logger()).create_network('x', 2)\n")
    options = ["--ignore-missing-imports", "--follow-imports=skip", "--no-site-packages", "--no-error-summary"]
    command = [sys.executable, "-m", "mypy", *options, *sources, "wrong.py", "tensorrt.pyi"]
    errors = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout.splitlines()
    assert {line.partition(":")[0] for line in errors} == {"wrong.py"}, errors


def test_engines_are_built_checked_used_and_kept_through_updates(trt, router_home, tmp_path, later, monkeypatch):
    export(router_home / "run", tmp_path / "model", trt=True)
    update([write_lines(tmp_path / "new.jsonl", later)], tmp_path / "model")
    model = folder.load(tmp_path / "model")
    router = Router(model, "tensorrt")
    assert router.backend.precision == "float16"
    for title in PLANTED:
        assert users_of(router.route(title, 3)) == users_of(Router(model, "cpu").route(title, 3))

    stale = {
        "encoder": replace(model, encoder_graph=b"another graph"),
        "tensorrt": replace(
            model, engines=replace(model.engines, built_for=model.engines.built_for | {"tensorrt": "10.0"})
        ),
        "gpu": replace(
            model, engines=replace(model.engines, built_for=model.engines.built_for | {"gpu": "Another GPU"})
        ),
    }
    for fact, changed in stale.items():
        with pytest.raises(CqaError, match=f"built for {fact}"):
            Router(changed, "tensorrt")


def test_a_step_engine_of_an_earlier_version_is_built_again(trt, formula_model):
    model = with_engines(formula_model, "float32")
    encoder_hash = model.engines.built_for["graphs"].partition("-")[0]
    built_for = model.engines.built_for | {"graphs": f"{encoder_hash}-0123456789abcdef"}
    earlier = replace(model, engines=replace(model.engines, step=b"takes other inputs", built_for=built_for))
    assert users_of(Router(earlier, "tensorrt").route("w3 w4")) == users_of(Router(model, "numpy").route("w3 w4"))


@pytest.mark.parametrize(
    "call, message",
    [
        ("deserialize_cuda_engine", "load it"),
        ("create_execution_context", "its context"),
        ("set_input_shape", "take tokens"),
        ("get_tensor_shape", "shape of encodings"),
        ("set_tensor_address", "bind"),
        ("execute_async_v3", "run it"),
        (None, "the engine and the ONNX graph differ"),
    ],
)
def test_every_failure_is_reported(trt, formula_model, call, message):
    trt.fail, trt.distort = call, 0 if call else 1
    with pytest.raises(CqaError, match=message):
        with_engines(formula_model, "float32")


@pytest.mark.skipif(bool(gpus.gpu_names()), reason="this machine has a GPU")
def test_with_no_gpu_the_onnx_model_is_left_and_nothing_falls_back(cnn_home, tmp_path):
    refusal = cli("cqa-export", cnn_home / "run", "--out", tmp_path / "model", "--trt", ok=False).stderr
    assert "no NVIDIA GPU" in refusal and 'pip install ".[tensorrt]"' in refusal
    assert len(Router(tmp_path / "model", "onnx").route("rye dough").experts) == 10
    for backend in ("cuda", "tensorrt"):
        with pytest.raises(CqaError, match="no NVIDIA GPU"):
            Router(tmp_path / "model", backend)


@pytest.mark.skipif(not (gpus.gpu_names() and find_spec("tensorrt")), reason="needs a GPU and TensorRT")
def test_half_precision_engines_on_a_gpu(router_home, tmp_path):
    export(router_home / "run", tmp_path / "model", trt=True)
    router = Router(tmp_path / "model", "tensorrt")
    assert [users_of(router.route(title))[0] for title in PLANTED] == list(PLANTED.values())
