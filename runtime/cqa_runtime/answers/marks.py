"""Counts punctuation and other marks of style, in all the texts of a batch at once."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from cqa_runtime.support.columns import starts_of

_EDGE = "   "  # Around each text. It is as long as the furthest that a mark looks ahead.
_EMOJI = 0x1F300, 0x1FAFF


class Marks:
    """Each method returns a count for each text. Inside, a mark is found as an array of positions."""

    def __init__(self, texts: Sequence[str]) -> None:
        joined = _EDGE.join(["", *texts, ""])
        self._codes = np.frombuffer(joined.encode("utf-32-le", "surrogatepass"), "<u4")
        self._starts = starts_of([len(text) + len(_EDGE) for text in texts])

    def any_of(self, characters: str) -> np.ndarray:
        return self._count(self._find(characters))

    def ellipses(self) -> np.ndarray:
        dots = self._find(".")
        begins_run = self._is(dots + 1, ".") & ~self._is(dots - 1, ".")
        return self._count(dots[begins_run]) + self.any_of("…")

    def full_stops(self) -> np.ndarray:
        stops = self._find(".。")
        return self._count(stops[self._passes(stops + 1, str.isspace)])

    def numbers(self) -> np.ndarray:
        beyond_ascii = np.flatnonzero(self._codes > 127)
        digits = np.append(self._between(ord("0"), ord("9")), beyond_ascii[self._passes(beyond_ascii, str.isdecimal)])
        return self._count(digits[~self._passes(digits - 1, str.isdecimal)])

    def capitalised_words(self) -> np.ndarray:
        initials = self._capital_initials
        return self._count(initials[self._passes(initials + 1, lambda letter: "a" <= letter <= "z")])

    def shouted_words(self) -> np.ndarray:
        """Those that begin with three capitals."""
        initials = self._capital_initials
        return self._count(initials[self._passes(initials + 1, _is_capital) & self._passes(initials + 2, _is_capital)])

    def smileys(self) -> np.ndarray:
        eyes = self._find(":;")
        mouths = eyes + 1 + self._is(eyes + 1, "-")
        return self._count(mouths[self._is(mouths, "()DPp")]) + self._count(self._between(*_EMOJI))

    def mentions(self) -> np.ndarray:
        signs = self._find("@")
        return self._count(signs[self._passes(signs - 1, str.isspace) & self._passes(signs + 1, _is_in_word)])

    @cached_property
    def _capital_initials(self) -> np.ndarray:
        capitals = self._between(ord("A"), ord("Z"))
        return capitals[~self._passes(capitals - 1, _is_in_word)]

    def _find(self, characters: str) -> np.ndarray:
        return np.concatenate([np.flatnonzero(self._codes == ord(character)) for character in characters])

    def _between(self, lowest: int, highest: int) -> np.ndarray:
        return np.flatnonzero((self._codes >= lowest) & (self._codes <= highest))

    def _is(self, positions: np.ndarray, characters: str) -> np.ndarray:
        return self._passes(positions, characters.__contains__)

    def _passes(self, positions: np.ndarray, test: Callable[[str], bool]) -> np.ndarray:
        """Each distinct character is tested once."""
        distinct, which = np.unique(self._codes[positions], return_inverse=True)
        return np.fromiter(map(test, map(chr, distinct.tolist())), bool)[which]

    def _count(self, positions: np.ndarray) -> np.ndarray:
        texts = np.searchsorted(self._starts, positions, "right") - 1
        return np.bincount(texts, minlength=len(self._starts) - 1)


def _is_capital(character: str) -> bool:
    return "A" <= character <= "Z"


def _is_in_word(character: str) -> bool:
    return character.isalnum() or character == "_"
