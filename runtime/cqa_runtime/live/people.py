"""The people file: opt-outs, absences, groups, caps, and experts added by hand.

It fails closed. Whatever might be a rule is applied or stops the command, and is never passed over.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from difflib import get_close_matches
from functools import lru_cache
from itertools import zip_longest
from typing import Any, NamedTuple

from cqa_runtime.formats.dates import DateReader
from cqa_runtime.formats.fields import PERSON_FIELDS, all_spellings, column_name
from cqa_runtime.formats.headers import HEADER_SEARCH_LINES, Header, find_header
from cqa_runtime.formats.json_values import json_values
from cqa_runtime.formats.limits import TOO_DEEP
from cqa_runtime.formats.tables import cell_value, open_cells, table_cells
from cqa_runtime.formats.text import DEFAULT_READING, ReadOptions, is_parquet_file, numbered_lines, peek
from cqa_runtime.formats.values import shown, to_flag, to_list, to_number, to_person, to_text
from cqa_runtime.support.console import log
from cqa_runtime.support.errors import CqaError, InputError
from cqa_runtime.support.files import PathLike

_CAPS = ("cap", "daily_cap", "weekly_cap")
_FIELD_OF = {spelling: name for name, spellings in PERSON_FIELDS.items() for spelling in all_spellings(spellings)}
_OWN_NAMES = {column_name(name): name for name in PERSON_FIELDS}
_NEAR_MISS = 0.75
# Copying from a page brings invisible characters along, and our own CSV puts an apostrophe before a formula's sign.
_STRAY = " \t\0\xa0\u200b\u200e\u200f\u202a\u202c\u2060\u2066\u2068\u2069\u3000\ufeff"
_STRAY_AT_THE_START = re.compile(f"^[{_STRAY}]*+('(?=[=+@-]))?")
_SEVERAL_PEOPLE = re.compile(r"[;|\n，、；]| and | & |\S\s@|,[^,]*,|@[^,@]*,[^,@]*@|^[^A-Z,]+,[^A-Z]+$")
_RULE_AFTER_A_NAME = re.compile(r"\t|[ ,](yes|true|\d{4}-\d\d-\d\d)$", re.IGNORECASE)

# Any other column is judged by its name, and then by what it holds.
_ONLY_DESCRIBES = re.compile(
    r"comment|reason|remark|phone|(unnamed0|index|row|timestamp)$"
    r"|(date|last)?(joined|added|created|updated|modified)"
)
_NAME_OF_A_RULE = re.compile(
    r"\b(opt(ed|s)?\b|ask(ed|able)?\b|away|absen|leave|vacation|holiday|sick|ooo\b|pto\b|dnd\b|(un)?availab|(in)?active"
    r"|paus|snooz|mute|skip|ignor|block|bann?(ed)?\b|suspend|disabl|deactivat|enabl|status|retired|left\b|until|return"
    r"|back\b|caps?\b|max|limit|quota|never|not?\b|don ?t\b|out\b|off\b|exclu|consent)"
)
_VALUE_OF_A_RULE = re.compile(
    r"\b(opt(ed|s)? ?out|ask|away|absent|leave|vacation|holiday|sick|ooo|out of|pto|dnd|unavailable|inactive|paused"
    r"|snoozed|muted|skip|blocked|banned|suspended|disabled|deactivated|retired|left|until|never|do not"
    r"|per (day|week))\b"
)
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
_YES_OR_NO = {
    "true",
    "false",
    "yes",
    "no",
    "y",
    "n",
    "x",
    "1",
    "0",
    "✓",
    "✔",
    "是",
    "否",
    "ja",
    "oui",
    "sí",
    "si",
    "да",
}
_LIKE_A_DATE = re.compile(r"\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}|\b20\d\d\b")


@dataclass
class Person:
    """All that the people file says of one person."""

    name: str | None = None
    opt_out: bool = False
    absences: list[tuple[date, date]] = field(default_factory=list)  # Both ends count.
    groups: set[str] = field(default_factory=set)
    topics: list[str] = field(default_factory=list)
    cap: int | None = None
    daily_cap: int | None = None
    weekly_cap: int | None = None
    other_spellings: list[str] = field(default_factory=list, compare=False)  # Such as an address beside a handle.

    def available(self, day: date) -> bool:
        return not self.opt_out and not any(first <= day <= last for first, last in self.absences)


class _Cell(NamedTuple):
    column: str  # As written.
    value: Any  # None if blank.


_Row = dict[str, list[_Cell]]  # By field. A field may have several columns, and a JSON object may repeat a key.


def read_people(path: PathLike, reading: ReadOptions = DEFAULT_READING) -> dict[str, Person]:
    """A table or JSON Lines, by each person's name as written. Of several rules of one kind, the strictest holds."""
    people: dict[str, Person] = defaultdict(Person)
    ignored: set[str] = set()
    dates = DateReader(path, reading)
    for line, cells in _records(path, reading, dates):
        try:
            row = _by_field(cells, ignored)
            user, *other_spellings = _spellings_in(row)
            people[user].other_spellings += other_spellings
            _apply(people[user], row, dates)
        except ValueError as error:
            raise InputError(path, line, error) from None
        except RecursionError:
            raise InputError(path, line, TOO_DEEP) from None
    if ignored:
        log.warning("%s: ignored %s. The fields are %s.", path, ", ".join(sorted(ignored)), ", ".join(PERSON_FIELDS))
    return dict(people)


def _records(path: PathLike, reading: ReadOptions, dates: DateReader) -> Iterator[tuple[int, list[_Cell]]]:
    if is_parquet_file(path):
        header, rows = open_cells(path, _names_a_user, reading)
    else:
        head, lines = peek(numbered_lines(path, reading), HEADER_SEARCH_LINES)
        if not head:
            raise CqaError(f"{path} is empty, as a failed export is; for no rules, keep a header line")
        if head[0].lstrip().startswith(("{", "[")):
            yield from _json_records(lines, path)
            return
        header = find_header(head, _names_a_user)
        rows = table_cells(header, lines, str(path)) if header else iter(())
    if header is None:
        raise CqaError(f"{path} has no user column; its columns may be {', '.join(PERSON_FIELDS)}")
    _refuse_rules_above(header, path, dates)
    has_rules = any(_FIELD_OF.get(name) != "user" for name in header.names if name)
    for line, cells in rows:
        if not has_rules:
            raise InputError(path, line, "the file lists people but no rule; add a column such as opt_out")
        if _is_another_header(cells):
            raise InputError(
                path, line, "this row names other columns than the header does; keep one table in the file"
            )
        yield line, _table_cells(header, cells)


def _json_records(lines: Iterator[tuple[int, str]], path: PathLike) -> Iterator[tuple[int, list[_Cell]]]:
    for line, pairs in json_values(lines, str(path), json.JSONDecoder(object_pairs_hook=tuple)):
        if not isinstance(pairs, tuple):
            raise InputError(path, line, 'expected an object such as {"user": "9", "opt_out": true}')
        yield line, [_Cell(key, None if value in ("", []) else value) for key, value in pairs]


def _table_cells(header: Header, cells: list[str]) -> list[_Cell]:
    return [
        # "None" and "nan" are somebody's handle.
        _Cell(column, cell if cell.isalpha() and _field_of(column) == "user" else cell_value(cell))
        for place, (column, cell) in enumerate(zip(header.spellings, cells, strict=False))
        if column or place > 0 or not cell.isdigit()  # pandas and R number the rows in a first column with no name.
    ]


def _names_a_user(header: Header) -> bool:
    return "user" in map(_FIELD_OF.get, header.names)


def _is_another_header(cells: list[str]) -> bool:
    fields = [_field_of(cell) for cell in cells if cell]
    return "user" in fields and sum(name not in (None, "user") for name in fields) >= max(1, len(fields) // 2)


def _refuse_rules_above(header: Header, path: PathLike, dates: DateReader) -> None:
    """Sorting a sheet can move its header down among the rows."""
    for cells in header.split(header.above):
        person = Person()
        try:
            _apply(person, _by_field(_table_cells(header, cells), set()), dates)
        except ValueError:
            continue
        if person.opt_out or person.absences or any(getattr(person, name) is not None for name in _CAPS):
            raise CqaError(f"{path} has a rule for {shown(cells[0])} above its header; move the header to the top")


@lru_cache(1024)
def _field_of(column: str) -> str | None:
    return _FIELD_OF.get(column_name(column))


def _by_field(cells: list[_Cell], ignored: set[str]) -> _Row:
    row: _Row = defaultdict(list)
    for cell in cells:
        if name := _field_of(cell.column):
            row[name].append(cell)
        elif cell.value is not None and not column_name(cell.column).startswith("note"):
            _refuse_unknown_rule(cell, is_new=cell.column not in ignored)
            ignored.add(cell.column)
    return row


def _refuse_unknown_rule(cell: _Cell, is_new: bool) -> None:
    name = column_name(cell.column)
    if _ONLY_DESCRIBES.match(name):
        return
    if is_new and (close := get_close_matches(name, _OWN_NAMES, 1, _NEAR_MISS)):
        raise ValueError(f"unknown field {shown(cell.column)}; is it {_OWN_NAMES[close[0]]}?")
    value = str(cell.value).strip()
    name_words, value_words = (_WORD_BREAK.sub(" ", text).lower() for text in (cell.column, value))
    holds_a_rule = value.lower() in _YES_OR_NO or _LIKE_A_DATE.search(value) or _VALUE_OF_A_RULE.search(value_words)
    if holds_a_rule or _NAME_OF_A_RULE.search(name_words):
        raise ValueError(
            f"unknown field {shown(cell.column)}, whose value {shown(value)} may be a rule. Use one of "
            f'{", ".join(PERSON_FIELDS)}; or if it is no rule, start its name with "note"'
        )


def _filled(row: _Row, name: str) -> list[Any]:
    return [cell.value for cell in row[name] if cell.value is not None]


def _spellings_in(row: _Row) -> list[str]:
    """The surest column comes first. But "id" may as well be a row's number, so nothing else may disagree with it."""
    named = [_Cell(cell.column, to_person(cell.value)) for cell in row["user"] if cell.value is not None]
    if not named or not all(isinstance(cell.value, str) and cell.value.strip() for cell in named):
        raise ValueError("the row names no user")
    best, *others = sorted(named, key=_rank_of)
    for other in others:
        names = {column_name(best.column), column_name(other.column)}
        are_rivals = _rank_of(other) == _rank_of(best) or "id" in names or names == {"user", "userid"}
        if are_rivals and other.value != best.value:
            raise ValueError(
                f"{best.column!r} ({shown(best.value)}) and {other.column!r} ({shown(other.value)}) could each be the "
                'user; call the right one "user", and remove the other or start its name with "note"'
            )
    if _SEVERAL_PEOPLE.search(best.value):
        raise ValueError(f"{shown(best.value)} seems to be several people; give each a row")
    user = _STRAY_AT_THE_START.sub("", best.value).rstrip(_STRAY)
    if _RULE_AFTER_A_NAME.search(user):
        raise ValueError(
            f"{shown(user)} seems to hold a rule as well as a person; separate its cells as the header does"
        )
    return [user, *(other.value for other in others)]


def _rank_of(cell: _Cell) -> int:
    name = column_name(cell.column)
    return next(rank for rank, spellings in enumerate(PERSON_FIELDS["user"]) if name in spellings)


def _apply(person: Person, row: _Row, dates: DateReader) -> None:
    for name in _filled(row, "name"):
        person.name = str(to_text(name))
    for flag in _filled(row, "opt_out"):
        person.opt_out |= to_flag(flag)
    person.groups |= {group.casefold() for group in _listed(row, "groups")}
    person.topics += _listed(row, "topics")
    person.absences += _absences(row, dates)
    for name in _CAPS:
        for value in _filled(row, name):
            if (cap := to_number(value)) < 0 or not cap.is_integer():
                raise ValueError(f"{name} must be a whole number from 0 up, not {value}")
            if getattr(person, name) is None or cap < getattr(person, name):
                setattr(person, name, int(cap))


def _listed(row: _Row, name: str) -> list[str]:
    lists = list(map(to_list, _filled(row, name)))
    if not all(isinstance(items, list) and all(isinstance(item, str) for item in items) for items in lists):
        raise ValueError(f"{name} must be a list of names")
    return [item for items in lists for item in items]


def _absences(row: _Row, dates: DateReader) -> Iterator[tuple[date, date]]:
    """Repeated columns are taken in pairs. A time with a zone covers its own day as well as the UTC one."""
    starts, ends = ([cell.value for cell in row[name]] for name in ("away_from", "away_until"))
    if starts and ends and len(starts) != len(ends) and _filled(row, "away_from") + _filled(row, "away_until"):
        columns = ", ".join(repr(cell.column) for cell in row["away_from"] + row["away_until"])
        raise ValueError(f"{columns} do not pair up as starts and ends; give each absence a row")

    def days_of(value: Any) -> tuple[date, date]:
        return dates(value).date(), dates.as_written(value).date()

    for start, end in zip_longest(starts, ends):
        if start is not None or end is not None:
            first = date.min if start is None else min(days_of(start))
            last = date.max if end is None else max(days_of(end))
            if last < first:
                raise ValueError(f"away_until, {last}, is before away_from, {first}")
            yield first, last
