"""One suite for every back end. Float32 scores must be within 1e-4."""

import numpy as np
import pytest

from cqa_runtime import Router
from cqa_runtime.posts.threads import Thread
from cqa_runtime.store import folder
from cqa_runtime.store.model import array_parts
from support import PLANTED, random_titles, scores_by_hand, users_of

TOLERANCE = 1e-4


def assert_best(routing, expected, k):
    rows = [int(user[1:]) for user in users_of(routing)]
    best = np.sort(expected[np.isfinite(expected)])[::-1][:k]
    assert len(set(rows)) == len(rows) == len(best)
    np.testing.assert_allclose([expert.score for expert in routing.experts], best, atol=TOLERANCE)
    np.testing.assert_allclose(expected[rows], best, atol=TOLERANCE)


@pytest.mark.parametrize("k", [1, 10, 130, 400, 5000])
def test_the_formula(open_router, formula_model, k):
    titles = ["", "w2", "never seen", *random_titles(30)]
    for title, routing in zip(titles, open_router(formula_model).route_many(titles, k), strict=True):
        assert_best(routing, scores_by_hand(formula_model, title), k)


def test_a_result_does_not_depend_on_its_batch(open_router, formula_model):
    router, titles = open_router(formula_model), random_titles(1900)
    together = list(router.route_many(titles))
    for row in range(0, len(titles), 97):
        alone = router.route(titles[row])
        assert users_of(alone) == users_of(together[row])
        assert [e.score for e in alone.experts] == pytest.approx([e.score for e in together[row].experts], abs=1e-5)


def test_exclusions_apply_before_the_top_k(open_router, formula_model):
    random, questions, expected = np.random.default_rng(0), [], []
    for title in random_titles(20):
        scores = scores_by_hand(formula_model, title)
        gone = [*np.argsort(-scores)[:4], *random.integers(700, size=random.integers(700))]
        scores[gone] = -np.inf
        names = [f"u{row:05}" for row in gone]
        questions.append({"title": title, "asker": names[0], "exclude": [*names[1:], "a stranger"]})
        expected.append(scores)
    for routing, scores in zip(open_router(formula_model).route_many(questions), expected, strict=True):
        assert_best(routing, scores, 10)


def test_fewer_eligible_than_k(open_router, formula_model):
    everyone = formula_model["user_ids.json"]
    questions = [
        {"title": "w3", "candidates": ["u00007", "u00650", "u00008", "nobody"], "asker": "u00008"},
        {"title": "w3", "candidates": []},
        {"title": "w3", "exclude": everyone[2:]},
        {"title": "w3", "exclude": everyone},
    ]
    found = [sorted(users_of(routing)) for routing in open_router(formula_model).route_many(questions)]
    assert found == [["u00007", "u00650"], [], ["u00000", "u00001"], []]


def test_bonuses_and_barred_people(open_router, formula_model):
    router, title = open_router(formula_model), "w5 w6 w7"
    expected = scores_by_hand(formula_model, title)
    order = np.argsort(-expected)
    barred = np.isin(np.arange(700), [order[0], order[-2]])
    bonuses = dict(sorted({order[-1]: 50.0, order[-2]: 50.0, order[1]: -0.5}.items()))
    batch = router.batcher.batch([Thread(title=title)])
    batch.adjustments = batch.adjustments.of(np.array(list(bonuses)), np.array(list(bonuses.values()), np.float32), 1)
    expected[list(bonuses)] += list(bonuses.values())
    expected[barred] = -np.inf
    assert_best(router.routings([(1, Thread())], batch, router.rank(batch, 10, barred))[0], expected, 10)


@pytest.mark.parametrize("k", [3, 200])
def test_ties_break_by_user_id(open_router, formula_model, k):
    bias = (np.arange(700) % 2).astype(np.float32)
    tied = formula_model.changed(array_parts({"scale": np.zeros(700, np.float32), "bias": bias}))
    assert users_of(open_router(tied).route("w9", k)) == [f"u{row:05}" for row in range(1, 2 * k, 2)]


def test_both_stages_of_the_router(open_router, router_home, later):
    model = folder.load(router_home / "model")
    router = open_router(model)
    assert [users_of(router.route(title))[0] for title in PLANTED] == list(PLANTED.values())
    for ours, reference in zip(router.route_many(later), Router(model, "onnx").route_many(later), strict=True):
        assert [e.score for e in ours.experts] == pytest.approx([e.score for e in reference.experts], abs=TOLERANCE)
    for title in ("", "zzz qqq", "?"):
        assert np.isfinite([expert.score for expert in router.route(title).experts]).sum() == 10
