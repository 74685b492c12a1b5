"""Compares a question with each of a person's latest answers, in Numba. Times are in days."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cqa_runtime.backends.base import NOBODY
from cqa_runtime.routing.second_stage.precedent_features import (
    LONGEST_DELAYS,
    PRECEDENT_FEATURES,
    Habits,
    Likeness,
    Patience,
    Questions,
)
from cqa_runtime.routing.second_stage.waiting import LONGEST_WAIT
from cqa_runtime.routing.state.answer_encoding import answer_encodings
from cqa_runtime.routing.state.morning import MOST_HALVINGS
from cqa_runtime.routing.state.reading import Reading
from cqa_runtime.store.history import History
from cqa_runtime.store.model import MOST_PRECEDENTS, SMALLEST_NORM, PastAnswers
from cqa_runtime.store.tables import ENCODING_SCALE, quantised
from cqa_runtime.support.columns import runs
from cqa_runtime.support.compiling import cached_njit

_quick = cached_njit(nogil=True, fastmath=True, error_model="numpy")

_FEATURE_COUNT, _HABIT_COUNT = len(PRECEDENT_FEATURES), len(Habits._fields)
_LONGEST_HALF_LIFE = 320.0
_HOUR = 1 / 24
_DELAY_BOUNDS = tuple(LONGEST_DELAYS.values())[:-1]
_STEPS = 96  # Of a day or a week, in the tables below.


def _cyclic_weights(span: float, ahead: float, behind: float) -> np.ndarray:
    """By step of a cycle, weights with a mean of 1 that fall off on either side of its start."""
    offsets = (np.arange(_STEPS) + 0.5) * span / _STEPS
    weights = np.exp(-offsets / ahead) + np.exp((offsets - span) / behind)
    return weights / weights.mean()


_NEXT_HOUR, _NEXT_HOURS = _cyclic_weights(24, 1.5, 0.7), _cyclic_weights(24, 6, 0.1)
_SAME_HOUR, _NEXT_DAY = _cyclic_weights(24, 2, 2), _cyclic_weights(7, 1, 0.02)


class Precedents:
    """An answer's encodings are gathered when it is first needed, as most people are never on a shortlist."""

    def __init__(self, answers: PastAnswers, history: History, reading: Reading) -> None:
        self._answers, self._history, self._reading = answers, history, reading
        self._question_encodings = np.zeros((len(answers.threads), reading.term_vectors.shape[1]), np.int8)
        size = self._question_encodings.shape[1]
        # Themes span the pretrained half.
        self._own_size = size - (size if reading.themes is None else reading.themes.shape[1])
        self._answer_encodings = np.zeros((len(answers.threads), reading.answer_dimensions), np.int8)
        self._is_encoded = np.zeros(len(answers.threads), bool)

    def features(
        self, questions: Questions, users: np.ndarray, today: float = 0.0, counts: np.ndarray | None = None
    ) -> np.ndarray:
        """[question, place, feature] of these users. On an earlier day, only `counts` of their answers were known."""
        past = self._answers
        ends = past.starts[users + 1] if counts is None else past.starts[users] + counts
        firsts = np.where(users == NOBODY, ends, np.maximum(past.starts[users], ends - MOST_PRECEDENTS))
        distinct_ends, places = np.unique(ends[ends > firsts], return_index=True)
        distinct_firsts = firsts[ends > firsts][places]
        needed = runs(distinct_firsts, distinct_ends - distinct_firsts)
        if len(new := needed[~self._is_encoded[needed]]):
            self._question_encodings[new] = quantised(self._reading.encodings(self._history, past.threads[new]))
            if past.rows is not None:
                self._answer_encodings[new] = answer_encodings(
                    self._history, past.rows[new], self._reading.answer_dimensions
                )
            self._is_encoded[new] = True
        answers = _Answers(past.times, past.delays, past.is_first, self._question_encodings, self._answer_encodings)
        questions = questions._replace(asked=questions.asked.astype(np.float64))
        features = np.zeros((*users.shape, _FEATURE_COUNT), np.float32)
        spans = firsts.ravel() << 32 | ends.ravel()
        by_person = np.argsort(spans)
        bounds = np.flatnonzero(np.diff(spans[by_person], prepend=-1, append=-1))
        _compare(
            answers, questions, today, _Pairs(firsts.ravel(), ends.ravel(), by_person, bounds), self._own_size, features
        )
        return features


class _Answers(NamedTuple):
    """Each person's are adjacent, oldest first."""

    times: np.ndarray
    delays: np.ndarray  # From the question to the answer.
    is_first: np.ndarray
    question_encodings: np.ndarray  # Both as int8.
    answer_encodings: np.ndarray


class _Pairs(NamedTuple):
    """Each question with each place on its shortlist, in one numbering."""

    firsts: np.ndarray  # [pair] The person's answers are those from here up to `ends`.
    ends: np.ndarray
    by_person: np.ndarray  # Person i's pairs are `by_person[bounds[i]:bounds[i + 1]]`.
    bounds: np.ndarray


@_quick
def _compare(
    answers: _Answers, questions: Questions, today: float, pairs: _Pairs, own_size: int, features: np.ndarray
) -> None:
    """Fill in [question, place, feature]. What does not depend on the question is worked out once for each person."""
    first_in_answers = questions.encodings.shape[1] - answers.answer_encodings.shape[1]
    for person in range(len(pairs.bounds) - 1):
        own_pairs = pairs.by_person[pairs.bounds[person] : pairs.bounds[person + 1]]
        span = slice(pairs.firsts[own_pairs[0]], pairs.ends[own_pairs[0]])
        own = _Answers(
            answers.times[span],
            answers.delays[span],
            answers.is_first[span],
            answers.question_encodings[span],
            answers.answer_encodings[span],
        )
        weights = _faded(own.times, today)
        pace = _pace(own, weights)
        for pair in own_pairs:
            row, place = divmod(pair, features.shape[1])
            asked, wait, encoding = questions.asked[row], np.float64(questions.waits[row]), questions.encodings[row]
            whole, in_meaning = _cosines(own.question_encodings, encoding, own_size)
            _, in_answers = _cosines(own.answer_encodings, encoding[first_in_answers:], 0)
            line, column = features[row, place], 0
            for cosines in (whole, in_meaning, in_answers):
                column = _write(line, column, _likeness(cosines, weights))
            if questions.has_hour[row]:
                _write(line, column, _habits(own, weights, asked, wait))
            if wait > 0:
                patience = _patience(own, weights, asked, min(wait, LONGEST_WAIT), questions.has_hour[row])
                _write(line, _write(line, column + _HABIT_COUNT, patience), pace)


class _Weights(NamedTuple):
    """[answer] faded with half-lives of 10, 80 and 320 days."""

    short: np.ndarray
    medium: np.ndarray
    long: np.ndarray


@_quick
def _faded(times: np.ndarray, today: float) -> _Weights:
    long = np.exp2(np.maximum((times - today) / _LONGEST_HALF_LIFE, -MOST_HALVINGS / 4))
    medium = long**4
    return _Weights(medium**8, medium, long)


@_quick
def _write(line: np.ndarray, column: int, values: Sequence[float]) -> int:
    for offset, value in enumerate(values):
        line[column + offset] = value
    return column + len(values)


@_quick
def _mean(values: np.ndarray, weights: np.ndarray, usual: float, prior: float) -> float:
    """Drawn towards the usual value by `prior` answers."""
    total, mass = usual * prior, prior
    for at in range(len(values)):
        total += values[at] * weights[at]
        mass += weights[at]
    return total / mass


@_quick
def _log_count(counted: np.ndarray, weights: np.ndarray) -> float:
    total = 0.2
    for at in range(len(counted)):
        total += counted[at] * weights[at]
    return float(np.log(total))


@_quick
def _cosines(past: np.ndarray, encoding: np.ndarray, own_size: int) -> tuple[np.ndarray, np.ndarray]:
    """[answer] of the whole encodings, and of their parts after the first `own_size` dimensions."""
    own, meaning = encoding[:own_size], encoding[own_size:]
    own_products, products, past_squares = np.empty((3, len(past)), np.float32)
    for at in range(len(past)):
        own_product = product = past_square = np.float32(0)
        for axis in range(len(own)):
            own_product += own[axis] * np.float32(past[at, axis])
        for axis in range(len(meaning)):
            component = np.float32(past[at, np.uint64(own_size + axis)])
            product += meaning[axis] * component
            past_square += component * component
        own_products[at], products[at], past_squares[at] = own_product, product, past_square
    lengths = np.maximum(np.sqrt((meaning * meaning).sum() * past_squares), np.float32(SMALLEST_NORM))
    return (own_products + products) / np.float32(ENCODING_SCALE), products / lengths


@_quick
def _likeness(cosines: np.ndarray, weights: _Weights) -> Likeness:
    sharpened = np.maximum(cosines, 0) ** 3
    return Likeness(
        like_10d=_mean(cosines, weights.short, 0.0, 2.0),
        like_80d=_mean(cosines, weights.medium, 0.0, 2.0),
        like_320d=_mean(cosines, weights.long, 0.0, 2.0),
        very_like_10d=np.log(_mean(sharpened, weights.short, 0.01, 2.0)),
        very_like_80d=np.log(_mean(sharpened, weights.medium, 0.01, 2.0)),
        very_like_320d=np.log(_mean(sharpened, weights.long, 0.01, 2.0)),
        likest=max(cosines.max(), 0.0) if len(cosines) else 0.0,
    )


@_quick
def _looked_up(table: np.ndarray, cycles: np.ndarray) -> np.ndarray:
    values = np.empty(len(cycles))
    for at in range(len(cycles)):
        values[at] = table[min(int((cycles[at] - np.floor(cycles[at])) * _STEPS), _STEPS - 1)]
    return values


@_quick
def _habits(own: _Answers, weights: _Weights, asked: float, wait: float) -> Habits:
    ahead = own.times - (asked + wait)
    next_hour, next_hours = _looked_up(_NEXT_HOUR, ahead), _looked_up(_NEXT_HOURS, ahead)
    same_hour = _looked_up(_SAME_HOUR, own.times - own.delays - asked)
    return Habits(
        next_hour_80d=np.log(_mean(next_hour, weights.medium, 1.0, 3.0)),
        next_hours_80d=np.log(_mean(next_hours, weights.medium, 1.0, 3.0)),
        next_hour_10d=np.log(_mean(next_hour, weights.short, 1.0, 3.0)),
        next_hours_10d=np.log(_mean(next_hours, weights.short, 1.0, 3.0)),
        next_day=np.log(_mean(_looked_up(_NEXT_DAY, ahead / 7), weights.medium, 1.0, 5.0)),
        slow_at_this_hour=_mean(own.delays / (own.delays + 3 * _HOUR) - 0.5, same_hour * weights.medium, 0.0, 5.0),
    )


@_quick
def _patience(own: _Answers, weights: _Weights, asked: float, wait: float, has_hour: bool) -> Patience:
    is_later = own.delays > wait
    is_rescue, since_asking = is_later & own.is_first, own.times - asked
    in_same_hours, share_of_day = since_asking - np.floor(since_asking) < wait, min(wait, 1.0)
    return Patience(
        around_while_waiting=_mean(in_same_hours, weights.medium, share_of_day, 2.0) if has_hour else share_of_day,
        later_share=np.log(_mean(is_later, weights.medium, 0.35, 2.0)),
        rescues_10d=_log_count(is_rescue, weights.short),
        rescues_80d=_log_count(is_rescue, weights.medium),
        rescues_320d=_log_count(is_rescue, weights.long),
        rescues_within_a_day=_log_count(is_rescue & (own.delays < wait + 1), weights.long),
    )


@_quick
def _pace(own: _Answers, weights: _Weights) -> list[float]:
    classes = np.zeros(len(own.delays), np.int8)
    for longest in _DELAY_BOUNDS:
        classes += own.delays >= longest
    pace = []
    for delay_class in range(len(_DELAY_BOUNDS) + 1):
        belongs = classes == delay_class
        pace.append(np.log(_mean(belongs, weights.medium, 1 / (len(_DELAY_BOUNDS) + 1), 3.0)))
        pace.append(_log_count(belongs & own.is_first, weights.long))
    return pace
