"""Lengths of time as people write them."""

import re
from datetime import timedelta

from cqa_runtime.support.console import counted

_UNITS = {
    timedelta(seconds=1): ("s", "sec", "second"),
    timedelta(minutes=1): ("m", "min", "minute"),
    timedelta(hours=1): ("h", "hr", "hour"),
    timedelta(days=1): ("d", "day"),
    timedelta(weeks=1): ("w", "wk", "week"),
    timedelta(weeks=2): ("fortnight",),
    timedelta(days=30): ("mo", "month"),
    timedelta(days=365): ("y", "yr", "year"),
}
_LENGTH_OF = {name + ending: length for length, names in _UNITS.items() for name in names for ending in ("", "s")}
del _LENGTH_OF["ms"]
_NUMBER_WORDS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_NUMBERS = {"a couple of": 2, "a few": 3, "a": 1, "an": 1} | {
    word: number for number, word in enumerate(_NUMBER_WORDS, 1)
}
_PART = re.compile(rf"\s*(?:(\d{{1,6}}(?:\.\d+)?)\s*|({'|'.join(_NUMBERS)})\s+)([a-z]+)")
_LONGEST = timedelta(days=100 * 365)


def leading_duration(text: str) -> tuple[timedelta | None, str]:
    """The length of time with which the text starts, such as "1h30m" or "two weeks", and the rest of the text."""
    text, total = text.lower(), None
    while (part := _PART.match(text)) and part[3] in _LENGTH_OF:
        digits, word, unit = part.groups()
        length = _LENGTH_OF[unit] * (float(digits) if digits else _NUMBERS[word])
        total, text = min((total or timedelta()) + length, _LONGEST), text[part.end() :]
    return total, text


def spoken(length: timedelta) -> str:
    """Rounded down to the largest unit of which there are at least two."""
    for name in ("day", "hour"):
        if length >= 2 * _LENGTH_OF[name]:
            return counted(length // _LENGTH_OF[name], name)
    return counted(max(length // _LENGTH_OF["minute"], 1), "minute")
