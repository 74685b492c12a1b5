"""What the networks over counted features learn with."""

import numpy as np
import torch
from msgspec import structs
from torch import Tensor

from cqa_train.settings import Schedule

IMPOSSIBLE = -1e4  # As a score: no chance, and still finite in half precision.
_FEWEST_STEPS = 40


def with_enough_steps(schedule: Schedule, examples: int) -> Schedule:
    """Smaller batches for a small history, which would otherwise end its epochs before it had learned."""
    return structs.replace(schedule, batch_size=max(min(schedule.batch_size, examples // _FEWEST_STEPS), 1))


def listwise_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """Softmax cross-entropy over the last axis, summed over the right people by their weights."""
    return -(scores.log_softmax(-1) * labels).sum(-1)


def smooth_reciprocal_rank(scores: Tensor, is_best: Tensor, softness: float) -> Tensor:
    """Of the one best person on the last axis, or 0 if there is none. A lead of well over `softness` counts in full."""
    own = (scores * is_best).sum(-1, keepdim=True)
    # They tie with themselves, which counts a half.
    return is_best.any(-1) / (0.5 + ((scores - own) / softness).sigmoid().sum(-1))


def standardiser(sample: np.ndarray, least_spread: float = 0.02) -> tuple[Tensor, Tensor]:
    """Each column's mean and inverse spread. A column that never varies is switched off, since its weight
    is never trained and it may vary later."""
    values = torch.tensor(sample, dtype=torch.float32)
    spread = values.std(0, correction=0)
    return values.mean(0), torch.where(spread > 1e-4, 1 / spread.clamp(min=least_spread), 0)
