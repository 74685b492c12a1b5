"""Ranks, the measures made from them, and their uncertainty."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from cqa_train.evaluation.report import Bin, Calibration, Comparison, Difference, Interval, Measure, MethodResult

_RESAMPLES = 2000
_BINS = 10
_SIMULATIONS = 100


def mean_ranks(scores: np.ndarray, right: np.ndarray, eligible: np.ndarray) -> np.ndarray:
    """Each row's rank of its right column among its eligible ones. Those tied share the mean of their ranks."""
    ranks = np.empty(len(scores))
    # Row by row, since NumPy counts a whole array several times faster than along an axis.
    for row, (line, column, allowed) in enumerate(zip(scores, right, eligible, strict=True)):
        above = np.count_nonzero((line > line[column]) & allowed)
        level = np.count_nonzero((line == line[column]) & allowed)
        ranks[row] = above + (level + 1) / 2
    return ranks


def per_question(ranks: Sequence[float] | np.ndarray) -> dict[Measure, np.ndarray]:
    """A tie for first has a rank above 1, so it is no Top-1."""
    values = np.asarray(ranks, float)
    return {"mrr": 1 / values, "top1": 1.0 * (values <= 1), "hit10": 1.0 * (values <= 10)}


def interval(values: np.ndarray) -> Interval:
    """The 95% bootstrap interval of a mean. For a paired one, pass each question's difference."""
    return _middle(_resampled_means(values))


def compare(ranks: Mapping[str, Sequence[float] | np.ndarray], baselines: Iterable[str], by: Measure) -> Comparison:
    """Each method's measures, with their intervals and their differences from those of the best baseline."""
    values = {
        (name, measure): column for name, found in ranks.items() for measure, column in per_question(found).items()
    }
    means = {key: float(column.mean()) for key, column in values.items()}
    # All methods meet the same resamples, which pairs their differences.
    resampled = dict(zip(values, _resampled_means(np.stack(list(values.values()), axis=1)).T, strict=True))
    best = max(baselines, key=lambda name: means[name, by])
    methods = {
        name: MethodResult(
            mrr=means[name, "mrr"], top1=means[name, "top1"], hit10=means[name, "hit10"], intervals={}, difference={}
        )
        for name in ranks
    }
    for name, measure in values:
        methods[name]["intervals"][measure] = _middle(resampled[name, measure])
        methods[name]["difference"][measure] = Difference(
            mean=means[name, measure] - means[best, measure],
            interval=_middle(resampled[name, measure] - resampled[best, measure]),
        )
    return Comparison(questions=len(ranks[best]), best_baseline=best, methods=methods)


def calibration_bins(confidence: np.ndarray, outcomes: np.ndarray) -> list[Bin]:
    """Ten bins of equal count, by rising confidence."""
    bins = np.array_split(np.argsort(confidence, kind="stable"), min(_BINS, len(confidence)))
    return [Bin(float(confidence[rows].mean()), float(outcomes[rows].mean()), len(rows)) for rows in bins]


def calibration_error(confidence: np.ndarray, outcomes: np.ndarray) -> float:
    bins = calibration_bins(confidence, outcomes)
    return sum(abs(said - seen) * size for said, seen, size in bins) / len(confidence)


def calibration_report(confidence: np.ndarray, outcomes: np.ndarray, places: np.ndarray) -> Calibration:
    """The constant per rank is fitted on these very questions, so no constant could do better."""
    rate_by_place = np.bincount(places, outcomes) / np.bincount(places).clip(1)
    random, rising = np.random.default_rng(0), np.sort(confidence)
    if_perfect = [calibration_error(rising, random.random(len(rising)) < rising) for _ in range(_SIMULATIONS)]
    return Calibration(
        error=calibration_error(confidence, outcomes),
        error_if_perfect=float(np.mean(if_perfect)),
        brier=float(np.mean((confidence - outcomes) ** 2)),
        brier_of_constant=float(np.mean((rate_by_place[places] - outcomes) ** 2)),
        bins=calibration_bins(confidence, outcomes),
    )


def average_precision(relevant: Sequence[bool]) -> float:
    """Of a ranked list. Zero if nothing in it is relevant."""
    places = np.flatnonzero(relevant) + 1
    return float(np.mean(np.arange(1, len(places) + 1) / places)) if len(places) else 0.0


def _resampled_means(values: np.ndarray) -> np.ndarray:
    random, size = np.random.default_rng(0), len(values)
    times_drawn = (np.bincount(random.integers(size, size=size), minlength=size) for _ in range(_RESAMPLES))
    return np.array([counts @ values for counts in times_drawn]) / size


def _middle(means: np.ndarray) -> Interval:
    return Interval(*np.quantile(means, [0.025, 0.975]).tolist())
