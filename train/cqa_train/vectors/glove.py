"""GloVe (Pennington, Socher and Manning, 2014): weighted least squares on log co-occurrence counts."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from cqa_runtime.support.compiling import cached_njit
from cqa_runtime.support.console import progress
from cqa_runtime.text.vocabulary import UNKNOWN, Vocabulary
from cqa_train.vectors.files import Vectors

_WINDOW = 10
_FULL_WEIGHT_COUNT = 100.0
_RATE = 0.05


def cooccurrences(texts: Sequence[Sequence[str]], vocabulary: Vocabulary, window: int = _WINDOW) -> sparse.coo_array:
    """Two words that stand d apart in one text count 1/d, both ways."""
    rows = np.array([vocabulary.rows.get(word, UNKNOWN) for text in texts for word in text], np.int32)
    owners = np.repeat(np.arange(len(texts)), list(map(len, texts)))
    counts = sparse.csr_array((len(vocabulary),) * 2, dtype=np.float32)
    for distance in range(1, window + 1):
        left, right = rows[:-distance], rows[distance:]
        near = (owners[:-distance] == owners[distance:]) & (left > UNKNOWN) & (right > UNKNOWN)
        weights = np.full(near.sum(), 1 / distance, np.float32)
        counts += sparse.csr_array((weights, (left[near], right[near])), shape=counts.shape)
    return (counts + counts.T).tocoo()


def glove(texts: Sequence[Sequence[str]], vocabulary: Vocabulary, size: int, epochs: int, seed: int) -> Vectors:
    counts = cooccurrences(texts, vocabulary)
    random = np.random.default_rng(seed)
    # Word vectors, then context vectors; the last column is the bias.
    table = (random.random((2 * len(vocabulary), size + 1), np.float32) - 0.5) / size
    squares = np.ones_like(table)
    for _ in progress(range(epochs), "GloVe"):
        order = random.permutation(counts.nnz)
        context_rows = len(vocabulary) + counts.col[order]
        _adagrad_epoch(table, squares, counts.row[order], context_rows, counts.data[order])
    words, contexts = np.split(table[:, :size], 2)
    return dict(zip(vocabulary.words, words + contexts, strict=True))


@cached_njit(fastmath=True, nogil=True, error_model="numpy")
def _adagrad_epoch(
    table: np.ndarray, squares: np.ndarray, words: np.ndarray, contexts: np.ndarray, counts: np.ndarray
) -> None:
    size, rate = table.shape[1] - 1, np.float32(_RATE)
    for entry in range(len(counts)):
        word, context = table[words[entry]], table[contexts[entry]]
        word_squares, context_squares = squares[words[entry]], squares[contexts[entry]]
        error = word[size] + context[size] - np.log(counts[entry])
        for column in range(size):
            error += word[column] * context[column]
        error = np.float32(error * min(1.0, counts[entry] / _FULL_WEIGHT_COUNT) ** 0.75)
        for column in range(size + 1):
            for_word = error * context[column] if column < size else error
            for_context = error * word[column] if column < size else error
            word[column] -= rate * for_word / np.sqrt(word_squares[column])
            context[column] -= rate * for_context / np.sqrt(context_squares[column])
            word_squares[column] += for_word * for_word
            context_squares[column] += for_context * for_context
