"""Writes rankings as JSON Lines straight from their arrays, with no object for each expert.

The result types still decide what is written: each question and each person is encoded once with holes for the
numbers, and a kernel fills those in.
"""

import math
import threading
from collections.abc import Sequence
from itertools import repeat

import msgspec
import numpy as np

from cqa_runtime.backends.base import NOBODY
from cqa_runtime.routing.results import SCORE_DECIMALS, ExpertColumns, Routing
from cqa_runtime.routing.router import Router
from cqa_runtime.support.compiling import cached_njit

# JSON escapes every control character, so these can mark places in it.
_SCORE, _CONFIDENCE, _EXPERTS, _END = b"\x01\x02\x03\n"
_HOLES = {
    b'"score":null': b'"score":\x01',
    b'"confidence":null': b'"confidence":\x02',
    b'"experts":[]': b'"experts":[\x03]',
}
_COMMA, _MINUS, _POINT, _ZERO = b",-.0"
_UNIT = 10**SCORE_DECIMALS
_LONGEST_NUMBER = len(f"{-_UNIT:.{SCORE_DECIMALS}f}")
_LARGEST_NUMBER = 1e6  # Up to this, float64 counts units exactly.
_NOT_YET = -1
_encode_lines = msgspec.json.Encoder().encode_lines


class JsonLines:
    """Called on any thread."""

    def __init__(self, router: Router) -> None:
        self._router, self._lock = router, threading.Lock()
        self._firsts = np.full(len(router.users), _NOT_YET)  # Where each person's template starts.
        self._templates, self._used, self._longest = np.empty(1 << 16, np.uint8), 0, 0

    def __call__(self, columns: ExpertColumns) -> bytes:
        users, is_listed = columns.users, columns.users != NOBODY
        if not np.abs(columns.scores[is_listed]).max(initial=0) < _LARGEST_NUMBER:
            return _encode_lines(self._router.as_routings(columns))
        with self._lock:
            listed = users[is_listed]
            if len(new := np.unique(listed[self._firsts[listed] == _NOT_YET])):
                self._add_people(new, columns.confidence is not None)
            templates, longest = self._templates, self._longest
        questions = _with_holes(list(map(Routing, columns.ids, repeat([]), columns.no_record.tolist())))
        confidence = columns.scores if columns.confidence is None else columns.confidence
        output = np.empty(len(questions) + len(listed) * (longest + 2 * _LONGEST_NUMBER), np.uint8)
        return output[: _fill(questions, templates, self._firsts, users, columns.scores, confidence, output)].tobytes()

    def _add_people(self, users: np.ndarray, with_confidence: bool) -> None:
        holes = [math.nan] * len(users)
        added = _with_holes(self._router.experts(users, holes, holes if with_confidence else None))
        end = self._used + len(added)
        if end > len(self._templates):
            self._templates = np.resize(self._templates, 2 * end)
        self._templates[self._used : end] = added
        bounds = np.flatnonzero(np.append(True, added == _END))
        self._firsts[users] = self._used + bounds[:-1]
        self._used, self._longest = end, max(self._longest, int(np.diff(bounds).max()))


def _with_holes(results: Sequence[msgspec.Struct]) -> np.ndarray:
    """A line for each. Inside a string the quotes would be escaped, so only real fields match."""
    text = _encode_lines(results)
    for empty, hole in _HOLES.items():
        text = text.replace(empty, hole)
    return np.frombuffer(text, np.uint8)


@cached_njit(nogil=True)
def _fill(
    questions: np.ndarray,
    templates: np.ndarray,
    firsts: np.ndarray,
    users: np.ndarray,
    scores: np.ndarray,
    confidence: np.ndarray,
    output: np.ndarray,
) -> np.uint64:
    """Returns how many bytes it wrote."""
    end, row = np.uint64(0), 0
    one = np.uint64(1)  # Unsigned places spare Numba its test for a negative index.
    for byte in questions:
        if byte != _EXPERTS:
            output[end] = byte
            end += one
            continue
        for place in range(users.shape[1]):
            if users[row, place] == NOBODY:
                break
            output[end] = _COMMA
            end += np.uint64(place > 0)
            at = np.uint64(firsts[users[row, place]])
            while templates[at] != _END:
                if templates[at] > _END:
                    output[end] = templates[at]
                    end += one
                else:
                    numbers = scores if templates[at] == _SCORE else confidence
                    end = _write_number(numbers[row, place], output, end)
                at += one
        row += 1
    return end


@cached_njit(nogil=True, forceinline=True, error_model="numpy")
def _write_number(number: float, output: np.ndarray, end: np.uint64) -> np.uint64:
    """With up to SCORE_DECIMALS decimals, and at least one. Returns the new end."""
    one, ten, zero = np.uint64(1), np.uint64(10), np.uint64(_ZERO)
    output[end] = _MINUS
    end += np.uint64(number < 0)
    whole, fraction = divmod(np.uint64(abs(number) * _UNIT + 0.5), np.uint64(_UNIT))
    rest = whole // ten
    while rest:
        end, rest = end + one, rest // ten
    point = place = end + one
    while place == point or whole:
        place -= one
        output[place], whole = zero + whole % ten, whole // ten
    output[point] = _POINT
    for decimal in range(SCORE_DECIMALS, 0, -1):
        output[point + np.uint64(decimal)], fraction = zero + fraction % ten, fraction // ten
    end = point + np.uint64(SCORE_DECIMALS)
    while output[end] == _ZERO and end > point + one:
        end -= one
    return end + one
