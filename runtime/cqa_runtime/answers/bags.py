"""The words of a batch of texts, as sparse rows of terms."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cqa_runtime.answers.words import Words
from cqa_runtime.support.columns import stable_order, starts_of
from cqa_runtime.text.vocabulary import UNKNOWN, Vocabulary

_SMALLEST_NORM = 1e-6


class Lexicon(NamedTuple):
    """What a model knows of each term."""

    vocabulary: Vocabulary
    idf: np.ndarray
    vectors: np.ndarray  # Learned from the community's own text.
    distilled: np.ndarray | None = None  # Fitted to imitate a pretrained sentence encoder.


class Bags:
    """The counts are of whole texts. Everything else is of the distinct words among a text's first `limit`."""

    def __init__(self, texts: Words, lexicon: Lexicon, limit: int | None = None) -> None:
        self._lexicon, known, self.word_counts = lexicon, len(lexicon.vocabulary), texts.counts
        owners = np.repeat(np.arange(len(texts.counts)), texts.counts)
        self.unknown_counts = self._per_text(owners[texts.numbers >= known])
        places = np.arange(len(owners)) - np.repeat(starts_of(texts.counts)[:-1], texts.counts)
        owners, words, is_read = _distinct(owners, texts.numbers, places < (limit or len(places)))
        self.distinct_counts = self._per_text(owners)

        owners, words = owners[is_read], words[is_read]
        is_term = words < known
        self._token_counts, self._tokens = self._per_text(owners), np.where(is_term, words, UNKNOWN)
        self._owners, self._terms = owners[is_term], words[is_term]
        self.term_counts = self._per_text(self._owners)
        shape = len(texts.counts), known
        self.rows = sparse.csr_array((lexicon.idf[self._terms], self._terms, starts_of(self.term_counts)), shape)

    def tokens(self) -> np.ndarray:
        """[text, word] vocabulary rows, padded with zeros."""
        matrix = np.zeros((len(self.word_counts), self._token_counts.max(initial=1)), np.int32)
        matrix[np.arange(matrix.shape[1]) < self._token_counts[:, None]] = self._tokens
        return matrix

    @cached_property
    def weights(self) -> np.ndarray:
        """The sum of each text's squared IDFs."""
        return self._per_text(self._owners, np.square(self.rows.data))

    @cached_property
    def directions(self) -> np.ndarray:
        """The direction of the IDF-weighted sum of each text's term vectors."""
        return unit_rows(self.rows @ self._lexicon.vectors)

    @cached_property
    def meanings(self) -> np.ndarray:
        """The same for the distilled vectors, which comes close to the sentence encoder's own vector."""
        return unit_rows(self.rows @ self._lexicon.distilled)

    def weight_shared_with(self, others: "Bags", partners: np.ndarray) -> np.ndarray:
        """The weight of the terms that each text shares with its partner among the others."""
        return self.rows.multiply(others.rows[partners]).sum(axis=1)

    def weight_repeated(self, groups: np.ndarray) -> np.ndarray:
        """The weight of each text's terms that an earlier text of its group has too."""
        order = stable_order(self._terms)
        terms, owners = self._terms[order], self._owners[order]
        is_repeat = (np.diff(terms, prepend=-1) == 0) & (np.diff(groups[owners], prepend=-1) == 0)
        return self._per_text(owners[is_repeat], np.square(self._lexicon.idf[terms[is_repeat]]))

    def _per_text(self, owners: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(owners, weights, len(self.word_counts))


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(_SMALLEST_NORM)


def _distinct(owners: np.ndarray, words: np.ndarray, is_read: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each text's distinct words, and whether any use of each is read. Packing the three makes this one sort."""
    keys = np.sort(owners << 32 | words.astype(np.int64) << 1 | ~is_read)
    keys = keys[np.diff(keys >> 1, prepend=-1) != 0]
    return keys >> 32, keys >> 1 & 0x7FFFFFFF, keys & 1 == 0
