"""Reads questions from JSON Lines, a JSON array, a table or plain text."""

import re

from cqa_runtime.formats.dates import DateReader
from cqa_runtime.formats.records import NO_TEXT, to_thread
from cqa_runtime.formats.tables import HEADER_SEARCH_LINES, Header, cell_value, find_header, roles_of, table_rows
from cqa_runtime.formats.text import (
    DEFAULT_READING,
    Lines,
    ReadOptions,
    extension,
    lines_of,
    open_text,
    peek,
    source_name,
)
from cqa_runtime.formats.threads import Numbered, json_threads, opens_array
from cqa_runtime.posts.threads import Thread
from cqa_runtime.support.errors import CqaError, InputError
from cqa_runtime.support.files import PathLike

_COLUMNS = {
    "id": ("id", "questionid", "threadid", "ticketid"),
    "title": ("title", "questiontitle", "subject", "question", "summary"),
    "body": ("body", "questionbody", "description", "text", "questiontext"),
    "tags": ("tags", "tag", "labels"),
    "asker": ("asker", "askerid", "owneruserid"),
    "created": ("created", "createdat", "creationdate", "date"),
    "expert": ("expert",),
    "candidates": ("candidates",),
    "exclude": ("exclude",),
}
_JSON_START = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*([{"\]\[]|$))')
_COLUMN_NAMES = re.compile(r'"?[\w.-]+"?([,;\t|]"?[\w.-]+( [\w.-]+)?"?)+\s*')


def numbered_questions(path: PathLike, reading: ReadOptions = DEFAULT_READING) -> Numbered:
    """Each question, with the line number that stands in for a missing id."""
    source, dates, kind = source_name(path), DateReader(path, reading), extension(path)
    number = 0
    with open_text(path, reading) as text:
        head, lines = peek(lines_of(text, source, opens_array(text)))
        if kind in (".json", ".jsonl", ".ndjson") or (head and _JSON_START.match(head[0])):
            questions = json_threads(head, lines, source, dates)
        else:
            questions = _typed_questions(lines, source, kind, dates)
        for number, question in questions:
            if question.title is None and question.body is None:
                raise InputError(source, number, NO_TEXT)
            yield number, question
    if not number:
        raise CqaError(f"{source} holds no questions; {NO_TEXT}")


def _typed_questions(lines: Lines, source: str, kind: str, dates: DateReader) -> Numbered:
    head, lines = peek(lines, HEADER_SEARCH_LINES)
    header = find_header(head, lambda names: {"title", "body"} & roles_of(names, _COLUMNS).keys())
    is_table = kind in (".csv", ".tsv")
    if header and (is_table or len(header.names) > 1 or header.line == head[0]):
        return _table_questions(header, lines, source, dates)
    if head and (
        is_table or _COLUMN_NAMES.fullmatch(head[0]) or head[0].startswith(("<?xml", "<!")) or "\0" in head[0]
    ):
        raise CqaError(
            f"{source} has no column of question text. Expected a header with title or body, and optionally "
            f"{', '.join(name for name in _COLUMNS if name not in ('title', 'body'))}"
        )
    return ((number, Thread(title=line.strip())) for number, line in lines if not line.isspace())


def _table_questions(header: Header, lines: Lines, source: str, dates: DateReader) -> Numbered:
    roles = roles_of(header.names, _COLUMNS)
    has_text = False
    for number, row in table_rows(header, lines, source):
        record = {
            role: row.get(name, "") if role in ("title", "body") else cell_value(row.get(name))
            for role, name in roles.items()
        }
        if not any(record.values()):
            continue
        has_text = has_text or bool(record.get("title") or record.get("body"))
        try:
            yield number, to_thread(record, dates)
        except ValueError as error:
            raise InputError(source, number, error) from None
    if not has_text:
        raise CqaError(f"{source} holds no question text; {NO_TEXT}")
