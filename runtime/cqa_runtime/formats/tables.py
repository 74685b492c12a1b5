"""CSV and its relatives, as spreadsheets save them."""

import csv
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

from cqa_runtime.formats.fields import column_name
from cqa_runtime.formats.limits import LINE_CHARACTERS
from cqa_runtime.formats.text import Lines, ReadOptions, numbered_lines, peek
from cqa_runtime.support.errors import InputError
from cqa_runtime.support.files import PathLike

Rows = Iterator[tuple[int, dict[str, str]]]
Cells = Iterator[tuple[int, list[str]]]

HEADER_SEARCH_LINES = 20
_FOOTERS = {"total", "totals", "grand total", "```"}
_DELIMITERS = ",;\t|"
_NO_VALUE = {"", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "None", "\\N", "-"}


@dataclass(frozen=True)
class Header:
    line: str
    delimiter: str
    spellings: list[str]  # As written, for messages.
    names: list[str]


def find_header(head: list[str], recognised: Callable[[Collection[str]], object]) -> Header | None:
    """The widest line near the top whose column names are `recognised`. Titles may stand above it."""
    found = []
    for line in head:
        for delimiter in _DELIMITERS:
            if len(line) < csv.field_size_limit():
                spellings = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter))]
                names = list(map(column_name, spellings))
                if recognised(names):
                    found.append(Header(line, delimiter, spellings, names))
        if any(len(list(filter(None, header.names))) > 1 for header in found):
            break
    return max(found, key=lambda header: len(list(filter(None, header.names))), default=None)


def open_table(
    path: PathLike, recognised: Callable[[Collection[str]], object], reading: ReadOptions
) -> tuple[Header | None, Rows]:
    head, lines = peek(numbered_lines(path, reading), HEADER_SEARCH_LINES)
    header = find_header(head, recognised)
    return header, table_rows(header, lines, str(path)) if header else iter(())


def open_cells(
    path: PathLike, recognised: Callable[[Collection[str]], object], reading: ReadOptions
) -> tuple[Header | None, Cells]:
    head, lines = peek(numbered_lines(path, reading), HEADER_SEARCH_LINES)
    header = find_header(head, recognised)
    return header, table_cells(header, lines, str(path)) if header else iter(())


def roles_of(names: Collection[str], aliases: Mapping[str, tuple[str, ...]]) -> dict[str, str]:
    """For each role, the first of its column names that the table has."""
    found = {role: next((name for name in options if name in names), "") for role, options in aliases.items()}
    return {role: name for role, name in found.items() if name}


def table_rows(header: Header, lines: Lines, source: str) -> Rows:
    """The filled cells of each row, with its first line. Of two columns with one name, the first counts."""
    columns = {name: header.names.index(name) for name in header.names if name}
    for number, cells in table_cells(header, lines, source):
        yield number, {name: cells[at] for name, at in columns.items() if cells[at]}


def table_cells(header: Header, lines: Lines, source: str) -> Cells:
    """Each row's first line, and a cell for every column of the header."""
    top = next(number for number, line in lines if line == header.line)
    width = len(header.names)
    csv.field_size_limit(LINE_CHARACTERS)
    # A lone column needs no quotes around its commas.
    delimiter = header.delimiter if width > 1 else "\0"
    reader = csv.reader((line for _, line in lines), delimiter=delimiter, strict=True, skipinitialspace=True)
    while True:
        number = top + reader.line_num + 1
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            raise InputError(source, number, f"bad CSV ({error}); check the quotes in this row") from None
        if any(cells[width:]):
            cause = f"{len(cells)} cells under {width} column names; quote text that holds {header.delimiter!r}"
            raise InputError(source, number, cause)
        if any(cells) and not _is_furniture(cells, header.names):
            yield number, cells[:width] + [""] * (width - len(cells))


def _is_furniture(cells: list[str], names: list[str]) -> bool:
    """A repeated header, a row of totals, or the fence around a table pasted from a chat."""
    if cells[0].casefold() in _FOOTERS:
        return len(names) > 1 and not any(map(str.isalpha, "".join(cells[1:])))
    return len(cells) == len(names) and all(
        name == column_name(cell[:80]) for name, cell in zip(names, cells, strict=True)
    )


def cell_value(cell: str | None) -> str | None:
    """An id, date or number. Spreadsheets and R write absence as NA, and pandas writes 17 as 17.0."""
    if cell is None or cell in _NO_VALUE:
        return None
    return cell[:-2] if cell.endswith(".0") and cell[:-2].lstrip("-").isdigit() else cell


def as_text_cell(text: str) -> str:
    """Keep a spreadsheet from running the cell as a formula."""
    return f"'{text}" if text.lstrip()[:1] in ("=", "+", "-", "@") or text[:1] in ("\t", "\r") else text
