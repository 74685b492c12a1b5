"""Exact top-k over the user matrix: an 8-bit scan with a sound error bound, then float32 for the survivors.

With q and u the true vectors and q', u' their 8-bit versions,
    |q.u - q'.u'| <= |q - q'| |u'| + |q| |u - u'|,
so a user whose 8-bit score plus that bound is below the k-th best score so far cannot be in the top k.
Users are stored by falling limit (see `pruning.py`), so the scan can also stop early.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cqa_runtime.backends.base import NOBODY, Adjustments, TopK
from cqa_runtime.backends.cpu.best import keep_best, pack, unpack_score, unpack_user
from cqa_runtime.backends.cpu.dense import dense_top_k
from cqa_runtime.backends.cpu.rounding import quantise, starting_sum
from cqa_runtime.backends.cpu.simd import (
    LANES,
    SHORT_SUMS,
    UNSIGNED_MIDPOINT,
    accumulate,
    at_least,
    broadcast,
    inlined,
    kernel,
    load,
    lowest_bit,
    multiply,
    to_floats,
)
from cqa_runtime.backends.cpu.tiles import PANEL, ROWS, aligned_zeros, dot, load_panel_row, multiply_tile
from cqa_runtime.backends.pruning import ROUNDING, Limits

# The 8-bit copies of this many questions stay in the L2 cache while every panel passes them.
_BLOCK = 1024
# Questions a tile. AVX2's byte product needs a register of its own, which leaves none for a fourth row of sums.
TILE = 3 if SHORT_SUMS and LANES == 8 else ROWS
# For a larger k, with fewer users than this for each place, scoring everyone costs less than keeping the best.
_DEEPEST_SCAN, _USERS_PER_PLACE = 96, 16
_STEP, _SLOPE, _CEILING = range(3)


class UserIndex(NamedTuple):
    vectors: np.ndarray
    scale: np.ndarray
    bias: np.ndarray
    order: np.ndarray  # [slot] the user stored there
    panels: np.ndarray  # [panel, four dimensions, slot in panel] packed signed bytes
    offsets: np.ndarray  # [slot] cancels the midpoint that makes a question's bytes unsigned
    terms: np.ndarray  # [panel, term, slot in panel]: bound = step * product + slope * |q - q'| + ceiling
    limits: np.ndarray  # [panel] the highest limit from this panel on


class Scanner:
    def __init__(
        self, vectors: np.ndarray, scale: np.ndarray, bias: np.ndarray, limits: Limits, threads: int = 1
    ) -> None:
        self._limits = limits
        count = -(-len(vectors) // PANEL)
        panels = aligned_zeros((count, -(-vectors.shape[1] // 4), PANEL), np.int32)
        offsets, terms = aligned_zeros((count * PANEL,), np.int32), aligned_zeros((count, 3, PANEL))
        terms[:, _CEILING] = np.nan  # No comparison passes, so spare slots never survive.
        panel_limits = limits.values[::PANEL].copy()
        self._index = UserIndex(vectors, scale, bias, limits.users, panels, offsets, terms, panel_limits)
        ends = [count * share // threads * PANEL for share in range(threads + 1)]
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(partial(_fill_index, self._index), ends[:-1], ends[1:]))

    def top_k(self, encodings: np.ndarray, adjustments: Adjustments, barred: np.ndarray, k: int) -> TopK:
        """For encodings whose norm is at most 1."""
        index = self._index
        if k > _DEEPEST_SCAN and k * _USERS_PER_PLACE > len(index.bias):
            return dense_top_k(index.vectors, index.scale, index.bias, encodings, adjustments, barred, k)
        best = TopK(np.empty((len(encodings), k), np.int32), np.empty((len(encodings), k), np.float32))
        from_centre = encodings - self._limits.centre
        leeways = self._limits.leeways(np.sqrt(np.vecdot(from_centre, from_centre)))
        # A tile runs until its last question is done, so questions that will stop together share one.
        order = leeways.argsort()
        for first in range(0, len(order), _BLOCK):
            _scan_block(index, encodings, order[first : first + _BLOCK], leeways, *adjustments, barred, *best)
        return best


@kernel
def _fill_index(index: UserIndex, first: int, last: int) -> None:
    rounded = np.zeros(index.panels.shape[1] * 4, np.int8)
    packed, lost = rounded.view(np.int32), np.empty((1, index.vectors.shape[1]), np.float32)
    midpoints = np.full(len(rounded), UNSIGNED_MIDPOINT, np.uint8)
    for slot in range(first, min(last, len(index.order))):
        user = index.order[slot]
        step, error = quantise(index.vectors[user], 127, rounded, lost)
        panel, lane = slot // PANEL, slot % PANEL
        for group in range(len(packed)):
            index.panels[panel, group, lane] = packed[group]
        index.offsets[slot] = starting_sum(rounded, midpoints)
        scale, bias = index.scale[user], index.bias[user]
        index.terms[panel, _STEP, lane] = scale * step
        index.terms[panel, _SLOPE, lane] = abs(scale) * (1 + error)
        index.terms[panel, _CEILING, lane] = bias + abs(scale) * error + ROUNDING * (abs(bias) + abs(scale))


@inlined
def _survivors(sums: Any, terms: np.ndarray, panel: int, questions: np.ndarray, row: int) -> int:
    """A bit for each user of the panel whose bound reaches the question's threshold."""
    step, error = broadcast(questions, 3 * row), broadcast(questions, 3 * row + 1)
    threshold = broadcast(questions, 3 * row + 2)
    bits = 0
    for part in range(3):
        position = panel * 3 * PANEL + part * LANES
        slack = accumulate(load(terms, position + _CEILING * PANEL), error, load(terms, position + PANEL))
        bound = accumulate(slack, multiply(step, load(terms, position)), to_floats(sums[part]))
        bits |= at_least(bound, threshold) << (part * LANES)
    return bits


@kernel
def _scan_block(
    index: UserIndex,
    encodings: np.ndarray,
    block: np.ndarray,
    leeways: np.ndarray,
    starts: np.ndarray,
    adjusted: np.ndarray,
    adjustments: np.ndarray,
    barred: np.ndarray,
    users: np.ndarray,
    scores: np.ndarray,
) -> None:
    vectors, scale, bias, order, panels, offsets, terms, limits = index
    count, k = len(block), users.shape[1]
    rounded = np.zeros(panels.shape[1] * 4, np.int8)
    lost = np.empty((1, encodings.shape[1]), np.float32)
    unsigned = np.zeros((count + ROWS, len(rounded)), np.uint8)
    # Step, error and threshold of each question. Spare rows can admit no one.
    questions = np.zeros((len(unsigned), 3), np.float32)
    questions[count:, 2] = np.inf
    # A question is done at the first panel whose limit is below this.
    stops = questions[:, 2].copy()
    room = k + max(k // 2, 6)
    most_adjusted = 0
    for question in block:
        most_adjusted = max(most_adjusted, starts[question + 1] - starts[question])
    best = np.empty((count, room + PANEL + most_adjusted), np.int64)
    spare = np.empty(best.shape[1], np.int64)
    sizes = np.zeros(count, np.int64)
    # One bit per adjusted user, modulo 64, spares most survivors the search for their adjustment.
    sieves = np.zeros(count, np.int64)
    for row, question in enumerate(block):
        questions[row, 0], questions[row, 1] = quantise(encodings[question], UNSIGNED_MIDPOINT - 1, rounded, lost)
        questions[row, 2] = stops[row] = -np.inf
        for column in range(len(rounded)):
            unsigned[row, column] = rounded[column] + UNSIGNED_MIDPOINT
        for entry in range(starts[question], starts[question + 1]):
            user = adjusted[entry]
            sieves[row] |= 1 << (user & 63)
            if adjustments[entry] > -np.inf and not barred[user]:
                score = scale[user] * dot(encodings, question, vectors, user) + bias[user] + adjustments[entry]
                best[row, sizes[row]] = pack(score, user)
                sizes[row] += 1

    packed = unsigned.view(np.int32)
    open_tiles = np.arange(0, count, TILE)
    open_count = len(open_tiles)
    for panel in range(len(panels)):
        initial = load_panel_row(offsets, panel * PANEL)
        still_open = 0
        for position in range(open_count):
            first = open_tiles[position]
            if limits[panel] < min(stops[first], stops[first + 1], stops[first + 2], stops[first + TILE - 1]):
                continue
            open_tiles[still_open] = first
            still_open += 1
            tile = multiply_tile(packed, first, panels, panel, initial)
            found = (
                _survivors(tile[0], terms, panel, questions, first),
                _survivors(tile[1], terms, panel, questions, first + 1),
                _survivors(tile[2], terms, panel, questions, first + 2),
                _survivors(tile[3], terms, panel, questions, first + 3) if TILE == 4 else 0,
            )
            if not found[0] | found[1] | found[2] | found[3]:
                continue
            for row in range(first, min(first + TILE, count)):
                bits, size, question = found[row - first], sizes[row], block[row]
                while bits:
                    user = order[panel * PANEL + lowest_bit(bits)]
                    bits &= bits - 1
                    if barred[user] or (
                        sieves[row] >> (user & 63) & 1
                        and _holds(adjusted, starts[question], starts[question + 1], user)
                    ):
                        continue
                    score = scale[user] * dot(encodings, question, vectors, user) + bias[user]
                    best[row, size] = pack(score, user)
                    size += score >= questions[row, 2]
                if size >= room:
                    questions[row, 2] = unpack_score(keep_best(best[row], size, k, spare))
                    stops[row] = questions[row, 2] - leeways[question]
                    size = k
                sizes[row] = size
        open_count = still_open
        if not open_count:
            break

    for row, question in enumerate(block):
        size = min(sizes[row], k)
        if size:
            keep_best(best[row], sizes[row], size, spare)
        for place in range(k):
            users[question, place] = unpack_user(best[row, place]) if place < size else NOBODY
            scores[question, place] = unpack_score(best[row, place]) if place < size else -np.inf


@inlined
def _holds(ascending: np.ndarray, start: int, end: int, value: int) -> bool:
    while end - start > 1:
        middle = (start + end) // 2
        start, end = (middle, end) if ascending[middle] <= value else (start, middle)
    return ascending[start] == value
