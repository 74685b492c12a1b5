"""A portable folder gives the model's first stage without cqa."""

import json
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from cqa_export import portable
from cqa_export.portable import export_portable
from cqa_runtime import CqaError, Router
from cqa_runtime.store import folder
from support import PLANTED, cli_without, random_titles, scores_by_hand, snapshot, users_of

EXAMPLE = Path(__file__).parents[2] / "examples" / "portable.py"
FILES = {"about.json", "encoder.onnx", "ids.json", "people.npy", "test_vectors.json", "tokeniser.py", "vocabulary.json"}


@pytest.fixture(scope="module")
def exported(router_home, tmp_path_factory):
    place = tmp_path_factory.mktemp("portable")
    process = cli_without(["torch"], "cqa_export.cli", router_home / "model", "--portable", place)
    assert process.returncode == 0 and process.stderr.startswith("Wrote the first stage"), process.stderr
    return place


def outputs(place, title, body=None, tags=()):
    tokens = runpy.run_path(str(place / "tokeniser.py"))["token_ids"](title, body, tags)
    session = onnxruntime.InferenceSession(place / "encoder.onnx")
    return [rows[0] for rows in session.run(None, {"tokens": np.array([tokens], np.int32)})]


def test_the_example_gives_the_first_stage_with_only_onnx_runtime_and_faiss(exported, router_home):
    pytest.importorskip("faiss")
    question = {"title": "Why does my sourdough loaf stay flat?", "body": "<p>It’s rye.</p>", "tags": ["Baking"]}
    absent = ["cqa_runtime", "cqa_export", "cqa_train", "torch", "numba", "msgspec", "regex", "rjieba", "scipy"]
    script = f"import runpy, sys; sys.modules.update(dict.fromkeys({absent})); runpy.run_path({str(EXAMPLE)!r})"
    arguments = exported, question["title"], question["body"], *question["tags"]
    found = json.loads(subprocess.check_output([sys.executable, "-c", script, *arguments]))
    first_stage = Router(folder.load(router_home / "model").changed(shortlist=0), "numpy").route(question)
    assert [expert["user"] for expert in found] == users_of(first_stage)
    assert [expert["score"] for expert in found] == pytest.approx([e.score for e in first_stage.experts], abs=1e-4)
    assert found[0]["user"] == PLANTED[question["title"]]
    assert len(EXAMPLE.read_text().splitlines()) <= 20


def test_its_encodings_are_those_of_router_encode(exported, router_home, later):
    odd = [{"title": "发酵的泡菜 Crème brûlée ＫＩＭＣＨＩ kimchi"}, {"title": "", "body": "rye `<b>` rye " * 300}]
    router = Router(router_home / "model", "numpy")
    for question in [*later[:5], *odd]:
        query, encoding = outputs(exported, question["title"], question.get("body"), question.get("tags", ()))
        np.testing.assert_allclose(encoding, router.encode(question), atol=1e-5)
        assert query.tolist() == [*encoding, 1]


def test_scale_and_bias_are_folded_into_a_cnns_people(formula_model, tmp_path):
    export_portable(formula_model, tmp_path)
    for title in ["", *random_titles(3)]:
        scores = np.load(tmp_path / "people.npy") @ outputs(tmp_path, title)[0]
        np.testing.assert_allclose(scores, scores_by_hand(formula_model, title), atol=1e-4)
    for vector in json.loads((tmp_path / "test_vectors.json").read_bytes())[3:8]:
        best = np.argsort(-scores_by_hand(formula_model, vector["title"]))[:10]
        assert vector["people"] == [f"u{row:05}" for row in best]


def test_a_transformers_word_pieces_go_with_it(router_home, transformer_model, tmp_path):
    from tokenizers import Tokenizer, models, pre_tokenizers

    pieces = Tokenizer(models.WordLevel({"rye": 0, "?": 1, "[": 2, "baking": 3, "other": 4}, "other"))
    pieces.pre_tokenizer = pre_tokenizers.Whitespace()
    model = replace(
        folder.load(router_home / "model"),
        **{part: getattr(transformer_model, part) for part in ("encoder", "encoder_graph", "users")},
        piece_tokeniser=pieces.to_str().encode(),
    )
    export_portable(model.changed(encoder="transformer", shortlist=0), tmp_path)
    token_ids = runpy.run_path(str(tmp_path / "tokeniser.py"))["token_ids"]
    tokens = token_ids("flat rye?", tags=["baking"])
    assert tokens[::2] == [5, 1, 2, 3, 4, 5]
    assert {model.vocabulary[token] for token in tokens[1::2]} == {"flat", "rye", "<unknown>", "<pad>"}


def test_it_has_stable_names_and_no_history(exported, history):
    files = snapshot(exported)
    assert files.keys() == FILES
    everything = b"".join(files.values()).decode(errors="ignore")
    assert not [thread for thread in history if thread["title"] in everything]
    assert not [thread for thread in history if thread["asker"].startswith("visitor") and thread["asker"] in everything]


def test_only_a_portable_folder_is_replaced(formula_model, tmp_path):
    (tmp_path / "about.json").write_text('{"name": "a web app"}')
    for taken in (tmp_path, tmp_path / "about.json"):
        with pytest.raises(CqaError, match="left alone"):
            export_portable(formula_model, taken)
    place = tmp_path / "portable"
    export_portable(formula_model, place)
    (place / "index.faiss").write_text("the user's own")
    export_portable(replace(formula_model, users=formula_model.users.only([4, 7])), place)
    assert json.loads((place / "ids.json").read_bytes()) == ["u00004", "u00007"]
    assert snapshot(place).keys() == FILES | {"index.faiss"}


def test_files_that_differ_from_the_model_are_not_written(formula_model, tmp_path, monkeypatch):
    monkeypatch.setattr(portable, "_tokeniser_source", lambda: "token_ids = lambda *_: [2, 3]")
    with pytest.raises(CqaError, match="differently"):
        export_portable(formula_model, tmp_path / "portable")
    assert not list(tmp_path.iterdir())
