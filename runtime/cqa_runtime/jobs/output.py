"""Writes results as JSON Lines, CSV, or a table for people to read."""

import csv
import io
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import msgspec

from cqa_runtime.formats.tables import as_text_cell
from cqa_runtime.posts.threads import Thread
from cqa_runtime.routing.results import Expert, RankedAnswers, Routing
from cqa_runtime.support.console import printable

OutputFormat = Literal["jsonl", "csv", "tsv", "table"]
Result = Routing | RankedAnswers

_EXPERT_COLUMNS = ("id", "rank", "user", "score", "confidence", "name", "no_record", "listed_for")
_REASON_COLUMNS = ("topic", "activity", "last_answered", "similar")
_ANSWER_COLUMNS = ("id", "rank", "answer", "user", "score")
_encode_lines = msgspec.json.Encoder().encode_lines


class Formatter:
    def __init__(self, format: OutputFormat, ranks_answers: bool, explained: bool) -> None:
        self._format = format
        self._columns = _ANSWER_COLUMNS if ranks_answers else _EXPERT_COLUMNS + (_REASON_COLUMNS if explained else ())

    def header(self) -> bytes:
        return self._delimited([self._columns]) if self._format in ("csv", "tsv") else b""

    def batch(self, questions: Sequence[tuple[int, Thread]], results: Sequence[Result]) -> bytes:
        if self._format == "jsonl":
            return _encode_lines(results)
        if self._format == "table":
            lines = (line for (_, q), result in zip(questions, results, strict=True) for line in _readable(q, result))
            return "".join(printable(line) + "\n" for line in lines).encode()
        return self._delimited([row[: len(self._columns)] for result in results for row in _rows(result)])

    def _delimited(self, rows: Sequence[Sequence[Any]]) -> bytes:
        text = io.StringIO()
        writer = csv.writer(text, delimiter="," if self._format == "csv" else "\t", lineterminator="\n")
        for row in rows:
            cells = [printable(as_text_cell(cell)) if isinstance(cell, str) else cell for cell in row]
            writer.writerow(cells + [None] * (len(self._columns) - len(cells)))
        return text.getvalue().encode()


def _rows(result: Result) -> list[tuple[Any, ...]]:
    """A question with nobody to show still has a row."""
    if isinstance(result, RankedAnswers):
        return [(result.id, rank, a.id, a.user, a.score) for rank, a in enumerate(result.answers, 1)] or [(result.id,)]
    flag = "yes" if result.no_record else None
    return [
        (result.id, rank, e.user, e.score, e.confidence, e.name, flag, e.listed_for, *_reason_cells(e))
        for rank, e in enumerate(result.experts, 1)
    ] or [(result.id, None, None, None, None, None, flag)]


def _reason_cells(expert: Expert) -> tuple[Any, ...]:
    if (reasons := expert.reasons) is None:
        return ()
    last = reasons.last_answered and reasons.last_answered.isoformat()
    return (reasons.topic, reasons.activity, last, " | ".join(past.title or past.id for past in reasons.similar))


def _readable(question: Thread, result: Result) -> Iterator[str]:
    yield f"{result.id}  {' '.join((question.title or question.body or '').split())[:100]}"
    if isinstance(result, RankedAnswers):
        for rank, answer in enumerate(result.answers, 1):
            yield f"  {rank:>3}  {answer.score:>8.3f}  answer {answer.id} by {answer.user or 'a deleted account'}"
    else:
        if result.no_record:
            yield "       (nobody has a record on this)"
        for rank, expert in enumerate(result.experts, 1):
            chance = "" if expert.confidence is None else f"{expert.confidence:>5.0%}  "
            name = f" ({expert.name})" if expert.name else ""
            listed = f", listed for {expert.listed_for}" if expert.listed_for else ""
            yield f"  {rank:>3}  {expert.score:>8.3f}  {chance}{expert.user}{name}{listed}"
            if reasons := expert.reasons:
                last = f", last answered {reasons.last_answered:%Y-%m-%d}" if reasons.last_answered else ""
                yield f"{'':17}topic {reasons.topic:+.2f}, activity {reasons.activity:+.2f}{last}"
                yield from (f"{'':17}- {past.title or past.id}" for past in reasons.similar)
    yield ""
