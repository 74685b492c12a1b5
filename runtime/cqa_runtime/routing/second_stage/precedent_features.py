"""What the second stage learns from reading a person's latest answers one by one, which are their precedents.

That costs far more than counting keys. So it is done for questions that have waited, which are few and hard, and with
a transformer encoder, which costs more still. Stored models name these features, so their meanings must never change.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class Questions(NamedTuple):
    encodings: np.ndarray
    asked: np.ndarray  # In days, on the clock of the answers.
    waits: np.ndarray
    has_hour: np.ndarray


class Likeness(NamedTuple):
    """Of the questions that they answered to this one, at three half-lives."""

    like_10d: float  # The mean cosine.
    like_80d: float
    like_320d: float
    very_like_10d: float  # The log of the mean cubed cosine, in which the few closest count most.
    very_like_80d: float
    very_like_320d: float
    likest: float


class Habits(NamedTuple):
    """How much more than at other times they answer in the time ahead, as a log. Zeros if that time is unknown."""

    next_hour_80d: float
    next_hours_80d: float
    next_hour_10d: float
    next_hours_10d: float
    next_day: float  # Of the week.
    slow_at_this_hour: float  # With questions that are asked when this one was, from -0.5 to 0.5.


class Patience(NamedTuple):
    """How they have dealt with questions that waited as long. A rescue is the first answer to such a question."""

    around_while_waiting: float  # The share of their answers that were at those hours of the day.
    later_share: float  # This and the counts are logs.
    rescues_10d: float
    rescues_80d: float
    rescues_320d: float
    rescues_within_a_day: float


# Their pace: by the delay from question to answer, the log of the share of their answers, and of their first answers.
LONGEST_DELAYS = {"1h": 1 / 24, "6h": 0.25, "15h": 0.625, "36h": 1.5, "7d": 7.0, "more": np.inf}
_PACE = [f"{measure}_by_{delay}" for delay in LONGEST_DELAYS for measure in ("share", "firsts")]

# Likeness is by the whole encoding, again by its pretrained half, and again of what they wrote in answer.
_IN_MEANING = [f"{name}_in_meaning" for name in Likeness._fields]
IN_ANSWERS = [f"{name}_in_answers" for name in Likeness._fields]

FRESH_PRECEDENT_FEATURES = (*Likeness._fields, *_IN_MEANING, *IN_ANSWERS, *Habits._fields)
PRECEDENT_FEATURES = (*FRESH_PRECEDENT_FEATURES, *Patience._fields, *_PACE)


def reads_precedents(features: Iterable[str]) -> bool:
    return any(name in PRECEDENT_FEATURES for name in features)
