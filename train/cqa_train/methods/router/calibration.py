"""Maps the router's scores to the probability that a person answers."""

import numpy as np
import torch
from scipy import optimize, special

from cqa_train.methods.router.second_stage import Reranking
from cqa_train.ranking import IMPOSSIBLE

_PLACES = 10
_KNOT_QUANTILES = (0.5, 0.9)
_REACH = 30.0
# How hard the curve is drawn to the network's own log odds, which keeps a small dev set from bending it.
_PRIOR = 4.0


def calibrate(task: Reranking) -> np.ndarray:
    """[2, knot] scores and their log odds, fitted on each dev question's top ten."""
    scores, answered = [], []
    with torch.no_grad():
        for batch in task.dev_batches():
            best = task.scores(batch).sort(descending=True)
            listed = best.values[:, :_PLACES] > IMPOSSIBLE
            scores.append(best.values[:, :_PLACES][listed])
            answered.append(task.get_buffer("labels")[batch].gather(1, best.indices[:, :_PLACES])[listed] > 0)
    return rising_curve(torch.cat(scores).double().numpy(), torch.cat(answered).numpy())


def rising_curve(scores: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Logistic regression on a line with two bends, none of whose slopes is negative."""
    bends = np.quantile(scores, _KNOT_QUANTILES) if len(scores) else np.zeros(2)
    knots = np.array([bends[0] - _REACH, bends[0], bends[1] + 1e-3, bends[1] + _REACH])

    def terms(values: np.ndarray) -> np.ndarray:
        spans = [values.clip(low, high) - bends[0].clip(low, high) for low, high in zip(knots, knots[1:], strict=False)]
        return np.stack([np.ones_like(values), *spans], axis=1)

    design, prior = terms(scores), np.array([bends[0], 1, 1, 1])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds, pull = design @ weights, weights - prior
        value = (np.logaddexp(0, log_odds) - outcomes * log_odds).sum() + _PRIOR * (pull @ pull) / 2
        return value, design.T @ (special.expit(log_odds) - outcomes) + _PRIOR * pull

    fitted = optimize.minimize(loss, prior, jac=True, bounds=[(None, None)] + [(0.05, None)] * 3).x
    return np.stack([knots, terms(knots) @ fitted])
