"""What the router learns from reading a person's answers one by one."""

from datetime import UTC, datetime, timedelta
from math import exp, log

import numpy as np
import pytest

from cqa_runtime.backends.base import NOBODY
from cqa_runtime.routing.second_stage.precedent_features import PRECEDENT_FEATURES, Habits, Questions
from cqa_runtime.routing.second_stage.precedents import Precedents
from cqa_runtime.routing.state import keys
from cqa_runtime.routing.state.events import Events
from cqa_runtime.routing.state.morning import Morning
from cqa_runtime.routing.state.reading import Reading
from cqa_runtime.store.history import History
from cqa_runtime.store.model import MOST_PRECEDENTS
from cqa_runtime.store.tables import StoredAnswer, StoredThread
from cqa_train.methods.router.days import Replay

NOW, HOUR = datetime(2025, 3, 1, tzinfo=UTC), 1 / 24
TODAY = NOW.timestamp() / 86400
READING = Reading(np.eye(4, dtype=np.float32), themes=np.ones((12, 1), np.float32), answer_dimensions=1)
# Ann was first to answer on topic 2, ten hours after it was asked. On topic 3 she took two hours, and Bob was sooner.
OLD_AGE, NEW_AGE = 81 - 1.125 * HOUR, 10 + 11.875 * HOUR
QUESTION = Questions(np.array([[0, 0, 0.8, 0.6]], np.float32), np.array([-0.25]), np.float32([0.25]), np.array([True]))


def thread(term, age, **delays):
    asked = NOW - timedelta(age)
    encoding = bytes([40]) if term == 2 else None
    answers = [
        StoredAnswer(user=user, created=asked + timedelta(delay), encoding=encoding) for user, delay in delays.items()
    ]
    return StoredThread(id=str(age), created=asked, title_terms={term}, answers=answers)


def events_of(threads):
    return Events(History().merged(threads), keys.KeyLayout(keys.channel_names([])), READING)


def features_of(threads, question=QUESTION, users=(0,)):
    events = events_of(threads)
    precedents = Precedents(Morning(events, TODAY).past_answers(MOST_PRECEDENTS), events.history, READING)
    return precedents.features(question, np.array([users]))[0]


THREADS = [thread(2, OLD_AGE + 10 * HOUR, ann=10 * HOUR), thread(3, NEW_AGE + 2 * HOUR, ann=2 * HOUR, bob=HOUR / 2)]


def total(half_life, old, new):
    return old * 2 ** (-OLD_AGE / half_life) + new * 2 ** (-NEW_AGE / half_life)


def mean(half_life, old, new, usual, prior):
    return (total(half_life, old, new) + usual * prior) / (total(half_life, 1, 1) + prior)


def nearness(offset, ahead, behind, cycle=24):
    """Of an answer at that offset in the cycle, over its mean through the cycle."""
    area = ahead * (1 - exp(-cycle / ahead)) + behind * (1 - exp(-cycle / behind))
    return (exp(-offset / ahead) + exp((offset - cycle) / behind)) * cycle / area


# It is asked at 18:00 and routed at midnight. She answered at 01:07 and 12:07, what was asked at 15:07 and 10:07.
AT_THIS_HOUR = nearness(21.125, 2, 2), nearness(16.125, 2, 2)
BY_HAND = {
    **{f"like_{days}d": mean(days, 0.8, 0.6, 0, 2) for days in (10, 80, 320)},
    **{f"very_like_{days}d": log(mean(days, 0.8**3, 0.6**3, 0.01, 2)) for days in (10, 80, 320)},
    "likest": 0.8,
    # In the last dimension alone, which stands for the pretrained half, only her newer answer is like the question.
    **{f"like_{days}d_in_meaning": mean(days, 0, 1, 0, 2) for days in (10, 80, 320)},
    **{f"very_like_{days}d_in_meaning": log(mean(days, 0, 1, 0.01, 2)) for days in (10, 80, 320)},
    "likest_in_meaning": 1,
    # Only her older answer has text.
    **{f"like_{days}d_in_answers": mean(days, 1, 0, 0, 2) for days in (10, 80, 320)},
    **{f"very_like_{days}d_in_answers": log(mean(days, 1, 0, 0.01, 2)) for days in (10, 80, 320)},
    "likest_in_answers": 1,
    **{
        f"{name}_{days}d": log(mean(days, nearness(1.125, *fall), nearness(12.125, *fall), 1, 3))
        for name, fall in {"next_hour": (1.5, 0.7), "next_hours": (6, 0.1)}.items()
        for days in (10, 80)
    },
    "next_day": log(mean(80, nearness(-OLD_AGE % 7, 1, 0.02, 7), nearness(-NEW_AGE % 7, 1, 0.02, 7), 1, 5)),
    "slow_at_this_hour": total(80, AT_THIS_HOUR[0] * (10 / 13 - 0.5), AT_THIS_HOUR[1] * (2 / 5 - 0.5))
    / (total(80, *AT_THIS_HOUR) + 5),
    "around_while_waiting": mean(80, 0, 0, 0.25, 2),
    "later_share": log(mean(80, 1, 0, 0.35, 2)),
    **{f"rescues_{days}d": log(total(days, 1, 0) + 0.2) for days in (10, 80, 320)},
    "rescues_within_a_day": log(total(320, 1, 0) + 0.2),
    **{f"share_by_{delay}": log(mean(80, 0, 0, 1 / 6, 3)) for delay in ("1h", "36h", "7d", "more")},
    "share_by_6h": log(mean(80, 0, 1, 1 / 6, 3)),
    "share_by_15h": log(mean(80, 1, 0, 1 / 6, 3)),
    **{f"firsts_by_{delay}": log(0.2) for delay in ("1h", "6h", "36h", "7d", "more")},
    "firsts_by_15h": log(total(320, 1, 0) + 0.2),
}


def test_each_feature_by_hand():
    found = dict(zip(PRECEDENT_FEATURES, features_of(THREADS)[0], strict=True))
    assert found == pytest.approx(BY_HAND, abs=2e-3)


def test_a_question_with_no_time_of_day_meets_no_habits():
    found = features_of(THREADS, QUESTION._replace(has_hour=np.array([False])))[0]
    expected = BY_HAND | dict.fromkeys(Habits._fields, 0) | {"around_while_waiting": 0.25}
    assert dict(zip(PRECEDENT_FEATURES, found, strict=True)) == pytest.approx(expected, abs=2e-3)


def test_only_the_latest_answers_are_read_and_padding_reads_none():
    recent = [thread(3, 1 + number / 100, ann=0.1) for number in range(MOST_PRECEDENTS)]
    likest = features_of([*THREADS, *recent], users=(0, NOBODY))[:, PRECEDENT_FEATURES.index("likest")]
    assert likest == pytest.approx([0.6, 0])


@pytest.mark.parametrize("seed", range(3))
def test_training_reads_a_past_moment_as_scoring_would_have(seed):
    random, people = np.random.default_rng(seed), ["ann", "ann", "ann", "bob"]
    threads = [
        thread(int(random.integers(2, 4)), random.uniform(-30, 200), **{random.choice(people): random.exponential()})
        for _ in range(500)
    ]
    events = events_of(threads)
    counts = np.diff(Morning(events, TODAY).bounds)[None]
    question = QUESTION._replace(asked=QUESTION.asked + TODAY)
    trained = Replay(events, None, since=TODAY).precedents.features(question, np.array([[0, 1]]), TODAY, counts)[0]
    past = [each for each in threads if each.answers[0].created < NOW]
    assert counts.max() > MOST_PRECEDENTS
    np.testing.assert_allclose(trained, features_of(past, users=(0, 1)), atol=1e-5)
