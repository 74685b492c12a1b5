"""The router's vocabulary, the weights of its terms, and their vectors from an SVD of the questions."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from scipy import sparse

from cqa_runtime.routing.state import keys
from cqa_runtime.routing.state.events import term_matrix
from cqa_runtime.routing.state.terms import stored_with_terms
from cqa_runtime.store.history import History
from cqa_runtime.store.tables import TERM_SHIFT
from cqa_runtime.text.vocabulary import UNKNOWN, Vocabulary
from cqa_train.corpus import Corpus
from cqa_train.methods.router.settings import Settings
from cqa_train.vectors.distilling import unit_length

_MOST_THREADS_COUNTED = 400_000
_MOST_THREADS_DECOMPOSED = 100_000
_POWER_ITERATIONS = 3
_ROW_MULTIPLE = 16


class Terms:
    """The vocabulary, and the history in its terms. `general_words` join it even if the threads lack them."""

    def __init__(self, corpus: Corpus, settings: Settings, general_words: Sequence[str] = ()) -> None:
        latest = map(corpus.threads.__getitem__, range(len(corpus.threads))[-_MOST_THREADS_COUNTED:])
        sets = (set(keys.question_terms(thread, settings.max_tokens)) for thread in latest)
        own = Vocabulary.count(sets, settings.min_count, settings.max_terms)
        borrowed = [word for word in general_words if word not in own.rows]
        self.vocabulary = Vocabulary(own.words + borrowed[: settings.max_terms - len(own)])
        self.words, self._settings = self.vocabulary.words, settings
        self.history: History = corpus.history(
            partial(stored_with_terms, vocabulary=self.vocabulary, limit=settings.max_tokens)
        )
        self.is_own = np.arange(len(self.words)) < len(own)
        self.is_tag = np.array([word.startswith(keys.TAG_MARK) for word in self.words])
        self.threads = len(self.history.threads)
        stored = self.history.threads.terms.data.view("<i4")
        self.frequencies = np.bincount(stored >> TERM_SHIFT, minlength=len(self.words))
        self.idf = np.log((self.threads + 1) / (self.frequencies.clip(1) + 0.5)).astype(np.float32)
        self.idf[: UNKNOWN + 1] = 0
        self.idf[self.is_tag] *= "tags" not in settings.without
        self.idf[~self.is_tag] *= "words" not in settings.without

    def latest(self, count: int) -> sparse.csr_array:
        """[thread, term] for that many of the latest threads: 1, or less for a word that is only in the body."""
        rows = np.arange(self.threads)[-count:]
        return term_matrix(self.history, rows, len(self.words), 1 / self._settings.title_weight)

    def svd_vectors(self, most_dimensions: int) -> np.ndarray:
        """[term, dimension] Each carries its term's weight."""
        weights = self.idf * self.is_own * np.where(self.is_tag, self._settings.tag_weight, 1).astype(np.float32)
        # Only with far fewer directions than threads do related terms come to share them.
        rank = min(most_dimensions, math.ceil(math.sqrt(self.threads)))
        vectors: np.ndarray = _leading_directions(unit_length(self.latest(_MOST_THREADS_DECOMPOSED) * weights), rank)
        return weights[:, None] * vectors


def _leading_directions(matrix: sparse.csr_array, size: int) -> np.ndarray:
    """[column, size] right singular vectors by subspace iteration, padded with zeros to fill whole registers."""
    basis = torch.randn(matrix.shape[1], min(size + size // 4, *matrix.shape))
    for _ in range(_POWER_ITERATIONS + 1):
        basis = torch.linalg.qr(torch.from_numpy(matrix.T @ (matrix @ basis.numpy()))).Q
    projected = torch.from_numpy(matrix @ basis.numpy())
    strengths, rotation = torch.linalg.eigh(projected.T @ projected)
    leading = (basis @ (rotation * (strengths > 1e-4))).flip(1)[:, :size].numpy()
    return np.pad(leading, ((0, 0), (0, -leading.shape[1] % _ROW_MULTIPLE)))
