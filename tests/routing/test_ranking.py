"""Whom the router names for questions that have waited, by record, and for long or strange ones; and how sure it is."""

import random
import shutil
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from msgspec import structs

from cqa_runtime import CqaError, Router
from cqa_runtime.jobs.updating import updated
from cqa_runtime.posts.threads import Answer, Thread
from cqa_runtime.routing.second_stage.waiting import WAIT_FEATURES, wait_features
from cqa_runtime.routing.state import keys
from cqa_runtime.routing.state.reading import Reading
from cqa_runtime.routing.state.snapshot import morning_of
from cqa_runtime.store import folder
from cqa_train.corpus import Corpus
from cqa_train.methods.router import days as replayed_days
from cqa_train.methods.router import deploy
from cqa_train.methods.router.meaning import fit_meaning
from cqa_train.methods.router.settings import Settings
from cqa_train.training import fit_run
from support import PLAIN_ROUTER, users_of

START, DAYS, HOUR = datetime(2025, 1, 1, tzinfo=UTC), 120, timedelta(hours=1)
END = START + timedelta(DAYS)
WORDS = {
    "tax": ["tax", "invoice", "deduction", "audit", "payroll", "receipt"],
    "equity": ["equity", "vesting", "shares", "dilution", "options", "cliff"],
    "hosting": ["hosting", "server", "domain", "backup", "uptime", "certificate"],
}
TAX = "What of tax deduction audit"


def office_threads(start=START, days=DAYS, answered=0.8):
    """`regular` answers anything, within the hour or never. Of the rest, each topic's slow specialist takes most.

    Hosting has two. Whichever of them will not take a question is soon seen answering an old one.
    `gone` was the best on tax, and left after a month.
    """
    chance, threads = random.Random(days), []

    def add(title, asked, user, after):
        answers = [Answer(user=user, created=asked + after * HOUR)] if user else []
        threads.append(Thread(id=f"{asked} {len(threads)}", title=title, created=asked, answers=answers))

    for number in range(days * 3):
        topic, asked = chance.choice(list(WORDS)), start + (number * 8 + chance.random() * 8) * HOUR
        title = "What of " + " ".join(chance.sample(WORDS[topic], 3))
        if chance.random() > answered:
            add(title, asked, None, 0)
        elif topic == "tax" and asked < START + timedelta(20):
            add(title, asked, "gone", 0.5)
        elif chance.random() < 0.65:
            add(title, asked, "regular", chance.random())
        elif topic == "hosting":
            taker, passer = chance.sample(["host1", "host2"], 2)
            add(title, asked, taker, 8 + 4 * chance.random())
            add("What of an old one", asked - timedelta(5), passer, 5 * 24 + 0.2)
        else:
            add(title, asked, f"{topic}pro", 8 + 4 * chance.random())
    return {thread.id: thread for thread in threads}


@pytest.fixture(scope="module")
def office():
    return deploy(fit_run(Corpus.of(office_threads(), END), "router", PLAIN_ROUTER))


@pytest.fixture(scope="module")
def router(office):
    return Router(office, "cpu")


def waiting(title, hours=6):
    return Thread(title=title, created=END - hours * HOUR, waited=hours)


def test_after_a_wait_the_slow_specialist_comes_first(router):
    assert users_of(router.route(TAX))[0] == "regular"
    assert users_of(router.route(waiting(TAX)))[0] == "taxpro"
    assert users_of(router.route(Thread(title=TAX, waited=6)))[0] == "taxpro"


@pytest.mark.parametrize("passer, other", [("host1", "host2"), ("host2", "host1")])
def test_whoever_passed_a_question_by_is_less_likely(office, passer, other):
    elsewhere = Thread(id="old", title="What of an old one", created=END - timedelta(5))
    elsewhere.answers = [Answer(user=passer, created=END + 0.2 * HOUR)]
    router = Router(updated(office, {"old": elsewhere}, END + 6 * HOUR), "numpy")
    routing = router.route(Thread(title="What of server backup uptime", created=END, waited=6))
    scores = {expert.user: expert.score for expert in routing.experts}
    assert scores[other] > scores[passer]


def test_wait_features_by_hand():
    """Asked 8 hours before the model's date and routed 2 hours before it. She answered 3, 7 and 10 hours before it."""
    found = wait_features(np.array([[[3, 7, 10, np.inf]]]) / 24, np.array([6 / 24]), np.array([8 / 24]))
    assert dict(zip(WAIT_FEATURES, found[0, 0], strict=True)) == pytest.approx(
        {
            "wait": np.log(0.25),
            "answered_since": 1,
            "answers_since": np.log(3),
            "answered_just_before": 1,
            "quiet_for": np.log(1.25 / 24),
            "answered_last_hour": 0.5,
        },
        rel=1e-5,
    )


@pytest.mark.parametrize("prefer", ["answerers", "experts"])
def test_a_mixed_batch_on_the_cpu_equals_each_question_alone_in_numpy(office, router, prefer):
    questions = [waiting(TAX), Thread(title=TAX), waiting("vesting cliff", 500), Thread(title="server", body=TAX)]
    plain = Router(office, "numpy")
    for question, together in zip(questions, router.route_many(questions, prefer=prefer), strict=True):
        alone = plain.route(question, prefer=prefer)
        assert users_of(alone) == users_of(together)
        for one, other in zip(alone.experts, together.experts, strict=True):
            assert (one.score, one.confidence) == pytest.approx((other.score, other.confidence), abs=1e-3)


def test_experts_are_those_with_a_record_who_are_still_around(router):
    assert users_of(router.route("Who knows about payroll tax?", prefer="experts"))[0] == "taxpro"
    assert users_of(router.route("vesting", prefer="experts"))[0] == "equitypro"
    with pytest.raises(CqaError, match="answerers or experts"):
        router.route(TAX, prefer="expert")


def test_a_stored_model_ranks_by_record_without_confidence(tmp_path, request):
    shutil.unpack_archive(request.config.rootpath / "tests/fixtures/format-1/router.zip", tmp_path)
    first = Router(tmp_path, "numpy").route("mozzarella curd", prefer="experts").experts[0]
    assert (first.user, first.confidence) == ("curdnerd", None)


def test_confidence_is_the_chance_of_an_answer(router):
    """A tax question is answered 80% of the time, and then by `regular` in 65%. After six hours, 28 of 48 are."""
    assert router.route(TAX).experts[0].confidence == pytest.approx(0.52, abs=0.12)
    assert router.route(waiting(TAX)).experts[0].confidence == pytest.approx(28 / 48, abs=0.15)


def test_confidence_falls_when_the_community_answers_less(office, router):
    later = updated(office, office_threads(END, 300, answered=0.3), END + timedelta(300))
    before, after = (each.route(TAX).experts[0].confidence for each in (router, Router(later, "numpy")))
    assert after == pytest.approx(before * 0.3 / 0.8, abs=0.1)


def test_confidence_follows_how_often_the_askers_questions_are_answered(office):
    """Nobody answered any of `solo`'s 24 questions, of which about 19 would have been for anyone else."""
    asked = [Thread(id=f"solo {n}", title=TAX, asker="solo", created=END - timedelta(10 + n / 10)) for n in range(24)]
    others = [structs.replace(thread, asker="crowd") for thread in office_threads().values()]
    router = Router(updated(office, {thread.id: thread for thread in (*others, *asked)}), "numpy")
    stranger, solo = (router.route({"title": TAX, "asker": asker}).experts[0] for asker in ("stranger", "solo"))
    assert solo.score == pytest.approx(stranger.score, abs=0.3)
    assert solo.confidence / stranger.confidence == pytest.approx(8 / (8 + 19), abs=0.04)


def test_training_meets_nearly_every_question_that_waited_and_only_while_it_is_open(monkeypatch):
    monkeypatch.setattr(replayed_days, "_MOMENTS_BY_ANSWERS", {1000: 200})
    corpus, settings = Corpus.of(office_threads(), END), Settings(pretrained="none")
    meaning = fit_meaning(corpus, settings, seed=0)
    events = replayed_days.replayable_events(
        meaning.terms.history, keys.KeyLayout(["word", "tag", "asker"]), meaning.reading, END
    )
    moments = replayed_days.Examples(events, meaning, settings, seed=0, dev_size=None).waiting()
    assert len(moments) <= 200
    for moment in moments:
        assert (events.asked[moment.threads] < moment.number).all()
        assert (events.first_answered[moment.threads] > moment.number).all()
    delays = events.first_answered - events.asked
    slow = np.flatnonzero((delays > 0.3) & (delays < 1))
    assert np.isin(slow, np.concatenate([moment.threads for moment in moments])).mean() > 0.8


@pytest.mark.parametrize("limit", [{"exclude": ["regular"]}, {"candidates": ["taxpro"]}])
def test_leaving_others_out_does_not_make_someone_a_sure_thing(router, limit):
    usual = next(expert.confidence for expert in router.route(TAX).experts if expert.user == "taxpro")
    assert router.route({"title": TAX} | limit).experts[0].confidence == pytest.approx(usual, abs=0.12)


@pytest.mark.parametrize("title", ["a", "", "How do I bake a lemon cake?", "Lemon Cake With Butter And Tax On Top"])
def test_an_empty_or_strange_question_is_flagged_and_unsure(router, title):
    routing = router.route(Thread(title=title))
    assert routing.no_record and routing.experts[0].confidence < 0.05


def test_unknown_names_do_not_make_a_question_strange(router):
    assert not router.route("Equity for Priya at Zentrixa?").no_record


def test_a_long_greeting_does_not_hide_the_topic(router):
    greeting = "Hello everyone, I have been reading along for ages and I am glad to be here at last. " * 8
    assert users_of(router.route({"title": "Hello", "body": greeting + TAX}, prefer="experts"))[0] == "taxpro"


def test_a_question_is_encoded_as_it_is_once_it_is_in_the_history(router_home, history):
    model = folder.load(router_home / "model")
    questions = [Thread(**{key: t[key] for key in ("title", "body", "tags")}) for t in history[:20]]
    stored = Reading.of(model).encodings(model.history, model.history.rows_of(t["id"] for t in history[:20]))
    np.testing.assert_allclose(Router(model, "numpy").encode(questions), stored, atol=1e-5)


def test_a_thread_counts_towards_its_nearest_themes(office):
    events = morning_of(office).events
    thread = events.thread[0]
    cosines = office.themes @ events.reading.encodings(office.history, np.array([thread]))[0]
    best = np.sort(cosines)[::-1][:5]
    weights = np.exp(keys.THEME_SHARPNESS * best[:4]) - np.exp(keys.THEME_SHARPNESS * best[4])
    assert cosines[events.near_themes.themes[thread]] == pytest.approx(best[:4], abs=1e-5)
    assert events.near_themes.weights[thread] == pytest.approx(weights / weights.sum(), abs=0.01)
