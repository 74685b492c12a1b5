"""What the GPU back ends share, and how `auto` chooses among them, checked without a GPU."""

import shutil
from contextlib import contextmanager
from inspect import signature
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import onnxruntime
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from cqa_runtime import CqaError, Router
from cqa_runtime.backends import choice, costs, gpus, sessions
from cqa_runtime.backends.base import NOBODY, Adjustments
from cqa_runtime.backends.cuda import GraphBackend
from cqa_runtime.backends.device import DeviceBackend, Search
from cqa_runtime.backends.pytorch.messages import Answerer, pack
from cqa_runtime.backends.pytorch.queues import CudaQueue
from cqa_runtime.backends.pytorch.steps import DenseStep
from cqa_runtime.backends.step_graph import step_graph
from cqa_runtime.networks.encoders import WindowCnnEncoder, load_encoder
from support import users_of

without_gpu = pytest.mark.skipif(bool(gpus.gpu_names()), reason="this machine has a GPU")


def test_a_device_prunes_and_leaves_nothing_to_the_host(open_router, crowd, monkeypatch):
    backend = open_router(crowd).backend
    if not isinstance(backend, DeviceBackend):
        pytest.skip("runs on the host")
    searches, shortlist = [], backend.shortlist
    monkeypatch.setattr(backend, "shortlist", lambda search: searches.append(search) or shortlist(search))
    monkeypatch.setattr(backend, "_scan_on_host", None)
    for _ in range(2):
        backend.top_k(costs.trial_tokens(crowd, 64), Adjustments.none(64), np.zeros(9000, bool), 10)
    first, second = searches
    assert first.reach >= 9000 and second.reach < 9000


@pytest.mark.parametrize("method", ["router", "q-user-cnn"])
def test_a_model_of_the_first_release_runs_on_todays_step(method, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "fixtures" / "format-1" / f"{method}.zip", tmp_path)
    router = Router(next(tmp_path.rglob("manifest.json")).parent, "numpy")
    expected = users_of(router.route("kimchi brine"))
    router.backend = GraphBackend(router.model, 1, provider=sessions.CPU)
    assert users_of(router.route("kimchi brine")) == expected


class TopK(OpRun):
    """As ONNX Runtime's on CUDA, which pads a row with the lowest finite number. Ties come out backwards."""

    op_domain = ""

    def _run(self, values, k, axis, largest, sorted):
        padded = np.pad(values, ((0, 0), (0, 200)), constant_values=np.finfo(values.dtype).min)
        order = np.argsort(padded, axis=1, kind="stable")[:, ::-1][:, : k[0]]
        return np.take_along_axis(padded, order, 1), order


class ScatterElements(OpRun):
    op_domain = ""

    def _run(self, line, cells, values, axis, reduction):
        assert len(set(cells)) == len(cells) > 0, "a GPU writes to a repeated cell in any order"
        line = line.copy()
        line[cells] = values
        return (line,)


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_a_device_that_pads_its_top_k_names_only_real_people(formula_model, precision):
    backend = GraphBackend(formula_model, 1, provider=sessions.CPU)
    imitation = ReferenceEvaluator(step_graph(22, precision), new_ops=[TopK, ScatterElements])
    backend.run_step = lambda inputs: imitation.run(
        None, {name: value if isinstance(value, np.ndarray) else value.numpy() for name, value in inputs.items()}
    )
    backend._scan_on_host = None
    excluded = np.r_[np.arange(2, 700), 1 << 32 | np.arange(700)]
    adjustments = Adjustments.of(excluded, np.full(len(excluded), -np.inf, np.float32), 3)
    best = backend.top_k(costs.trial_tokens(formula_model, 3), adjustments, np.arange(700) > 3, 10)
    assert [sorted(set(row) - {NOBODY}) for row in best.users] == [[0, 1], [], [0, 1, 2, 3]]
    assert (np.isfinite(best.scores) == (best.users != NOBODY)).all()


def lone_search(words):
    return Search(np.ones((1, words), np.int32), Adjustments.none(1), np.zeros(700, bool), 18, 768)


def test_lone_questions_share_a_shape_and_so_a_recorded_graph():
    assert len({pack(lone_search(words), np.arange(700))[1] for words in range(1, 33)}) == 1


@pytest.mark.parametrize("fused", [False, True])
def test_a_search_never_waits_for_the_device(formula_model, fused, monkeypatch):
    """Torch's meta device fails on any read, as the recording of a CUDA graph does."""
    kind = DenseStep
    if fused:
        module = pytest.importorskip("cqa_runtime.backends.pytorch.fused")
        for name in ("bound_groups", "raise_bounds", "rescore_groups"):
            monkeypatch.setattr(getattr(module.kernels, name), "run", lambda *_, **__: None)
        kind = module.FusedStep
    message, shape = pack(lone_search(5), np.arange(700))
    with torch.device("meta"):
        step, centre = kind(torch.zeros(768, dtype=torch.int32), torch.zeros(768, 22), torch.ones(768)), torch.zeros(22)
    answerer = Answerer(load_encoder(formula_model, WindowCnnEncoder).requires_grad_(False).to("meta"), step, centre)
    assert answerer(torch.from_numpy(message).to("meta"), shape).shape == (1, 2 * 18 + 2)


class ImitatedGraph:
    """As a CUDA graph, it repeats its work on the very tensors that it recorded, and sees no new ones."""

    recording = None

    def __init__(self):
        self.calls = []

    def replay(self):
        [(answerer, message, shape, reply)] = self.calls
        reply.copy_(answerer(message, shape))


@without_gpu
def test_the_cuda_queue_records_a_lone_question_once_and_replays_it(formula_model, monkeypatch):
    """This follows the queue's own logic. It says nothing of CUDA itself."""
    router, reference, graphs = Router(formula_model, "torch", 1), Router(formula_model, "numpy"), []
    answerer, empty = router.backend._queue._answerer, torch.empty

    @contextmanager
    def record(graph, **options):
        signature(real_graph).bind(graph, **options)
        graphs.append(graph)
        monkeypatch.setattr(ImitatedGraph, "recording", graph)
        yield
        ImitatedGraph.recording = None

    def answer(message, shape):
        reply = answerer(message, shape)
        if ImitatedGraph.recording:
            ImitatedGraph.recording.calls.append((answerer, message, shape, reply.zero_()))
        return reply

    real_graph = torch.cuda.graph
    for name in ("Stream", "stream", "Event", "synchronize"):
        monkeypatch.setattr(torch.cuda, name, MagicMock())
    monkeypatch.setattr(torch.cuda, "CUDAGraph", ImitatedGraph)
    monkeypatch.setattr(torch.cuda, "graph", record)
    monkeypatch.setattr(torch, "empty", lambda *size, pin_memory=False, **options: empty(*size, **options))
    for name in ("pin_memory", "cuda"):
        monkeypatch.setattr(torch.Tensor, name, lambda tensor, non_blocking=False: tensor.clone())
    router.backend._queue = CudaQueue(answer)
    questions = ["w3 w4 w5 w6 w7 w8", "w9", {"title": "w9", "asker": reference.route("w9").experts[0].user}]
    expected = [users_of(reference.route(question)) for question in questions]
    assert [users_of(router.route(question)) for question in 2 * questions] == 2 * expected
    assert list(map(users_of, router.route_many(questions))) == expected
    assert len(graphs) == 1


@pytest.mark.parametrize(
    "questions, cpu, gpu, taken, started",
    [
        (10**9, 2e-6, 1e-9, "cpu", []),  # Pruning keeps the CPU ahead of the host.
        (10**4, 1e-4, 1e-9, "cpu", []),  # The job ends before a GPU would start.
        (10**6, 1e-4, 1e-6, "torch", ["tensorrt", "torch"]),
        (10**6, 1e-4, 2e-4, "cpu", ["tensorrt", "torch", "cuda"]),
    ],
)
def test_auto_takes_a_gpu_only_if_it_is_faster(formula_model, monkeypatch, questions, cpu, gpu, taken, started):
    opened, automatic = [], choice.open_backend

    def open_named(model, name, threads):
        opened.append(name)
        if name == "tensorrt":
            raise CqaError("no engines")
        return SimpleNamespace(name=name, device="cpu" if name == "cpu" else "cuda")

    monkeypatch.setattr(choice, "gpu_names", lambda: ["A GPU"])
    monkeypatch.setattr(choice, "open_backend", open_named)
    monkeypatch.setattr(choice, "seconds_per_question", lambda backend, _: cpu if backend.name == "cpu" else gpu)
    assert automatic(formula_model, "auto", 2, questions).name == taken
    assert opened == ["cpu", *started]


@pytest.mark.parametrize("questions, users, taken", [(200, 700, "numpy"), (200, 10**6, "cpu"), (1, 10**7, "numpy")])
def test_auto_takes_numpy_only_for_a_small_job(monkeypatch, questions, users, taken):
    automatic, model = choice.open_backend, SimpleNamespace(users=SimpleNamespace(bias=range(users)))
    monkeypatch.setattr(choice, "gpu_names", list)
    monkeypatch.setattr(choice, "open_backend", lambda model, name, threads: name)
    assert automatic(model, "auto", 2, questions) == taken


@without_gpu
def test_auto_passes_over_gpu_back_ends_that_do_not_work(formula_model, monkeypatch, caplog):
    monkeypatch.setattr(choice, "gpu_names", lambda: ["A GPU that nothing can use"])
    monkeypatch.setattr(choice, "_HOST_COST", 0)
    with caplog.at_level("INFO", "cqa"):
        assert Router(formula_model, questions=10**15).backend.name == "cpu"
    assert all(f"Not using {name}" in caplog.text for name in ("tensorrt", "torch", "cuda"))


@pytest.mark.skipif(sessions.CUDA in onnxruntime.get_available_providers(), reason="the CUDA provider is installed")
@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.parametrize("raises", [False, True])
def test_a_failed_cuda_start_is_an_error_and_leaves_stdout_alone(formula_model, monkeypatch, capsys, raises):
    def no_driver(*_):
        raise RuntimeError("CUDA failure 35")

    monkeypatch.setattr(sessions, "check_provider", lambda _: None)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print("Failed to load libcudnn.so.9"))
    if raises:
        monkeypatch.setattr(onnxruntime.InferenceSession, "_create_inference_session", no_driver)
    with pytest.raises(CqaError, match="did not start"):
        sessions.open_session(step_graph(22, "float32"), 1, sessions.CUDA)
    assert capsys.readouterr().out == ""
