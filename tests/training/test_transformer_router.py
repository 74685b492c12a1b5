"""A router with encoder=transformer. Its encoder here is the first layer of the real one, from a folder."""

import shutil

import numpy as np
import pytest
import transformers

from cqa_export.exporting import export
from cqa_runtime import Router, update
from cqa_runtime.backends.graph_encoder import GraphEncoder
from cqa_runtime.jobs.updating import updated
from cqa_runtime.posts.threads import Thread
from cqa_runtime.routing.state.reading import Reading
from cqa_runtime.store import folder
from cqa_train.evaluation.evaluate import evaluate
from cqa_train.methods.router import borrowing
from cqa_train.training import train
from cqa_train.vectors.pretrained import ENGLISH, open_encoder
from examples.community import make_threads
from support import PLANTED, cli_without, users_of, write_lines

NEW = Thread(id="new", title="Why is my loaf flat?", body="It is sourdough, with rye flour.", tags=["bread"])


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    place, source = tmp_path_factory.mktemp("mini"), open_encoder(ENGLISH).folder
    transformers.AutoModel.from_pretrained(source, num_hidden_layers=1).save_pretrained(place)
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained(place)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(borrowing, "_MOST_ENGLISH_WORDS", 100)
        yield {"encoder": "transformer", "pretrained": str(place), "epochs": 1}


@pytest.fixture(scope="module")
def home(settings, tmp_path_factory):
    place = tmp_path_factory.mktemp("transformer")
    train(write_lines(place / "t.jsonl", make_threads()[350:500]), out=place / "run", settings=settings)
    export(place / "run", place / "model")
    return place


@pytest.fixture(scope="module")
def model(home):
    return updated(folder.load(home / "model"), {"new": NEW})


def as_stored(model, ids):
    return Reading.of(model).encodings(model.history, model.history.rows_of(ids))


def test_training_and_updates_without_torch_store_what_scoring_encodes(home, history, later, tmp_path):
    place = shutil.copytree(home / "model", tmp_path / "model")
    news = write_lines(tmp_path / "later.jsonl", later)
    process = cli_without(["torch", "transformers"], "cqa_runtime.cli.update", news, "--model", place)
    assert process.returncode == 0, process.stderr
    router, threads = Router(place, "onnx"), [*history[-3:], *later[:3]]
    np.testing.assert_allclose(as_stored(router.model, [t["id"] for t in threads]), router.encode(threads), atol=0.02)
    for title, expert in PLANTED.items():
        assert expert in users_of(router.route(title, 2, prefer="experts"))


@pytest.mark.parametrize("again", [NEW, Thread(id="new", title=NEW.title), Thread(id="new", url="https://a.example")])
def test_a_thread_that_comes_again_keeps_its_encoding_and_is_not_read(model, again, monkeypatch):
    monkeypatch.setattr(GraphEncoder, "__call__", lambda *_: pytest.fail("it was encoded again"))
    assert updated(model, {"new": again}).history.get("new").encoding == model.history.get("new").encoding is not None


def test_an_edit_is_encoded_if_it_is_whole_and_else_goes_by_its_terms(model):
    edit = Thread(id="new", title="My cleaver rusts", body="The knife is carbon steel.", tags=["knives"])
    partly = updated(model, {"new": Thread(id="new", title=edit.title)})
    assert partly.history.get("new").encoding is None
    assert np.linalg.norm(as_stored(partly, ["new"])) == pytest.approx(1)
    for before in (model, partly):
        after = as_stored(updated(before, {"new": edit}), ["new"])[0]
        np.testing.assert_allclose(after, Router(model, "onnx").encode(edit), atol=0.01)


def test_deletion_and_erasure_leave_no_encoding(home, history, tmp_path):
    place = shutil.copytree(home / "model", tmp_path / "model")
    deleted, asker = history[-1], next(t["asker"] for t in history[-150:-1] if t["asker"] != history[-1]["asker"])
    gone = [deleted["id"], *(t["id"] for t in history[-150:] if t["asker"] == asker)]
    update(write_lines(tmp_path / "gone.jsonl", [{"id": deleted["id"], "deleted": True}]), place, forget=asker)
    update(home / "t.jsonl", place)
    stored = folder.load(place).history
    assert sorted(stored.threads.keys.texts(np.flatnonzero(stored.threads.encodings.sizes == 0))) == sorted(gone)


def test_a_model_that_was_trained_without_encodings_gains_none(model):
    older = model.changed(training={"dated": True})
    assert updated(older, {"other": Thread(id="other", title="Runny jam")}).history.get("other").encoding is None


def test_it_can_be_back_tested(settings, home):
    report, _ = evaluate(home / "t.jsonl", settings=settings)
    assert report["methods"]["router"]["mrr"] > report["methods"]["most-answers"]["mrr"]
