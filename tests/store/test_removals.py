"""Erasing people and deleting posts: nothing is left on disk, and nothing brings it back by accident."""

import shutil
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

from cqa_export.exporting import export
from cqa_export.succession import succeeding
from cqa_runtime import CqaError, Router, update
from cqa_runtime.posts.people import address_id
from cqa_runtime.posts.threads import Answer, Thread
from cqa_runtime.store import folder
from cqa_runtime.store.tables import StoredThread
from cqa_train.corpus import Removals
from cqa_train.training import train
from support import QUICK_ROUTER, snapshot, traces, users_of, write_lines

OWN = {
    "id": "own",
    "title": "My private worry",
    "url": "https://forum.example/t/my-private-worry/9",
    "asker": "host:27",
    "asker_name": "Rye Owl",
    "asker_handle": "Tovrik",
    "created": "2025-06-20",
    "answers": [{"id": "own-1", "user": "jamjar"}],
}
THEIRS = "host:27", "Rye Owl", "Tovrik", "private worry", "private-worry"
ANSWERED = {
    "id": "other",
    "title": "A public matter",
    "created": "2025-06-20",
    "answers": [{"id": "other-1", "user": "host:27"}, {"id": "other-2", "user": "2"}, {"id": "other-3", "user": "7"}],
}


@pytest.fixture
def retrain(tmp_path):
    def retrained(threads, out, force=False, **options):
        train(write_lines(tmp_path / "all.jsonl", threads), out=tmp_path / "run", settings=QUICK_ROUTER, **options)
        export(tmp_path / "run", out, force=force)
        return folder.load(out).history

    return retrained


@pytest.mark.parametrize("name", ["host:27", "27", 27, "@tovrik", "TOVRIK", "rye  owl"])
def test_any_spelling_erases_that_person_alone(name, model, apply):
    apply([OWN, ANSWERED])
    assert len(traces(model, *THEIRS)) == len(THEIRS)
    assert update(model=model, forget=name).forgotten == 1
    erased = snapshot(model)
    assert not traces(model, *THEIRS)
    history = folder.load(model).history
    assert [[answer.user for answer in history.get(key).answers] for key in ("own", "other")] == [
        ["jamjar"],
        ["2", "7"],
    ]
    update(model=model, forget=name)
    apply([OWN, ANSWERED])
    assert snapshot(model) == erased


def test_an_address_erases_the_id_that_was_made_from_it(model, apply):
    apply([OWN | {"asker": address_id("owl@example.org")}])
    update(model=model, forget="Rye Owl <OWL@example.org>")
    assert not traces(model, "private worry")


def test_an_unknown_or_ambiguous_name_changes_nothing(model, apply):
    apply([OWN, OWN | {"id": "twin", "title": "Another", "asker": "host:28", "asker_handle": "other"}])
    before = snapshot(model)
    with pytest.raises(CqaError, match="nobody in the model is called 'tovrikk'"):
        update(model=model, forget=["jamjar", "tovrikk"])
    with pytest.raises(CqaError, match="host:27, host:28"):
        update(model=model, forget="Rye Owl", force=True)
    assert snapshot(model) == before


def test_repeating_an_erasure_never_hits_a_namesake(model, apply):
    apply(
        [OWN, OWN | {"id": "twin", "title": "Another", "asker": "host:28", "asker_handle": "x", "asker_name": "Tovrik"}]
    )
    update(model=model, forget="tovrik")
    with pytest.raises(CqaError, match="to erase host:28 as well"):
        update(model=model, forget="tovrik")


@pytest.mark.parametrize("name", ["host:27", "27", "@Tovrik"])
def test_force_bars_someone_in_advance(name, model, apply):
    update(model=model, forget=name, force=True)
    apply([OWN])
    assert not traces(model, *THEIRS)


@pytest.mark.parametrize("dropped", [[], ["id"]], ids=["with an id", "without one"])
def test_erased_posts_do_not_return_once_the_site_drops_their_owner(dropped, model, apply):
    own = {name: value for name, value in OWN.items() if name not in dropped}
    apply([own, ANSWERED])
    update(model=model, forget="27")
    ownerless = own | {"asker": None, "asker_name": None, "asker_handle": None}
    assert apply([ownerless, ANSWERED | {"answers": [{"id": "other-1", "user": None}]}]).new_threads == 0
    assert not traces(model, *THEIRS) and len(folder.load(model).history.get("other").answers) == 2


def test_a_deletion_leaves_no_text_and_only_an_explicit_false_undoes_it(model, apply):
    apply([OWN, ANSWERED])
    answer = {"id": "other-1", "user": None, "deleted": True}
    assert apply([{"id": "own", "deleted": True}, {"id": "other", "answers": [answer]}]).threads == 501
    assert apply([OWN, ANSWERED]).new_threads == 0
    assert not traces(model, "private worry", "private-worry") and "host:27" not in Router(model).users
    restored = ANSWERED | {"answers": [ANSWERED["answers"][0] | {"deleted": False}]}
    assert apply([OWN | {"deleted": False}, restored]).new_threads == 1
    assert folder.load(model).history.get("own").title == OWN["title"] and "host:27" in Router(model).users


def test_a_deletion_holds_even_if_it_arrives_first(model, apply):
    apply([{"id": "own", "deleted": True}])
    apply([OWN])
    assert not traces(model, *THEIRS)


def test_removals_outlast_retraining_and_travel_with_the_run(model, apply, retrain, history, tmp_path):
    everything = [*history, OWN, ANSWERED]
    apply([*everything, {"id": "other", "deleted": True}])
    update(model=model, forget="tovrik")
    retrain(everything, model)
    assert not traces(model, *THEIRS, "public matter")

    retrain(everything, fresh := tmp_path / "fresh", forgotten_in=model)
    assert not traces(tmp_path / "run", *THEIRS, "public matter")
    apply([*everything, OWN | {"id": "again"}], fresh)
    assert not traces(fresh, *THEIRS, "public matter")


def test_retraining_drops_what_left_the_site_and_keeps_later_updates(model, apply, retrain, history, later):
    later[-1] |= {"asker": "new", "asker_handle": "newbie"}
    history[0]["answers"].append({"user": "latecomer", "created": "2025-07-10"})
    apply([history[0], *later])
    date, _ = folder.read_manifest(model).date, history[0]["answers"].pop()
    stored = retrain([*history[:10], *history[30:]], model)
    assert len(stored) == 580 and stored.get("11") is None and stored.get("1").answers[-1].user == "latecomer"
    assert stored.people.one("newbie") == "new" and folder.read_manifest(model).date == date
    words = folder.load(model).vocabulary
    assert {words[term] for term in stored.get("600").tag_terms} == {f"tag:{tag}" for tag in later[-1]["tags"]}
    with pytest.raises(CqaError, match="that this run lacks"):
        retrain(history[300:], model)


def test_a_model_that_cannot_be_updated_can_still_lose_people_and_posts(cnn_home, apply, tmp_path):
    model = shutil.copytree(cnn_home / "model", tmp_path / "cnn")
    expected = [user for user in users_of(Router(model).route("rye dough", 99)) if user != "ryeowl"]
    update(model=model, forget=["ryeowl"])
    assert users_of(Router(model).route("rye dough", 99)) == expected and not traces(model, "ryeowl")
    assert apply([{"id": "1", "deleted": True}], model).threads == 499


def test_an_answer_is_deleted_by_its_id_alone(model, apply):
    apply([ANSWERED])
    apply([{"id": "other", "answers": [{"id": "other-1", "deleted": True}]}])
    assert [answer.user for answer in folder.load(model).history.get("other").answers] == ["2", "7"]


def test_an_erased_person_does_not_return_under_another_prefix_or_as_a_label(model, apply):
    apply([OWN, ANSWERED | {"asker": "host:5"}])
    update(model=model, forget=np.int64(27))
    with pytest.raises(CqaError, match="moved:27 was erased from the model under another prefix, as host:27"):
        apply([{"id": "new", "title": "Rye", "answers": [{"user": "moved:27"}]}])
    assert Removals(folder.load(model)).applied("new", Thread(title="Rye", expert="host:27")).expert is None


def test_exporting_the_same_run_again_keeps_updates_of_any_date(model, apply, router_home, history):
    apply([OWN | {"created": "2024-01-01"}, history[0] | {"title": "An edited title"}])
    updated = snapshot(model)
    export(router_home / "run", model)
    assert snapshot(model) == updated


def test_questions_after_a_run_s_last_are_kept_though_it_has_later_answers(model, router_home, apply, later):
    apply(later)
    run = folder.load(router_home / "run", "cqa-run")
    late_answer = StoredThread(id="1", answers=[Answer(user="jamjar", created=datetime(2026, 1, 1, tzinfo=UTC))])
    other_run = replace(run, vocabulary=[*run.vocabulary, "new"]).with_history(run.history.merged([late_answer]))
    assert len(succeeding(other_run, folder.load(model), force=False).history) == 600


def test_a_ticket_that_an_erased_person_resolved_can_be_resolved_by_another(model, apply):
    def resolved_by(user):
        return [{"id": "T", "title": "Jam", "answers": [{"id": "T/resolver-1", "user": user, "accepted": True}]}]

    apply(resolved_by("leaver"), forget="leaver")
    apply(resolved_by("jamjar"))
    assert [answer.user for answer in folder.load(model).history.get("T").answers] == ["jamjar"]


def test_an_erased_name_stays_out_in_any_case_unless_that_is_someone_else(model, apply):
    def answered_by(*users):
        return [{"id": user, "title": "Jam", "answers": [{"user": user}]} for user in users]

    apply(answered_by("desk:Sam Lee", "desk:Kim", "desk:kim", "desk:00aB"), forget=["Sam Lee", "desk:Kim", "00aB"])
    apply(answered_by("desk:SAM  LEE", "desk:00Ab"))
    assert [user for user in Router(model).users if user.startswith("desk:")] == ["desk:00Ab", "desk:kim"]
