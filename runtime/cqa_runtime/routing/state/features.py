"""What the router knows of a person on one morning, whatever the question. Each feature has a name."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from cqa_runtime.routing.state.morning import MOST_HALVINGS, Morning
from cqa_runtime.support.errors import CqaError

_FRESH_DAYS = 2.0  # An answer is fresh if it came this soon after its question.
_QUICK_DAYS, _LATE_DAYS = 1 / 24, 6 / 24
_LEAST_ACTIVITY = 0.05
_HABIT_HALF_LIFE = 120.0
_PRIOR_OUTCOMES = 3  # A share of wins is drawn towards the usual one by this many answers.


class _Answers:
    """The morning's known events, with what several features read of each."""

    def __init__(self, morning: Morning, topics: np.ndarray) -> None:
        events = morning.events
        self.morning, self.topics, self.total, self.faded = morning, topics, morning.total, morning.faded
        self.delay = events.delay[morning.known]
        self.is_fresh = self.delay < _FRESH_DAYS
        self.rivals = np.bincount(morning.thread)[morning.thread].astype(np.float32)  # Itself included.
        # Stand-in days do not count as days: scoring has all of such a history on one.
        self.opens_day = (np.diff(np.floor(morning.time), prepend=-np.inf) != 0) & events.dated
        self.opens_day[morning.bounds[:-1]] = True

    @cached_property
    def settled(self) -> np.ndarray:
        morning = self.morning
        return (morning.time + morning.events.settle_days < morning.day).astype(np.float32)

    @cached_property
    def won(self) -> np.ndarray:
        morning = self.morning
        return self.settled * (morning.events.beaten[morning.known] >= morning.day)

    @cached_property
    def is_first(self) -> np.ndarray:
        return self.morning.events.is_first[self.morning.known]

    @cached_property
    def questions_since(self) -> np.ndarray:
        """How many have been asked since the one that it answers, which is a clock that suits any size of site."""
        morning, events = self.morning, self.morning.events
        asked = np.searchsorted(events.asked_in_order, morning.day)
        return (asked - events.questions_before[morning.known]).astype(np.float32) * events.dated

    def activity(self, half_life: float, counted: np.ndarray | bool = True) -> np.ndarray:
        return np.log(self.total(self.faded(half_life) * counted) + _LEAST_ACTIVITY)

    def habit(self, per_answer: np.ndarray) -> np.ndarray:
        """The mean over their recent answers, shrunk towards zero."""
        weights = self.faded(_HABIT_HALF_LIFE)
        return self.total(weights * per_answer) / (self.total(weights) + 1)

    def outcome(self, per_answer: np.ndarray) -> np.ndarray:
        """The mean over their answers whose votes have settled, shrunk towards zero."""
        return self.total(self.settled * per_answer) / (self.total(self.settled) + _PRIOR_OUTCOMES)


def _since_last_answer(answers: _Answers) -> np.ndarray:
    morning = answers.morning
    return np.log(morning.age[morning.bounds[1:] - 1] + 0.1)


def _since_earlier_answer(answers: _Answers, back: int) -> np.ndarray:
    """Counting back from their latest, or their first if they have fewer."""
    morning = answers.morning
    return np.log(morning.age[np.maximum(morning.bounds[1:] - back, morning.bounds[:-1])] + 0.5)


def _answers_by_questions(answers: _Answers, half_life: float) -> np.ndarray:
    halvings = np.minimum(answers.questions_since * np.float32(1 / half_life), MOST_HALVINGS)
    return np.log(answers.total(np.exp2(-halvings)) + _LEAST_ACTIVITY)


def _since_first_answer(answers: _Answers) -> np.ndarray:
    morning = answers.morning
    return np.log1p(morning.age[morning.bounds[:-1]])


def _win_share(answers: _Answers, half_life: float) -> np.ndarray:
    usual, weights = float(answers.won.sum() / max(answers.settled.sum(), 1)), answers.faded(half_life)
    wins, contests = answers.total(answers.won * weights), answers.total(answers.settled * weights)
    return (wins + _PRIOR_OUTCOMES * usual) / (contests + _PRIOR_OUTCOMES)


def _wins_over_chance(answers: _Answers) -> np.ndarray:
    thread, settled = answers.morning.thread, answers.settled
    chance = 1 / np.bincount(thread, settled).astype(np.float32).clip(1)[thread]
    surplus, most = answers.total(answers.won - settled * chance), answers.total(settled * (1 - chance))
    return surplus / (most + _PRIOR_OUTCOMES)


def _votes(answers: _Answers) -> np.ndarray:
    votes = answers.morning.events.votes[answers.morning.known]
    return answers.outcome(np.sign(votes) * np.log1p(np.abs(votes)))


def _questions(answers: _Answers, half_life: float) -> np.ndarray:
    morning, events = answers.morning, answers.morning.events
    askers = events.asker_user[events.asker]
    asked = np.flatnonzero((events.asked < morning.day) & (askers >= 0))
    weights = np.exp2((events.asked[asked] - morning.day) * events.dated / half_life)
    return np.log1p(np.bincount(askers[asked], weights, len(events.users))[morning.people])


def _focus(answers: _Answers) -> np.ndarray:
    of_questions = answers.topics[:, : answers.morning.events.reading.term_vectors.shape[1]]
    lengths: np.ndarray = np.sqrt(np.einsum("ij,ij->i", of_questions, of_questions))
    return lengths


# Stored models name these, so a feature's meaning must never change. Add another in its place.
PERSON_FEATURES: dict[str, Callable[[_Answers], np.ndarray]] = {
    **{f"answers_{days}d": partial(_Answers.activity, half_life=days) for days in (1, 3, 10, 30, 120)},
    "answers_ever": lambda answers: answers.activity(np.inf),
    "active_days_10d": lambda answers: answers.activity(10, answers.opens_day),
    "active_days_120d": lambda answers: answers.activity(120, answers.opens_day),
    "fresh_answers_3d": lambda answers: answers.activity(3, answers.is_fresh),
    "fresh_answers_30d": lambda answers: answers.activity(30, answers.is_fresh),
    "since_last_answer": _since_last_answer,
    "since_first_answer": _since_first_answer,
    "delay": lambda answers: answers.habit(np.log(answers.delay + 0.01)),
    "rivals": lambda answers: answers.habit(np.log(answers.rivals)),
    "alone_share": lambda answers: answers.habit(answers.rivals == 1),
    "fresh_share": lambda answers: answers.habit(answers.is_fresh),
    "win_share": partial(_win_share, half_life=np.inf),
    "recent_win_share": partial(_win_share, half_life=30),
    "wins_over_chance": _wins_over_chance,
    "votes": _votes,
    "accepted_share": lambda answers: answers.outcome(answers.morning.events.accepted[answers.morning.known]),
    "questions_10d": partial(_questions, half_life=10),
    "questions_ever": partial(_questions, half_life=np.inf),
    "focus": _focus,
    **{f"answers_{count}q": partial(_answers_by_questions, half_life=count) for count in (10, 60, 400)},
    "since_third_answer": partial(_since_earlier_answer, back=3),
    "since_tenth_answer": partial(_since_earlier_answer, back=10),
    "first_answers_30d": lambda answers: answers.activity(30, answers.is_first),
    "late_first_answers_30d": lambda answers: answers.activity(30, answers.is_first & (answers.delay > _LATE_DAYS)),
    "late_share": lambda answers: answers.habit(answers.delay > _LATE_DAYS),
    "quick_share": lambda answers: answers.habit(answers.delay < _QUICK_DAYS),
}


def person_features(morning: Morning, topics: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """[person, feature] for the morning's people, whose topic vectors are given."""
    if unknown := set(names) - PERSON_FEATURES.keys():
        raise CqaError(f"this model reads the feature {min(unknown)}, which this cqa does not know; upgrade cqa")
    answers = _Answers(morning, topics)
    return np.stack([PERSON_FEATURES[name](answers) for name in names], axis=1, dtype=np.float32)
