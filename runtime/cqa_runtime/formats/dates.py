"""Dates as people write them."""

import re
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path

from cqa_runtime.formats.text import DEFAULT_READING, DateOrder, ReadOptions, is_parquet_file, numbered_lines
from cqa_runtime.formats.values import shown
from cqa_runtime.posts.dates import in_utc
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import PathLike

_NUMERIC = r"(\d{1,2})([/.-])(\d{1,2})\2(?:\d{4}|\d{2})(?!\d)"
_NUMERIC_FIELD = re.compile(rf'(?:^|(?<=[",;\t|])){_NUMERIC}(?=[ T,]+\d+:|[",;\t|\n])')
_LONGEST_DATE = 200  # In characters.
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_ZONE_HOURS = {"UTC": 0, "GMT": 0, "Z": 0, "CET": 1, "CEST": 2, "JST": 9}
_ZONE_HOURS |= {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}


class AmbiguousDate(ValueError):
    """A date that could be read in two ways."""


class DateReader:
    """Reads the dates of one file. 01/02/2024 takes its order from the user, or from the file's other dates."""

    def __init__(self, path: PathLike | None = None, reading: ReadOptions = DEFAULT_READING) -> None:
        self._path, self._reading = path, reading

    def __call__(self, value: object) -> datetime:
        """The moment in UTC. Raises ValueError, naming the value, if it is no date or an ambiguous one."""
        try:
            return in_utc(self.as_written(value))
        except OverflowError:
            raise _no_date(value) from None

    def as_written(self, value: object) -> datetime:
        """The same in the zone that the value names, if it names one."""
        if isinstance(value, datetime):
            return value
        text = str(value).strip()
        if len(text) > _LONGEST_DATE:
            raise _no_date(text)
        try:
            if ":" not in text and text.replace(".", "", 1).isdigit() and len(text) != len("20240301"):
                return _from_number(float(text))
            try:
                return datetime.fromisoformat(text)
            except ValueError:
                return self._from_words(text)
        except AmbiguousDate:
            raise
        except (ValueError, ArithmeticError, OSError):
            raise _no_date(text) from None

    def _from_words(self, text: str) -> datetime:
        from dateutil import parser

        text = re.sub(r"(\d{4})\s*年\s*(\d+)\s*月\s*(\d+)\s*日", r"\1-\2-\3 ", text)
        # dateutil follows POSIX, where GMT+2 is west of Greenwich; people mean east.
        text = re.sub(r"(?:GMT|UTC)(?=[+-]\d)| \([\w ]+\)$", " ", text)
        day_first = False
        if numeric := re.search(rf"(?<![\d/.:-]){_NUMERIC}", text):
            first, second = int(numeric[1]), int(numeric[3])
            order = self._reading.date_order or ("dmy" if numeric[2] == "." else _order_of(first, second))
            if order is None and first != second and (order := self._file_order) is None:
                raise AmbiguousDate(
                    f"{text!r} is ambiguous: it could be day/month or month/day. Write dates as 2024-03-01 "
                    "(cqa-score and cqa-import also take --date-order dmy or mdy)"
                )
            day_first = order == "dmy"
        one, other = (
            parser.parse(text, dayfirst=day_first, default=default, tzinfos=_zone)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        )
        if one != other:
            raise ValueError("the day, month or year is missing")
        return one

    @cached_property
    def _file_order(self) -> DateOrder | None:
        if self._path is None or not Path(self._path).is_file() or is_parquet_file(self._path):
            return None
        fields = (m for _, line in numbered_lines(self._path, self._reading) for m in _NUMERIC_FIELD.finditer(line))
        orders = {_order_of(int(field[1]), int(field[3])) for field in fields} - {None}
        return orders.pop() if len(orders) == 1 else None


def parse_date(value: object) -> datetime:
    """A date that a user gave as an option."""
    try:
        return DateReader()(value)
    except ValueError as error:
        raise CqaError(str(error)) from None


def _no_date(value: object) -> ValueError:
    return ValueError(f"{shown(value)} is not a date; write it as 2024-03-01T09:30:00Z")


def _order_of(first: int, second: int) -> DateOrder | None:
    return "dmy" if first > 12 >= second else "mdy" if second > 12 >= first else None


def _from_number(number: float) -> datetime:
    if 20_000 < number < 80_000:
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86_400))
    if number < 1e8:
        raise ValueError("too small for Unix time")
    return datetime.fromtimestamp(number / 1000 if number > 1e11 else number, UTC)


def _zone(name: str | None, offset: int | None) -> int | None:
    if offset is None and name is not None and name not in _ZONE_HOURS:
        raise AmbiguousDate(f"the time zone {name} is unknown or ambiguous; write its offset, such as +02:00")
    return _ZONE_HOURS[name] * 3600 if offset is None and name else offset
