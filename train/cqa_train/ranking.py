"""What the networks over counted features learn with."""

import numpy as np
import torch
from torch import Tensor

IMPOSSIBLE = -1e4  # As a score: no chance, and still finite in half precision.
_LEAST_SPREAD = 0.02


def listwise_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """Softmax cross-entropy over the last axis, summed over the right people by their weights."""
    return -(scores.log_softmax(-1) * labels).sum(-1)


def standardiser(sample: np.ndarray) -> tuple[Tensor, Tensor]:
    """Each column's mean and inverse spread. A column that never varies is switched off, since its weight
    is never trained and it may vary later."""
    values = torch.tensor(sample, dtype=torch.float32)
    spread = values.std(0, correction=0)
    return values.mean(0), torch.where(spread > 1e-4, 1 / spread.clamp(min=_LEAST_SPREAD), 0)
