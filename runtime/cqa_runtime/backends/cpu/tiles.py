"""Matrix products in tiles that stay in registers.

A row's sums are added in one fixed order, so a question's result never depends on its batch.
"""

from typing import Any

import numpy as np

from cqa_runtime.backends.cpu.simd import LANES, accumulate, broadcast, inlined, kernel, load, splat, store, total

# Twelve registers of sums hide the latency of a multiply-add, and still fit AVX2's sixteen.
ROWS = 4
PANEL = 3 * LANES
_CACHE_LINE = 64


@inlined
def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def aligned_zeros(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """A register that straddles two cache lines costs two loads."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def to_panels(columns: np.ndarray) -> np.ndarray:
    """Repack [column, depth] as [panel, depth, column in panel], padded with zeros."""
    count, depth = columns.shape
    padded = np.pad(columns, ((0, -count % PANEL), (0, 0)))
    panels = aligned_zeros((len(padded) // PANEL, depth, PANEL), columns.dtype)
    panels[:] = padded.reshape(-1, PANEL, depth).transpose(0, 2, 1)
    return panels


@inlined
def load_panel_row(array: np.ndarray, position: int) -> Any:
    return load(array, position), load(array, position + LANES), load(array, position + 2 * LANES)


@inlined
def store_panel_row(array: np.ndarray, position: int, row: Any) -> None:
    store(array, position, row[0])
    store(array, position + LANES, row[1])
    store(array, position + 2 * LANES, row[2])


@inlined
def _accumulate_row(sums: Any, left: Any, right: Any) -> Any:
    return (
        accumulate(sums[0], left, right[0]),
        accumulate(sums[1], left, right[1]),
        accumulate(sums[2], left, right[2]),
    )


@inlined
def multiply_tile(left: np.ndarray, row: int, panels: np.ndarray, panel: int, initial: Any) -> Any:
    """initial + ROWS rows of `left` times one panel, in float32 or in packed bytes."""
    depth, stride = panels.shape[1], left.shape[1]
    first = second = third = fourth = initial
    for step in range(depth):
        right = load_panel_row(panels, (panel * depth + step) * PANEL)
        position = row * stride + step
        first = _accumulate_row(first, broadcast(left, position), right)
        second = _accumulate_row(second, broadcast(left, position + stride), right)
        third = _accumulate_row(third, broadcast(left, position + 2 * stride), right)
        fourth = _accumulate_row(fourth, broadcast(left, position + 3 * stride), right)
    return first, second, third, fourth


@inlined
def dot(left: np.ndarray, left_row: int, right: np.ndarray, right_row: int) -> float:
    width = left.shape[1]
    whole = width - width % LANES
    sums = splat(0.0)
    for column in range(0, whole, LANES):
        sums = accumulate(sums, load(left, left_row * width + column), load(right, right_row * width + column))
    result = total(sums)
    for column in range(whole, width):
        result += left[left_row, column] * right[right_row, column]
    return result


@kernel
def affine(left: np.ndarray, panels: np.ndarray, bias: np.ndarray, out: np.ndarray) -> None:
    """out = left @ panels + bias. `left` and `out` have a multiple of ROWS rows."""
    width = out.shape[1]
    for panel in range(len(panels)):
        initial = load_panel_row(bias, panel * PANEL)
        for row in range(0, len(left), ROWS):
            tile = multiply_tile(left, row, panels, panel, initial)
            position = row * width + panel * PANEL
            store_panel_row(out, position, tile[0])
            store_panel_row(out, position + width, tile[1])
            store_panel_row(out, position + 2 * width, tile[2])
            store_panel_row(out, position + 3 * width, tile[3])
