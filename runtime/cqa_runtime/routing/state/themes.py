"""Finds the themes that are nearest to questions, in Numba. `second_stage/plain.py` has the same in NumPy."""

import numpy as np

from cqa_runtime.backends.cpu.simd import kernel
from cqa_runtime.backends.cpu.tiles import PANEL, ROWS, affine, to_panels
from cqa_runtime.routing.state.keys import LEAST_THEME_MASS, THEME_SHARPNESS, NearThemes
from cqa_runtime.store.model import SMALLEST_NORM

_QUESTIONS_AT_ONCE = 4 * ROWS
_NEVER_NEAR = -4.0  # No cosine is this low.


class ThemeFinder:
    """`themes` are unit rows, in the space of an encoding's last columns. There must be more than are asked for."""

    def __init__(self, themes: np.ndarray) -> None:
        self.count, self.size = themes.shape
        self._panels = to_panels(themes)
        self._offsets = np.zeros(len(self._panels) * PANEL, np.float32)
        self._offsets[self.count :] = _NEVER_NEAR

    def nearest(self, encodings: np.ndarray, count: int) -> NearThemes:
        near = NearThemes(np.empty((len(encodings), count), np.int16), np.empty((len(encodings), count), np.float32))
        _nearest(np.ascontiguousarray(encodings), self._panels, self._offsets, near)
        return near


@kernel
def _nearest(encodings: np.ndarray, panels: np.ndarray, offsets: np.ndarray, near: NearThemes) -> None:
    size, count = panels.shape[1], near.themes.shape[1]
    skipped = encodings.shape[1] - size
    directions = np.zeros((_QUESTIONS_AT_ONCE, size), np.float32)
    cosines = np.empty((_QUESTIONS_AT_ONCE, len(offsets)), np.float32)
    best, best_themes = np.empty(count + 1, np.float32), np.zeros(count + 1, np.int16)
    for first in range(0, len(encodings), _QUESTIONS_AT_ONCE):
        rows = min(_QUESTIONS_AT_ONCE, len(encodings) - first)
        for row in range(rows):
            square = np.float32(0)
            for axis in range(size):
                square += encodings[first + row, skipped + axis] ** 2
            inverse = np.float32(1) / max(np.sqrt(square), np.float32(SMALLEST_NORM))
            for axis in range(size):
                directions[row, axis] = encodings[first + row, skipped + axis] * inverse
        affine(directions, panels, offsets, cosines)
        for row in range(rows):
            _keep_highest(cosines[row], best, best_themes)
            floor = np.exp(np.float32(THEME_SHARPNESS) * (best[count] - best[0]))
            mass = np.float32(LEAST_THEME_MASS)
            for place in range(count):
                weight = np.exp(np.float32(THEME_SHARPNESS) * (best[place] - best[0])) - floor
                near.themes[first + row, place], near.weights[first + row, place] = best_themes[place], weight
                mass += weight
            for place in range(count):
                near.weights[first + row, place] /= mass


@kernel
def _keep_highest(values: np.ndarray, best: np.ndarray, places: np.ndarray) -> None:
    """Fill `best` with the highest values, falling, and `places` with where they are."""
    for at in range(len(best)):
        best[at] = _NEVER_NEAR
    least = np.float32(_NEVER_NEAR)
    for place in range(len(values)):
        if values[place] > least:
            at = len(best) - 1
            while at and best[at - 1] < values[place]:
                best[at], places[at] = best[at - 1], places[at - 1]
                at -= 1
            best[at], places[at] = values[place], place
            least = best[-1]
