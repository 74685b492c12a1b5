"""A back-test's report as text, with its verdict first."""

import textwrap
from collections.abc import Iterator

from cqa_runtime.support.console import counted
from cqa_train.evaluation import tables
from cqa_train.evaluation.report import Report, RouterReport, lead_measure

_WIDTH = 100


def report_text(report: Report) -> str:
    blocks = (_aligned(block) if isinstance(block, tables.Table) else _wrapped(block) for block in _blocks(report))
    return "\n\n".join(blocks)


def _blocks(report: Report) -> Iterator[str | tables.Table]:
    if verdict := report["verdict"]:
        measure, baseline = lead_measure(report), report["best_baseline"]
        ours, theirs = (report["methods"][name][measure] for name in (verdict["method"], baseline))
        figures = f"Its {tables.MEASURE_NAMES[measure]} is {ours:.3f}, against {theirs:.3f} for {baseline}."
        yield f"{verdict['finding']} {figures} {verdict['advice']}"
    if report["task"] == "experts":
        best, reason = "best answerer", "their best answerer had never answered before"
    else:
        best, reason = "best answer", "no answer is clearly best"
    left_out = f" It leaves out {report['left_out']:,} more, as {reason}." if report["left_out"] else ""
    yield (
        f"The test has {counted(report['questions'], 'question')}, from {report['test_from']:%Y-%m-%d} on.{left_out} "
        f"Top-1 is how often the {best} came first, and Hit@10 how often in the top ten. "
        "MRR is the mean of 1 / rank, so 0.5 is like always coming second."
    )
    yield tables.accuracy_table(report)
    if report["task"] == "experts":
        yield from _router_blocks(report)


def _router_blocks(report: RouterReport) -> Iterator[str | tables.Table]:
    for name, (title, _) in tables.PARTS.items():
        if part := report["parts"].get(name):
            yield f"{title}: tested on {counted(part['questions'], 'question')}."
            yield tables.part_table(part)
    yield "Load, if each question went to one person. A daily cap spreads it, at some cost in accuracy."
    yield tables.load_table(report)
    if report["calibration"]:
        yield (
            "Confidence, against who really answered. A lower Brier score is better, and should be below that of a "
            "constant for each rank."
        )
        yield tables.confidence_table(report)
    if (pools := tables.pools_table(report)).rows:
        yield "Top-1 when there are only a few people to choose from, which is the easier test that papers use."
        yield pools
    yield from report["notes"]


def _wrapped(paragraph: str) -> str:
    return textwrap.fill(paragraph, _WIDTH, break_on_hyphens=False)


def _aligned(table: tables.Table) -> str:
    """Labels to the left, and figures to the right."""
    lines = [table.header, *table.rows]
    label_width, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([label.ljust(label_width), *map(str.rjust, figures, widths)]).rstrip() for label, *figures in lines
    )
