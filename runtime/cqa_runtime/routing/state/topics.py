"""Each person's topic vector: the faded mean of the encodings of the questions they have answered.

If the router reads answers, the same mean of their answers' encodings follows it.
"""

import numpy as np

from cqa_runtime.routing.state.answer_encoding import answer_encodings
from cqa_runtime.routing.state.events import Events
from cqa_runtime.routing.state.morning import Morning
from cqa_runtime.routing.state.reading import StoredTexts, encode_stored
from cqa_runtime.store.tables import ENCODING_SCALE
from cqa_runtime.support.compiling import cached_njit
from cqa_runtime.support.cpus import usable_cpus
from cqa_runtime.support.pipeline import in_background

_HALF_LIFE = 240.0
_SHRINKAGE = 2.0  # The mean is drawn towards zero by this many answers.
_EVENTS_PER_JOB = 50_000
_NOT_KEPT = -1


class Topics:
    """Serves any morning from the day `since` on.

    One pass keeps each person's running sum after every answer that is their latest on some such morning, so a
    morning then costs a row per person, and no thread's encoding is ever stored.
    """

    def __init__(self, events: Events, since: float) -> None:
        size, answer_size = events.reading.term_vectors.shape[1], events.reading.answer_dimensions
        follows_own = np.diff(events.user, prepend=-1) == 0
        is_superseded = np.append((follows_own & (events.time < since))[1:], False)[: len(follows_own)]
        self._rows = np.where(is_superseded, _NOT_KEPT, np.cumsum(~is_superseded) - 1)
        self._sums = np.empty((np.count_nonzero(~is_superseded), size + answer_size), np.float32)
        gaps = np.diff(events.time, prepend=events.time[:1]).clip(0) * events.dated
        carried = (np.exp2(-gaps / _HALF_LIFE) * follows_own).astype(np.float32)
        texts = events.reading.texts(events.history)

        def add_up(span: slice) -> None:
            answers = answer_encodings(events.history, events.answer[span], answer_size)
            _running_sums(events.thread[span], answers, carried[span], self._rows[span], texts, self._sums)

        cuts = np.unique(np.searchsorted(events.user, events.user[::_EVENTS_PER_JOB])).tolist()
        list(in_background(add_up, map(slice, cuts, [*cuts[1:], None]), usable_cpus()))

    def on(self, morning: Morning) -> np.ndarray:
        """[person, dimension] for the morning's people."""
        weights, latest = morning.faded(_HALF_LIFE), morning.bounds[1:] - 1
        topics: np.ndarray = self._sums[self._rows[morning.known[latest]]]
        topics *= (weights[latest] / (morning.total(weights) + _SHRINKAGE))[:, None]
        return topics


@cached_njit(nogil=True, fastmath=True)
def _running_sums(
    threads: np.ndarray,
    answers: np.ndarray,
    carried: np.ndarray,
    rows: np.ndarray,
    texts: StoredTexts,
    sums: np.ndarray,
) -> None:
    """At each event the sum so far fades to the share `carried`, and gains the encodings of its thread and answer."""
    size = sums.shape[1]
    total, encodings = np.zeros(size, np.float32), np.empty(size, np.float32)
    of_thread, of_answer = encodings[: size - answers.shape[1]], encodings[size - answers.shape[1] :]
    for event, thread in enumerate(threads):
        encode_stored(texts, thread, of_thread)
        for axis in range(len(of_answer)):
            of_answer[axis] = answers[event, axis] / ENCODING_SCALE
        for axis in range(size):
            total[axis] = total[axis] * carried[event] + encodings[axis]
        if rows[event] != _NOT_KEPT:
            for axis in range(size):
                sums[rows[event], axis] = total[axis]
