"""A report's tables and their explanations, which the terminal and the page both show."""

from collections.abc import Mapping
from typing import NamedTuple

from cqa_train.evaluation.report import (
    FROZEN,
    PREFERRING_EXPERTS,
    Comparison,
    Difference,
    Measure,
    MethodResult,
    PartName,
    Report,
    RouterReport,
    lead_measure,
)

MEASURE_NAMES: dict[Measure, str] = {"mrr": "MRR", "top1": "Top-1", "hit10": "Hit@10"}
METHODS = {
    "router": "cqa's router, updated every day",
    "router" + FROZEN: "the same router, never updated",
    "router" + PREFERRING_EXPERTS: "the same router, asked who knows the topic best, busy or not",
    "q-user-cnn": "a neural network from a research paper",
    "most-answers": "whoever has answered most",
    "most-answers-lately": "whoever has answered most in recent weeks",
    "bm25": "whoever answered questions with the same words",
    "bm25-recent": "whoever recently answered questions with the same words",
    "sentences-recent": "whoever recently answered questions with a similar meaning",
    "answers": "cqa's answer ranker",
    "q-a-cnn": "a neural network from a research paper",
    "crmnl": "a neural network from a research paper",
    "random": "an answer at random",
    "earliest-first": "the first answer to be posted",
    "bow": "the answer that shares most words with the question",
    "doc2vec": "the answer whose text is most like the question's",
    "deepwalk": "the answer whose author is closest to the asker, by who answers whom",
}
PARTS: dict[PartName, tuple[str, str]] = {
    "waited": (
        "Unanswered after six hours",
        "These questions were routed at that moment, as a bot would, with everything posted by then.",
    ),
    "not_busiest": (
        "Best answerer not among the three busiest",
        "These questions were best answered by someone other than the three people with the most answers lately.",
    ),
    "second_round": (
        "A second round after six hours",
        "For these waiting questions the router's first three choices were wrong, so every method chose from the rest.",
    ),
}
_POOLS = {
    "own_answerers": "a thread's own answerers",
    "pool_of_2": "2 people",
    "pool_of_10": "10 people",
    "pool_of_20": "20 people",
}
_PLACES = {"rank1": "first choice", "top10": "top ten"}


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def all_methods(report: Report) -> dict[str, MethodResult]:
    frozen = report["frozen"] if report["task"] == "experts" else {}
    return report["methods"] | {name + FROZEN: result for name, result in frozen.items()}


def accuracy_table(report: Report) -> Table:
    measure, baseline = lead_measure(report), report["best_baseline"]
    label = MEASURE_NAMES[measure]
    header = ["Method", "MRR", "Top-1", "Hit@10", f"{label}, 95% range", f"Lead over {baseline} (95% range)"]
    rows = [
        [
            name,
            *_measures(result),
            "{:.3f} to {:.3f}".format(*result["intervals"][measure]),
            "" if name == baseline else lead_text(result["difference"][measure]),
        ]
        for name, result in all_methods(report).items()
    ]
    return Table(header, rows)


def part_table(part: Comparison) -> Table:
    """The routers, and the best of the simple methods on this part."""
    baseline = part["best_baseline"]
    rows = [
        [name, *_measures(result), "" if name == baseline else lead_text(result["difference"]["mrr"])]
        for name, result in part["methods"].items()
        if name == baseline or "settings" not in result
    ]
    return Table(["Method", "MRR", "Top-1", "Hit@10", f"Lead over {baseline} (95% range)"], rows)


def load_table(report: RouterReport) -> Table:
    rows = [
        [
            str(load["daily_cap"] or "none"),
            f"{load['top1']:.1%}",
            f"{load['people_asked']:,}",
            f"{load['busiest_three_share']:.0%}",
            f"{load['most_in_a_day']:,}",
        ]
        for load in report["load"]
    ]
    return Table(["Daily cap", "Top-1", "People asked", "Sent to the busiest three", "Most for one in a day"], rows)


def confidence_table(report: RouterReport) -> Table:
    rows = [
        [
            _PLACES[places],
            f"{result['brier']:.4f}",
            f"{result['brier_of_constant']:.4f}",
            f"{result['error']:.1%}",
            f"{result['error_if_perfect']:.1%}",
        ]
        for places, result in report["calibration"].items()
    ]
    return Table(["People", "Brier score", "With a constant", "Average gap", "Gap from chance alone"], rows)


def pools_table(report: RouterReport) -> Table:
    pools: Mapping[str, Mapping[str, float]] = report["pools"]
    methods = [report["verdict"]["method"], report["best_baseline"], "chance"]
    rows = [
        [label, *(f"{pools[method][pool]:.1%}" for method in methods)]
        for pool, label in _POOLS.items()
        if pool in pools.get("chance", {})
    ]
    return Table(["Choosing among", *methods], rows)


def lead_text(lead: Difference) -> str:
    return "{:+.3f} ({:+.3f} to {:+.3f})".format(lead["mean"], *lead["interval"])


def _measures(result: MethodResult) -> list[str]:
    return [f"{result['mrr']:.3f}", f"{result['top1']:.1%}", f"{result['hit10']:.1%}"]
