"""Rounds vectors to bytes whose products this CPU can add up without overflow."""

from typing import Any

import numpy as np

from cqa_runtime.backends.cpu.simd import SHORT_SUMS, inlined, kernel
from cqa_runtime.backends.cpu.tiles import dot

# One 16-bit sum covers the first two of every four columns, and one the rest. If neither half of any vector has a
# larger squared norm than this, no product of two halves is larger either.
_LARGEST_SHORT = 32767


@kernel
def quantise(vector: np.ndarray, levels: int, rounded: np.ndarray, lost: np.ndarray) -> tuple[Any, Any]:
    """Fill `rounded` with whole numbers up to `levels`; return their step and the norm of what was lost."""
    magnitudes, largest = vector.view(np.int32), np.int32(0)
    for column in range(len(vector)):
        largest = max(largest, np.int32(magnitudes[column] & 0x7FFFFFFF))
    step = np.float32(np.maximum(np.int32(largest).view(np.float32), 1e-20) / levels)
    while True:
        inverse = np.float32(1) / step
        for column in range(len(vector)):
            level = np.rint(vector[column] * inverse)
            rounded[column] = np.int32(level)
            lost[0, column] = vector[column] - level * step
        squares = max(_half_products(rounded, rounded)) if SHORT_SUMS else 0
        if squares <= _LARGEST_SHORT or not np.isfinite(step):
            return step, np.sqrt(dot(lost, 0, lost, 0))
        step *= np.float32(1.01 * np.sqrt(squares / _LARGEST_SHORT))


@inlined
def starting_sum(rounded: np.ndarray, midpoints: np.ndarray) -> Any:
    """What a lane must start from, to cancel the midpoint that makes the other side's bytes unsigned."""
    first, second = _half_products(rounded, midpoints)
    return np.int32((-first & 0xFFFF) | -second << 16 if SHORT_SUMS else -first - second)


@inlined
def _half_products(left: np.ndarray, right: np.ndarray) -> tuple[Any, Any]:
    both = second = np.int32(0)
    for column in range(len(left)):
        product = np.int32(left[column] * right[column])
        both = np.int32(both + product)
        second = np.int32(second + (product if np.int32(column) & 2 else 0))
    return both - second, np.int64(second)
