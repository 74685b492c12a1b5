import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import linprog

from cqa_runtime.live import assignment
from cqa_runtime.live.assignment import Offers, assign, assign_in_turn


def assigned(scores, k, caps, share=assign):
    """Minus infinity marks a person who may not take a question. Checks that the picks are allowed."""

    def offer(rows, depth, full):
        allowed = np.where(full, -np.inf, scores[rows])
        people = np.argsort(-allowed, axis=1, kind="stable")[:, :depth]
        best = np.take_along_axis(allowed, people, axis=1)
        found = best > -np.inf
        return Offers(np.repeat(rows, found.sum(axis=1)), people[found], best[found])

    picks = share(np.full(len(scores), k), np.array(caps), offer)
    assert len(set(zip(picks.questions, picks.people, strict=True))) == len(picks.people)
    assert (np.bincount(picks.people, minlength=len(caps)) <= caps).all()
    assert np.bincount(picks.questions).max(initial=0) <= k
    return picks


def by_linear_programming(scores, k, caps):
    """How many places can be filled, and the highest total of that many."""
    questions, people = np.nonzero(scores > -np.inf)
    pairs = np.tile(np.arange(len(people)), 2)
    sums = sparse.csr_array(
        (np.ones(len(pairs)), (np.concatenate([questions, people + len(scores)]), pairs)),
        (sum(scores.shape), len(people)),
    )
    limits, ones = [k] * len(scores) + list(caps), np.ones(len(people))
    size = round(-linprog(-ones, sums, limits, bounds=(0, 1)).fun)
    return size, -linprog(-scores[questions, people], sums, limits, [ones], [size], bounds=(0, 1)).fun


@given(st.integers(0, 10**6), st.integers(1, 2), st.lists(st.integers(0, 2), min_size=4, max_size=4))
def test_the_assignment_equals_brute_force(seed, k, caps):
    random = np.random.default_rng(seed)
    scores = np.where(random.random((3, 4)) < 0.2, -np.inf, random.normal(size=(3, 4)).round(seed % 3))
    choices = [
        [chosen for size in range(k + 1) for chosen in itertools.combinations(np.flatnonzero(row > -np.inf), size)]
        for row in scores
    ]
    size, total = max(
        (len(sum(plan, ())), sum(scores[row, person] for row, people in enumerate(plan) for person in people))
        for plan in itertools.product(*choices)
        if all(load <= caps[person] for person, load in Counter(sum(plan, ())).items())
    )
    picks = assigned(scores, k, caps)
    assert len(picks.people) == size and picks.scores.sum() == pytest.approx(total, abs=1e-5)


@pytest.mark.parametrize("seed", range(24))
def test_short_lists_are_deepened_until_the_best_is_proved(seed, monkeypatch):
    monkeypatch.setattr(assignment, "_FIRST_SPARE", 2)
    random = np.random.default_rng(seed)
    questions, people, k = random.integers(5, 50), random.integers(5, 70), random.integers(1, 5)
    scores = random.normal(size=(questions, people)).round(seed % 4) - 0.2 * np.arange(people)
    scores[random.random(scores.shape) < random.choice([0, 0.1, 0.9], (questions, 1))] = -np.inf
    caps = random.integers(0, random.choice([2, 4, 12]), people)
    picks, (size, total) = assigned(scores, k, caps), by_linear_programming(scores, k, caps)
    assert len(picks.people) == size and picks.scores.sum() == pytest.approx(total, abs=1e-3)


def test_a_batch_too_large_to_prove_is_filled_in_rounds(monkeypatch, caplog):
    monkeypatch.setattr(assignment, "_MOST_OFFERS", 10)
    scores = np.random.default_rng(0).normal(size=(100, 300)) - 0.2 * np.arange(300)
    picks = assigned(scores, 2, [1] * 300)
    assert len(picks.people) == 200 and "may fall short" in caplog.text
    assert picks.scores.sum() > assigned(scores, 2, [1] * 300, assign_in_turn).scores.sum() + 20


def test_in_turn_each_question_takes_the_best_who_are_left():
    scores = np.random.default_rng(0).normal(size=(40, 50)) - np.arange(50)
    room, expected = [2] * 50, []
    for row in scores:
        for person in [person for person in np.argsort(-row) if room[person]][:3]:
            room[person] -= 1
            expected.append(person)
    assert assigned(scores, 3, [2] * 50, assign_in_turn).people.tolist() == expected
