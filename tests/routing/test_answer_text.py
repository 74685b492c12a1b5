"""What the router makes of the text of people's answers."""

import shutil
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cqa_export.exporting import export
from cqa_runtime import Router, update
from cqa_runtime.jobs.updating import updated
from cqa_runtime.posts.threads import Answer, Thread
from cqa_runtime.routing.state import keys
from cqa_runtime.routing.state.answer_encoding import AnswerEncoder
from cqa_runtime.routing.state.events import Events
from cqa_runtime.routing.state.morning import Morning
from cqa_runtime.routing.state.reading import Reading
from cqa_runtime.routing.state.snapshot import morning_of
from cqa_runtime.routing.state.topics import Topics
from cqa_runtime.store import folder
from cqa_runtime.store.history import History
from cqa_runtime.store.tables import StoredThread
from cqa_runtime.text.vocabulary import Vocabulary
from cqa_train.methods.router import borrowing
from cqa_train.methods.router.days import Replay
from cqa_train.training import train
from examples.community import make_threads
from support import cli_without, users_of, write_lines

NOW = datetime(2025, 3, 1, tzinfo=UTC)
TODAY = NOW.timestamp() / 86400
VECTORS = np.float32([[0, 0, 0], [0, 0, 0], [1, 3, 0], [1, 0, 4]])
ENCODER = AnswerEncoder(Vocabulary(["<pad>", "<unknown>", "rye", "salt"]), VECTORS[:, 1:], limit=5)
BREAD = "Feed the sourdough starter, knead the dough and let the loaf rise."
KNIVES = "Oil the carbon steel blade of the cleaver against rust, and sharpen the knife."


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Rye", [5, 0]),  # 127 / 26
        ("<p>Salt, RYE and salt</p>", [6, 8]),  # 127 * 2 / 27 * (0.6, 0.8)
        ("one two three four five rye", []),
        ("", []),
    ],
)
def test_an_encoding_by_hand(text, expected):
    assert np.frombuffer(ENCODER.encode(text), np.int8).tolist() == expected


def events_of(texts, first_age=240):
    """Ann gives these answers, 240 days apart, to questions about salt."""
    threads = [
        StoredThread(
            id=str(number),
            created=NOW - timedelta(first_age - 240 * number),
            title_terms={3},
            answers=[ENCODER.stored(Answer(user="ann", text=text))],
        )
        for number, text in enumerate(texts)
    ]
    themes = np.float32([[1, 0], [0, 1], *[[-1, -1] / np.sqrt(2)] * 10])
    layout, reading = keys.KeyLayout(keys.channel_names([], has_themes=True)), Reading(VECTORS, 1, themes, 2)
    return Events(History().merged(threads), layout, reading)


def test_a_topic_vector_and_themes_by_hand():
    morning = Morning(events_of(["rye salt", None, "rye"], first_age=720), TODAY)
    mass = 1 / 8 + 1 / 4 + 1 / 2
    of_questions, of_answers = mass * VECTORS[3] / 17**0.5, (np.array([6, 8]) / 8 + np.array([5, 0]) / 2) / 127
    assert Topics(morning.events, TODAY).on(morning)[0] == pytest.approx(np.r_[of_questions, of_answers] / (mass + 2))

    # All three questions are on the second theme. Her first answer is split by its cosines, and her last is not.
    split = 1 / (1 + np.exp(8 * (0.8 - 0.6)))
    assert morning.events.key_totals()[4:6] == pytest.approx([split + 1, 3 + (1 - split)], abs=0.01)
    counts = morning.counts(np.full(16, 0.05, np.float32), np.array([0]), wanted=np.array([4]))
    assert np.expm1(counts.values[0, -1]) == pytest.approx(split * 2 ** (-720 / 300) + 2 ** (-240 / 300), abs=0.01)


@given(st.lists(st.sampled_from(["rye", "salt", "rye salt", "", None]), min_size=4, max_size=6))
def test_a_replayed_morning_knows_nothing_of_later_answers(texts):
    whole, past = (Morning(events_of(some, first_age=300), TODAY) for some in (texts, texts[:2]))
    np.testing.assert_allclose(Topics(whole.events, TODAY - 500).on(whole), Topics(past.events, TODAY).on(past))
    counted = (each.counts(np.full(16, 0.05, np.float32), np.array([0]), np.arange(16)) for each in (whole, past))
    np.testing.assert_allclose(*(counts.values for counts in counted))


@pytest.fixture(scope="module")
def fit():
    def fit(threads, place, **settings):
        train(write_lines(place / "t.jsonl", threads), out=place / "run", settings={"epochs": 1, **settings})
        export(place / "run", place / "model")
        return place

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(borrowing, "_MOST_ENGLISH_WORDS", 100)
        yield fit


@pytest.fixture(scope="module")
def home(fit, tmp_path_factory):
    return fit(make_threads()[350:500], tmp_path_factory.mktemp("answers"))


@pytest.fixture
def model(home, tmp_path):
    return shutil.copytree(home / "model", tmp_path / "model")


def encodings(model):
    return {answer.id: answer.encoding for thread in model.history for answer in thread.answers}


def twins(model, **texts):
    """Threads that two newcomers answer alike, but for what they write."""
    asked = model.manifest.date + timedelta(hours=9)
    return {
        f"t{number}": Thread(
            id=f"t{number}",
            title="Any advice on this?",
            created=asked,
            answers=[Answer(id=f"{user}{number}", user=user, text=text, created=asked) for user, text in texts.items()],
        )
        for number in range(8)
    }


@pytest.mark.parametrize("prefer", ["answerers", "experts"])
@pytest.mark.parametrize("waited", [None, 6])
@pytest.mark.parametrize(("baker", "smith"), [("ann", "bob"), ("bob", "ann")])
def test_of_two_who_answered_the_same_questions_what_they_wrote_decides(baker, smith, waited, prefer, home):
    model = folder.load(home / "model")
    router = Router(updated(model, twins(model, **{baker: BREAD, smith: KNIVES})))
    for title, expert in {"Why does my sourdough loaf stay flat?": baker, "Why does my cleaver rust?": smith}.items():
        question = Thread(title=title, waited=waited, candidates=["ann", "bob"])
        assert users_of(router.route(question, 1, prefer=prefer)) == [expert]


def test_an_update_without_torch_stores_what_training_does(home, model, history, tmp_path):
    copies = [t | {"id": f"c{t['id']}", "answers": [a | {"id": f"c{a['id']}"} for a in t["answers"]]} for t in history]
    news = write_lines(tmp_path / "copies.jsonl", copies[-20:])
    process = cli_without(["torch", "transformers"], "cqa_runtime.cli.update", news, "--model", model, "--force")
    assert process.returncode == 0, process.stderr
    stored, ids = encodings(folder.load(model)), [a["id"] for t in history[-20:] for a in t["answers"]]
    assert [stored[f"c{each}"] for each in ids] == [stored[each] for each in ids]
    assert len({stored[each] for each in ids}) > 10


def test_training_replays_the_state_that_an_update_reaches(home):
    model = folder.load(home / "model")
    live, later = morning_of(model), morning_of(updated(model, twins(model, ryeowl=KNIVES)))
    replayed = Replay(later.events, model.manifest.signals, since=live.day - 9).candidates(live.day)
    np.testing.assert_allclose(replayed.topics, Topics(live.events, live.day).on(live), atol=1e-6)


def test_an_encoding_follows_edits_deletion_and_return(home):
    model = folder.load(home / "model")
    model = updated(model, twins(model, ann=BREAD, bob=KNIVES))
    bread, knives = (encodings(model)[each] for each in ("ann0", "bob0"))

    def after(*changes):
        changed = model
        for change in changes:
            changed = updated(changed, {"t0": Thread(id="t0", answers=[Answer(id="ann0", user="ann", **change)])})
        return encodings(changed).get("ann0")

    assert bread and bread != knives
    assert after({"votes": 3}) == bread
    assert after({"text": KNIVES}) == knives
    assert after({"text": ""}) is None
    assert after({"deleted": True}, {"text": BREAD}) is None
    assert after({"deleted": True}, {"deleted": False, "text": KNIVES}) == knives


def test_deletion_and_erasure_leave_no_encoding_in_the_folder(model, tmp_path):
    def in_folder(encoding):
        return any(encoding in file.read_bytes() for file in model.iterdir())

    answers = [{"id": "a", "user": "ann", "text": BREAD}, {"id": "b", "user": "bob", "text": KNIVES}]
    news = write_lines(tmp_path / "new.jsonl", [{"id": "t", "title": "Any advice?", "answers": answers}])
    update(news, model)
    bread, knives = (encodings(folder.load(model))[each] for each in "ab")
    update(model=model, forget="ann")
    assert not in_folder(bread) and in_folder(knives)
    update(write_lines(tmp_path / "gone.jsonl", [{"id": "t", "deleted": True}]), model)
    update(news, model)
    assert not in_folder(bread) and not in_folder(knives)


def test_a_retrained_model_keeps_its_own_encodings_and_takes_none_from_the_old(fit, model, history, later, tmp_path):
    reply = {"id": "late", "user": "ann", "text": BREAD, "created": later[5]["created"]}
    update(write_lines(tmp_path / "news.jsonl", [*later[:3], {"id": history[-1]["id"], "answers": [reply]}]), model)
    fit(history[340:], tmp_path)
    trained, carried = encodings(folder.load(tmp_path / "run", kind="cqa-run")), encodings(folder.load(model))
    assert carried == trained | dict.fromkeys(["late", *(a["id"] for t in later[:3] for a in t["answers"])])


@pytest.mark.parametrize("reason", ["setting", "no text"])
def test_a_router_that_reads_no_answers_keeps_nothing_of_them(reason, fit, history, tmp_path):
    threads = history[-100:]
    if reason == "no text":
        threads = [t | {"answers": [a | {"text": None} for a in t["answers"]]} for t in threads]
    model = folder.load(fit(threads, tmp_path, without=["answers"] * (reason == "setting")) / "model")
    assert set(encodings(updated(model, twins(model, ann=BREAD))).values()) == {None}
