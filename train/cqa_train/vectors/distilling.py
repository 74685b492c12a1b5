"""Fits a vector to each term, so that the weighted sum of a text's terms imitates a sentence encoder."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from cqa_train.vectors.pretrained import SentenceEncoder

_RIDGE = 0.5
_STEPS = 20
_PIECES_PER_WORD = 12
_TINY = 1e-20


def distil(
    encoder: SentenceEncoder, words: Sequence[str], bags: sparse.csr_array, encodings: np.ndarray, size: int
) -> np.ndarray:
    """[word, size] vectors such that `bags @ vectors` points the way of the encodings, reduced to `size`.

    `bags` is [text, word] weights, such as IDF, and `encodings` are the encoder's for the same texts. Each word
    starts from its own encoding, so one that is in none of the texts still gets a vector.
    """
    centred = encodings - encodings.mean(axis=0)
    basis = np.linalg.eigh(centred.T @ centred).eigenvectors[:, ::-1][:, :size]
    targets = unit_rows(centred @ basis)
    alone = encoder.encode(words, _PIECES_PER_WORD)
    start = unit_rows((alone - alone.mean(axis=0)) @ basis)
    bags = sparse.csr_array(bags / np.sqrt((bags * bags).sum(axis=1)).clip(1e-6)[:, None], dtype=np.float32)
    sums = bags @ start
    start *= (sums * targets).sum() / max((sums * sums).sum(), 1e-9)
    return start + ridge_regression(bags, targets - bags @ start, _RIDGE)


def ridge_regression(inputs: sparse.csr_array, targets: np.ndarray, penalty: float) -> np.ndarray:
    """The weights that minimise |inputs @ weights - targets|² + penalty |weights|², by conjugate gradients."""
    residual = inputs.T @ targets
    weights, direction, error = np.zeros_like(residual), residual.copy(), _column_products(residual, residual)
    for _ in range(_STEPS):
        pushed = inputs.T @ (inputs @ direction) + penalty * direction
        step = error / _column_products(direction, pushed).clip(_TINY)
        weights += step * direction
        residual -= step * pushed
        before, error = error, _column_products(residual, residual)
        direction = residual + error / before.clip(_TINY) * direction
    return weights


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)


def _column_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", left, right)
