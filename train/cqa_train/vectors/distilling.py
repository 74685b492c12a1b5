"""Fits a vector to each term, so that the weighted sum of a text's terms imitates a sentence encoder."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cqa_train.vectors.pretrained import SentenceEncoder

_RIDGE = 0.5
_STEPS = 20
PIECES_PER_WORD = 12
_WORDS_AS_TEXTS = 100
_TINY = 1e-20


class Projection(NamedTuple):
    """Reduces encodings to the directions in which a community's texts differ most."""

    mean: np.ndarray
    basis: np.ndarray

    @classmethod
    def fit(cls, encodings: np.ndarray, size: int, words: np.ndarray | None = None) -> "Projection":
        """The encodings of single `words` stand in for texts where there are few."""
        centred = encodings - encodings.mean(axis=0)
        scatter = centred.T @ centred
        if words is not None and len(words) > 1:
            scatter += _WORDS_AS_TEXTS * np.cov(words.T, dtype=np.float32)
        return cls(encodings.mean(axis=0), np.linalg.eigh(scatter).eigenvectors[:, ::-1][:, :size])

    @property
    def size(self) -> int:
        return self.basis.shape[1]

    def __call__(self, encodings: np.ndarray) -> np.ndarray:
        return unit_rows((encodings - self.mean) @ self.basis)


def distil(
    encoder: SentenceEncoder,
    words: Sequence[str],
    bags: sparse.csr_array,
    encodings: np.ndarray,
    size: int,
    ridge: float = _RIDGE,
) -> np.ndarray:
    """[word, size] vectors such that `bags @ vectors` points the way of the encodings, reduced to `size`.

    `bags` is [text, word] weights, such as IDF, and `encodings` are the encoder's for the same texts. Each word
    starts from its own encoding, so one that is in none of the texts still gets a vector. A larger
    `ridge` keeps words nearer to that.
    """
    projection = Projection.fit(encodings, size)
    return imitating_vectors(bags, projection(encodings), encoder.encode(words, PIECES_PER_WORD), projection, ridge)


def imitating_vectors(
    bags: sparse.csr_array, targets: np.ndarray, alone: np.ndarray, projection: Projection, ridge: float = _RIDGE
) -> np.ndarray:
    """As `distil`, from projected encodings and each word's own. A word whose own is zero starts from zero."""
    is_encoded, start = alone.any(axis=1), np.zeros((len(alone), projection.size), np.float32)
    if is_encoded.any():
        start[is_encoded] = projection._replace(mean=alone[is_encoded].mean(axis=0))(alone[is_encoded])
    bags = unit_length(bags)
    sums = bags @ start
    start *= (sums * targets).sum() / max((sums * sums).sum(), 1e-9)
    return start + ridge_regression(bags, targets - bags @ start, ridge)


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


def unit_length(rows: sparse.csr_array) -> sparse.csr_array:
    return sparse.csr_array(rows / np.sqrt((rows * rows).sum(axis=1)).clip(1e-6)[:, None], dtype=np.float32)


def _column_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", left, right)
