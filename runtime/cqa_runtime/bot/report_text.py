"""Puts a report into words and tables, for a terminal or a page."""

from collections.abc import Callable

from cqa_runtime.bot.comparison import FEWEST_PER_GROUP, HORIZON, Estimate, Measures
from cqa_runtime.bot.report import Report
from cqa_runtime.support.console import counted, printable
from cqa_runtime.support.errors import require

Table = list[list[str]]  # The first row is the header.

_METHOD = (
    "Brackets hold 95% intervals. A question counts in its group from the moment it has waited, whether or not anyone "
    "could be asked. The bot's own posts, replies to it such as pass, and the asker's posts are never answers. The "
    f"mean wait runs to the first answer or to now, and is cut off at {HORIZON.days} days."
)


def as_text(report: Report) -> str:
    parts = [verdict(report), _aligned(_groups(report)), _METHOD, _load(report)]
    return "\n\n".join([*parts, _aligned(_people(report))] if report.people else parts)


def as_html(report: Report) -> str:
    require("bot", "jinja2")
    from jinja2 import Environment, PackageLoader

    page = Environment(loader=PackageLoader("cqa_runtime.bot"), autoescape=True).get_template("report.html")
    tables = {"groups": _groups(report), "people": _people(report)}
    return page.render(report=report, verdict=verdict(report), method=_METHOD, load=_load(report), **tables)


def verdict(report: Report) -> str:
    comparison = report.comparison
    helped, held = comparison.helped.questions, comparison.held_out.questions
    if not helped + held:
        return "There is too little data to tell whether the bot helps: no question has waited during a live run yet."
    if not report.has_holdout:
        return (
            "There is too little data to tell whether the bot helps, as there is no holdout to compare with. "
            "Set `holdout` under [ask] to leave a share of the questions alone."
        )
    if not comparison.has_enough_data:
        return (
            f"There is too little data to tell whether the bot helps. It has worked on {counted(helped, 'question')} "
            f"and left {held:,} alone, and a comparison needs at least {FEWEST_PER_GROUP} of each."
        )
    share = _finding(
        comparison.difference.share_answered, "a smaller share was answered", "a larger share was answered"
    )
    wait = _finding(comparison.difference.mean_wait_hours, "the wait was shorter", "the wait was longer")
    if findings := " and ".join(filter(None, [share, wait])):
        return f"With the bot, {findings}, by more than chance would explain."
    return "The two groups differ by no more than chance would explain. More questions would narrow the intervals."


def _finding(difference: Estimate | None, if_below: str, if_above: str) -> str | None:
    if difference is None or difference.low is None or difference.high is None:
        return None
    return if_below if difference.high < 0 else if_above if difference.low > 0 else None


def _groups(report: Report) -> Table:
    helped, held, difference = report.comparison.helped, report.comparison.held_out, report.comparison.difference

    def row(name: str, measure: Callable[[Measures], Estimate | None], style: str) -> list[str]:
        cells = [_cell(measure(group.measures), style) for group in (helped, held)]
        return [name, *cells, _cell(measure(difference), f"+{style}")]

    return [
        ["", "With the bot", "Holdout", "Difference"],
        ["Questions", f"{helped.questions:,}", f"{held.questions:,}", ""],
        ["Answered", f"{helped.answered:,}", f"{held.answered:,}", ""],
        row("Share answered", lambda measures: measures.share_answered, ".0%"),
        row("Median hours to a first answer", lambda measures: measures.median_hours, ".1f"),
        row("Mean hours waited", lambda measures: measures.mean_wait_hours, ".1f"),
    ]


def _cell(estimate: Estimate | None, style: str) -> str:
    if estimate is None:
        return "-"
    interval = "" if estimate.low is None else f" [{estimate.low:{style}} to {estimate.high:{style}}]"
    return f"{estimate.value:{style}}{interval}"


def _load(report: Report) -> str:
    asked = sum(person.asked > 0 for person in report.people)
    answered = sum(person.answered for person in report.people)
    uncompared = counted(report.not_compared, "question")
    sentences = {
        f"The bot made {counted(report.asks, 'ask')} of {counted(asked, 'person', 'people')}, and the person asked "
        f"replied to {answered:,} of them.": True,
        f"The site never confirmed {report.unconfirmed_asks:,} of the asks.": report.unconfirmed_asks,
        f"The group was told {counted(report.times_group_told, 'time')}.": report.times_group_told,
        f"The comparison leaves out {uncompared} from times with no holdout.": report.not_compared,
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies)


def _people(report: Report) -> Table:
    rows = [["Person", "Asked", "Replied", "Passed", "Most in a week", "Now"]]
    for person in report.people:
        counts = person.asked, person.answered, person.passed, person.most_in_a_week
        rows.append([person.name, *map(str, counts), "" if person.is_willing else "stopped or paused"])
    return rows


def _aligned(table: Table) -> str:
    table = [list(map(printable, row)) for row in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
