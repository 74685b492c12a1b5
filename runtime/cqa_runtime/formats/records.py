"""Turns one loosely written record into a Thread."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from cqa_runtime.formats.dates import DateReader
from cqa_runtime.posts.threads import Answer, Thread
from cqa_runtime.support.errors import CqaError

Question = Thread | Mapping[str, Any] | str
NO_TEXT = 'a question needs a "title" or a "body"'

_LIST_MARKS = re.compile(r"[<>|,;\n]")
_IDS = {"id", "user", "asker", "expert"}
_TEXTS = {"title", "body", "text", "user_name", "asker_name", "user_handle", "asker_handle", "url", "category"}
_LISTS = {"tags", "candidates", "exclude"}
_YES, _NO = {"true", "yes", "y", "t", "1", "1.0", "x"}, {"false", "no", "n", "f", "0", "0.0", ""}
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def to_thread(record: object, dates: DateReader) -> Thread:
    """Raises ValueError with the cause if the record cannot be a thread."""
    return msgspec.convert(_tidy(record, Thread.__struct_fields__, dates), Thread)


def number_questions(questions: Iterable[Question]) -> Iterator[tuple[int, Thread]]:
    """Questions as callers give them: Threads, dicts shaped like a line of a questions file, or titles."""
    dates = DateReader()
    for number, question in enumerate(questions, 1):
        try:
            if isinstance(question, str):
                question = Thread(title=to_text(question))
            thread = question if isinstance(question, Thread) else to_thread(question, dates)
            if thread.title is None and thread.body is None:
                raise ValueError(NO_TEXT)
        except ValueError as error:
            raise CqaError(f"question {number}: {error}") from None
        yield number, thread


def to_text(value: Any) -> Any:
    """A number is read as its digits. Half an emoji, which some exporters leave at a cut, cannot be stored."""
    if isinstance(value, str):
        return value if value.isascii() else _LONE_SURROGATE.sub("\ufffd", value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if type(value) in (int, float) else value


def to_flag(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in _YES and word not in _NO:
        raise ValueError(f"{value!r} is neither yes nor no")
    return word in _YES


def to_number(value: object) -> float:
    if isinstance(value, str) and value.isdecimal() and len(value) < 16:
        return float(value)
    text = str(value).strip().replace("\u2212", "-")
    if re.fullmatch(r"-?\d{1,3}([,\s]\d{3})+", text):
        text = re.sub(r"[,\s]", "", text)
    if isinstance(value, str) and re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text):
        raise ValueError(f"{text!r} is ambiguous: write it with no point between the thousands")
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise ValueError(f"{text[:60]!r} is not a number")


def to_list(value: Any) -> Any:
    """A list, or one written in a cell: <a><b>, |a|b|, ["a", "b"], or with commas or semicolons."""
    if isinstance(value, list):
        return [to_text(item) for item in value]
    if not isinstance(value := to_text(value), str):
        return value
    return [name for part in _LIST_MARKS.split(value.strip("[] ")) if (name := part.strip().strip("'\""))]


def _tidy(record: object, known: tuple[str, ...], dates: DateReader) -> dict[str, Any]:
    if not isinstance(record, Mapping):
        raise ValueError(f"expected an object, got {type(record).__name__}")
    fields = {}
    for spelling, value in record.items():
        name = spelling.strip().lower()
        if name in known and (value is not None or name == "user"):
            fields[name] = _tidy_value(name, value, dates)
    return fields


def _tidy_value(name: str, value: Any, dates: DateReader) -> Any:
    if name in _IDS or name in _TEXTS:
        return to_text(value)
    if name in _LISTS:
        return to_list(value)
    if name == "answers":
        return [_tidy(a, Answer.__struct_fields__, dates) for a in value] if isinstance(value, list) else value
    if name in ("accepted", "deleted"):
        return to_flag(value)
    if value == "":
        return None
    return dates(value) if name == "created" else to_number(value)
