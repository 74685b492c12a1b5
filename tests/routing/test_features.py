"""What the router reads of people: by hand, by name, and the same in training as in scoring."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from math import log, log1p

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from cqa_runtime import CqaError, Router
from cqa_runtime.posts.threads import Answer, Thread
from cqa_runtime.routing.second_stage import base
from cqa_runtime.routing.state import counting, features, keys
from cqa_runtime.routing.state.events import Events
from cqa_runtime.routing.state.features import PERSON_FEATURES, person_features
from cqa_runtime.routing.state.morning import Morning
from cqa_runtime.routing.state.openings import openings_of
from cqa_runtime.routing.state.reading import Reading
from cqa_runtime.routing.state.snapshot import morning_of, refreshed
from cqa_runtime.routing.state.styles import styles_of
from cqa_runtime.routing.state.topics import Topics
from cqa_runtime.store import folder
from cqa_runtime.store.history import History
from cqa_runtime.store.tables import StoredThread
from cqa_runtime.support.columns import Blobs
from cqa_train.methods.router.days import Replay, replayable_events
from support import users_of

NOW = datetime(2025, 3, 1, tzinfo=UTC)
TODAY = NOW.timestamp() / 86400


def ago(days):
    return NOW - timedelta(days=days)


def answer(user, days, **fields):
    return Answer(user=user, created=ago(days), **fields)


@pytest.fixture(scope="module")
def morning():
    """Ann answered 29.5, 29.25 and 1 days ago, after 0.5, 3.75 and 1 days. She won the first, and lost the second."""
    rivals = [answer("ann", 29.25, votes=-1), answer("bob", 20, votes=1)]
    winner = answer("ann", 29.5, votes=3, accepted=True)
    threads = [
        StoredThread(id="1", created=ago(30), asker="fan", title_terms={2}, answers=[winner]),
        StoredThread(id="2", created=ago(33), title_terms={2}, answers=rivals),
        StoredThread(id="3", created=ago(2), asker="fan", title_terms={3}, answers=[answer("ann", 1, votes=50)]),
        StoredThread(id="4", created=ago(5), asker="ann", title_terms={3}, answers=[answer("ann", 4)]),
        StoredThread(id="5", created=ago(-1), asker="ann", title_terms={3}, answers=[answer("bob", -2)]),
    ]
    reading = Reading(2 * np.eye(4, dtype=np.float32))
    return Morning(Events(History().merged(threads), keys.KeyLayout(keys.channel_names([])), reading), TODAY)


def faded(half_life, first=1, second=1, third=1):
    return first * 2 ** (-29.5 / half_life) + second * 2 ** (-29.25 / half_life) + third * 2 ** (-1 / half_life)


BY_HAND = {
    **{f"answers_{days}d": log(faded(days) + 0.05) for days in (1, 3, 10, 30, 120)},
    "answers_ever": log(3.05),
    "active_days_10d": log(faded(10, 1, 0, 1) + 0.05),
    "active_days_120d": log(faded(120, 1, 0, 1) + 0.05),
    "fresh_answers_3d": log(faded(3, 1, 0, 1) + 0.05),
    "fresh_answers_30d": log(faded(30, 1, 0, 1) + 0.05),
    "since_last_answer": log(1.1),
    "since_first_answer": log(30.5),
    "delay": faded(120, log(0.51), log(3.76), log(1.01)) / (faded(120) + 1),
    "rivals": faded(120, 0, log(2), 0) / (faded(120) + 1),
    "alone_share": faded(120, 1, 0, 1) / (faded(120) + 1),
    "fresh_share": faded(120, 1, 0, 1) / (faded(120) + 1),
    # Of everyone's three settled answers, two won. The votes on her last are too fresh to count.
    "win_share": (1 + 2) / (2 + 3),
    "recent_win_share": (faded(30, 1, 0, 0) + 2) / (faded(30, 1, 1, 0) + 3),
    "wins_over_chance": (0 - 0.5) / (0.5 + 3),
    "votes": (log(4) - log(2)) / (2 + 3),
    "accepted_share": 1 / (2 + 3),
    "questions_10d": log1p(2**-0.5),
    "questions_ever": log(2),
    "focus": np.hypot(faded(240, 1, 1, 0), faded(240, 0, 0, 1)) / (faded(240) + 2),
    # Counting each itself, 3, 4 and 1 questions have been asked since those that she answered.
    **{f"answers_{n}q": log(2 ** (-3 / n) + 2 ** (-4 / n) + 2 ** (-1 / n) + 0.05) for n in (10, 60, 400)},
    "since_third_answer": log(30),
    "since_tenth_answer": log(30),
    "first_answers_30d": log(faded(30) + 0.05),
    "late_first_answers_30d": log(faded(30) + 0.05),
    "late_share": faded(120) / (faded(120) + 1),
    "quick_share": 0,
}


@pytest.mark.parametrize("name", PERSON_FEATURES)
def test_each_person_feature_by_hand(name, morning):
    topics = Topics(morning.events, TODAY).on(morning)
    assert morning.events.users == ["ann", "bob"]
    assert person_features(morning, topics, [name])[0] == pytest.approx([BY_HAND[name]], rel=1e-5)


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_contacts_and_counts_by_hand(threads, morning, monkeypatch):
    monkeypatch.setattr(counting, "_ANSWERS_PER_JOB", 4 // threads or 1)
    fan = morning.events.history.people.rows_of(["fan"])
    assert morning.contacts(fan).toarray()[0] == pytest.approx([log1p(faded(120, 1, 0, 1)), 0], rel=1e-5)
    counts = morning.counts(np.full(4, 0.1, np.float32), np.array([1, 0]), wanted=np.array([2, 3]), threads=threads)
    assert (counts.starts.tolist(), counts.users.tolist()) == ([0, 2, 3], [0, 1, 1])
    by_chance = 0.1 * 20
    assert counts.values[1] == pytest.approx([log1p(faded(life, 1, 1, 0) / by_chance) for life in (5, 40, 300)])


@pytest.mark.parametrize("dates", ["real", "none", "two days"])
def test_training_sees_a_morning_as_scoring_would_have(dates, router_home):
    """A replayed morning, in a history that goes on after it, against a model that holds only its past."""
    model = folder.load(router_home / "model")
    signals, reading, threads = model.manifest.signals, Reading.of(model), list(model.history)
    for number, thread in enumerate(threads if dates != "real" else []):
        for post in (thread, *thread.answers):
            post.created = None if dates == "none" else ago(number < 250)
    layout, date = keys.KeyLayout(signals.channels), None if dates == "none" else model.manifest.date
    events = replayable_events(History().merged(threads), layout, reading, date)
    day = np.floor(events.asked[300])
    replayed = Replay(events, signals, since=day - 9).candidates(day)

    then = datetime.fromtimestamp(day * 86400, UTC)
    past = [thread for thread, asked in zip(threads, events.asked, strict=True) if asked < day]
    if events.dated:
        past = [structs.replace(t, answers=[a for a in t.answers if a.created < then]) for t in past]
    model = model.with_history(History().merged(past)).changed(date=then, training={"dated": events.dated})
    live = morning_of(model)
    topics = Topics(live.events, live.day).on(live)
    assert [events.users[row] for row in replayed.morning.people] == live.events.users
    np.testing.assert_allclose(replayed.topics, topics, atol=1e-5)
    np.testing.assert_allclose(replayed.features, person_features(live, topics, signals.person_features), atol=1e-5)
    everyone, fixed_keys = np.arange(len(live.people)), np.arange(len(model.keys.shares))
    trained, scored = (each.counts(model.keys.shares, everyone, fixed_keys) for each in (replayed.morning, live))
    np.testing.assert_allclose(trained.values, scored.values, atol=1e-5)

    if events.dated:
        today = np.flatnonzero(np.floor(events.asked) == day)
        questions = [Thread(title=t.title, asker=t.asker, created=t.created) for t in map(threads.__getitem__, today)]
        assert Router(refreshed(model)).batcher.batch(questions).context.tolist() == events.context[today].tolist()


def test_new_signals_leave_a_stored_model_as_it_was(router_home, later, monkeypatch):
    model = folder.load(router_home / "model")
    before = list(map(users_of, Router(model, "numpy").route_many(later)))
    monkeypatch.setattr(features, "PERSON_FEATURES", {"new": lambda answers: 1 / 0} | PERSON_FEATURES)
    monkeypatch.setattr(
        keys, "CONTEXT_CHANNELS", {"new": keys.ContextChannel(3, lambda _: 1 / 0)} | keys.CONTEXT_CHANNELS
    )
    assert list(map(users_of, Router(refreshed(model), "numpy").route_many(later))) == before


def test_pair_features_are_matched_to_their_weights_by_name(router_home):
    model = folder.load(router_home / "model")
    names, kept = model.manifest.signals.pair_features, slice(None, 0, -1)
    reordered = {name: model.second[name][..., kept] for name in ("pair.weight", "centre", "inverse_spread")}
    older = replace(model, second=model.second | reordered)
    older = older.changed(signals=structs.replace(model.manifest.signals, pair_features=names[kept]))
    whole, lacking = (Router(each, "numpy").second_stage.network.pair for each in (model, older))
    assert names[0] == base.pair_feature_names(model.manifest.signals.channels)[0]
    assert (lacking[:, 1:] == whole[:, 1:]).all() and not lacking[:, 0].any()
    with pytest.raises(CqaError, match="upgrade cqa"):
        Router(model.changed(signals=structs.replace(model.manifest.signals, pair_features=["newer", *names[1:]])))


@given(st.lists(st.text("aZ ?$`\t？é\u200b\x7f", max_size=4) | st.text("aZ ?", min_size=20, max_size=90)))
def test_a_historys_titles_have_the_styles_that_questions_would(titles):
    assert styles_of(Blobs.of_texts(titles)).tolist() == list(map(keys.style_of, titles))


def openings(*titles):
    return openings_of(Blobs.of_texts(titles)).tolist()


@pytest.mark.parametrize(
    "titles",
    [
        ["ios", "iOS: it crashes", "[iOS] Slow", " \u200bi\u00adOS", "ｉＯＳ", "“iOS” crash", "ios—crash", "ios_16"],
        ["Привет, мир", "ПРИВЕТ", "(привет)"],
        ["Documentation", "documents are lost", "[Documented]"],
        ["Über uns", "U\u0308BER"],
    ],
)
def test_titles_with_one_first_word_open_alike(titles):
    assert len(set(openings(*titles))) == 1 and openings(titles[0]) != [keys.NO_KEY]


def test_other_first_words_open_otherwise():
    assert len(set(openings("iOS crash", "Android crash", "Windows crash", "crash iOS", "如何", "为什么"))) == 6
    assert openings(None, "", " ?! ") == [keys.NO_KEY] * 3 and openings() == []
    # Stored models rely on it. "a" is byte 97, and 97 over the golden ratio is 59.949, whose fraction is in step 121.
    assert openings("A b") == [121]


@given(st.lists(st.none() | st.text("aZ1 :[_é中\u200b", max_size=12), max_size=8))
def test_an_opening_depends_on_no_other_title_and_no_leading_space(titles):
    assert openings(*titles) == [key for title in titles for key in openings(f" {title or ''}")]


def test_styles_by_hand():
    titles = ["Short", " why `x`? ", "A" * 25, "a" * 74 + "?", "A" * 200, ""]
    assert list(map(keys.style_of, titles)) == [0, 7, 8, 30, 24, keys.NO_KEY]
