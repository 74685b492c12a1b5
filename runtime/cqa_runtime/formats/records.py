"""Turns one loosely written record, or one row of a table, into a Thread."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import msgspec

from cqa_runtime.formats import frames
from cqa_runtime.formats.dates import AmbiguousDate, DateReader
from cqa_runtime.formats.fields import (
    HISTORY_FIELDS,
    LIST_FIELDS,
    ROUTING_FIELDS,
    Fields,
    column_name,
    column_names,
    columns_of,
    ranks,
)
from cqa_runtime.formats.values import plain, shown, to_flag, to_hours, to_label, to_list, to_number, to_person, to_text
from cqa_runtime.posts.threads import Answer, Thread
from cqa_runtime.support.errors import CqaError

Question = Thread | Mapping[str, Any] | str
Kind = Literal["row", "question", "thread", "answer"]
NO_TEXT = 'a question needs a "title" or a "body"'


def _own_names(*fields: str) -> dict[str, Any]:
    return {field: ranks(field) for field in fields}


_FIELDS: dict[Kind, Fields] = {
    "row": dict(ROUTING_FIELDS) | _own_names("answers"),
    "question": _own_names(*Thread.__struct_fields__) | dict(ROUTING_FIELDS),
    # In a history these two decide which threads merge and who is credited, so nothing else may stand for them.
    "thread": _own_names(*Thread.__struct_fields__) | dict(HISTORY_FIELDS) | _own_names("id", "expert"),
    "answer": _own_names(*Answer.__struct_fields__),
}
_TEXTS = ("title", "body", "text")
_LONGEST_CACHED_LAYOUT = 2000  # In characters of names, so that the cache stays small.


def _to_labels(value: Any) -> Any:
    return list(map(to_label, labels)) if isinstance(labels := to_list(value), list) else labels


def _mentions_in(item: Any) -> list[Any]:
    """@ann @bob are two people."""
    words = item.split() if isinstance(item, str) else []
    return words if words and all(word.startswith("@") for word in words) else [item]


def _to_people(value: Any) -> Any:
    if isinstance(value, str):
        people = [person for item in to_list(value) for person in _mentions_in(item)]
    else:
        people = value if isinstance(value, list) else [value]
    return [to_person(person) for person in people if person is not None]


_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "asker": to_person,
    "user": to_person,
    "expert": to_person,
    "category": to_label,
    "tags": _to_labels,
    "candidates": _to_people,
    "exclude": _to_people,
    "accepted": to_flag,
    "deleted": to_flag,
    "votes": to_number,
    "waited": to_hours,
}
_BLANK_IS_MISSING = {"created", "votes", "waited", "deleted", "asker"}
_TYPES = {field.name: field.type for shape in (Answer, Thread) for field in msgspec.structs.fields(shape)}


class Source(NamedTuple):
    """The columns or keys that give one field."""

    field: str
    places: list[int]
    is_alias: bool


class Layout:
    """Which of a record's keys, or of a table's columns, give which field."""

    def __init__(self, spellings: Sequence[object], kind: Kind = "row") -> None:
        self.spellings = list(map(str, spellings))
        self._is_table = kind == "row"
        fields, names = _FIELDS[kind], column_names(self.spellings)
        self.sources: list[Source] = []
        # Where the surest column for the asker is blank, the next may name them.
        while found := columns_of(names, fields):
            for field, places in found.items():
                self.sources.append(Source(field, places, column_name(field) not in (names[at] for at in places)))
                for place in places:
                    names[place] = ""
            fields = {"asker": fields["asker"]} if "asker" in found else {}
        self.fields = {source.field for source in self.sources}

    def read(self, values: Sequence[Any], dates: DateReader) -> dict[str, Any]:
        """The fields that these values give. Raises ValueError with the cause."""
        record: dict[str, Any] = {}
        for source in self.sources:
            if source.field not in record and (value := self._value(source, values, dates)) is not None:
                record[source.field] = value
        return record

    def question(self, row: Sequence[Any], dates: DateReader) -> Thread:
        """A table's row. One with no text is still a question, so that results line up with rows."""
        record = {field: "" for field in ("title", "body") if field in self.fields} | self.read(row, dates)
        return msgspec.convert(record, Thread)

    def _value(self, source: Source, values: Sequence[Any], dates: DateReader) -> Any:
        field, places, _ = source
        value, origin = None, 0
        for place in places:
            if (reading := self._reading(source, place, values[place], dates)) is None:
                continue
            if value is None or value == "":
                value, origin = reading, place
            elif field in LIST_FIELDS and isinstance(value, list) and isinstance(reading, list):
                value += reading
            elif reading not in (value, "") and field != "expert":
                first, second = (f"{self.spellings[at]!r} ({shown(values[at])})" for at in (origin, place))
                raise ValueError(f"{first} and {second} could each be the {field}; remove or rename one of them")
        return value

    def _reading(self, source: Source, place: int, given: Any, dates: DateReader) -> Any:
        field, value = source.field, plain(given)
        if value is None:
            return "" if field in _TEXTS and given is not None else None
        if value == "" and (field in _BLANK_IS_MISSING or (self._is_table and field not in _TEXTS)):
            return None
        if field == "answers" and self._is_table and not isinstance(value, list):
            return None  # How many there are.
        try:
            reading = _converted(field, value, dates)
            return msgspec.convert(reading, _TYPES[field]) if source.is_alias else reading
        except ValueError as error:
            # A key that only resembles a field may hold something else altogether, and other keys are ignored.
            matters = self._is_table or field in ("asker", "exclude", "candidates") or isinstance(error, AmbiguousDate)
            if source.is_alias and (field == "expert" or not matters):
                return None
            raise ValueError(f"{error} (in {self.spellings[place]!r})") from None


def to_thread(record: object, dates: DateReader, kind: Kind = "thread") -> Thread:
    """A line of a threads file, or with `kind` "question", of a questions file. Raises ValueError with the cause."""
    return msgspec.convert(_read_record(record, kind, dates), Thread)


def ready_to_route(question: Thread) -> Thread:
    """With stand-ins for a missing asker or tags. Raises ValueError if it cannot be routed."""
    if question.title is None and question.body is None:
        raise ValueError(NO_TEXT)
    if question.waited is not None:
        to_hours(question.waited)
    if not question.asker and (name := question.asker_handle or question.asker_name):
        question = msgspec.structs.replace(question, asker=name)
    # The importer reads a table's category so. A thread with answers is left as a model would learn it.
    if question.category and question.tags is None and not question.answers:
        question = msgspec.structs.replace(question, tags=to_list(question.category))
    return question


def number_questions(questions: Iterable[Question] | Question) -> Iterator[tuple[int, Thread]]:
    """Questions as callers give them, numbered from 1.

    That is a data frame, or any number of Threads, titles and dicts shaped like a line of a questions file.
    """
    items: Iterable[Any]
    dates, read = DateReader(), _to_question
    if isinstance(questions, str | bytes | Thread | Mapping):
        items = [questions]
    elif frames.is_frame(questions):
        frame = frames.Frame(questions)
        layout = Layout(frame.columns)
        if layout.fields.isdisjoint(("title", "body")):
            raise CqaError(f"the frame needs a title or a body column; it has {', '.join(layout.spellings) or 'none'}")
        items, read = frame.rows({place for source in layout.sources for place in source.places}), layout.question
    elif frames.is_column(questions):
        items = ("" if item is None else item for item in plain(questions))
    elif isinstance(questions, Iterable):
        items = questions
    else:
        raise CqaError(f"expected questions, got {type(questions).__name__}; to read files, use cqa_runtime.score")
    for number, item in enumerate(items, 1):
        try:
            question = ready_to_route(read(item, dates))
        except ValueError as error:
            raise CqaError(f"question {number}: {error}") from None
        yield number, question


def _to_question(item: Any, /, dates: DateReader) -> Thread:
    if isinstance(item, Thread):
        return item
    if type(item) is not str and type(item) is not dict:
        if frames.is_frame(item):
            raise ValueError("this is a whole data frame; give it to route_many")
        # A row as pandas gives it, by itertuples or by iterrows.
        as_dict = getattr(item, "_asdict", None) or getattr(item, "to_dict", None)
        if as_dict:
            row = as_dict()
            return _layout(tuple(row), "row").question(list(row.values()), dates)
        if item is not None and (item := plain(item)) is None:
            item = ""
    return Thread(title=to_text(item)) if isinstance(item, str) else to_thread(item, dates, "question")


def _read_record(record: object, kind: Kind, dates: DateReader) -> dict[str, Any]:
    if not isinstance(record, Mapping):
        raise ValueError(f"expected an object, got {type(record).__name__}")
    layout = _layout(tuple(record), kind)
    fields = layout.read(list(record.values()), dates)
    is_marker = kind == "answer" and fields.get("deleted") and fields.get("id")
    if is_marker or "user" in layout.fields:
        fields.setdefault("user", None)  # A deleted account.
    return fields


def _layout(spellings: tuple[object, ...], kind: Kind) -> Layout:
    is_small = sum(map(len, map(str, spellings))) <= _LONGEST_CACHED_LAYOUT
    return _cached_layout(spellings, kind) if is_small else Layout(spellings, kind)


_cached_layout = lru_cache(256)(Layout)


def _converted(field: str, value: Any, dates: DateReader) -> Any:
    if field == "created":
        return dates(value)
    if field == "answers" and isinstance(value, list):
        return [_read_record(answer, "answer", dates) for answer in value]
    return _CONVERSIONS.get(field, to_text)(value)
