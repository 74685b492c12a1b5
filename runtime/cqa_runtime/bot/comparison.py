"""Compares the questions that the bot worked on with those that it left alone."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from math import hypot, sqrt

import numpy as np
from msgspec import Struct

from cqa_runtime.bot.log import Trial

FEWEST_PER_GROUP = 30
# Waits are cut off here, so that a question which is never answered has a length too.
HORIZON = timedelta(days=7)

_Z = 1.959964  # For 95% intervals.
_RESAMPLES = 2000
_FEWEST_TO_RESAMPLE = 5
_HOUR = timedelta(hours=1)


class Estimate(Struct):
    """A value with its 95% interval, which is absent if there are too few cases."""

    value: float
    low: float | None = None
    high: float | None = None


class Measures(Struct):
    share_answered: Estimate | None
    median_hours: Estimate | None  # To a first answer, among the questions that have one.
    mean_wait_hours: Estimate | None  # Of all questions, up to the first answer, the horizon or now.


class Group(Struct):
    questions: int
    answered: int
    measures: Measures


class Comparison(Struct):
    helped: Group
    held_out: Group
    difference: Measures
    has_enough_data: bool


def compare(helped: Sequence[Trial], held: Sequence[Trial], now: datetime) -> Comparison:
    chance = np.random.default_rng(0)
    samples = [(_hours_to_answer(trials), _hours_waited(trials, now)) for trials in (helped, held)]
    medians = [_Resampled(hours, np.median, chance) for hours, _ in samples]
    waits = [_Resampled(waited, np.mean, chance) for _, waited in samples]
    groups = []
    for trials, median, wait in zip((helped, held), medians, waits, strict=True):
        answered = sum(trial.answered is not None for trial in trials)
        measures = Measures(_wilson(answered, len(trials)), median.estimate(), wait.estimate())
        groups.append(Group(len(trials), answered, measures))
    shares = (group.measures.share_answered for group in groups)
    difference = Measures(_newcombe(*shares), _Resampled.minus(*medians), _Resampled.minus(*waits))
    return Comparison(groups[0], groups[1], difference, min(len(helped), len(held)) >= FEWEST_PER_GROUP)


def _hours_to_answer(trials: Sequence[Trial]) -> list[float]:
    return [(trial.answered - trial.created) / _HOUR for trial in trials if trial.answered]


def _hours_waited(trials: Sequence[Trial], now: datetime) -> list[float]:
    return [min((trial.answered or now) - trial.created, HORIZON) / _HOUR for trial in trials]


def _wilson(hits: int, count: int) -> Estimate | None:
    if count == 0:
        return None
    share, weight = hits / count, _Z**2 / count
    centre = (share + weight / 2) / (1 + weight)
    reach = _Z * sqrt(share * (1 - share) / count + weight / (4 * count)) / (1 + weight)
    return Estimate(share, max(centre - reach, 0), min(centre + reach, 1))


def _newcombe(one: Estimate | None, other: Estimate | None) -> Estimate | None:
    """The difference of two shares, from their Wilson intervals."""
    if one is None or other is None:
        return None
    assert one.low is not None and one.high is not None and other.low is not None and other.high is not None
    gap = one.value - other.value
    below = hypot(one.value - one.low, other.high - other.value)
    above = hypot(one.high - one.value, other.value - other.low)
    return Estimate(gap, gap - below, gap + above)


class _Resampled:
    """A statistic with its bootstrap distribution."""

    def __init__(self, values: list[float], statistic: Callable[..., np.floating], chance: np.random.Generator) -> None:
        sample = np.array(values)
        self._value = float(statistic(sample)) if values else None
        self._draws = None
        if len(values) >= _FEWEST_TO_RESAMPLE:
            self._draws = np.array([statistic(chance.choice(sample, len(sample))) for _ in range(_RESAMPLES)])

    def estimate(self) -> Estimate | None:
        return None if self._value is None else _with_interval(self._value, self._draws)

    def minus(self, other: "_Resampled") -> Estimate | None:
        if self._value is None or other._value is None:
            return None
        draws = None if self._draws is None or other._draws is None else self._draws - other._draws
        return _with_interval(self._value - other._value, draws)


def _with_interval(value: float, draws: np.ndarray | None) -> Estimate:
    return Estimate(value) if draws is None else Estimate(value, *np.percentile(draws, [2.5, 97.5]).tolist())
