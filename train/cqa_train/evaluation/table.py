"""A back-test's report as text."""

from collections.abc import Iterator
from typing import Any

from cqa_train.evaluation.routers import FROZEN


def method_rows(report: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return report["methods"] | {name + FROZEN: row for name, row in report.get("frozen", {}).items()}


def lead_measure(report: dict[str, Any]) -> tuple[str, str]:
    return ("mrr", "MRR") if report["task"] == "experts" else ("top1", "Top-1")


def report_lines(report: dict[str, Any]) -> Iterator[str]:
    key, label = lead_measure(report)
    reason = "their best answerer was no candidate" if report["task"] == "experts" else "no answer is clearly best"
    yield "{questions} test questions from {test_from:%Y-%m-%d}; {left_out} left out, as {}.".format(reason, **report)
    yield ""
    measures = f"{'method':<21}{'MRR':>6}{'Top-1':>7}{'Hit@10':>8}"
    yield f"{measures}  {label + ', 95%':<16}{label} less {report['best_baseline']}'s, 95%"
    for name, row in method_rows(report).items():
        gap = row["difference"][key]
        difference = (
            ""
            if name == report["best_baseline"]
            else "{:+.3f} ({:+.3f} to {:+.3f})".format(gap["mean"], *gap["interval"])
        )
        span = "{:.3f} to {:.3f}".format(*row["intervals"][key])
        yield f"{name:<21}{row['mrr']:>6.3f}{row['top1']:>7.3f}{row['hit10']:>8.3f}  {span:<16}{difference}".rstrip()
    if report["task"] == "answers":
        return
    first, chance = next(iter(report["methods"])), report["pools"].get("chance", {})
    pools = (
        f"{pool.replace('_', ' ')} {report['pools'][first][pool]:.3f} ({value:.3f})"
        for pool, value in sorted(chance.items())
    )
    yield ""
    yield f"Top-1 of {first} among few, as papers report it (chance): {', '.join(pools)}."
    for load in report["load"]:
        cap = "No cap" if load["daily_cap"] is None else f"Cap of {load['daily_cap']} a day"
        yield (
            f"{cap}: Top-1 {load['top1']:.3f}; {load['people_asked']} people asked, the busiest three get "
            f"{load['busiest_three_share']:.0%}, and one gets up to {load['most_in_a_day']} in a day."
        )
    for name, row in report.get("calibration", {}).items():
        yield (
            "Confidence, {}: calibration error {error:.3f} (chance alone gives {error_if_perfect:.3f}); "
            "Brier {brier:.4f}, against {brier_of_constant:.4f} for a constant per rank."
        ).format("rank 1" if name == "rank1" else "top 10", **row)
