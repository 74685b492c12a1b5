"""Fits the curves that turn a person's share of a shortlist into the probability that they answer."""

import numpy as np
import torch
from scipy import optimize, special
from torch import Tensor

from cqa_runtime.routing.confidence import share_log_odds
from cqa_runtime.store.model import Weights
from cqa_train.methods.router.second_stage import Reranking
from cqa_train.ranking import IMPOSSIBLE

# A smaller dev set is filled up with the latest training questions, which so small a history has hardly learned.
FEWEST_QUESTIONS = 200
_PLACES = 10
_KNOT_QUANTILES = (0.5, 0.9)
_REACH = 30.0
# How hard the curve is drawn to the share itself, which keeps a small dev set from bending it.
_PRIOR = 4.0
# The future differs from dev, so the curve is drawn this far towards a constant.
_CAUTION = 0.08


@torch.no_grad()
def calibrate_task(kind: str, task: Reranking) -> Weights:
    first = max(min(task.examples, task.questions - FEWEST_QUESTIONS), 0)
    scores = torch.cat([task.scores(batch) for batch in task.batches_from(first)])
    return calibrate(kind, scores, task.get_buffer("labels")[first:])


def calibrate(kind: str, scores: Tensor, labels: Tensor) -> Weights:
    """A model's `shares` for this kind of question, from the top ten of [question, place] scores."""
    totals = scores.logsumexp(1, keepdim=True)
    best = scores.topk(min(_PLACES, scores.shape[1]))
    is_listed = best.values > IMPOSSIBLE
    log_odds = share_log_odds((best.values - totals)[is_listed].double().numpy())
    curve = rising_curve(log_odds, (labels.gather(1, best.indices)[is_listed] > 0).numpy())
    curve = _cautious(curve, log_odds)
    return {f"{kind}.curve": curve, f"{kind}.total": np.array(float(totals.median()) if len(totals) else 0.0)}


def _cautious(curve: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Flatten it around the point that leaves the mean confidence as it is."""
    if not len(inputs):
        return curve
    knots, heights = curve
    fitted = np.interp(inputs, knots, heights)
    pivot = np.average(fitted, weights=special.expit(fitted) * special.expit(-fitted))
    return np.stack([knots, heights + _CAUTION * (pivot - heights)])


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
