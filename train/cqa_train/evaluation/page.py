"""A back-test's report as one self-contained page."""

import base64
import io
import warnings
from collections.abc import Callable
from datetime import date
from typing import Any

import jinja2
from matplotlib import dates, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cqa_train.evaluation.table import lead_measure, method_rows
from cqa_train.methods import ANSWER_RANKERS, ROUTERS

Report = dict[str, Any]

_OURS, _OTHERS = "#1f6feb", "#9aa5b1"
# Text stays text, so that the browser's fonts show every script, and a name with a dollar sign is no formula.
_STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.family": "sans-serif",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def render_page(report: Report) -> str:
    charts = {"accuracy": _accuracy, "over_time": _over_time, "load": _load, "calibration": _calibration}
    drawn = {name: _image(draw, report) for name, draw in charts.items() if name == "accuracy" or name in report}
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)
    key, label = lead_measure(report)
    return templates.get_template("report.html").render(
        report=report, rows=method_rows(report), charts=drawn, key=key, label=label
    )


def _image(draw: Callable[[Axes, Report], None], report: Report) -> str:
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure, stream = Figure((7.5, 3.2), layout="constrained"), io.BytesIO()
        draw(figure.subplots(), report)
        figure.savefig(stream, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(stream.getvalue()).decode()


def _accuracy(axes: Axes, report: Report) -> None:
    (key, label), rows = lead_measure(report), report["methods"]
    errors = [[abs(row["intervals"][key][side] - row[key]) for row in rows.values()] for side in (0, 1)]
    colours = [_OURS if name in ROUTERS + ANSWER_RANKERS else _OTHERS for name in rows]
    axes.barh(list(rows), [row[key] for row in rows.values()], xerr=errors, color=colours, capsize=3)
    axes.invert_yaxis()
    axes.set_xlabel(f"{label}, with its 95% interval")


def _over_time(axes: Axes, report: Report) -> None:
    days = dates.date2num([date.fromisoformat(span["from"]) for span in report["over_time"]])
    for name in report["over_time"][0]["mrr"]:
        colour = _OTHERS if name == report["best_baseline"] else _OURS if name == "router" else "#bf8700"
        axes.plot(days, [span["mrr"][name] for span in report["over_time"]], "o-", label=name, color=colour)
    axes.set(ylabel="MRR", ylim=(0, None), xlim=(days[0] - 7, days[-1] + 7))
    axes.xaxis_date()
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(dates.AutoDateLocator()))
    axes.legend()


def _load(axes: Axes, report: Report) -> None:
    busiest = report["load"][0]["busiest"]
    labels = ["".join(filter(str.isprintable, name))[:24] for name, _ in busiest]
    axes.barh(range(len(busiest)), [count for _, count in busiest], tick_label=labels, color=_OURS)
    axes.invert_yaxis()
    axes.set_xlabel("Questions for which this person was first choice, with no cap")


def _calibration(axes: Axes, report: Report) -> None:
    axes.axline((0, 0), slope=1, color=_OTHERS, linestyle="--", label="perfect")
    for name, label, colour in (("rank1", "rank 1", _OURS), ("top10", "top 10", "#bf8700")):
        said, seen, _ = zip(*report["calibration"][name]["bins"], strict=True)
        axes.plot(said, seen, "o-", label=label, color=colour)
    axes.set(xlabel="Confidence given", ylabel="Share who answered")
    axes.legend()
