import copy
import json
import socket
import subprocess

import numpy as np
import pytest
import torch

from cqa_export.exporting import export
from cqa_runtime import CqaError, Router
from cqa_runtime.store import folder
from cqa_runtime.store.parts import named_parts
from cqa_train import loop
from cqa_train.corpus import Corpus
from cqa_train.methods import ANSWER_RANKERS, ROUTERS
from cqa_train.settings import Schedule
from cqa_train.training import fit_run, train
from support import PLAIN_ROUTER, SMALL_CNN, cli, executable, snapshot, write_lines

QUICK = SMALL_CNN | {"epochs": 4, "patience": 9}


class Line(loop.Task):
    """Pulls one weight towards 10, while dev wants it at 3."""

    examples = 4

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def forward(self, batch):
        return (self.weight - 10).abs()

    def dev_score(self):
        return -abs(self.weight.item() - 3)


def test_early_stopping_keeps_the_best_epoch():
    task = Line()
    report = loop.fit(
        task, Schedule(optimiser="sgd", learning_rate=1, batch_size=4, patience=2), loop.Options(), "line"
    )
    assert (task.weight.item(), report["best_epoch"], report["epochs"], report["stopped_early"]) == (3, 3, 5, True)


def test_nan_stops_training_clearly():
    task = Line()
    task.forward = lambda _: task.weight / task.weight
    with pytest.raises(CqaError, match="diverged in epoch 1"):
        loop.fit(task, Schedule(), loop.Options(), "line")


def weights(run):
    return {name: content for name, content in snapshot(run).items() if name.endswith(".npy")}


@pytest.mark.parametrize(
    "method, settings, last",
    [("q-user-cnn", QUICK, 3), ("router", PLAIN_ROUTER | {"epochs": 3, "without": ["waiting"]}, 6)],
)
def test_a_seed_repeats_and_a_killed_run_resumes(method, settings, last, history, tmp_path, monkeypatch):
    threads = [write_lines(tmp_path / "t.jsonl", history[:200])]
    train(threads, method, tmp_path / "whole", settings=settings)
    train(threads, method, tmp_path / "other", settings=settings, seed=1)
    epochs, run_epoch = [], loop.run_epoch

    def dying(*arguments):
        epochs.append(1)
        if len(epochs) == last:
            raise KeyboardInterrupt
        return run_epoch(*arguments)

    monkeypatch.setattr(loop, "run_epoch", dying)
    with pytest.raises(KeyboardInterrupt):
        train(threads, method, tmp_path / "resumed", settings=settings)
    train(threads, method, tmp_path / "resumed", settings=settings)
    assert len(epochs) == last + 2  # Only the epoch that was cut off is run again.
    assert weights(tmp_path / "resumed") == weights(tmp_path / "whole") != weights(tmp_path / "other")
    assert not list((tmp_path / "resumed").glob("checkpoint*"))


def test_a_checkpoint_never_runs_code_and_serves_only_its_own_run(tmp_path):
    schedule = Schedule(epochs=2, optimiser="sgd", learning_rate=1, batch_size=4)
    loop.fit(Line(), schedule, loop.Options(checkpoints=tmp_path, fingerprint="one"), "line")
    task = Line()
    loop.fit(
        task,
        Schedule(epochs=1, optimiser="sgd", learning_rate=1, batch_size=4),
        loop.Options(checkpoints=tmp_path),
        "line",
    )
    assert task.weight.item() == 1
    torch.save({"fingerprint": subprocess.run}, tmp_path / "checkpoint-line.pt")
    with pytest.raises(CqaError, match="damaged"):
        loop.fit(Line(), schedule, loop.Options(checkpoints=tmp_path), "line")


@pytest.mark.parametrize("method", ROUTERS + ANSWER_RANKERS)
def test_a_step_reads_nothing_back_from_the_device(method, history, tmp_path, monkeypatch):
    """Tensors on the meta device have no values, so any read that would stall a GPU raises."""
    checked, run_epoch = [], loop.run_epoch

    def also_on_meta(step, optimiser, batches, task, stage):
        twin = copy.deepcopy(task).to("meta")
        run_epoch(twin, torch.optim.SGD(twin.parameters()), [batches[0].to("meta")], twin, stage)
        checked.append(stage)
        return run_epoch(step, optimiser, batches[:1], task, stage)

    monkeypatch.setattr(loop, "run_epoch", also_on_meta)
    quick = {"max_tokens": 6} | (PLAIN_ROUTER if method == "router" else {"word_vectors": "random"})
    fit_run(Corpus.read([write_lines(tmp_path / "t.jsonl", history[:150])]), method, quick | {"epochs": 1})
    assert checked


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("method", ROUTERS)
def test_a_run_trained_on_a_gpu_exports_on_the_cpu(method, history, tmp_path):
    """A GPU draws other random numbers, so what is asserted must hold for any seed. Export checks the rankings."""
    settings = PLAIN_ROUTER if method == "router" else SMALL_CNN | {"word_vectors": "random", "user_vectors": "random"}
    train([write_lines(tmp_path / "t.jsonl", history)], method, tmp_path / "run", device="cuda", settings=settings)
    model = export(tmp_path / "run", tmp_path / "model")
    if method == "router":
        assert Router(model, "cpu").route("kimchi brine", 1).experts[0].user in ("brinemind", "kojikid")
    else:  # Of dev's pairs of answerers, an untrained network orders about half rightly.
        assert model.manifest.training["dev_score"] > 0.65


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_cuda_is_never_replaced_by_the_cpu(router_home, tmp_path):
    with pytest.raises(CqaError, match="needs a GPU"):
        train([router_home / "threads.jsonl"], out=tmp_path / "run", device="cuda")


@pytest.mark.parametrize(
    "method, settings", [("router", PLAIN_ROUTER), ("q-user-cnn", SMALL_CNN | {"dropout": 0, "batch_size": 33})]
)
def test_two_processes_learn_what_one_does(method, settings, history, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(settings | {"optimiser": "sgd", "epochs": 2}))
    options = [
        write_lines(tmp_path / "t.jsonl", history[:200]),
        "--method",
        method,
        "--config",
        tmp_path / "config.json",
        "--device",
        "cpu",
    ]
    cli("cqa-train", *options, "--out", tmp_path / "one")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = [
        "--nproc-per-node",
        2,
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        port,
        "--no-python",
        executable("cqa-train"),
    ]
    assert json.loads(cli("torchrun", *launch, *options, "--out", tmp_path / "two").stdout)["method"] == method
    one, two = (dict(named_parts(folder.load(tmp_path / name, "cqa-run"))) for name in ("one", "two"))
    for name in {name for name in one if name.endswith(".npy")} - {"calibration.npy"}:
        np.testing.assert_allclose(one[name], two[name], atol=2e-4, err_msg=name)
