"""The word that opens a title, which often names the kind of question, as in "Android: ..." or "[Docs] ..."."""

import re

import numpy as np

from cqa_runtime.routing.state.keys import INVISIBLE, NO_KEY, OPENING_BITS
from cqa_runtime.support.columns import Blobs
from cqa_runtime.text.tokeniser import normalised

_WORD_BYTES = 8  # Only so much of the word counts.
_FIRST_WORD = re.compile(r"[^\W_]+")
_CHARACTERS_SEARCHED = 40
_SPREADER = np.uint64(0x9E3779B97F4A7C15)  # 2 ** 64 over the golden ratio, whose products' top bits are well mixed.
_TITLES_AT_ONCE = 50_000
_FIRST_BEYOND_ASCII = 128
# By byte: a letter in lower case, a digit, or 0 for the rest of ASCII.
_FOLDED = np.array(
    [byte if byte >= _FIRST_BEYOND_ASCII else ord(chr(byte).lower()) * chr(byte).isalnum() for byte in range(256)],
    np.uint8,
)


def openings_of(titles: Blobs) -> np.ndarray:
    """[title] a hash of its first word, or NO_KEY if it has none."""
    keys = np.empty(len(titles), np.int32)
    for first in range(0, len(titles), _TITLES_AT_ONCE):
        rows = np.arange(first, min(first + _TITLES_AT_ONCE, len(titles)))
        words = _leading_words(titles, rows)
        # Most titles begin with a word in ASCII, and need no decoding.
        others = np.flatnonzero((words[:, 0] == 0) | (words.max(axis=1) >= _FIRST_BEYOND_ASCII))
        if len(others):
            found = Blobs.of_texts(map(_first_word, titles.texts(rows[others])))
            words[others] = _leading_words(found, np.arange(len(others)))
        numbers = words.view("<u8").ravel()
        hashes = (numbers * _SPREADER >> np.uint64(64 - OPENING_BITS)).astype(np.int32)
        keys[rows] = np.where(numbers == 0, NO_KEY, hashes)
    return keys


def _leading_words(texts: Blobs, rows: np.ndarray) -> np.ndarray:
    """[text, byte] folded, with zeros from the first gap on."""
    places = texts.starts[rows, None] + np.arange(_WORD_BYTES)
    is_inside = places < texts.starts[rows + 1, None]
    words = np.zeros(places.shape, np.uint8)
    words[is_inside] = _FOLDED[texts.data[places[is_inside]]]
    words *= np.logical_and.accumulate(words > 0, axis=1)
    return words


def _first_word(title: str) -> str:
    found = _FIRST_WORD.search(normalised(INVISIBLE.sub("", title).lstrip()[:_CHARACTERS_SEARCHED]))
    return found[0] if found else ""
