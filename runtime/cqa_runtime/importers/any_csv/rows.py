"""Turns a CSV's rows into posts."""

import re
from collections import Counter
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from cqa_runtime.formats.dates import DateReader
from cqa_runtime.formats.records import to_flag, to_list, to_number
from cqa_runtime.formats.tables import cell_value, open_cells
from cqa_runtime.importers.any_csv.columns import Columns, check_roles, recognises
from cqa_runtime.importers.any_csv.people import PeopleCells, person_in, whole_id
from cqa_runtime.importers.base import SourceOptions, record_at
from cqa_runtime.importers.spool import Resolution, Site, Spool
from cqa_runtime.posts.merging import TICKET_COMMENT_MARK
from cqa_runtime.posts.threads import Answer, Thread, thread_key
from cqa_runtime.support.errors import CqaError

Row = dict[str, str]

_JIRA_COMMENT = re.compile(r"(?P<date>[^;\n]{6,24}\d:\d\d[^;\n]{0,16});(?P<author>[^;\n]*);(?P<text>.*)", re.DOTALL)
_REPLY_PREFIX = re.compile(r"^(?:(?:re|fwd?|aw):\s*)+")
# What a Resolution column holds where it is a menu and not an answer.
_OUTCOMES = {
    *("fixed", "done", "resolved", "solved", "completed", "answered", "declined", "duplicate", "invalid"),
    *("unresolved", "incomplete", "won't fix", "won't do", "wontfix", "cannot reproduce", "worksforme", "---"),
}


class _FirstRow(NamedTuple):
    """What a later row with the same id is compared with."""

    line: int
    title: int  # Its hash, or 0.
    asker: str | None
    created: datetime | None


def read(paths: list[Path], spool: Spool, options: SourceOptions) -> None:
    check_roles(options.columns)
    site = spool.site("", named=False)
    for path in paths:
        _Table(path, site, options).add_rows()


class _Table:
    def __init__(self, path: Path, site: Site, options: SourceOptions) -> None:
        reopen = partial(open_cells, path, partial(recognises, named=options.columns), options.reading)
        header, self._rows = reopen()
        if header is None:
            given = "".join(f", and the column {name!r}" for name in options.columns.values() if name)
            raise CqaError(
                f"{path} is in no known format. As a CSV, it needs a column of question text (title or body) and "
                f"one for who answered (user){given}. Name them as in --column title=Subject --column user=Agent"
            )
        self._path, self._site = path, site
        self._columns = Columns.of(header, options.columns)
        self._roles = self._columns.places
        self._people = PeopleCells(self._columns, lambda: reopen()[1], site.note)
        self._dates = DateReader(path, options.reading)
        self._first_rows: dict[str, _FirstRow] = {}
        self._all_deleted: dict[str, Thread] = {}  # The threads that have had no row but deleted ones.
        site.note(f"Columns of {path}: {self._columns.described()}.")

    def add_rows(self) -> None:
        for line, cells in self._rows:
            with record_at(self._path, line):
                self._add_row(line, self._columns.row(cells), cells)
        for key, question in self._all_deleted.items():
            self._delete(key, question)

    def _add_row(self, line: int, row: Row, cells: list[str]) -> None:
        question = self._question(row)
        key = thread_key(question)
        is_deleted = "deleted" in row and self._is_marked(row["deleted"])
        is_first = self._add_question(line, key, question)
        if self._is_thread_deleted(row, is_deleted):
            return self._delete(key, question)
        if not is_deleted:
            self._all_deleted.pop(key, None)
        elif is_first and "answer_id" not in self._roles:
            self._all_deleted[key] = question
        comments = [cells[place] for place in self._roles.get("comments", ()) if cells[place]]
        if "user" in self._roles:
            if comments and "answer" not in self._roles:
                row["answer"], comments = "\n".join(comments), []
            self._add_answers(key, row, is_deleted or self._is_marked(row.get("answer_deleted")))
        if comments:
            self._add_comments(key, comments)
        if "resolver" in row or "assignee" in row:
            self._add_resolution(key, row)

    def _question(self, row: Row) -> Thread:
        category = cell_value(row.get("category"))
        tags = cell_value(row.get("tags")) if "tags" in self._roles else category
        return Thread(
            id=whole_id(row.get("id")),
            title=row.get("title"),
            body=row.get("body"),
            tags=to_list(tags) if tags else None,
            asker=person_in(row.get("asker")),
            asker_name=row.get("asker_name"),
            asker_handle=row.get("asker_handle"),
            created=self._date(row.get("created")),
            url=cell_value(row.get("url")),
            category=category,
        )

    def _add_question(self, line: int, key: str, question: Thread) -> bool:
        """Whether this is the thread's first row with text. Raises ValueError if its id is another question's."""
        text = question.title or question.body
        if question.id and not text and key not in self._first_rows:
            return True
        title = hash(_REPLY_PREFIX.sub("", " ".join(text[:200].casefold().split()))) if text else 0
        this = _FirstRow(line, title, question.asker, question.created)
        first = self._first_rows.setdefault(key, this)
        if first is this:
            self._site.question(key, question)
        elif question.id and (differences := _differences(first, this)):
            raise ValueError(
                f"the id {key} is also on line {first.line}, with another {differences}, so these are different "
                "questions. Name the column that tells them apart with --column id=COLUMN, or use none: --column id="
            )
        return first is this

    def _is_thread_deleted(self, row: Row, is_row_deleted: bool) -> bool:
        is_answer = "user" in row or "answer_id" in row
        if row.get("status", "").lower() == "deleted" and not is_answer:
            return True
        return (is_row_deleted and not is_answer) or self._is_marked(row.get("question_deleted"))

    def _delete(self, key: str, question: Thread) -> None:
        self._site.leave_out("questions", "deleted")
        question.deleted = True
        self._site.question(key, question)

    def _add_answers(self, key: str, row: Row, is_deleted: bool) -> None:
        users, own_id = self._people.people_in(row.get("user")), whole_id(row.get("answer_id"))
        if not (users or "answer" in row or (is_deleted and own_id)):
            return self._site.leave_out(
                "answers", "by a placeholder such as Unassigned", bool(cell_value(row.get("user")))
            )
        accepted = cell_value(row.get("accepted"))
        for place, user in enumerate(users or [None]):
            answer = self._answer(row, user, is_sole=len(users) == 1)
            answer.id = f"{own_id}/{place + 1}" if own_id and place else own_id
            answer.accepted = to_flag(accepted) if accepted else None
            answer.deleted = is_deleted or None
            self._site.answer(key, answer)
            self._site.leave_out("answers", "deleted", is_deleted)

    def _add_resolution(self, key: str, row: Row) -> None:
        users = self._people.people_in(row.get("resolver")) or self._people.people_in(row.get("assignee"))
        if not users:
            named = cell_value(row.get("resolver")) or cell_value(row.get("assignee"))
            return self._site.leave_out("answers", "by a placeholder such as Unassigned", bool(named))
        if "user" in self._roles:  # The row's other cells describe a reply.
            credits = [Answer(user=user) for user in users]
        else:
            is_named = len(users) == 1 and ("resolver" in row or "resolver" not in self._roles)
            credits = [self._answer(row, user, is_sole=is_named) for user in users]
        self._site.resolved(key, Resolution(credits, self._date_if_any(row.get("updated")) or credits[0].created))

    def _answer(self, row: Row, user: str | None, is_sole: bool) -> Answer:
        text, votes = row.get("answer"), cell_value(row.get("votes"))
        return Answer(
            user=user,
            user_name=row.get("name") if is_sole else None,
            user_handle=row.get("handle") if is_sole else None,
            text=None if text and text[:20].lower() in _OUTCOMES else text,
            votes=to_number(votes) if votes else None,
            created=self._date(row.get("answered")),
        )

    def _add_comments(self, key: str, comments: list[str]) -> None:
        written_at: Counter[datetime] = Counter()
        for comment in comments:
            if not (parts := _JIRA_COMMENT.match(comment)):
                self._site.leave_out("other", "a comment with no date and author")
                continue
            created = self._dates(parts["date"])
            written_at[created] += 1
            own_id = f"{key}{TICKET_COMMENT_MARK}{created:%Y%m%d%H%M%S}-{written_at[created]}"
            user = self._people.commenter(parts["author"].strip())
            self._site.answer(key, Answer(id=own_id, user=user, text=parts["text"].strip(), created=created))

    def _date(self, cell: str | None) -> datetime | None:
        return self._dates(cell) if cell and cell_value(cell) else None

    def _date_if_any(self, cell: str | None) -> datetime | None:
        """A column named Updated may as well hold "yes" or "2 days ago"."""
        try:
            return self._date(cell)
        except ValueError:
            return None

    def _is_marked(self, cell: str | None) -> bool:
        """A yes, or the date on which it happened."""
        if not (value := cell_value(cell)):
            return False
        return value.lower() == "deleted" or self._date_if_any(value) is not None or to_flag(value)


def _differences(first: _FirstRow, later: _FirstRow) -> str:
    """One difference can be an edited title or a reply's date. Two, or one with nothing else to go by, cannot."""
    pairs = {"title": (first.title, later.title), "asker": (first.asker, later.asker)}
    compared = {name: one != other for name, (one, other) in pairs.items() if one and other}
    if first.created and later.created:
        compared["date"] = first.created != later.created
    differing = [name for name, differs in compared.items() if differs]
    is_dated_to_the_minute = "date" in compared and first.created and (first.created.hour or first.created.minute)
    is_edit = is_dated_to_the_minute or ("asker" in compared and "date" in compared)
    return " and ".join(differing) if len(differing) > 1 or (differing == ["title"] and not is_edit) else ""
