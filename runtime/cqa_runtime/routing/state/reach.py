"""How likely a question is, these days, to be answered by someone who has answered before."""

from typing import NamedTuple

import numpy as np

from cqa_runtime.routing.state.morning import MOST_HALVINGS, Morning
from cqa_runtime.support.columns import ABSENT

_WAITS = np.array([0, 1, 3, 6, 12, 24, 48, 96, 240, 720]) / 24
# The half-life is the longer of this many days and the time in which this many questions came.
_LEAST_DAYS, _LEAST_QUESTIONS = 14.0, 200
_PRIOR_ANSWERED, _PRIOR_UNANSWERED = 2, 1
_ASKER_HALF_LIFE = 365.0
_ASKER_PRIOR = 8  # An asker's own rate is drawn towards everyone's by this many answered questions.
_HIGHEST_CHANCE = 0.98
_DELAY_QUANTILES = np.linspace(0, 1, 21)


class Reach(NamedTuple):
    answer_chances: np.ndarray  # [2, knot] days waited, and the chance of an answer after that
    asker_odds: np.ndarray  # [asker] what the odds of that are multiplied by for their questions


def reach_of(morning: Morning) -> Reach:
    is_returning = np.ones(len(morning.known), bool)
    is_returning[morning.bounds[:-1]] = False
    first_answered = np.full(len(morning.events.asked), np.inf)
    np.minimum.at(first_answered, morning.thread[is_returning], morning.time[is_returning])
    chances = _answer_chances(morning, first_answered)
    usual = chances[0]
    own = (usual * _asker_ratios(morning, first_answered)).clip(max=max(usual, _HIGHEST_CHANCE))
    return Reach(np.stack([_WAITS, chances]), (own / (1 - own) * (1 - usual) / usual).astype(np.float32))


def _answer_chances(morning: Morning, first_answered: np.ndarray) -> np.ndarray:
    """After each of the waits.

    It compares the flow of first answers with the flow of questions. Counting the recent questions that have an
    answer would miss the answers that are still to come.
    """
    events = morning.events
    asked = events.asked_in_order[: np.searchsorted(events.asked_in_order, morning.day)]
    is_answered = np.isfinite(first_answered)
    answered = first_answered[is_answered]
    delays = answered - events.asked[is_answered]
    latest = max(asked.max(initial=-np.inf), answered.max(initial=-np.inf))
    half_life = max(_LEAST_DAYS, latest - asked[-_LEAST_QUESTIONS:].min(initial=np.inf))

    def faded(times: np.ndarray) -> np.ndarray:
        return np.exp2(-np.minimum((latest - times) / half_life, MOST_HALVINGS))

    by_delay = np.bincount(np.searchsorted(_WAITS, delays, "right") - 1, faded(answered), len(_WAITS))
    still_to_come = np.cumsum(by_delay[::-1])[::-1] + _PRIOR_ANSWERED
    never = max(faded(asked).sum() - by_delay.sum(), 0) + _PRIOR_UNANSWERED
    chances: np.ndarray = still_to_come / (still_to_come + never)
    # Where every answer has its question's date, waiting tells nothing.
    return chances if delays.any() else np.full(len(_WAITS), chances[0])


def _asker_ratios(morning: Morning, first_answered: np.ndarray) -> np.ndarray:
    """[asker] how many of their questions were answered, over how many of anyone's that are as old would have been.

    It is low for a developer who files tickets and then fixes them.
    """
    events, people = morning.events, len(morning.events.history.people)
    rows = np.flatnonzero((events.asked < morning.day) & (events.asker != ABSENT))
    ages, delays = morning.day - events.asked[rows], first_answered[rows] - events.asked[rows]
    is_answered = np.isfinite(delays)
    if not is_answered.any():
        return np.ones(people)
    weights = np.exp2(-np.minimum(ages * events.dated / _ASKER_HALF_LIFE, MOST_HALVINGS))
    had_time = np.interp(ages, np.quantile(delays[is_answered], _DELAY_QUANTILES), _DELAY_QUANTILES)
    answered, due = (np.bincount(events.asker[rows], weights * each, people) for each in (is_answered, had_time))
    ratios: np.ndarray = (answered + _ASKER_PRIOR) / (due * answered.sum() / due.sum() + _ASKER_PRIOR)
    return ratios
