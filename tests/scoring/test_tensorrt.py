"""TensorRT without a GPU: its real bindings check our calls, and ONNX Runtime stands in for its engines."""

import ctypes
import importlib
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from types import SimpleNamespace
from unittest.mock import MagicMock, create_autospec

import numpy as np
import onnxruntime
import pytest

from cqa_export.exporting import export
from cqa_runtime import CqaError, Router, update
from cqa_runtime.backends import gpus
from cqa_runtime.store import folder
from support import PLANTED, cli, users_of, write_lines

OURS = ["cqa_export.engines", "cqa_runtime.backends.tensorrt.engine", "cqa_runtime.backends.tensorrt.backend"]


@pytest.fixture(scope="module")
def bindings(tmp_path_factory):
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
        ctypes.CDLL(place / name)
    flags = sys.getdlopenflags()
    sys.setdlopenflags(os.RTLD_LAZY)
    try:
        return SimpleNamespace(trt=importlib.import_module("tensorrt_bindings"), libraries=place)
    finally:
        sys.setdlopenflags(flags)


class DeviceArray(np.ndarray):
    @property
    def data(self):
        return SimpleNamespace(ptr=self)


class StandIn:
    """Every object has the real class's attributes and no others. `fail` names the call that reports failure."""

    def __init__(self, real):
        self.real, self.fail, self.profiles, self.distort = real, None, {}, 0.0
        self.module = SimpleNamespace(__spec__=real.__spec__, __version__=real.__version__)
        for name in ("Logger", "BuilderFlag", "Dims", "nptype"):
            setattr(self.module, name, getattr(real, name))
        self.module.Builder, self.module.OnnxParser = self.builder, self.parser
        self.module.Runtime = lambda _: self.spec("Runtime", deserialize_cuda_engine=self.engine)

    def spec(self, kind, **methods):
        instance = create_autospec(getattr(self.real, kind), instance=True, spec_set=True)
        for name, method in methods.items():
            getattr(instance, name)  # Fails if the real class has no such method.
            failure = {"add_optimization_profile": -1, "get_tensor_shape": (-1, 3)}.get(name)
            setattr(instance, name, (lambda *_, failure=failure: failure) if name == self.fail else method)
        return instance

    def builder(self, _):
        return self.spec(
            "Builder",
            create_network=lambda _: self.spec("INetworkDefinition"),
            create_builder_config=lambda: self.spec(
                "IBuilderConfig", add_optimization_profile=lambda _: 0, clear_flag=id
            ),
            create_optimization_profile=lambda: self.spec("IOptimizationProfile", set_shape=self.set_shape),
            build_serialized_network=lambda *_: self.graph,
        )

    def set_shape(self, name, least, usual, most):
        assert all(a <= b <= c for a, b, c in zip(least, usual, most, strict=True))
        self.profiles[name] = tuple(least), tuple(most)

    def parser(self, *_):
        error = self.spec("ParserError", desc=lambda: "no such operator")
        parser = self.spec(
            "OnnxParser", parse=lambda graph: setattr(self, "graph", graph) or True, get_error=lambda _: error
        )
        parser.num_errors = 1
        return parser

    def engine(self, plan):
        session, shapes, bound = onnxruntime.InferenceSession(plan), {}, {}
        outputs = {tensor.name: tensor for tensor in session.get_outputs()}

        def set_input_shape(name, shape):
            shapes[name], (least, most) = shape, self.profiles.get(name, (shape, shape))
            return all(a <= b <= c for a, b, c in zip(least, shape, most, strict=True))

        def shape_of(name):
            sizes = {
                axis: size for t in session.get_inputs() for axis, size in zip(t.shape, shapes[t.name], strict=True)
            }
            return self.real.Dims([axis if isinstance(axis, int) else sizes[axis] for axis in outputs[name].shape])

        def execute(_):
            for name, result in zip(outputs, session.run(None, {n: np.asarray(bound[n]) for n in shapes}), strict=True):
                bound[name][...] = result + self.distort * (name == "top_scores")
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
def trt(bindings, monkeypatch):
    stand_in = StandIn(bindings.trt)
    cupy = SimpleNamespace(
        __spec__=np.__spec__,
        asarray=lambda array, order: np.array(array, order=order).view(DeviceArray),
        empty=lambda shape, kind: np.empty(shape, kind).view(DeviceArray),
        asnumpy=np.array,
        cuda=MagicMock(),
    )
    monkeypatch.setitem(sys.modules, "tensorrt", stand_in.module)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(gpus, "gpu_names", lambda: ["Stand-in GPU"])
    yield stand_in
    for name in OURS:
        sys.modules.pop(name, None)


def test_calls_match_the_real_signatures(bindings, tmp_path):
    script = (
        "import os, sys; sys.setdlopenflags(os.RTLD_LAZY); import pybind11_stubgen; "
        f"pybind11_stubgen.main(['tensorrt_bindings.tensorrt', '-o', {str(tmp_path)!r}, '--ignore-all-errors'])"
    )
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"LD_LIBRARY_PATH": str(bindings.libraries)}, check=True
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
        "graphs": model.changed({"encoder.onnx": b"another graph"}),
        "tensorrt": model.changed({"engines.json": model["engines.json"] | {"tensorrt": "10.0"}}),
        "gpu": model.changed({"engines.json": model["engines.json"] | {"gpu": "Another GPU"}}),
    }
    for fact, changed in stale.items():
        with pytest.raises(CqaError, match=f"built for {fact}"):
            Router(changed, "tensorrt")


@pytest.mark.parametrize(
    "call, message",
    [
        ("create_network", "create a network"),
        ("parse", "no such operator"),
        ("create_builder_config", "configure"),
        ("create_optimization_profile", "configure"),
        ("add_optimization_profile", "optimisation profile"),
        ("build_serialized_network", "build it"),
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
    from cqa_export.exporting import with_engines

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


def test_a_provider_that_falls_back_to_the_cpu_is_an_error(formula_model, monkeypatch):
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        pytest.skip("this ONNX Runtime has the CUDA provider")
    from cqa_runtime.backends import sessions

    monkeypatch.setattr(sessions, "check_provider", lambda _: None)
    with pytest.warns(UserWarning), pytest.raises(CqaError, match="did not start"):
        sessions.open_session(formula_model.blob("encoder.onnx"), 1, sessions.CUDA)


def test_auto_passes_over_gpu_back_ends_that_do_not_work(formula_model, monkeypatch, caplog):
    if gpus.gpu_names():
        pytest.skip("this machine has a GPU")
    from cqa_runtime.backends import choice

    monkeypatch.setattr(choice, "gpu_names", lambda: ["A GPU that nothing can use"])
    with caplog.at_level("INFO", "cqa"):
        assert Router(formula_model, questions=10**9).backend.name == "cpu"
    assert "Not using tensorrt" in caplog.text and "Not using cuda" in caplog.text
