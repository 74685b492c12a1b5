"""Files written by a release must keep opening. The community in them is the made-up example."""

import json
import shutil
from pathlib import Path

import pytest

from cqa_export.exporting import export
from cqa_runtime import Job, Router, score, update
from cqa_runtime.store import folder
from cqa_runtime.store.manifest import FORMAT_VERSION
from cqa_train.methods import ANSWER_RANKERS, ROUTERS
from support import cli_without, read_lines, traces

FIXTURES = Path(__file__).parents[1] / "fixtures"
THREADS, QUESTIONS = (FIXTURES / "format-1" / name for name in ("threads.jsonl", "questions.jsonl"))
FORMATS = sorted(place.name for place in FIXTURES.glob("format-*"))


def unpacked(stored, place):
    shutil.unpack_archive(FIXTURES / f"{stored}.zip", place / "model")
    return place / "model"


def assert_scores_as_released(stored, model):
    score([QUESTIONS], out := model.with_name("out.jsonl"), Job(model))
    for ours, released in zip(read_lines(out), read_lines(FIXTURES / f"{stored}.jsonl"), strict=True):
        field, key = ("experts", "user") if "experts" in released else ("answers", "id")
        now, then = ({entry[key]: entry["score"] for entry in line[field]} for line in (ours, released))
        assert now == pytest.approx(then, abs=1e-3)


@pytest.mark.parametrize("version", FORMATS)
@pytest.mark.parametrize("method", [*ROUTERS, *ANSWER_RANKERS])
def test_a_stored_model_opens_whole_and_scores_as_it_did(version, method, tmp_path):
    model = unpacked(f"{version}/{method}", tmp_path)
    stored = {t.id: (t.title, t.asker, [(a.user, a.votes) for a in t.answers]) for t in folder.load(model).history}
    assert stored == {
        t["id"]: (t["title"], t["asker"], [(a["user"], a["votes"]) for a in t["answers"]]) for t in read_lines(THREADS)
    }
    assert_scores_as_released(f"{version}/{method}", model)


@pytest.mark.parametrize("version", FORMATS)
@pytest.mark.parametrize("method", ["router", "answers"])
def test_state_worked_out_afresh_still_fits_the_stored_weights(version, method, tmp_path):
    model = unpacked(f"{version}/{method}", tmp_path)
    assert update([THREADS], model).new_threads == 0
    assert json.loads((model / "manifest.json").read_text())["version"] == FORMAT_VERSION
    assert not list(model.glob("history-*"))
    assert_scores_as_released(f"{version}/{method}", model)


@pytest.mark.parametrize("method", ROUTERS)
def test_a_stored_run_exports_as_it_did(method, tmp_path):
    export(unpacked(f"format-1/{method}-run", tmp_path), tmp_path / "exported")
    assert_scores_as_released(f"format-1/{method}-run", tmp_path / "exported")


def test_stored_erasures_hold_and_need_no_torch(tmp_path):
    model = unpacked("format-1/erased", tmp_path)
    ownerless = json.dumps({"id": "own", "title": "My private worry", "asker": None})
    process = cli_without(["torch"], "cqa_runtime.cli.update", THREADS, "-", "--model", model, input=ownerless)
    assert json.loads(process.stdout)["forgotten"] == 1
    assert not traces(model, "ryeowl", "private worry") and "jamjar" in Router(model).users
    assert update(model=model, forget="ryeowl").forgotten == 1
