"""Finds the line that names a table's columns. Taking a question for it would lose every line above."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from cqa_runtime.formats.fields import KNOWN_NAMES, column_names
from cqa_runtime.formats.limits import TABLE_COLUMNS

Recognised = Callable[["Header"], bool]

HEADER_SEARCH_LINES = 20
QUESTION_MARKS = ("?", "？", "؟")

_DELIMITERS = ",;\t|"
_LONGEST_HEADER = 131_072  # The csv module's own limit on a cell, until it is raised.
_SENTENCE_ENDS = (*QUESTION_MARKS, ".", "!", "。", "！")
_CLAUSE = re.compile(r"(and|or|but) |(\S+ ){3}", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    line: str
    delimiter: str
    spellings: list[str]  # As written, for messages.
    names: list[str]
    above: Sequence[str] = ()
    below: Sequence[str] = ()  # Only the first few lines.

    @property
    def width(self) -> int:
        """How many columns have a name."""
        return sum(map(bool, self.names))

    @property
    def known(self) -> int:
        """How many different names some part of cqa knows."""
        return len(KNOWN_NAMES.intersection(self.names))

    @property
    def is_spaced(self) -> bool:
        """Whether a space follows every delimiter, as in a sentence. Programs do not write headers so."""
        return self.line.count(self.delimiter) == self.line.count(self.delimiter + " ")

    @property
    def fits_rows(self) -> bool:
        """Whether at least half of the rows below have about as many cells."""
        widths = [len(cells) for cells in self.split(self.below)]
        fitting = sum(len(self.spellings) // 2 < width <= len(self.spellings) + 1 for width in widths)
        return bool(widths) and 2 * fitting >= len(widths)

    def split(self, lines: Sequence[str]) -> Iterator[list[str]]:
        return _split(lines, self.delimiter)


def find_header(head: list[str], recognised: Recognised) -> Header | None:
    """The first line near the top that, read as a header, is `recognised`. Titles may stand above it."""
    lone = None
    for place in range(len(head)):
        header = _best_reading(head, place, recognised)
        if header and header.width > 1 and not (lone and header.is_spaced):
            # This line may only name groups of columns, whose own names follow.
            second = _best_reading(head, place + 1, recognised)
            groups = len(set(filter(None, header.names)))
            return second if second and second.known > header.known and second.width > groups else header
        # A lone name may yet turn out to be a title, such as "Summary" above the real header.
        if header and header.width == 1:
            lone = lone or header
    return lone


def _best_reading(head: list[str], place: int, recognised: Recognised) -> Header | None:
    if place == len(head) or len(head[place]) > _LONGEST_HEADER:
        return None
    readings = (_as_header(head, place, delimiter) for delimiter in _DELIMITERS)
    plausible = [header for header in readings if _is_plausible(header) and recognised(header)]
    return max(plausible, key=lambda header: (header.width, len(header.spellings)), default=None)


def _as_header(head: list[str], place: int, delimiter: str) -> Header:
    spellings = next(_split([head[place]], delimiter), [])
    return Header(head[place], delimiter, spellings, column_names(spellings), head[:place], head[place + 1 :])


def _split(lines: Sequence[str], delimiter: str) -> Iterator[list[str]]:
    try:
        for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            yield [cell.strip() for cell in cells]
    except csv.Error:
        return  # Reading the table proper names the line at fault.


def _is_plausible(header: Header) -> bool:
    if len(header.spellings) > TABLE_COLUMNS or _is_a_sentence(header):
        return False
    if not header.above:
        return True
    if len(header.spellings) == 1:
        return not any(line.rstrip().endswith(QUESTION_MARKS) for line in header.above)
    starts_with_an_id = header.spellings[0].isdigit()
    return not starts_with_an_id and (header.fits_rows or not header.is_spaced)


def _is_a_sentence(header: Header) -> bool:
    """Unquoted names with spaces between them, of which one is a clause or ends a sentence."""
    if not header.is_spaced or header.line.startswith('"'):
        return False
    if len(header.spellings) == 1:
        return header.spellings[0].endswith(_SENTENCE_ENDS)
    joins_clauses = any(_CLAUSE.match(spelling) for spelling in header.spellings)
    return joins_clauses or (header.line.rstrip().endswith(_SENTENCE_ENDS) and not header.fits_rows)
