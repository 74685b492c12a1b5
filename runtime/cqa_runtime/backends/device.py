"""Gets an exact top k from a device that lists a few more than k. The torch, CUDA and TensorRT back ends share this.

The device says how high anyone whom it left out could score. A question is settled if its k-th score beats that.
The few that are not get a wider search, and what is left after that, such as a long tie, goes to the CPU's scan.
"""

from abc import abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cqa_runtime.backends.base import NOBODY, Adjustments, Backend, TopK
from cqa_runtime.backends.pruning import Limits, typical_encoding
from cqa_runtime.store.model import ExpertModel

if TYPE_CHECKING:
    from cqa_runtime.backends.cpu.scan import Scanner

# Devices never see minus infinity. Some pad a row with the lowest finite number, which would outrank it.
EXCLUDED = -1e30
_LEAST_SCORE = EXCLUDED / 2
_LEAST_SPARE, _WIDER = 8, 16
# A batch of this many questions shows how many slots the next is likely to need.
_TELLING_BATCH = 64


class Search(NamedTuple):
    """What a device is asked: for each question, the best `width` users among the first `reach` slots."""

    questions: np.ndarray  # Their int32 tokens, or their float32 encodings.
    adjustments: Adjustments  # All finite, and all of users within the reach.
    barred: np.ndarray
    width: int
    reach: int

    @property
    def is_encoded(self) -> bool:
        return self.questions.dtype.kind == "f"

    def of_rows(self, rows: np.ndarray) -> "Search":
        """For these questions, which ascend."""
        return self._replace(questions=self.questions[rows], adjustments=self.adjustments.of_rows(rows))


class Shortlist(NamedTuple):
    """What a device answers."""

    users: np.ndarray  # [question, width] Anything at all where the score is that of an excluded user.
    scores: np.ndarray  # [question, width] Falling, with ties in any order.
    ceilings: np.ndarray  # [question] No one within the reach who is not listed scores more.
    distances: np.ndarray  # [question] From the centre to the encoding.


class _Attempt(NamedTuple):
    best: TopK
    reaches: np.ndarray  # [question] How many slots hold everyone who could be in the top k.
    settled: np.ndarray


class DeviceBackend(Backend):
    """The user matrix is uploaded once, by slot. Only tokens and adjustments go up with each batch."""

    reaches: list[int]  # Those that a search may have, ascending. The last takes in everyone, and then empty slots.
    widest: int  # The greatest width that a search may have.

    def __init__(self, model: ExpertModel, threads: int) -> None:
        """`encode` must work by now."""
        self.concurrency = threads
        self.vectors, self.scale, self.bias = model.users.vectors, model.users.scale, model.users.bias
        self.limits = Limits.of(self.vectors, self.scale, self.bias, typical_encoding(model, self.encode))
        self.slots = np.argsort(self.limits.users).astype(np.int32)  # [user]
        self._rising_limits = self.limits.values[::-1].copy()
        self._usual_reach = len(self.slots)

    @abstractmethod
    def shortlist(self, search: Search) -> Shortlist: ...

    @abstractmethod
    def most_questions(self, search: Search) -> int:
        """How many questions of such a search fit on the device at once."""

    def by_slot(self, by_user: np.ndarray, empty: float) -> np.ndarray:
        arranged = np.full((self.reaches[-1], *by_user.shape[1:]), empty, by_user.dtype)
        arranged[: len(by_user)] = by_user[self.limits.users]
        return arranged

    def users_by_slot(self) -> np.ndarray:
        return self.by_slot(np.arange(len(self.slots), dtype=np.int32), NOBODY)

    def bias_by_slot(self, barred: np.ndarray) -> np.ndarray:
        return self.by_slot(np.where(barred, np.float32(EXCLUDED), self.bias), EXCLUDED)

    def top_k(self, tokens: np.ndarray, adjustments: Adjustments, barred: np.ndarray, k: int) -> TopK:
        return self._settle(Search(tokens, adjustments, barred, k, self._usual_reach))

    def search(self, encodings: np.ndarray, adjustments: Adjustments, barred: np.ndarray, k: int) -> TopK:
        return self._settle(Search(encodings, adjustments, barred, k, self._usual_reach))

    def _settle(self, search: Search) -> TopK:
        """The exact top `search.width` among everyone, however far that turns out to reach."""
        k = search.width
        if k > self.widest:
            return self._scan_on_host(search)
        spare = max(_LEAST_SPARE, k // 4)
        best, reaches, settled = self._attempt(search._replace(width=k + spare), k)
        if len(reaches) >= _TELLING_BATCH:
            nearly_all = len(reaches) * 99 // 100
            self._usual_reach = np.partition(reaches, nearly_all)[nearly_all]
        if len(rows := np.flatnonzero(~settled)):
            wider = search.of_rows(rows)._replace(width=k + _WIDER * spare, reach=reaches[rows].max())
            (best.users[rows], best.scores[rows]), _, settled = self._attempt(wider, k)
            rows = rows[~settled]
        if len(rows):
            best.users[rows], best.scores[rows] = self._scan_on_host(search.of_rows(rows))
        return best

    def _attempt(self, wanted: Search, k: int) -> _Attempt:
        search = self._within_bounds(wanted)
        shortlist = self._shortlist_in_parts(search)
        best = _first_k(shortlist, k)
        kth = best.scores[:, -1]
        reaches = self._needed_reaches(kth - self.limits.leeways(shortlist.distances), wanted.adjustments)
        all_listed = (shortlist.ceilings < _LEAST_SCORE) | (search.width == search.reach)
        return _Attempt(best, reaches, (all_listed | (kth > shortlist.ceilings)) & (reaches <= search.reach))

    def _within_bounds(self, search: Search) -> Search:
        width = min(search.width, self.widest, self.reaches[-1])
        reach = next(reach for reach in self.reaches if reach >= max(search.reach, width))
        starts, users, values = search.adjustments.only(self.slots[search.adjustments.users] < reach)
        finite = Adjustments(starts, users, values.clip(EXCLUDED))
        return search._replace(adjustments=finite, width=width, reach=reach)

    def _shortlist_in_parts(self, search: Search) -> Shortlist:
        size = max(self.most_questions(search), 1)
        if len(search.questions) <= size:
            return self.shortlist(search)
        rows = np.arange(len(search.questions))
        parts = map(search.of_rows, np.split(rows, rows[size::size]))
        return Shortlist(*map(np.concatenate, zip(*map(self.shortlist, parts), strict=True)))

    def _needed_reaches(self, thresholds: np.ndarray, adjustments: Adjustments) -> np.ndarray:
        """For each question, one past the last slot whose limit, with its bonus, comes up to the threshold."""
        reaches = len(self.slots) - self._rising_limits.searchsorted(thresholds)
        if len(adjustments.users):
            rows, slots = adjustments.rows, self.slots[adjustments.users]
            raised = self.limits.values[slots] + adjustments.values >= thresholds[rows]
            np.maximum.at(reaches, rows[raised], slots[raised] + 1)
        return reaches

    def _scan_on_host(self, search: Search) -> TopK:
        encodings = search.questions if search.is_encoded else self.encode(search.questions)
        return self._host_scanner.top_k(encodings, search.adjustments, search.barred, search.width)

    @cached_property
    def _host_scanner(self) -> "Scanner":
        from cqa_runtime.backends.cpu.scan import Scanner

        return Scanner(self.vectors, self.scale, self.bias, self.limits, self.concurrency)


def _first_k(shortlist: Shortlist, k: int) -> TopK:
    """With ties broken by user, and with NOBODY in the places of the excluded."""
    users, scores = shortlist.users[:, :k].astype(np.int32), shortlist.scores[:, :k].copy()
    head = shortlist.scores[:, : k + 1]
    if len(tied := np.flatnonzero((head[:, 1:] == head[:, :-1]).any(axis=1))):
        order = np.lexsort((shortlist.users[tied], -shortlist.scores[tied]))
        users[tied] = np.take_along_axis(shortlist.users[tied], order[:, :k], axis=1)
    excluded = scores < _LEAST_SCORE
    users[excluded], scores[excluded] = NOBODY, -np.inf
    return TopK(users, scores)
