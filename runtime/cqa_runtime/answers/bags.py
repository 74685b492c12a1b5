"""The words of a batch of texts, as sparse rows of terms."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cqa_runtime.support.columns import starts_of
from cqa_runtime.text.vocabulary import UNKNOWN, Vocabulary

_SMALLEST_NORM = 1e-6


class Lexicon(NamedTuple):
    """What a model knows of each term."""

    vocabulary: Vocabulary
    idf: np.ndarray
    vectors: np.ndarray


class Bags:
    """The counts are of whole texts. Everything else is of the distinct words among a text's first `limit`."""

    def __init__(self, texts: Sequence[Sequence[str]], lexicon: Lexicon, limit: int | None = None) -> None:
        self._lexicon, known = lexicon, len(lexicon.vocabulary)
        self.word_counts = np.array(list(map(len, texts)))
        owners = np.repeat(np.arange(len(texts)), self.word_counts)
        words = _numbered(list(chain.from_iterable(texts)), lexicon.vocabulary)
        self.unknown_counts = self._per_text(owners[words >= known])
        self.distinct_counts = self._per_text(_distinct_pairs(owners, words)[0])

        if limit is not None:
            is_read = np.arange(len(words)) < starts_of(self.word_counts)[owners] + limit
            owners, words = owners[is_read], words[is_read]
        owners, words = _distinct_pairs(owners, words)
        is_term = words < known
        self._token_counts, self._tokens = self._per_text(owners), np.where(is_term, words, UNKNOWN)
        self._owners, self._terms = owners[is_term], words[is_term]
        self.term_counts = self._per_text(self._owners)
        weights = lexicon.idf[self._terms]
        self._rows = sparse.csr_array((weights, self._terms, starts_of(self.term_counts)), (len(texts), known))

    def tokens(self) -> np.ndarray:
        """[text, word] vocabulary rows, padded with zeros."""
        matrix = np.zeros((len(self.word_counts), self._token_counts.max(initial=1)), np.int32)
        matrix[np.arange(matrix.shape[1]) < self._token_counts[:, None]] = self._tokens
        return matrix

    @cached_property
    def weights(self) -> np.ndarray:
        """The sum of each text's squared IDFs."""
        return self._per_text(self._owners, np.square(self._rows.data))

    @cached_property
    def directions(self) -> np.ndarray:
        """The direction of the IDF-weighted sum of each text's term vectors."""
        return unit_rows(self._rows @ self._lexicon.vectors)

    def weight_shared_with(self, others: "Bags", partners: np.ndarray) -> np.ndarray:
        """The weight of the terms that each text shares with its partner among the others."""
        return self._rows.multiply(others._rows[partners]).sum(axis=1)

    def weight_repeated(self, groups: np.ndarray) -> np.ndarray:
        """The weight of each text's terms that an earlier text of its group has too."""
        _, first_uses = np.unique(groups[self._owners] << 32 | self._terms, return_index=True)
        repeated = np.square(self._rows.data)
        repeated[first_uses] = 0
        return self._per_text(self._owners, repeated)

    def _per_text(self, owners: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(owners, weights, len(self.word_counts))


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(_SMALLEST_NORM)


def _numbered(words: list[str], vocabulary: Vocabulary) -> np.ndarray:
    """Each word's row in the vocabulary. Unknown words are numbered from its end, so that they stay distinct."""
    numbers = np.fromiter(map(vocabulary.rows.get, words, repeat(UNKNOWN)), np.int64, len(words))
    unknown = np.flatnonzero(numbers == UNKNOWN)
    strangers: dict[str, int] = {}
    numbers[unknown] = [strangers.setdefault(words[at], len(strangers)) for at in unknown.tolist()]
    numbers[unknown] += len(vocabulary)
    return numbers


def _distinct_pairs(owners: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    keys = np.sort(owners << 32 | words)
    keys = keys[np.diff(keys, prepend=-1) != 0]
    return keys >> 32, keys & 0xFFFFFFFF
