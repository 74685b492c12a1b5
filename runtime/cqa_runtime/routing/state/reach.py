"""How likely a question is, these days, to be answered by someone who has answered before."""

import numpy as np

from cqa_runtime.routing.state.morning import MOST_HALVINGS, Morning

_WAITS = np.array([0, 1, 3, 6, 12, 24, 48, 96, 240, 720]) / 24
# The half-life is the longer of this many days and the time in which this many questions came.
_LEAST_DAYS, _LEAST_QUESTIONS = 14.0, 200
_PRIOR_ANSWERED, _PRIOR_UNANSWERED = 2, 1


def answer_chances(morning: Morning) -> np.ndarray:
    """[2, knot] days waited, and the chance of an answer after that.

    It compares the flow of first answers with the flow of questions. Counting the recent questions that have an
    answer would miss the answers that are still to come.
    """
    events = morning.events
    asked = events.asked_in_order[: np.searchsorted(events.asked_in_order, morning.day)]
    is_returning = np.ones(len(morning.known), bool)
    is_returning[morning.bounds[:-1]] = False
    first = np.full(len(events.asked), np.inf)
    np.minimum.at(first, morning.thread[is_returning], morning.time[is_returning])
    is_answered = np.isfinite(first)
    answered, delays = first[is_answered], first[is_answered] - events.asked[is_answered]
    latest = max(asked.max(initial=-np.inf), answered.max(initial=-np.inf))
    half_life = max(_LEAST_DAYS, latest - asked[-_LEAST_QUESTIONS:].min(initial=np.inf))

    def faded(times: np.ndarray) -> np.ndarray:
        return np.exp2(-np.minimum((latest - times) / half_life, MOST_HALVINGS))

    by_delay = np.bincount(np.searchsorted(_WAITS, delays, "right") - 1, faded(answered), len(_WAITS))
    still_to_come = np.cumsum(by_delay[::-1])[::-1] + _PRIOR_ANSWERED
    never = max(faded(asked).sum() - by_delay.sum(), 0) + _PRIOR_UNANSWERED
    chances = still_to_come / (still_to_come + never)
    # Where every answer has its question's date, waiting tells nothing.
    return np.stack([_WAITS, chances if delays.any() else np.full(len(_WAITS), chances[0])])
