"""The baselines' ways of finding past questions that resemble a new one.

Threads are known by their row: their place in time order, which is the same in dev and in test.
"""

import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import groupby, pairwise
from typing import Protocol

import numpy as np
from scipy import sparse

from cqa_runtime.posts.threads import Thread, helpful_answers
from cqa_runtime.routing.state.keys import tag_terms
from cqa_runtime.support.console import log
from cqa_runtime.text.sentences import sentence_text
from cqa_runtime.text.tokeniser import question_words
from cqa_train.evaluation.protocol import Split
from cqa_train.vectors.pretrained import SentenceEncoder

_WORDS = 200
_COMMONEST_SHARE = 0.2
_SATURATION, _LENGTH_WEIGHT = 1.2, 0.75  # BM25's k1 and b.
# Encoding is slow, so it reads only a question's beginning, and only so many threads from before dev.
_PIECES, _MOST_ENCODED_BEFORE_DEV = 64, 20_000
_IS_HAN = re.compile("[\u3400-\u9fff]").match

# From the rows of some questions to their [question, searched thread] similarities.
Similarity = Callable[[np.ndarray], np.ndarray]


class Search(Protocol):
    def among(self, searched: np.ndarray, past: int) -> Similarity:
        """A search of the rows `searched`, which has learned only from the first `past` threads."""


def search_terms(thread: Thread) -> Counter[str]:
    """Words, Chinese characters and their bigrams, and tags."""
    terms = tag_terms(thread.tags)
    for is_han, words in groupby(question_words(thread, _WORDS), lambda word: bool(_IS_HAN(word))):
        if is_han:
            characters = "".join(words)
            terms += [*characters, *map("".join, pairwise(characters))]
        else:
            terms += words
    return Counter(terms)


class KeywordSearch:
    """BM25."""

    def __init__(self, threads: Iterable[Thread]) -> None:
        vocabulary: dict[str, int] = {}
        columns, counts, starts = array("i"), array("f"), array("i", [0])
        for terms in map(search_terms, threads):
            columns.extend(vocabulary.setdefault(term, len(vocabulary)) for term in terms)
            counts.extend(terms.values())
            starts.append(len(columns))
        arrays = np.array(counts), np.array(columns), np.array(starts)
        self._counts = sparse.csr_array(arrays, (len(starts) - 1, len(vocabulary)))

    def among(self, searched: np.ndarray, past: int) -> Similarity:
        found_in = np.bincount(self._counts[:past].indices)
        kept = np.flatnonzero((found_in > 0) & (found_in < _COMMONEST_SHARE * past))
        counts, found_in = self._counts[:, kept], found_in[kept]
        idf = np.log1p((past - found_in + 0.5) / (found_in + 0.5))
        usual_length = max(counts[:past].sum() / max(past, 1), 1e-9)

        weights = counts[searched]
        relative_lengths = np.repeat(weights.sum(axis=1) / usual_length, np.diff(weights.indptr))
        damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * relative_lengths)
        weights.data *= idf[weights.indices] * (_SATURATION + 1) / (weights.data + damping)
        by_term = weights.T.tocsr()
        return lambda rows: (counts[rows].sign() @ by_term).toarray()


def sentence_vectors(split: Split, encoder: SentenceEncoder) -> np.ndarray:
    """[thread, dimension], with zeros for the threads that are unanswered or too old."""
    threads = list(split.test.threads.values())
    before_dev = len(split.dev.threads) - len(split.dev.questions())
    recent = range(max(before_dev - _MOST_ENCODED_BEFORE_DEV, 0), len(threads))
    rows = [row for row in recent if threads[row].expert or helpful_answers(threads[row])]
    log.info("Encoding %d questions for the search by meaning.", len(rows))
    vectors = np.zeros((len(threads), encoder.size), np.float32)
    vectors[rows] = encoder.encode([sentence_text(threads[row]) for row in rows], _PIECES)
    return vectors


class VectorSearch:
    """The cosine between sentence vectors. A thread that was not encoded has zeros, and resembles nothing."""

    def __init__(self, vectors: np.ndarray) -> None:
        self._vectors = vectors

    def among(self, searched: np.ndarray, past: int) -> Similarity:
        encoded = np.flatnonzero(np.count_nonzero(self._vectors, axis=1)[searched])
        documents = self._vectors[searched[encoded]].T

        def similarity(rows: np.ndarray) -> np.ndarray:
            cosines = np.zeros((len(rows), len(searched)), documents.dtype)
            cosines[:, encoded] = self._vectors[rows] @ documents
            return cosines

        return similarity
