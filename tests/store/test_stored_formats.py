"""Files written by a release must keep opening. The community in them is the made-up example."""

import shutil
from pathlib import Path

import pytest

from cqa_runtime import Job, score, update
from cqa_runtime.store import folder
from cqa_train.methods import ANSWER_RANKERS, ROUTERS
from support import read_lines

STORED = Path(__file__).parents[1] / "fixtures" / "format-1"


def unpacked(method, place):
    shutil.unpack_archive(STORED / f"{method}.zip", place / "model")
    return place / "model"


def assert_scores_as_released(method, model):
    score([STORED / "questions.jsonl"], out := model.with_name("out.jsonl"), Job(model))
    field, key = ("experts", "user") if method in ROUTERS else ("answers", "id")
    for ours, released in zip(read_lines(out), read_lines(STORED / f"{method}.jsonl"), strict=True):
        now, then = ({entry[key]: entry["score"] for entry in line[field]} for line in (ours, released))
        assert now == pytest.approx(then, abs=1e-3)


@pytest.mark.parametrize("method", [*ROUTERS, *ANSWER_RANKERS])
def test_a_stored_model_opens_whole_and_scores_as_it_did(method, tmp_path):
    model = unpacked(method, tmp_path)
    assert {thread.id for thread in folder.load(model).history} == {str(number) for number in range(1, 201)}
    assert_scores_as_released(method, model)


@pytest.mark.parametrize("method", ["router", "answers"])
def test_state_worked_out_afresh_still_fits_the_stored_weights(method, tmp_path):
    model = unpacked(method, tmp_path)
    assert update([STORED / "threads.jsonl"], model).new_threads == 0
    assert_scores_as_released(method, model)
