"""Tells another row of one question from another question with the same id."""

import re
from datetime import datetime

from msgspec import Struct

from cqa_runtime.posts.threads import Thread

_REPLY_PREFIX = re.compile(r"^(?:(?:re|fwd?|aw): ?)+")


class _Sighting(Struct, gc=False):
    line: int
    title: int | None  # Only its hash, to spare memory.
    asker: str | None
    created: datetime | None


class FirstRows:
    """The first row of each question in one file."""

    def __init__(self) -> None:
        self._by_key: dict[str, _Sighting] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._by_key

    def add(self, line: int, key: str, question: Thread) -> bool:
        """Whether this row is its question's first. Raises ValueError if its id is another question's."""
        this = _Sighting(line, _title_hash(question.title or question.body), question.asker, question.created)
        first = self._by_key.setdefault(key, this)
        if first is not this and question.id and (differences := _telling_differences(first, this)):
            raise ValueError(
                f"the id {key} is also on line {first.line}, with another {' and '.join(differences)}, so these are "
                "different questions. Name the column that tells them apart with --column id=COLUMN, or use none "
                "with --column id="
            )
        return first is this


def _title_hash(title: str | None) -> int | None:
    if not title:
        return None
    plain = " ".join(title.casefold().split())
    return hash(_REPLY_PREFIX.sub("", plain) if ":" in plain else plain)


def _telling_differences(first: _Sighting, later: _Sighting) -> list[str]:
    """Another date alone may be a reply's. Another title alone is an edit, if the rest shows it is one question."""
    pairs: dict[str, tuple[object, object]] = {
        "title": (first.title, later.title),
        "asker": (first.asker, later.asker),
        "date": (first.created, later.created),
    }
    comparable = {name: pair for name, pair in pairs.items() if None not in pair}
    differences = [name for name, (one, other) in comparable.items() if one != other]
    if differences == ["title"]:
        has_time_of_day = first.created is not None and (first.created.hour, first.created.minute) != (0, 0)
        is_edit = "date" in comparable and (has_time_of_day or "asker" in comparable)
        return [] if is_edit else differences
    return differences if len(differences) > 1 else []
