import logging

import huggingface_hub
import numpy as np
import pytest
import transformers
from scipy import sparse

from cqa_export.exporting import export
from cqa_runtime import Router
from cqa_runtime.posts.threads import Thread
from cqa_runtime.support.errors import CqaError
from cqa_train.corpus import Corpus
from cqa_train.methods.router import borrowing, deploy, meaning, method
from cqa_train.training import fit_run, train
from cqa_train.vectors import pretrained
from cqa_train.vectors.distilling import ridge_regression
from cqa_train.vectors.pretrained import ENGLISH, MULTILINGUAL, choose_encoder, default_encoder, open_encoder
from support import PLANTED, cli_without, users_of, write_lines


@pytest.fixture(scope="module")
def encoder():
    return open_encoder(ENGLISH)


@pytest.fixture
def offline(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("Crash when the list is empty", ENGLISH),
        ("Warum stürzt das Programm in der Liste ab?", MULTILINGUAL),
        ("¿Cómo ordeno una lista en Python?", MULTILINGUAL),
        ("如何在 Python 中排序列表", MULTILINGUAL),
    ],
)
def test_the_default_suits_the_language(title, expected):
    assert default_encoder([Thread(title=title)]) == expected


def test_texts_alike_in_meaning_are_close_whatever_their_batch(encoder):
    texts = ["How much tax do I owe?", "Paying the IRS", "My sourdough will not rise at all this week", ""]
    vectors = encoder.encode(texts)
    assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2] + 0.3
    assert encoder.encode(texts[1:2])[0] == pytest.approx(vectors[1], abs=5e-3)
    assert len(encoder.provenance["revision"]) == 40


def test_a_folder_is_known_by_its_weights(encoder):
    assert open_encoder(str(encoder.folder)).revision.startswith("xxh128:")


def test_only_the_default_may_be_missing(offline, caplog, monkeypatch, tmp_path):
    monkeypatch.setattr(pretrained.log, "propagate", True)
    with caplog.at_level(logging.WARNING):
        assert choose_encoder("auto", [Thread(title="What is this?")]) is None
    assert "without pretrained knowledge" in caplog.text
    for name in (ENGLISH, str(tmp_path), "./no/such/folder"):
        with pytest.raises(CqaError, match="the sentence encoder .* could not be"):
            choose_encoder(name, [])
    assert choose_encoder("None", []) is None


def test_ridge_regression_meets_the_closed_form():
    random = np.random.default_rng(0)
    inputs, targets = random.random((30, 8)) * (random.random((30, 8)) < 0.4), random.normal(size=(30, 3))
    expected = np.linalg.solve(inputs.T @ inputs + 0.5 * np.eye(8), inputs.T @ targets)
    assert ridge_regression(sparse.csr_array(inputs), targets, 0.5) == pytest.approx(expected, abs=1e-6)


def test_the_router_knows_words_that_its_community_never_used(history, tmp_path):
    corpus = Corpus.read([write_lines(tmp_path / "t.jsonl", history[:150])])
    model = deploy(fit_run(corpus, "router", {"epochs": 1}))
    assert model.manifest.training["pretrained"]["name"] == ENGLISH
    router = Router(model, "numpy")
    assert users_of(router.route("sharp sword", prefer="experts"))[0] in ("edgecase", "strop_it")
    assert users_of(router.route("cafe", prefer="experts"))[0] in ("burrgrinder", "drip_drop")
    assert router.route("Which lawyer should handle my divorce in court?").no_record


def test_a_transformer_router_is_exported_and_updated_without_torch(encoder, history, later, tmp_path, monkeypatch):
    """Its encoder is the first layer of the real one, from a folder."""
    monkeypatch.setattr(borrowing, "_MOST_ENGLISH_WORDS", 100)
    transformers.AutoModel.from_pretrained(encoder.folder, num_hidden_layers=1).save_pretrained(tmp_path / "mini")
    transformers.AutoTokenizer.from_pretrained(encoder.folder).save_pretrained(tmp_path / "mini")
    settings = {"encoder": "transformer", "pretrained": str(tmp_path / "mini"), "epochs": 1}
    fitted = []
    monkeypatch.setattr(method, "fit_meaning", lambda *given: fitted.append(meaning.fit_meaning(*given)) or fitted[0])
    train(write_lines(tmp_path / "t.jsonl", history[-150:]), out=tmp_path / "run", settings=settings)
    assert export(tmp_path / "run", tmp_path / "model").manifest.encoder == "transformer"
    news = write_lines(tmp_path / "later.jsonl", later)
    update = cli_without(["torch", "transformers"], "cqa_runtime.cli.update", news, "--model", tmp_path / "model")
    assert update.returncode == 0, update.stderr
    router = Router(tmp_path / "model", "onnx")
    for title, expert in PLANTED.items():
        assert expert in users_of(router.route(title, 2, prefer="experts"))
    # Training, which may use bfloat16, encodes a question as the exported encoder does.
    rows, nothing_lacks = np.arange(147, 150), np.zeros(3, bool)
    trained_on = fitted[0].encode(rows, fitted[0].terms.latest(3), nothing_lacks, nothing_lacks)
    np.testing.assert_allclose(router.encode(history[-3:]), trained_on, atol=0.02)


def test_a_transformer_router_cannot_go_on_without_its_encoder(offline, history, tmp_path):
    corpus = Corpus.read([write_lines(tmp_path / "t.jsonl", history[:20])])
    for choice, cause in (("none", "cannot be none"), ("auto", "could not be")):
        with pytest.raises(CqaError, match=cause):
            fit_run(corpus, "router", {"encoder": "transformer", "pretrained": choice})
