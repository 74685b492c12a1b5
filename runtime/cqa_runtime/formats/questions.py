"""Reads questions from JSON Lines, a JSON array, a table, Parquet or plain text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from cqa_runtime.formats import parquet
from cqa_runtime.formats.dates import DateReader
from cqa_runtime.formats.fields import ROUTING_FIELDS, all_spellings
from cqa_runtime.formats.headers import HEADER_SEARCH_LINES, Header, find_header
from cqa_runtime.formats.records import NO_TEXT, Layout, ready_to_route
from cqa_runtime.formats.tables import cell_value, table_cells, without_totals
from cqa_runtime.formats.text import (
    DEFAULT_READING,
    Lines,
    ReadOptions,
    as_text,
    extension,
    lines_of,
    open_bytes,
    peek,
    source_name,
)
from cqa_runtime.formats.threads import Numbered, json_threads, opens_array
from cqa_runtime.formats.values import shown
from cqa_runtime.posts.threads import Thread
from cqa_runtime.support.console import log
from cqa_runtime.support.errors import CqaError, InputError
from cqa_runtime.support.files import PathLike

_TEXT_COLUMNS = all_spellings(ROUTING_FIELDS["title"] + ROUTING_FIELDS["body"])
_JSON_START = re.compile(r'\s*+(\{\s*+("|\}|$)|\[\s*+([{"\]\[]|$))')
_COLUMN_NAMES = re.compile(r'"?[\w.-]++"?([,;\t|]"?[\w.-]++( [\w.-]++)?"?)++\s*')
_MARKUP_START = ("<?xml", "<!DOCTYPE", "<!doctype")


def numbered_questions(path: PathLike, reading: ReadOptions = DEFAULT_READING) -> Numbered:
    """Each question, with the line number that stands in for a missing id."""
    source, number = source_name(path), 0
    with open_bytes(path) as stream:
        for number, question in _questions(stream, path, reading):
            try:
                ready = ready_to_route(question)
            except ValueError as error:
                raise InputError(source, number, error) from None
            yield number, ready
    if not number:
        raise CqaError(f"{source} holds no questions; {NO_TEXT}")


def _questions(stream: Any, path: PathLike, reading: ReadOptions) -> Numbered:
    source, dates, kind = source_name(path), DateReader(path, reading), extension(path)
    if parquet.is_parquet(stream):
        return _parquet_questions(stream, source, dates)
    head, lines = peek(lines_of(as_text(stream, source, reading), source, opens_array(stream)))
    if kind in (".json", ".jsonl", ".ndjson") or (head and _JSON_START.match(head[0])):
        return json_threads(head, lines, source, dates, "question")
    return _typed_questions(lines, source, kind, dates)


def _parquet_questions(stream: Any, source: str, dates: DateReader) -> Numbered:
    columns, rows = parquet.read_rows(stream, source)
    layout = Layout(columns)
    if layout.fields.isdisjoint(("title", "body")):
        raise _no_text_column(source)
    return _row_questions(layout, enumerate(rows, 1), source, dates)


def _typed_questions(lines: Lines, source: str, kind: str, dates: DateReader) -> Numbered:
    head, lines = peek(lines, HEADER_SEARCH_LINES)
    header = find_header(head, _names_text)
    is_table = kind in (".csv", ".tsv")
    if header and (is_table or _heads_a_table(header, source, kind)):
        return _table_questions(header, lines, source, dates)
    if head and (is_table or _COLUMN_NAMES.fullmatch(head[0]) or head[0].startswith(_MARKUP_START) or "\0" in head[0]):
        raise _no_text_column(source)
    return ((number, Thread(title=line.strip())) for number, line in lines if not line.isspace())


def _names_text(header: Header) -> bool:
    return not _TEXT_COLUMNS.isdisjoint(header.names)


def _heads_a_table(header: Header, source: str, kind: str) -> bool:
    """In a file whose name does not say that it is a table, this line may as well be a question."""
    if len(header.spellings) == 1:
        return not header.above
    if header.above and not header.fits_rows:
        return False
    if header.is_spaced:
        if 2 * header.known > header.width:
            return True
        if kind == ".txt" or not header.fits_rows:
            return False
    elif header.known > 1 or header.fits_rows:
        return True
    raise CqaError(
        f"{source}: the line {shown(header.line.strip())} could be a question or the names of columns. For a table, "
        'give a file whose name ends in .csv; for a question per line, put a line with just "title" at the top'
    )


def _table_questions(header: Header, lines: Lines, source: str, dates: DateReader) -> Numbered:
    layout = Layout(header.spellings)
    if renamed := [f"{layout.spellings[s.places[0]]!r} as {s.field}" for s in layout.sources if s.is_alias]:
        log.info("%s: reading the column %s.", source, ", ".join(renamed))
    texts = [place for s in layout.sources if s.field in ("title", "body") for place in s.places]
    used = [place for s in layout.sources for place in s.places]
    others = set(used).difference(texts)

    def rows() -> Iterator[tuple[int, Sequence[Any]]]:
        has_text = False
        for number, cells in without_totals(table_cells(header, lines, source)):
            has_text = has_text or any(cells[place] for place in texts)
            values: list[Any] = cells
            for place in others:
                values[place] = cell_value(cells[place])
            if any(values[place] for place in used):
                yield number, values
        if not has_text:
            raise CqaError(f"{source} holds no question text; {NO_TEXT}")

    return _row_questions(layout, rows(), source, dates)


def _row_questions(
    layout: Layout, rows: Iterable[tuple[int, Sequence[Any]]], source: str, dates: DateReader
) -> Numbered:
    for number, row in rows:
        try:
            yield number, layout.question(row, dates)
        except ValueError as error:
            raise InputError(source, number, error) from None


def _no_text_column(source: str) -> CqaError:
    optional = ", ".join(name for name in ROUTING_FIELDS if name not in ("title", "body"))
    return CqaError(
        f"{source} has no column of question text. Expected a header with title or body, and optionally {optional}"
    )
