"""The people file: opt-outs, absences, groups, caps, and experts added by hand."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from difflib import get_close_matches
from typing import Any

from cqa_runtime.formats.dates import DateReader
from cqa_runtime.formats.json_values import read_json_values
from cqa_runtime.formats.records import to_flag, to_list, to_number, to_text
from cqa_runtime.formats.tables import cell_value, column_name, open_table
from cqa_runtime.formats.text import DEFAULT_READING, ReadOptions, numbered_lines, peek
from cqa_runtime.support.console import log
from cqa_runtime.support.errors import CqaError, InputError
from cqa_runtime.support.files import PathLike

_FIELDS = ("user", "name", "opt_out", "away_from", "away_until", "groups", "topics", "cap", "daily_cap", "weekly_cap")
_SPELLINGS = {column_name(name): name for name in _FIELDS}
_SPELLINGS |= {"id": "user", "userid": "user", "optedout": "opt_out", "group": "groups", "topic": "topics"}
_NEAR_MISS = 0.75


@dataclass
class Person:
    name: str | None = None
    opt_out: bool = False
    absences: list[tuple[date, date]] = field(default_factory=list)  # Both ends count.
    groups: set[str] = field(default_factory=set)
    topics: list[str] = field(default_factory=list)
    cap: int | None = None
    daily_cap: int | None = None
    weekly_cap: int | None = None

    def available(self, day: date) -> bool:
        return not self.opt_out and not any(first <= day <= last for first, last in self.absences)


def read_people(path: PathLike, reading: ReadOptions = DEFAULT_READING) -> dict[str, Person]:
    """CSV or JSON Lines. One person may have several rows, one for each absence."""
    people: dict[str, Person] = {}
    unknown: set[str] = set()
    dates = DateReader(path, reading)
    for line, record in _records(path, reading):
        try:
            row = _named_fields(record, unknown)
            _apply(people.setdefault(to_text(row["user"]), Person()), row, dates)
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(path, line, error) from None
    if unknown:
        log.warning("%s: ignored %s. The fields are %s.", path, ", ".join(sorted(unknown)), ", ".join(_FIELDS))
    return people


def _records(path: PathLike, reading: ReadOptions) -> Iterator[tuple[int, Any]]:
    head, _ = peek(numbered_lines(path, reading))
    if not head:
        raise CqaError(f"{path} is empty, as a failed export is; for no rules, keep a header line")
    if head[0].lstrip().startswith(("{", "[")):
        return read_json_values(path, reading)
    header, rows = open_table(path, lambda names: "user" in map(_SPELLINGS.get, names), reading)
    if header is None:
        raise CqaError(f"{path} has no user column; its columns may be {', '.join(_FIELDS)}")
    return ((line, {name: cell_value(cell) for name, cell in row.items()}) for line, row in rows)


def _named_fields(record: Mapping[str, Any], unknown: set[str]) -> dict[str, Any]:
    """A misspelt opt-out must not pass for none, so a near miss is an error, and other fields are reported."""
    row = {}
    for spelling, value in record.items():
        if (name := column_name(spelling)) not in _SPELLINGS and name not in unknown:
            if close := get_close_matches(name, _SPELLINGS, 1, _NEAR_MISS):
                raise ValueError(f"unknown field {spelling!r}; is it {_SPELLINGS[close[0]]}?")
            unknown.add(name)
        if name in _SPELLINGS and value not in (None, ""):
            row[_SPELLINGS[name]] = value
    if not isinstance(to_text(row.get("user")), str):
        raise ValueError("the row names no user")
    return row


def _apply(person: Person, row: Mapping[str, Any], dates: DateReader) -> None:
    person.name = to_text(row.get("name", person.name))
    person.opt_out |= to_flag(row.get("opt_out", False))
    person.groups |= {group.casefold() for group in to_list(row.get("groups", []))}
    person.topics += to_list(row.get("topics", []))
    if "away_from" in row or "away_until" in row:
        first = dates(row["away_from"]).date() if "away_from" in row else date.min
        last = dates(row["away_until"]).date() if "away_until" in row else date.max
        if last < first:
            raise ValueError(f"away_until, {last}, is before away_from, {first}")
        person.absences.append((first, last))
    for name in ("cap", "daily_cap", "weekly_cap"):
        if name in row:
            if (cap := to_number(row[name])) < 0 or not cap.is_integer():
                raise ValueError(f"{name} must be a whole number from 0 up, not {row[name]}")
            setattr(person, name, int(cap))
