"""Orders users by the most that they can score, so that a search can stop at the first who cannot reach its top k.

With c a typical encoding, q.u <= c.u + |q - c|. A user's limit, bias + scale * c.u + |scale|, is the most that they
can score at a distance of 1 from c. A user's place in that order is their slot.
"""

from typing import NamedTuple

import numpy as np

from cqa_runtime.backends.base import Encoder
from cqa_runtime.store.model import ExpertModel

# Covers float32 rounding, in a bound and in the exact score, relative to the size of the terms.
ROUNDING = 2e-5
_TRIAL_TITLES, _TRIAL_WORDS = 16, 12


class Limits(NamedTuple):
    users: np.ndarray  # [slot] int32
    values: np.ndarray  # [slot] falling
    centre: np.ndarray
    least_scale: float
    greatest_scale: float

    @classmethod
    def of(cls, vectors: np.ndarray, scale: np.ndarray, bias: np.ndarray, centre: np.ndarray) -> "Limits":
        """Any centre of norm up to 1 gives true limits. The nearer the encodings lie to it, the tighter they are."""
        size = np.abs(scale)
        limits = bias + size + np.float32(2 * ROUNDING) * (np.abs(bias) + size)
        if centre.any():
            limits += scale * np.einsum("ij,j->i", vectors, centre)
        users = np.argsort(-limits, kind="stable").astype(np.int32)
        return cls(users, limits[users], centre, float(size.min(initial=1e30)), float(size.max(initial=0)))

    def leeways(self, distances: np.ndarray) -> np.ndarray:
        """For encodings this far from the centre, the most that anyone's score can exceed their limit.

        Near the centre it is negative.
        """
        excess = distances - (1 - ROUNDING)
        return np.maximum(excess * self.least_scale, excess * self.greatest_scale)


def typical_encoding(model: ExpertModel, encode: Encoder) -> np.ndarray:
    """A CNN's pooled ReLUs are never negative, so its encodings cluster. Titles of the commonest words show where.

    The other encoders' point every way.
    """
    if model.manifest.encoder != "cnn":
        return np.zeros(model.users.vectors.shape[1], np.float32)
    known_words = len(model.encoder["embedding.weight"]) - 1
    words = 1 + np.arange(_TRIAL_WORDS * _TRIAL_TITLES, dtype=np.int32) % known_words
    return encode(words.reshape(_TRIAL_WORDS, _TRIAL_TITLES).T.copy()).mean(axis=0)
