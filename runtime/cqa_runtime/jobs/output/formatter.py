"""Turns batches of results into bytes."""

import csv
import io
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, Literal, get_args

import msgspec

from cqa_runtime.formats.outputs import output_format, promised_format
from cqa_runtime.formats.tables import as_text_cell
from cqa_runtime.jobs.output.readable import readable_lines
from cqa_runtime.jobs.output.rows import Result, row_type, rows_of
from cqa_runtime.posts.threads import Thread
from cqa_runtime.support.console import printable
from cqa_runtime.support.errors import CqaError, require
from cqa_runtime.support.files import PathLike

OutputFormat = Literal["jsonl", "json", "csv", "tsv", "parquet", "table"]

_FORMATS: tuple[OutputFormat, ...] = get_args(OutputFormat)
_DELIMITERS = {"csv": ",", "tsv": "\t"}
_encode_lines = msgspec.json.Encoder().encode_lines


def format_for(out: PathLike | None, asked: OutputFormat | None) -> OutputFormat:
    """The format that was asked for, else the one that the output's name promises. The two must agree."""
    named = output_format(out, _FORMATS)
    if asked is None:
        return named
    if asked not in _FORMATS:
        raise CqaError(f"there is no format named {asked!r}; choose from {', '.join(_FORMATS)}")
    # Many tools call a file of JSON Lines .json.
    if promised_format(out) and asked != named and (asked, named) != ("jsonl", "json"):
        raise CqaError(f"{out} is named as {named}, but the format asked for is {asked}; change one of them")
    if asked == "parquet":
        require("parquet", "pyarrow")
    return asked


class Formatter:
    """A JSON array and Parquet come as JSON Lines, which `open_records` converts."""

    def __init__(self, format: OutputFormat, ranks_answers: bool, explained: bool) -> None:
        self._format, self._explained = format, explained
        self.row_type = row_type(ranks_answers, explained)
        self.is_json = format in ("jsonl", "json")

    def header(self) -> bytes:
        return self._delimited([self.row_type.__struct_fields__]) if self._format in _DELIMITERS else b""

    def batch(self, questions: Sequence[tuple[int, Thread]], results: Sequence[Result]) -> bytes:
        if self.is_json:
            return _encode_lines(results)
        if self._format == "table":
            tables = (
                readable_lines(question, result) for (_, question), result in zip(questions, results, strict=True)
            )
            return "".join(printable(line) + "\n" for table in tables for line in table).encode(errors="replace")
        rows = [row for result in results for row in rows_of(result, self._explained)]
        return _encode_lines(rows) if self._format == "parquet" else self._delimited(map(msgspec.structs.astuple, rows))

    def _delimited(self, rows: Iterable[Sequence[Any]]) -> bytes:
        text = io.StringIO()
        writer = csv.writer(text, delimiter=_DELIMITERS[self._format], lineterminator="\n")
        writer.writerows(map(_cell, row) for row in rows)
        return text.getvalue().encode()


def _cell(value: object) -> object:
    if isinstance(value, str):
        return printable(as_text_cell(value))
    if isinstance(value, bool):
        return "yes" if value else None
    return value.isoformat() if isinstance(value, datetime) else value
