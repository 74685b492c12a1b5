"""Single values as people, spreadsheets and data frames write them. What cannot be read raises ValueError."""

import math
import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

_YES = {"true", "yes", "y", "t", "1", "1.0", "x", "✓", "✔", "是"}
_NO = {"false", "no", "n", "f", "0", "0.0", "", "否"}
_LIST_MARKS = re.compile(r"""[<>|,;\n，、；]|(?<=') (?=')""")
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_ROUNDED_BY_A_SPREADSHEET = re.compile(r"\d(?:[.,]\d+)?[eE]\+\d+")
_LARGEST_EXACT_FLOAT = 2**53
_KEYS_OF_A_PERSON = ("login", "username", "handle", "id", "accountId", "email", "emailAddress", "name", "displayName")
_KEYS_OF_A_LABEL = ("name", "title", "slug")
_SHOWN_CHARACTERS = 60

_HOURS_IN = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1 / 3600),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 1 / 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 1),
    **dict.fromkeys(("d", "day", "days"), 24),
    **dict.fromkeys(("w", "wk", "week", "weeks"), 7 * 24),
}
_AMOUNT = re.compile(r"(\d+(?:\.\d+)?) ?([a-z]+)(?:,? and |,? ?)")
_CLOCK = re.compile(r"(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")
_ISO_DURATION = re.compile(r"p((?:[\d.]+[wd])*)(?:t((?:[\d.]+[hms])+))?")
_LONGEST_DURATION = 100  # In characters.


def shown(value: object) -> str:
    """A value as a message quotes it."""
    return repr(str(value)[:_SHOWN_CHARACTERS])


def plain(value: Any) -> Any:
    """A value from NumPy, pandas or Arrow as Python's own, and None for each of their ways to say "missing"."""
    kind = type(value)
    if kind is str or kind is int or kind is dict or value is None:
        return value
    if kind.__name__ in ("NAType", "NaTType"):
        return None
    if kind.__name__ in ("datetime64", "timedelta64"):
        return value.astype(f"{kind.__name__}[us]").item()
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(plain, value))
    for conversion in ("to_list", "tolist", "as_py"):
        if hasattr(value, conversion):
            return plain(getattr(value, conversion)())
    if isinstance(value, float | Decimal):
        return None if math.isnan(value) else value if kind is float else str(value)
    if isinstance(value, datetime):
        return datetime.combine(value.date(), value.timetz())
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(value) if isinstance(value, UUID) else value


def to_text(value: Any) -> Any:
    """A number is read as its digits. Half an emoji, which some exporters leave at a cut, cannot be stored."""
    if isinstance(value, str):
        return value if value.isascii() else _LONE_SURROGATE.sub("\ufffd", value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if type(value) in (int, float) else value


def to_person(value: Any) -> Any:
    """An id, handle or address. Sites' APIs wrap it in an object. One that has lost digits would match nobody."""
    value = _unwrapped(value, _KEYS_OF_A_PERSON)
    if isinstance(value, float) and abs(value) > _LARGEST_EXACT_FLOAT:
        raise ValueError(f"the id {value} has lost digits as a floating-point number; keep ids as text")
    if isinstance(value, str) and "+" in value and _ROUNDED_BY_A_SPREADSHEET.fullmatch(value):
        raise ValueError(f"the id {value} was rounded by a spreadsheet; format the column as text and export it again")
    return to_text(value)


def to_label(value: Any) -> Any:
    """A tag or a category. Sites' APIs wrap it in an object."""
    return to_text(_unwrapped(value, _KEYS_OF_A_LABEL))


def to_flag(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in _YES and word not in _NO:
        raise ValueError(f"{shown(value)} is neither yes nor no")
    return word in _YES


def to_number(value: object) -> float:
    if isinstance(value, str) and value.isdecimal() and len(value) < 16:
        return float(value)
    text = str(value).strip().replace("\u2212", "-").replace("．", ".")
    if re.fullmatch(r"-?\d{1,3}([,\s]\d{3})++", text):
        text = re.sub(r"[,\s]", "", text)
    if isinstance(value, str) and re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text):
        raise ValueError(f"{text!r} is ambiguous: write it with no point between the thousands")
    if re.fullmatch(r"-?\d+,\d{1,2}", text):
        text = text.replace(",", ".")
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise ValueError(f"{shown(text)} is not a number")


def to_hours(value: object) -> float:
    """A number of hours, or a duration such as 6h, 2 days, 1d 6h, 1:30 or PT6H."""
    text = " ".join(str(value).lower().split())
    if isinstance(value, timedelta):
        hours: float | None = value / timedelta(hours=1)
    elif not isinstance(value, str) or re.fullmatch(r"[\d.,． ]++(e[+-]?\d+)?", text):
        hours = to_number(value)
    else:
        hours = _duration(text) if 0 < len(text) <= _LONGEST_DURATION else None
    if hours is None or hours < 0:
        raise ValueError(f"{shown(value)} is not a length of time; write a number of hours, or such as 6h or 2 days")
    return hours


def to_list(value: Any) -> Any:
    """A list, or one written in a cell: <a><b>, |a|b|, ["a", "b"], or with commas or semicolons."""
    if isinstance(value, list):
        return [to_text(item) for item in value if item is not None]
    if not isinstance(value := to_text(value), str):
        return value
    return [name for part in _LIST_MARKS.split(value.strip("[] ")) if (name := part.strip().strip("'\""))]


def _unwrapped(value: Any, keys: tuple[str, ...]) -> Any:
    if not isinstance(value, Mapping):
        return value
    return next((plain(value[key]) for key in keys if plain(value.get(key)) not in (None, "")), value)


def _duration(text: str) -> float | None:
    if iso := _ISO_DURATION.fullmatch(text):
        text = "".join(iso.groups(""))
    hours, position = 0.0, 0
    while amount := _AMOUNT.match(text, position):
        count, unit = amount.groups()
        if unit not in _HOURS_IN:
            return None
        hours, position = hours + float(count) * _HOURS_IN[unit], amount.end()
    if clock := _CLOCK.fullmatch(text, position):
        whole, minutes, seconds = map(float, clock.groups("0"))
        return hours + whole + minutes / 60 + seconds / 3600
    return hours if 0 < position == len(text) else None
