import logging

import huggingface_hub
import numpy as np
import pytest
from scipy import sparse

from cqa_runtime import Router
from cqa_runtime.posts.threads import Answer, Thread
from cqa_runtime.support.errors import CqaError
from cqa_train.corpus import Corpus
from cqa_train.methods.router import borrowing, deploy
from cqa_train.training import fit_run
from cqa_train.vectors import pretrained
from cqa_train.vectors.distilling import ridge_regression
from cqa_train.vectors.pretrained import ENGLISH, MULTILINGUAL, choose_encoder, default_encoder, open_encoder
from support import users_of, write_lines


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


def test_a_history_in_another_language_borrows_the_words_of_its_answers():
    class Knowing:
        def knows(self, word):
            return word == "hefe"

    replies = ["Frag Rudi nach Sauerteig und Hefe", "Rudi sagt Sauerteig, Passwort xq7zk xq7zk"]
    threads = {
        str(number): Thread(title="Warum bleibt Brot flach?", answers=[Answer(user="7", user_name="Rudi", text=text)])
        for number, text in enumerate(replies)
    }
    borrowed = borrowing.borrowed_words(Corpus.of(threads), Knowing())
    assert sorted(borrowed) == ["bleibt", "brot", "flach", "hefe", "sauerteig", "warum"]


def test_a_transformer_router_cannot_go_on_without_its_encoder(offline, history, tmp_path):
    corpus = Corpus.read([write_lines(tmp_path / "t.jsonl", history[:20])])
    for choice, cause in (("none", "cannot be none"), ("auto", "could not be")):
        with pytest.raises(CqaError, match=cause):
            fit_run(corpus, "router", {"encoder": "transformer", "pretrained": choice})
