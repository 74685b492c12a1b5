"""Results as flat rows, for CSV, Parquet and data frames. A question with nobody to show still has a row."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from cqa_runtime.routing.results import Expert, RankedAnswers, Routing

Result = Routing | RankedAnswers


class _Place(Struct, gc=False):
    id: str
    rank: int | None = None
    user: str | None = None
    score: float | None = None
    confidence: float | None = None
    name: str | None = None
    no_record: bool = False
    listed_for: str | None = None


class ExpertRow(_Place, gc=False):
    handle: str | None = None


class ExplainedRow(_Place, gc=False):
    topic: float | None = None
    activity: float | None = None
    last_answered: datetime | None = None
    similar: str | None = None
    handle: str | None = None
    similar_urls: str | None = None


class AnswerRow(Struct, gc=False):
    id: str
    rank: int | None = None
    answer: str | None = None
    user: str | None = None
    score: float | None = None
    handle: str | None = None


Row = ExpertRow | ExplainedRow | AnswerRow


def row_type(ranks_answers: bool, explained: bool) -> type[Row]:
    return AnswerRow if ranks_answers else ExplainedRow if explained else ExpertRow


def rows_of(result: Result, explained: bool) -> Sequence[Row]:
    if isinstance(result, RankedAnswers):
        ranked = enumerate(result.answers, 1)
        rows = [
            AnswerRow(result.id, rank, answer.id, answer.user, answer.score, answer.handle) for rank, answer in ranked
        ]
        return rows or [AnswerRow(result.id)]
    shape = ExplainedRow if explained else ExpertRow
    if not result.experts:
        return [shape(result.id, no_record=result.no_record)]
    return [_expert_row(shape, result, rank, expert) for rank, expert in enumerate(result.experts, 1)]


def _expert_row(shape: type[ExpertRow | ExplainedRow], routing: Routing, rank: int, expert: Expert) -> Row:
    row = shape(routing.id, rank, expert.user, expert.score, expert.confidence, expert.name, routing.no_record)
    row.listed_for, row.handle = expert.listed_for, expert.handle
    if isinstance(row, ExplainedRow) and (reasons := expert.reasons):
        row.topic, row.activity, row.last_answered = reasons.topic, reasons.activity, reasons.last_answered
        row.similar = " | ".join(past.title or past.id for past in reasons.similar)
        if any(past.url for past in reasons.similar):
            row.similar_urls = " | ".join(past.url or "" for past in reasons.similar)
    return row
