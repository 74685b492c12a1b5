"""A back-test's report as one self-contained page."""

import base64
import io
from collections.abc import Callable
from typing import Any

import jinja2
from matplotlib import dates, rc_context, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cqa_runtime.support.console import counted
from cqa_train.evaluation import tables
from cqa_train.evaluation.report import Report, RouterReport, lead_measure
from cqa_train.evaluation.verdict import FEWEST_QUESTIONS
from cqa_train.methods import ANSWER_RANKERS, ROUTERS

_OURS, _OTHERS, _THIRD = "#1f6feb", "#7d8894", "#bf8700"
_INCHES = (4.4, 2.9)  # Small, so that the lettering can still be read on a phone.
_FEWEST_PER_BIN = 10
_STYLE: Any = {
    "svg.fonttype": "none",
    "font.family": "sans-serif",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def render_page(report: Report) -> str:
    """The report as HTML that loads nothing from anywhere else."""
    charts = {}
    if report["task"] == "experts":
        if report["over_time"]:
            charts["over_time"] = _image(_over_time, report)
        if report["calibration"] and report["calibration"]["rank1"]["bins"][-1].size >= _FEWEST_PER_BIN:
            charts["calibration"] = _image(_calibration, report)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined
    )
    return templates.get_template("report.html").render(
        report=report,
        counted=counted,
        fewest=FEWEST_QUESTIONS,
        tables=tables,
        charts=charts,
        measure=lead_measure(report),
        trained=ROUTERS + ANSWER_RANKERS,
    )


def _image(draw: Callable[[Axes, RouterReport], None], report: RouterReport) -> str:
    with rc_context(_STYLE):
        figure, stream = Figure(_INCHES, layout="constrained"), io.BytesIO()
        draw(figure.subplots(), report)
        figure.legend(loc="outside upper center", ncols=3)
        figure.savefig(stream, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(stream.getvalue()).decode()


def _over_time(axes: Axes, report: RouterReport) -> None:
    """Each step covers the days that it stands for."""
    spans = report["over_time"]
    edges = [*(dates.date2num(span["first_day"]) for span in spans), dates.date2num(spans[-1]["last_day"]) + 1]
    colours = {report["verdict"]["method"]: _OURS, report["best_baseline"]: _OTHERS}
    for name in spans[0]["mrr"]:
        values = [span["mrr"][name] for span in spans]
        axes.stairs(values, edges, baseline=None, label=name, color=colours.get(name, _THIRD), linewidth=2)
    axes.set(ylabel="MRR", ylim=(0, 1.1 * max(max(span["mrr"].values()) for span in spans)))
    first_day, last_day = edges[0], edges[-1] - 1
    axes.set_xticks([first_day, (first_day + last_day) // 2, last_day])
    axes.xaxis.set_major_formatter(dates.DateFormatter("%d %b\n%Y"))


def _calibration(axes: Axes, report: RouterReport) -> None:
    for places, label, colour in (("rank1", "first choice", _OURS), ("top10", "top ten", _THIRD)):
        confidence, answered, _ = zip(*report["calibration"][places]["bins"], strict=True)
        axes.plot(confidence, answered, "o-", label=label, color=colour, markersize=4, clip_on=False)
    axes.axline((0, 0), slope=1, color=_OTHERS, linestyle="--", label="perfect")
    limits = 0, min(1.05 * max(axes.dataLim.xmax, axes.dataLim.ymax, 0.05), 1)
    axes.set(xlabel="Confidence given", ylabel="Share who answered", xlim=limits, ylim=limits)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(ticker.PercentFormatter(1, decimals=0))
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
