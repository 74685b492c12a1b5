"""Turns whole texts into numbers, one for each word, whether or not the model knows it."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, repeat
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cqa_runtime.support.columns import hashes_of
from cqa_runtime.text.tokeniser import tokenise
from cqa_runtime.text.vocabulary import PADDING, UNKNOWN, Vocabulary

if TYPE_CHECKING:
    from cqa_runtime.text.pieces import PieceCache

_CHARACTERS_BEFORE_CACHE = 2_000_000  # A smaller job would not repay the loading of Numba.
_WORDS_CACHED = 1024  # Of each text.
_STRANGER_NUMBERS = 1 << 30


class Words(NamedTuple):
    """Texts end to end. A known word is its row in the vocabulary, and any other has a number past its end."""

    numbers: np.ndarray
    counts: np.ndarray


class WordReader:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._characters_read = _OpenVocabulary(vocabulary.words), 0

    def __call__(self, texts: Sequence[str]) -> Words:
        self._characters_read += sum(map(len, texts))
        if self._characters_read < _CHARACTERS_BEFORE_CACHE:
            return Words(*self._vocabulary.flat(map(tokenise, texts)))
        beginnings = self._cache.matrix(texts)
        is_word = beginnings != PADDING
        numbers, counts = beginnings[is_word], np.count_nonzero(is_word, axis=1)
        cut = np.flatnonzero(counts == _WORDS_CACHED).tolist()
        endings, ending_counts = self._vocabulary.flat(tokenise(texts[text])[_WORDS_CACHED:] for text in cut)
        numbers = np.insert(numbers, np.repeat(np.cumsum(counts)[cut], ending_counts), endings)
        counts[cut] += ending_counts
        return Words(numbers, counts)

    @cached_property
    def _cache(self) -> "PieceCache":
        from cqa_runtime.text.pieces import PieceCache

        return PieceCache(self._vocabulary, _WORDS_CACHED)


class _OpenVocabulary(Vocabulary):
    """Numbers unknown words by their hashes, so that a text's distinct words can be counted."""

    def flat(self, texts: Iterable[Sequence[str]]) -> tuple[np.ndarray, np.ndarray]:
        listed = list(texts)
        words = list(chain.from_iterable(listed))
        numbers = np.fromiter(map(self.rows.get, words, repeat(UNKNOWN)), np.int32, len(words))
        unknown = np.flatnonzero(numbers == UNKNOWN)
        numbers[unknown] = len(self) + hashes_of(words[place] for place in unknown.tolist()) % _STRANGER_NUMBERS
        return numbers, np.array(list(map(len, listed)), np.int64)
