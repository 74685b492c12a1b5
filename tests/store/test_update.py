import os
import shutil
import subprocess

import pytest

from cqa_runtime import CqaError, Router, update
from cqa_runtime.formats.dates import parse_date
from cqa_runtime.store import folder, parts
from cqa_train.training import train
from support import cli_without, executable, snapshot, users_of, write_lines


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


def test_repeats_change_nothing_and_small_steps_rank_as_one_large_one(model, apply, history, later, tmp_path):
    other = shutil.copytree(model, tmp_path / "other")
    history[3]["answers"].append({"user": "late", "created": "2025-07-01"})
    history[4]["answers"][0]["votes"] = 77
    apply(history + later)
    whole = snapshot(model)
    apply(history + later)
    assert snapshot(model) == whole
    for part in (later[60:], later[:70], history[3:5], later[20:30]):
        apply(part, other)
    for ours, theirs in zip(*(Router(place).route_many(later, 99) for place in (model, other)), strict=True):
        assert users_of(ours) == users_of(theirs)
        assert [e.score for e in ours.experts] == pytest.approx([e.score for e in theirs.experts], abs=1e-4)
    stored = folder.load(other).history
    assert len(stored.get("4").answers) == len(history[3]["answers"]) and stored.get("5").answers[0].votes == 77


def test_an_update_rewrites_only_the_pages_that_changed(model, apply, history, later, monkeypatch):
    monkeypatch.setattr(parts, "PAGE_ROWS", 100)
    apply([history[0]])
    before = set(snapshot(model))
    history[0]["answers"][0]["votes"] = 77
    apply([history[0], later[0]])
    written = {name.partition("-")[0] for name in set(snapshot(model)) - before}
    assert {name for name in written if name.startswith("history.threads.titles")} == {
        "history.threads.titles.5",
        "history.threads.titles.sizes.5",
    }
    assert {name for name in written if name.startswith("history.answers") and name.endswith(".0")} == {
        "history.answers.votes.0"
    }
    assert [thread.title for thread in folder.load(model).history] == [t["title"] for t in [*history, later[0]]]


def test_a_private_folder_stays_private(model, apply, later):
    for file in model.glob("[a-z]*"):
        file.chmod(0o600)
    apply(later)
    assert {file.stat().st_mode & 0o777 for file in model.glob("[a-z]*")} == {0o600}


def test_a_date_in_the_future_is_refused(model, router_home, tmp_path):
    before, typo = snapshot(model), parse_date("2152-03-10")
    with pytest.raises(CqaError, match="2152-03-10 is in the future"):
        update(model=model, until=typo)
    with pytest.raises(CqaError, match="2152-03-10 is in the future"):
        train(router_home / "threads.jsonl", out=tmp_path / "run", until=typo)
    assert snapshot(model) == before


def test_absence_never_deletes_and_deleted_does(model, apply, history):
    before = snapshot(model)
    apply([{"id": history[0]["id"]}, {"id": history[1]["id"], "title": history[1]["title"], "answers": []}])
    assert snapshot(model) == before
    apply([{"id": "1", "deleted": True}, {"id": "2", "answers": [{"id": "2-1", "user": None, "deleted": True}]}])
    stored = folder.load(model).history
    assert stored.get("1") is None and len(stored.get("2").answers) == len(history[1]["answers"]) - 1


def test_threads_and_answers_without_ids_count_once(model, apply):
    thread = {
        "title": "twice",
        "asker": "x",
        "created": "2025-06-18",
        "answers": [{"user": "y", "created": "2025-06-18"}] * 2,
    }
    assert [apply([thread] * repeats).new_threads for repeats in (2, 1)] == [1, 0]
    assert [len(t.answers) for t in folder.load(model).history if t.title == "twice"] == [2]


def test_conflicts_change_nothing(model, apply, history):
    before = snapshot(model)
    with pytest.raises(CqaError, match="id 1 has two creation dates"):
        apply([history[0] | {"created": "2025-03-03"}])
    with pytest.raises(CqaError, match="under another prefix"):
        apply([history[0] | {"id": "renamed:1", "answers": []}])
    with pytest.raises(CqaError, match="person renamed:ryeowl is already in the model under another prefix"):
        apply(knife_threads("renamed:ryeowl", "2025-06-20", 1))
    assert snapshot(model) == before


def test_another_site_can_join(apply):
    def thread(site, handle):
        return knife_threads("", "2025-06-20", 1)[0] | {
            "id": f"{site}:{handle}",
            "answers": [{"user": f"{site}:7", "user_handle": handle}],
        }

    assert [apply([thread(site, handle)]).people for site, handle in (("a", "ann"), ("b", "bob"))] == [14, 15]
    with pytest.raises(CqaError, match="with --site a"):
        apply([thread("c", "Ann")])
    assert apply([thread("c", "Ann")], force=True).people == 16


def test_a_wrong_prefix_that_first_brings_only_newcomers_is_still_refused(apply):
    apply(knife_threads("renamed:newcomer", "2025-06-20", 1))
    with pytest.raises(CqaError, match="renamed:ryeowl is already in the model"):
        apply(knife_threads("renamed:ryeowl", "2025-06-21", 1))


def test_the_server_in_a_federated_id_is_no_own_id(model, apply):
    for user in ("@ann:example.org", "@bob:example.org", "chat:@cy:example.org"):
        apply([{"id": user, "title": "Rye", "answers": [{"user": user}]}])
    people = folder.load(model).history.people
    assert (people.matches("example.org"), people.matches("@Cy:example.org")) == ([], ["chat:@cy:example.org"])


@pytest.mark.parametrize("year", [2026, 2099])
def test_one_row_dated_years_ahead_fades_nobody(model, apply, year, caplog):
    before = snapshot(model)
    apply(knife_threads("typo", f"{year}-12-01", 1))
    assert snapshot(model) == before and "Left out 2 post(s)" in caplog.text


def test_the_date_is_until_and_never_moves_back(apply, later):
    assert apply(later, until=parse_date("2025-07-01")).threads == 500 + sum(t["created"] < "2025-07-01" for t in later)
    assert apply(later[:1]).date == apply(later, until=parse_date("2025-06-20")).date == parse_date("2025-07-01")


def test_votes_count_only_after_a_week(model, apply):
    """For a router that reads them, as those of the first release do."""
    stored = folder.load(model)
    stored.manifest.signals.person_features[0] = "votes"
    with folder.locked(model) as path:
        folder.save(stored, path)
    thread = {"id": "v", "title": "rye", "created": "2025-06-20", "answers": [{"user": "jamjar"}, {"user": "ryeowl"}]}
    states = []
    for until in ("2025-06-27", "2025-06-28"):
        for votes in (0, 500):
            thread["answers"][1]["votes"] = votes
            apply([thread], until=parse_date(until))
            states.append(folder.load(model).state.hidden.tobytes())
    assert states[0] == states[1] and states[2] != states[3]


def test_two_updates_at_once_lose_nothing(model, later, tmp_path):
    files = [write_lines(tmp_path / f"{part}.jsonl", later[part::3]) for part in range(3)]
    processes = [subprocess.Popen([executable("cqa-update"), file, "--model", model]) for file in files]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert len(folder.load(model).history) == 600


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
        sizes.add(len(Router(left).model.history))
    assert sizes == {500, 600}
    apply(later, steps[2])
    assert snapshot(steps[2]) == snapshot(model) and not list(steps[2].glob("*.partial"))


def test_updating_needs_no_torch_and_other_methods_say_no(model, cnn_home, later, tmp_path):
    news = write_lines(tmp_path / "news.jsonl", later)
    assert '"new_threads": 100' in cli_without(["torch"], "cqa_runtime.cli.update", news, "--model", model).stdout
    with pytest.raises(CqaError, match="q-user-cnn models cannot be updated"):
        update([news], cnn_home / "model")


def test_a_model_from_which_everything_is_deleted_names_nobody(model, apply, history):
    assert apply([{"id": thread["id"], "deleted": True} for thread in history]).people == 0
    assert Router(model).route("rye dough").experts == []


def test_a_mistyped_year_that_has_passed_is_refused_too(model):
    before, typo = snapshot(model), parse_date("2026-07-01")
    with pytest.raises(CqaError, match="over a year after the latest post"):
        update(model=model, until=typo)
    assert snapshot(model) == before and update(model=model, until=typo, force=True).date == typo
