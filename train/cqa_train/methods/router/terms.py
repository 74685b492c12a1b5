"""The router's vocabulary, and term vectors from an SVD of the questions."""

import math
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

_MOST_THREADS_DECOMPOSED = 200_000
_POWER_ITERATIONS = 3
_ROW_MULTIPLE = 16


def stored_history(corpus: Corpus, settings: Settings) -> tuple[Vocabulary, History]:
    terms = (set(keys.question_terms(thread, settings.max_tokens)) for thread in corpus.threads)
    vocabulary = Vocabulary.count(terms, settings.min_count, settings.max_terms)
    return vocabulary, corpus.history(partial(stored_with_terms, vocabulary=vocabulary, limit=settings.max_tokens))


def term_vectors(history: History, channels: np.ndarray, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """Each term's IDF, and its vector, which carries that IDF. `channels` tells words from tags."""
    threads = len(history.threads)
    frequencies = np.bincount(history.threads.terms.data.view("<i4") >> TERM_SHIFT, minlength=len(channels))
    idf = np.log((threads + 1) / (frequencies + 0.5)).astype(np.float32)
    idf[: UNKNOWN + 1] = 0
    for signal, channel in (("words", keys.WORD), ("tags", keys.TAG)):
        idf[channels == channel] *= signal not in settings.without
    weights = idf * np.where(channels == keys.TAG, np.float32(settings.tag_weight), np.float32(1))
    weighted = term_matrix(history, np.arange(threads)[-_MOST_THREADS_DECOMPOSED:], len(channels)) * weights
    norms = np.sqrt((weighted * weighted).sum(axis=1)).clip(1e-6)
    # Only with far fewer directions than threads do related terms come to share them.
    rank = min(settings.dimensions, math.ceil(math.sqrt(threads)))
    basis = _leading_directions(sparse.csr_array(weighted / norms[:, None]), rank)
    return idf, weights[:, None] * basis * ("topics" not in settings.without)


def _leading_directions(matrix: sparse.csr_array, size: int) -> np.ndarray:
    """[column, size] right singular vectors by subspace iteration, padded with zeros to fill whole registers."""
    basis = torch.randn(matrix.shape[1], min(size + size // 4, *matrix.shape))
    for _ in range(_POWER_ITERATIONS + 1):
        basis = torch.linalg.qr(torch.from_numpy(matrix.T @ (matrix @ basis.numpy()))).Q
    projected = torch.from_numpy(matrix @ basis.numpy())
    strengths, rotation = torch.linalg.eigh(projected.T @ projected)
    leading = (basis @ (rotation * (strengths > 1e-4))).flip(1)[:, :size].numpy()
    return np.pad(leading, ((0, 0), (0, -leading.shape[1] % _ROW_MULTIPLE)))
