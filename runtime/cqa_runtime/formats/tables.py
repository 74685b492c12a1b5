"""The rows of a table: CSV and its relatives as spreadsheets save them, or Parquet."""

import csv
import json
import re
from collections.abc import Iterator
from datetime import date

from cqa_runtime.formats import parquet
from cqa_runtime.formats.fields import column_name, column_names
from cqa_runtime.formats.headers import HEADER_SEARCH_LINES, QUESTION_MARKS, Header, Recognised, find_header
from cqa_runtime.formats.limits import LINE_CHARACTERS, MISSING_CELLS_PER_ROW
from cqa_runtime.formats.text import Lines, ReadOptions, is_parquet_file, numbered_lines, open_bytes, peek
from cqa_runtime.formats.values import plain, to_text
from cqa_runtime.support.errors import InputError
from cqa_runtime.support.files import PathLike

Cells = Iterator[tuple[int, list[str]]]

_ROWS_OF_GRACE = 1000
_TOTALS = {"total", "totals", "grand total"}
_FIGURE = re.compile(r"-?[\d.,\s]*")
_RULE = re.compile(r":?-{3,}:?")
_NO_VALUE = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaT", "NULL", "null", "NaN", "nan", "None", "\\N", "-"}


def open_cells(path: PathLike, recognised: Recognised, reading: ReadOptions) -> tuple[Header | None, Cells]:
    """The header, if its names are `recognised`, and the rows below it."""
    if is_parquet_file(path):
        return _parquet_cells(path, recognised)
    head, lines = peek(numbered_lines(path, reading), HEADER_SEARCH_LINES)
    header = find_header(head, recognised)
    return header, without_totals(table_cells(header, lines, str(path))) if header else iter(())


def table_cells(header: Header, lines: Lines, source: str) -> Cells:
    """Each row's first line, and a cell for every column of the header."""
    top = _skip_titles(header, lines, source)
    names = header.names
    width = len(names)
    csv.field_size_limit(LINE_CHARACTERS)
    # A lone column needs no quotes around its commas.
    delimiter = header.delimiter if width > 1 else "\0"
    reader = csv.reader((line for _, line in lines), delimiter=delimiter, strict=True, skipinitialspace=True)
    number, cells_missing = top + 1, 0
    try:
        for row in reader:
            if row and any(cells := list(map(str.strip, row))):
                if any(cells[width:]):
                    cause = f"{len(cells)} cells under {width} column names; quote text that holds {delimiter!r}"
                    raise InputError(source, number, cause)
                cells_missing += max(width - len(cells), 0)
                if cells_missing > MISSING_CELLS_PER_ROW * (number + _ROWS_OF_GRACE):
                    raise InputError(
                        source, number, f"the rows have far fewer cells than the header's {width:,} columns"
                    )
                if not _is_furniture(cells, names):
                    yield number, cells[:width] + [""] * (width - len(cells))
            number = top + reader.line_num + 1
    except csv.Error as error:
        raise InputError(source, number, f"bad CSV ({error}); check the quotes in this row") from None


def without_totals(rows: Cells) -> Cells:
    """Leaves out a last row that has "Total" and nothing else but figures."""
    held = None
    for row in rows:
        if held:
            yield held
        _, (label, *others) = row
        held = row if label.casefold() in _TOTALS and others and all(map(_FIGURE.fullmatch, others)) else None
        if not held:
            yield row


def cell_value(cell: str | None) -> str | None:
    """An id, date or number. Spreadsheets and R write absence as NA, and pandas writes 17 as 17.0."""
    if cell is None or cell in _NO_VALUE:
        return None
    return cell[:-2] if cell.endswith(".0") and cell[:-2].lstrip("-").isdigit() else cell


def as_text_cell(text: str) -> str:
    """Keep a spreadsheet from running the cell as a formula."""
    return f"'{text}" if text.lstrip()[:1] in ("=", "+", "-", "@") or text[:1] in ("\t", "\r") else text


def _skip_titles(header: Header, lines: Lines, source: str) -> int:
    """Reads up to the header, and returns its line. Sorting a sheet can leave rows above it, which are no titles."""
    suspect = None
    for number, line in lines:
        if line == header.line:
            break
        filled = [cell for cells in header.split([line]) for cell in cells if cell]
        if any(cell.endswith(QUESTION_MARKS) for cell in filled) or len(filled) >= max(header.width, 3):
            suspect = suspect or number
    if suspect:
        cause = f"this could be a title or a row, as the column names are on line {number}; delete it or move it down"
        raise InputError(source, suspect, cause)
    return number


def _is_furniture(cells: list[str], names: list[str]) -> bool:
    """A repeated header, or the fence and the rule of a table pasted from Markdown."""
    if cells == ["```"]:
        return True
    if len(cells) != len(names) or len(names) == 1:
        return False
    if cells[1].startswith(("---", ":---")):
        return all(_RULE.fullmatch(cell) for cell in cells if cell)
    starts_alike = column_name(cells[0][: 2 * len(names[0]) + 8]).startswith(names[0])  # Rules out most rows cheaply.
    return starts_alike and column_names(cells) == names


def _parquet_cells(path: PathLike, recognised: Recognised) -> tuple[Header | None, Cells]:
    def rows() -> Cells:
        with open_bytes(path) as stream:
            _, values = parquet.read_rows(stream, str(path))
            for number, row in enumerate(values, 1):
                if any(cells := list(map(_as_cell, row))):
                    yield number, cells

    with open_bytes(path) as stream:
        spellings, _ = parquet.read_rows(stream, str(path))
    header = Header("", ",", spellings, column_names(spellings))
    return (header, rows()) if recognised(header) else (None, iter(()))


def _as_cell(value: object) -> str:
    """What a CSV would hold."""
    value = plain(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str) if value else ""
    return "" if value is None else str(to_text(value)).strip()
