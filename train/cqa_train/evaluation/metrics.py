"""Ranks, the measures made from them, and their uncertainty."""

from collections.abc import Sequence

import numpy as np

_RESAMPLES = 2000
_BINS = 10


def mean_ranks(scores: np.ndarray, right: np.ndarray, eligible: np.ndarray) -> np.ndarray:
    """Each row's rank of its right column among its eligible ones. Those tied share the mean of their ranks."""
    own = scores[np.arange(len(scores)), right][:, None]
    above, level = (np.count_nonzero(test & eligible, axis=1) for test in (scores > own, scores == own))
    return above + (level + 1) / 2


def per_question(ranks: Sequence[float] | np.ndarray) -> dict[str, np.ndarray]:
    """A tie for first has a rank above 1, so it is no Top-1."""
    values = np.asarray(ranks, float)
    return {"mrr": 1 / values, "top1": 1.0 * (values <= 1), "hit10": 1.0 * (values <= 10)}


def interval(values: np.ndarray) -> list[float]:
    """The 95% bootstrap interval of a mean. For a paired one, pass each question's difference."""
    random = np.random.default_rng(0)
    means = [values[random.integers(len(values), size=len(values))].mean() for _ in range(_RESAMPLES)]
    return np.quantile(means, [0.025, 0.975]).tolist()


def calibration_bins(confidence: np.ndarray, outcomes: np.ndarray) -> list[tuple[float, float, int]]:
    """Mean confidence, share that came true, and size, in ten bins of equal count."""
    bins = np.array_split(np.argsort(confidence, kind="stable"), min(_BINS, len(confidence)))
    return [(float(confidence[rows].mean()), float(outcomes[rows].mean()), len(rows)) for rows in bins]


def calibration_error(confidence: np.ndarray, outcomes: np.ndarray) -> float:
    return sum(abs(said - seen) * size for said, seen, size in calibration_bins(confidence, outcomes)) / len(confidence)


def calibration_report(confidence: np.ndarray, outcomes: np.ndarray, places: np.ndarray) -> dict[str, object]:
    """The constant per rank is fitted on these very questions, so no constant could do better."""
    constant = (np.bincount(places, outcomes) / np.bincount(places).clip(1))[places]
    random = np.random.default_rng(0)
    by_chance = [calibration_error(confidence, random.random(len(confidence)) < confidence) for _ in range(100)]
    return {
        "error": calibration_error(confidence, outcomes),
        "error_if_perfect": float(np.mean(by_chance)),
        "brier": float(np.mean((confidence - outcomes) ** 2)),
        "brier_of_constant": float(np.mean((constant - outcomes) ** 2)),
        "bins": calibration_bins(confidence, outcomes),
    }


def average_precision(relevant: Sequence[bool]) -> float:
    """Of a ranked list. Zero if nothing in it is relevant."""
    places = np.flatnonzero(relevant) + 1
    return float(np.mean(np.arange(1, len(places) + 1) / places)) if len(places) else 0.0


def compare(ranks: dict[str, list[float]], baselines: Sequence[str], by: str) -> tuple[str, dict[str, dict]]:
    """The best baseline, and each method's measures with their intervals and their differences from its."""
    values = {name: per_question(method_ranks) for name, method_ranks in ranks.items()}
    best = max(baselines, key=lambda name: values[name][by].mean())
    table: dict[str, dict] = {}
    for name, measures in values.items():
        gaps = {measure: column - values[best][measure] for measure, column in measures.items()}
        table[name] = {measure: float(column.mean()) for measure, column in measures.items()} | {
            "intervals": {measure: interval(column) for measure, column in measures.items()},
            "difference": {
                measure: {"mean": float(gap.mean()), "interval": interval(gap)} for measure, gap in gaps.items()
            },
        }
    return best, table
