"""The kernels that read and write whole batches, against the plain code that they stand in for."""

import json

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cqa_runtime import Job, Policy, Router, score, update
from cqa_runtime.jobs.json_lines import JsonLines
from cqa_runtime.routing.results import ExpertColumns
from cqa_runtime.text import pieces
from cqa_runtime.text.tokeniser import tokenise
from cqa_runtime.text.vocabulary import Vocabulary
from support import random_model, read_lines, write_lines

FRAGMENTS = [
    "rye",
    "RYE",
    "C++",
    "c#",
    ".NET",
    "node.js",
    "é",
    "e\u0301",
    "面包",
    "ß",
    "ﬁ",
    "\u200b",
    "\0",
    *" \t\n.,'-_#",
]
TEXTS = st.lists(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=14).map("".join), min_size=1)
VOCABULARY = Vocabulary.count([tokenise(" ".join(FRAGMENTS))], 1)
CACHE = pieces.PieceCache(VOCABULARY, 5)


def plain(texts):
    return VOCABULARY.matrix([tokenise(text, 5) for text in texts]).tolist()


@given(TEXTS)
def test_remembered_pieces_give_the_tokenisers_own_tokens(texts):
    assert CACHE.matrix(texts).tolist() == plain(texts)


@pytest.mark.parametrize("limit", ["_MOST_PIECES", "_MOST_TOKENS"])
def test_a_full_cache_still_gives_them(limit, monkeypatch):
    monkeypatch.setattr(pieces, limit, 8)
    cache = pieces.PieceCache(VOCABULARY, 5)
    for count in (2, 3, 30, 3, 2):
        texts = [f"w{count}x{number} rye" for number in range(count)]
        assert cache.matrix(texts).tolist() == plain(texts)


ROUTER = Router(random_model(users=9), "numpy")


@given(st.lists(st.floats(-2e9, 2e9, width=32) | st.floats(-2, 2, width=32), min_size=2, max_size=2), st.text())
def test_written_numbers_and_ids_read_back_as_they_were(numbers, key):
    scores = np.array([[*numbers, -np.inf]]).round(9)
    columns = ExpertColumns([f'"experts":[]{key}'], np.int32([[4, 8, -1]]), scores, scores / 8, np.array([True]))
    columns = columns._replace(confidence=columns.confidence.round(4))
    assert json.loads(JsonLines(ROUTER)(columns)) == msgspec.to_builtins(ROUTER.as_routings(columns)[0])


@pytest.mark.parametrize("prefer", ["answerers", "experts"])
def test_the_file_holds_what_python_returns(prefer, model, later, tmp_path):
    awkward = {"user": 'a"\n\x01', "user_name": '"score":null é', "user_handle": "h"}
    update(write_lines(tmp_path / "new.jsonl", [later[0] | {"answers": [awkward]}]), model)
    questions = [*later * 4, {"title": "zither"}, {"title": "rye", "candidates": []}]
    job = Job(model, Policy(top_k=99, prefer=prefer), "cpu")
    report = score([write_lines(tmp_path / "q.jsonl", questions)], tmp_path / "out.jsonl", job)
    assert read_lines(tmp_path / "out.jsonl") == msgspec.to_builtins(
        list(Router(model, "cpu").route_many(questions, 99, prefer))
    )
    from_objects = score([tmp_path / "q.jsonl"], tmp_path / "out.jsonl", Job(model, job.policy, "numpy"))
    assert report["top1"] == from_objects["top1"] > 0
