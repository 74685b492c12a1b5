"""Compares a question with each of a person's latest answers, in Numba. Times are in days."""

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
    """An answer's question is encoded when it is first needed, as most people are never on a shortlist."""

    def __init__(self, answers: PastAnswers, history: History, reading: Reading) -> None:
        self._answers, self._history, self._reading = answers, history, reading
        self._encodings = np.zeros((len(answers.threads), reading.term_vectors.shape[1]), np.int8)
        size = self._encodings.shape[1]
        # Themes span the pretrained half.
        self._own_size = size - (size if reading.themes is None else reading.themes.shape[1])
        self._own_words = np.zeros((len(answers.threads), reading.answer_dimensions), np.int8)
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
            self._encodings[new] = quantised(self._reading.encodings(self._history, past.threads[new]))
            if past.rows is not None:
                self._own_words[new] = answer_encodings(self._history, past.rows[new], self._reading.answer_dimensions)
            self._is_encoded[new] = True
        answers = _Answers(past.times, past.delays, past.is_first, self._encodings, self._own_words)
        questions = questions._replace(asked=questions.asked.astype(np.float64))
        features: np.ndarray = _compare(answers, questions, today, firsts, ends, self._own_size)
        return features


class _Answers(NamedTuple):
    """Each person's are adjacent, oldest first."""

    times: np.ndarray
    delays: np.ndarray  # From the question to the answer.
    is_first: np.ndarray
    encodings: np.ndarray  # Of the question, as int8.
    own_words: np.ndarray  # The encodings of the answer itself.


@cached_njit(nogil=True)
def _compare(
    answers: _Answers, questions: Questions, today: float, firsts: np.ndarray, ends: np.ndarray, own_size: int
) -> np.ndarray:
    """[question, place, feature] for the people whose answers are those from `firsts` up to `ends`."""
    features = np.zeros((*firsts.shape, _FEATURE_COUNT), np.float32)
    for row in range(len(features)):
        asked, wait = questions.asked[row], np.float64(questions.waits[row])
        for place in range(features.shape[1]):
            span = slice(firsts[row, place], ends[row, place])
            own = _Answers(
                answers.times[span],
                answers.delays[span],
                answers.is_first[span],
                answers.encodings[span],
                answers.own_words[span],
            )
            weights = _faded(own.times, today)
            line, column = features[row, place], 0
            for cosines in _cosines(own.encodings, questions.encodings[row], own_size):
                column = _write(line, column, _likeness(cosines, weights))
            meaning = questions.encodings[row, questions.encodings.shape[1] - own.own_words.shape[1] :]
            column = _write(line, column, _likeness(_cosines(own.own_words, meaning, 0)[1], weights))
            if questions.has_hour[row]:
                _write(line, column, _habits(own, weights, asked, wait))
            if wait > 0:
                patience = _patience(own, weights, asked, min(wait, LONGEST_WAIT), questions.has_hour[row])
                _write_pace(line, _write(line, column + _HABIT_COUNT, patience), own, weights)
    return features


class _Weights(NamedTuple):
    """[answer] faded with half-lives of 10, 80 and 320 days."""

    short: np.ndarray
    medium: np.ndarray
    long: np.ndarray


@cached_njit(nogil=True, fastmath=True)
def _faded(times: np.ndarray, today: float) -> _Weights:
    long = np.exp2(np.maximum((times - today) / _LONGEST_HALF_LIFE, -MOST_HALVINGS / 4))
    medium = long**4
    return _Weights(medium**8, medium, long)


@cached_njit(nogil=True)
def _write(line: np.ndarray, column: int, values: tuple[float, ...]) -> int:
    for offset, value in enumerate(values):
        line[column + offset] = value
    return column + len(values)


@cached_njit(nogil=True, fastmath=True)
def _mean(values: np.ndarray, weights: np.ndarray, usual: float, prior: float) -> float:
    """Drawn towards the usual value by `prior` answers."""
    total, mass = usual * prior, prior
    for at in range(len(values)):
        total += values[at] * weights[at]
        mass += weights[at]
    return total / mass


@cached_njit(nogil=True, fastmath=True)
def _log_count(counted: np.ndarray, weights: np.ndarray) -> float:
    total = 0.2
    for at in range(len(counted)):
        total += counted[at] * weights[at]
    return float(np.log(total))


@cached_njit(nogil=True, fastmath=True)
def _cosines(past: np.ndarray, encoding: np.ndarray, own_size: int) -> tuple[np.ndarray, np.ndarray]:
    """[answer] of the whole encodings, and of their parts after the first `own_size` dimensions."""
    whole, in_meaning = np.empty(len(past)), np.empty(len(past))
    own, meaning = encoding[:own_size], encoding[own_size:]
    square = (meaning * meaning).sum()
    for at in range(len(past)):
        past_own, past_meaning = past[at, :own_size], past[at, own_size:]
        own_product = product = past_square = np.float32(0)
        for axis in range(len(own)):
            own_product += own[axis] * np.float32(past_own[axis])
        for axis in range(len(meaning)):
            product += meaning[axis] * np.float32(past_meaning[axis])
            past_square += np.float32(past_meaning[axis]) ** 2
        whole[at] = (own_product + product) / ENCODING_SCALE
        in_meaning[at] = product / max(np.sqrt(square * past_square), SMALLEST_NORM)
    return whole, in_meaning


@cached_njit(nogil=True, fastmath=True)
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


@cached_njit(nogil=True, fastmath=True)
def _looked_up(table: np.ndarray, cycles: np.ndarray) -> np.ndarray:
    values = np.empty(len(cycles))
    for at in range(len(cycles)):
        values[at] = table[min(int((cycles[at] - np.floor(cycles[at])) * _STEPS), _STEPS - 1)]
    return values


@cached_njit(nogil=True, fastmath=True)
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


@cached_njit(nogil=True, fastmath=True)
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


@cached_njit(nogil=True, fastmath=True)
def _write_pace(line: np.ndarray, column: int, own: _Answers, weights: _Weights) -> None:
    classes = np.zeros(len(own.delays), np.int8)
    for longest in _DELAY_BOUNDS:
        classes += own.delays >= longest
    for delay_class in range(len(_DELAY_BOUNDS) + 1):
        belongs = classes == delay_class
        share = _mean(belongs, weights.medium, 1 / (len(_DELAY_BOUNDS) + 1), 3.0)
        column = _write(line, column, (np.log(share), _log_count(belongs & own.is_first, weights.long)))
