"""One suite for every back end. Float32 scores must be within 1e-4."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from cqa_runtime import Router
from cqa_runtime.backends.base import NOBODY, Adjustments
from cqa_runtime.posts.threads import Thread
from cqa_runtime.store import folder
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
    everyone = formula_model.users.ids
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
    tied = replace(formula_model, users=replace(formula_model.users, scale=np.zeros(700, np.float32), bias=bias))
    assert users_of(open_router(tied).route("w9", k)) == [f"u{row:05}" for row in range(1, 2 * k, 2)]


def test_pruning_misses_no_one(open_router, crowd):
    """Easy questions teach a device to search few people. Later ones need those whom it would pass over."""
    router, titles, random = open_router(crowd), random_titles(64), np.random.default_rng(0)
    tokens = router.batcher.batch([Thread(title=title) for title in titles]).tokens
    plain = np.array([scores_by_hand(crowd, title) for title in titles])
    order = np.argsort(-plain, axis=1)

    def check(changes, barred):
        rows, users = np.nonzero(changes)
        adjustments = Adjustments.of(rows << 32 | users, changes[rows, users], len(titles))
        best = router.backend.top_k(tokens, adjustments, barred, 10)
        expected = np.where(barred, -np.inf, plain + changes)
        np.testing.assert_allclose(best.scores, -np.sort(-expected)[:, :10], atol=TOLERANCE)
        listed = np.where(best.users == NOBODY, -np.inf, np.take_along_axis(expected, best.users, 1))
        np.testing.assert_allclose(listed, best.scores, atol=TOLERANCE)

    changes, nobody = np.zeros(plain.shape, np.float32), np.zeros(9000, bool)
    check(changes, nobody)
    changes[0, order[0, -3:]] = 30
    changes[1, order[1, :3000]] = -np.inf
    changes[2, order[2, :40]] = -5
    changes[3, order[3, 4:]] = -np.inf
    changes[4:20, random.integers(9000, size=50)] = random.normal(0, 4, (16, 50))
    check(changes, nobody)
    check(changes, crowd.users.bias > -1)


@pytest.mark.parametrize("count", [1, 5])
def test_ready_encodings_give_what_their_tokens_do(open_router, formula_model, count):
    router = open_router(formula_model)
    batch = router.batcher.batch([Thread(title=title, asker="u00208") for title in random_titles(count)])
    rest = batch.adjustments, router.nobody_barred, 10
    found = router.backend.search(router.backend.encode(batch.tokens), *rest)
    assert found.users.tolist() == router.backend.top_k(batch.tokens, *rest).users.tolist()


def test_a_model_of_nobody_opens(open_router, formula_model):
    assert open_router(replace(formula_model, users=formula_model.users.only([]))).route("w3").experts == []


def test_a_tie_among_thousands(open_router, crowd):
    tied = replace(crowd, users=replace(crowd.users, scale=np.zeros(9000, np.float32), bias=np.ones(9000, np.float32)))
    assert users_of(open_router(tied).route({"title": "w9", "asker": "u00001"}, 3)) == ["u00000", "u00002", "u00003"]


def test_threads_that_bar_different_people_do_not_mix(open_router, formula_model):
    router, title = open_router(formula_model), "w5 w6 w7"
    order = np.argsort(-scores_by_hand(formula_model, title))

    def first(turn):
        batch = router.batcher.batch([Thread(title=title)] * (1 + turn % 2))
        return router.rank(batch, 1, np.isin(np.arange(700), order[:turn])).users[0, 0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(first, range(8))) == order[:8].tolist()


def test_both_stages_of_the_router(open_router, router_home, later):
    model = folder.load(router_home / "model")
    router = open_router(model)
    assert [users_of(router.route(title))[0] for title in PLANTED] == list(PLANTED.values())
    for ours, reference in zip(router.route_many(later), Router(model, "onnx").route_many(later), strict=True):
        assert [e.score for e in ours.experts] == pytest.approx([e.score for e in reference.experts], abs=TOLERANCE)
    for title in ("", "zzz qqq", "?"):
        assert np.isfinite([expert.score for expert in router.route(title).experts]).sum() == 10
