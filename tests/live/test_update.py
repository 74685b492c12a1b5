import os
import shutil
import subprocess

import numpy as np
import pytest

from cqa_export.exporting import export
from cqa_runtime import CqaError, Router, update
from cqa_runtime.formats.dates import parse_date
from cqa_runtime.routing.state.snapshot import morning_of
from cqa_runtime.store import folder
from cqa_train.training import train
from support import cli_without, executable, snapshot, users_of, write_lines


@pytest.fixture
def apply(model, tmp_path):
    def applied(threads, to=model, **options):
        return update([write_lines(tmp_path / "news.jsonl", threads)], to, **options)

    return applied


def knife_threads(user, day, count=6):
    return [
        {
            "id": f"{day}-{n}",
            "title": "Why does my cleaver chip?",
            "tags": ["knives"],
            "created": f"{day}T10:00:00Z",
            "answers": [{"user": user}],
        }
        for n in range(count)
    ]


def test_a_newcomer_can_be_routed_to_and_a_quiet_person_fades(model, apply):
    assert apply(knife_threads("newcomer", "2025-06-17")).date == parse_date("2025-06-18")
    assert set(users_of(Router(model).route("cleaver chip", 2))) == {"newcomer", "edgecase"}
    apply([thread for day in range(1, 29) for thread in knife_threads("newcomer", f"2025-11-{day:02}", 1)])
    assert users_of(Router(model).route("cleaver chip"))[0] == "newcomer"


def test_repeats_overlaps_and_small_steps_all_give_the_same_folder(model, apply, history, later, tmp_path):
    other = shutil.copytree(model, tmp_path / "other")
    history[3]["answers"].append({"user": "late", "created": "2025-07-01"})
    history[4]["answers"][0]["votes"] = 77
    apply(history + later)
    whole = snapshot(model)
    apply(history + later)
    for part in (later[60:], later[:70], history[3:5], later[20:30]):
        apply(part, other)
    assert snapshot(model) == whole == snapshot(other)
    stored = folder.load(model).history.threads
    assert len(stored["4"].answers) == len(history[3]["answers"]) and stored["5"].answers[0].votes == 77


def test_absence_never_deletes_and_deleted_does(model, apply, history):
    before = snapshot(model)
    apply([{"id": history[0]["id"]}, {"id": history[1]["id"], "title": history[1]["title"], "answers": []}])
    assert snapshot(model) == before
    apply([{"id": "1", "deleted": True}, {"id": "2", "answers": [{"id": "2-1", "user": None, "deleted": True}]}])
    stored = folder.load(model).history.threads
    assert "1" not in stored and len(stored["2"].answers) == len(history[1]["answers"]) - 1


def test_threads_and_answers_without_ids_count_once(model, apply):
    thread = {
        "title": "twice",
        "asker": "x",
        "created": "2025-06-18",
        "answers": [{"user": "y", "created": "2025-06-18"}] * 2,
    }
    assert [apply([thread] * repeats).new_threads for repeats in (2, 1)] == [1, 0]
    assert [len(t.answers) for t in folder.load(model).history.threads.values() if t.title == "twice"] == [2]


def test_conflicts_change_nothing(model, apply, history):
    before = snapshot(model)
    with pytest.raises(CqaError, match="id 1 has two creation dates"):
        apply([history[0] | {"created": "2025-03-03"}])
    with pytest.raises(CqaError, match="under another prefix"):
        apply([thread | {"id": f"renamed:{thread['id']}"} for thread in history])
    assert snapshot(model) == before


@pytest.mark.parametrize("year", [2026, 2099])
def test_one_row_dated_years_ahead_fades_nobody(model, apply, year, caplog):
    before = snapshot(model)
    apply(knife_threads("typo", f"{year}-12-01", 1))
    assert snapshot(model) == before and "Left out 2 post(s)" in caplog.text


def test_the_date_is_until_and_never_moves_back(apply, later):
    assert apply(later, until=parse_date("2025-07-01")).threads == 500 + sum(t["created"] < "2025-07-01" for t in later)
    assert apply(later[:1]).date == apply(later, until=parse_date("2025-06-20")).date == parse_date("2025-07-01")


def test_votes_count_only_after_a_week(model, apply):
    thread = {"id": "v", "title": "rye", "created": "2025-06-20", "answers": [{"user": "jamjar"}, {"user": "ryeowl"}]}
    states = []
    for until in ("2025-06-27", "2025-06-28"):
        for votes in (0, 500):
            thread["answers"][1]["votes"] = votes
            apply([thread], until=parse_date(until))
            states.append(folder.load(model).array("people.hidden").tobytes())
    assert states[0] == states[1] and states[2] != states[3]


def test_user_state_against_hand_worked_values(model, apply):
    threads = [knife_threads("solo", day, 1)[0] | {"asker": "fan"} for day in ("2025-06-20", "2025-06-30")]
    apply(threads, until=parse_date("2025-07-01T10:00:00"))
    morning = morning_of(folder.load(model))
    row, ages = morning.events.users.index("solo"), np.array([11.0, 1.0])
    weights = 2 ** (-ages / 240)
    assert np.linalg.norm(morning.topics()[row]) == pytest.approx(weights.sum() / (weights.sum() + 2), rel=1e-5)
    assert morning.features(morning.topics())[row, 2] == pytest.approx(
        np.log((2 ** (-ages / 10)).sum() + 0.05), rel=1e-5
    )
    contacts = morning.contacts(np.array([morning.events.askers.index("fan")])).toarray()[0]
    assert contacts[row] == contacts.sum() == pytest.approx(np.log1p((2 ** (-ages / 120)).sum()), rel=1e-5)


def test_two_updates_at_once_lose_nothing(model, later, tmp_path):
    files = [write_lines(tmp_path / f"{part}.jsonl", later[part::3]) for part in range(3)]
    processes = [subprocess.Popen([executable("cqa-update"), file, "--model", model]) for file in files]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert len(folder.load(model).history.threads) == 600


def test_dying_at_any_step_leaves_the_old_model_or_the_new(model, apply, later, tmp_path, monkeypatch):
    sizes, steps = set(), []

    def looking(action):
        def step(*arguments):
            steps.append(shutil.copytree(model, tmp_path / f"step{len(steps)}"))
            return action(*arguments)

        return step

    for name in ("replace", "unlink"):
        monkeypatch.setattr(os, name, looking(getattr(os, name)))
    apply(later)
    monkeypatch.undo()
    for left in steps:
        sizes.add(len(Router(left).model.history.threads))
    assert sizes == {500, 600}
    apply(later, steps[2])
    assert snapshot(steps[2]) == snapshot(model) and not list(steps[2].glob("*.partial"))


def test_updating_needs_no_torch_and_other_methods_say_no(model, cnn_home, later, tmp_path):
    news = write_lines(tmp_path / "news.jsonl", later)
    assert '"new_threads": 100' in cli_without(["torch"], "cqa_runtime.cli.update", news, "--model", model).stdout
    with pytest.raises(CqaError, match="q-user-cnn models cannot be updated"):
        update([news], cnn_home / "model")


def test_export_does_not_lose_an_update(model, apply, later, router_home):
    apply(later)
    with pytest.raises(CqaError, match="that this run lacks"):
        export(router_home / "run", model)
    assert len(folder.load(model).history.threads) == 600


def test_erasure_outlasts_updates_and_retraining(model, apply, history, later, tmp_path):
    own = {
        "id": "own",
        "title": "My private worry",
        "asker": "ryeowl",
        "asker_name": "Rye Owl",
        "created": "2025-06-20",
    }
    later[0]["answers"].append({"user": "ryeowl", "user_name": "Rye Owl"})
    news = [*later, own | {"answers": [{"user": "jamjar"}]}]

    def traces(place):
        content = b"".join(file.read_bytes() for file in place.iterdir())
        return [text for text in (b"ryeowl", b"Rye Owl", b"private worry") if text in content]

    apply(news)
    assert len(traces(model)) == 3
    update(model=model, forget=["ryeowl"])
    assert not traces(model) and folder.load(model).history.threads["own"].answers[0].user == "jamjar"
    apply(history + news)
    assert not traces(model)
    everything = [write_lines(tmp_path / "all.jsonl", history + news)]
    train(everything, out=tmp_path / "run", settings={"epochs": 1})
    export(tmp_path / "run", model)
    assert not traces(model) and users_of(Router(model).route("rye dough sourdough"))[0] == "crumbshot"
    train(everything, out=tmp_path / "run", settings={"epochs": 1}, forgotten_in=model)
    assert not traces(tmp_path / "run")


def test_erasure_from_a_model_that_cannot_be_updated(cnn_home, tmp_path):
    model = shutil.copytree(cnn_home / "model", tmp_path / "cnn")
    expected = [user for user in users_of(Router(model).route("rye dough", 99)) if user != "ryeowl"]
    update(model=model, forget=["ryeowl"])
    assert users_of(Router(model).route("rye dough", 99)) == expected and b"ryeowl" not in b"".join(
        snapshot(model).values()
    )


def test_a_model_from_which_everything_is_deleted_names_nobody(model, apply, history):
    assert apply([{"id": thread["id"], "deleted": True} for thread in history]).people == 0
    assert Router(model).route("rye dough").experts == []
