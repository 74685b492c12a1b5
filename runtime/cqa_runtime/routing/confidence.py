"""From scores to the probability that a person answers.

It is the chance that anyone whom the model knows answers, which each update works out afresh, times the chance that
this person then does. That follows from their share of the shortlist's exponentiated scores, which does not drift as
the community grows or shrinks.
"""

import numpy as np

from cqa_runtime.routing.batches import Batch
from cqa_runtime.routing.preference import EXPERTS, Preference
from cqa_runtime.store.model import RouterModel, RouterState, UserMatrix, Weights
from cqa_runtime.support.columns import ABSENT

_DECIMALS = 4
_LARGEST_LOG_SHARE = -0.02


def share_log_odds(log_shares: np.ndarray) -> np.ndarray:
    log_shares = np.minimum(log_shares, _LARGEST_LOG_SHARE)
    return log_shares - np.log1p(-np.exp(log_shares))


def log_rivalry(
    fitted: Weights, totals: np.ndarray, batch: Batch, barred: np.ndarray, users: UserMatrix, prefer: Preference
) -> np.ndarray:
    """[question] the log of the summed exponentiated scores, given that of each question's shortlist.

    People who may not be asked can still answer. They count by their share of the activity, of a usual total.
    """
    left_out = np.full(len(totals), np.exp(users.bias[barred]).sum(), np.float64)
    is_excluded = np.isinf(batch.adjustments.values) & ~barred[batch.adjustments.users]
    shares = np.exp(users.bias[batch.adjustments.users[is_excluded]])
    left_out += np.bincount(batch.adjustments.rows[is_excluded], shares, len(totals))
    for row, candidates in batch.candidates.items():
        left_out[row] = 1 - np.exp(users.bias[candidates[~barred[candidates]]]).sum()
    absent = np.log(left_out.clip(1e-30))
    for rows, usual in _by_kind(fitted, "total", batch, prefer):
        absent[rows] += usual
    rivalry: np.ndarray = np.logaddexp(totals, absent)
    return rivalry


def _by_kind(fitted: Weights, suffix: str, batch: Batch, prefer: Preference) -> list[tuple[np.ndarray, np.ndarray]]:
    """The batch's rows of each kind of question, with what was fitted for that kind."""
    everything = np.arange(len(batch.tokens))
    if prefer == EXPERTS:
        return [(everything, fitted[f"experts.{suffix}"])]
    has_waited = (batch.waits > 0) & (f"waited.{suffix}" in fitted)
    kinds = {"fresh": everything[~has_waited], "waited": everything[has_waited]}
    return [(rows, fitted[f"{kind}.{suffix}"]) for kind, rows in kinds.items() if len(rows)]


def confidence_by_share(model: RouterModel, scores: np.ndarray, batch: Batch, prefer: Preference) -> np.ndarray:
    """[question, place], for a batch that has been ranked."""
    assert model.state is not None
    log_odds = share_log_odds(scores - batch.log_rivalry[prefer][:, None])
    for rows, curve in _by_kind(model.shares, "curve", batch, prefer):
        log_odds[rows] = np.interp(log_odds[rows], *curve)
    ceilings = _chances_of_any_answer(model.state, batch) * batch.credit
    return (ceilings[:, None] / (1 + np.exp(-log_odds))).round(_DECIMALS)


def _chances_of_any_answer(state: RouterState, batch: Batch) -> np.ndarray:
    assert state.answer_chances is not None
    usual = np.interp(batch.waits, *state.answer_chances)
    odds = usual / (1 - usual)
    if state.asker_odds is not None:
        is_known = batch.askers != ABSENT
        odds[is_known] *= state.asker_odds[batch.askers[is_known]]
    chances: np.ndarray = odds / (1 + odds)
    return chances


def confidence_by_score(calibration: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For a model whose curve was fitted to the scores themselves."""
    return (1 / (1 + np.exp(-np.interp(scores, *calibration)))).round(_DECIMALS)
