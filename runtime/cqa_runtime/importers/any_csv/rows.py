"""Turns a CSV's rows into posts."""

import re
from collections import Counter
from datetime import datetime
from functools import lru_cache, partial
from pathlib import Path

from msgspec import structs

from cqa_runtime.formats.dates import DateReader
from cqa_runtime.formats.tables import cell_value, open_cells
from cqa_runtime.formats.values import to_flag, to_list, to_number
from cqa_runtime.importers.any_csv.columns import Columns
from cqa_runtime.importers.any_csv.people import PeopleCells, Spellings, whole_id
from cqa_runtime.importers.any_csv.repeats import FirstRows
from cqa_runtime.importers.any_csv.roles import check_roles, recognises
from cqa_runtime.importers.base import SourceOptions, record_at
from cqa_runtime.importers.spool import Resolution, Site, Spool
from cqa_runtime.posts.merging import TICKET_COMMENT_MARK
from cqa_runtime.posts.threads import Answer, Thread, thread_key
from cqa_runtime.support.errors import CqaError

Row = dict[str, str]

_JIRA_COMMENT = re.compile(r"(?P<date>[^;\n]{6,24}\d:\d\d[^;\n]{0,16});(?P<author>[^;\n]*);(?P<text>.*)", re.DOTALL)
# What a Resolution column holds where it is a menu and not an answer.
_OUTCOMES = {
    *("fixed", "done", "resolved", "solved", "completed", "answered", "declined", "duplicate", "invalid"),
    *("unresolved", "incomplete", "won't fix", "won't do", "wontfix", "cannot reproduce", "worksforme", "---"),
}
_DELETION_ROLES = frozenset({"deleted", "hidden", "question_deleted", "answer_deleted", "status"})
_REMOVED_STATUSES = frozenset({"deleted", "removed", "hidden", "spam"})
_LINK_STARTS = ("https://", "http://", "/")
_CELLS_REMEMBERED = 1 << 12


def read(paths: list[Path], spool: Spool, options: SourceOptions) -> None:
    check_roles(options.columns)
    site, spellings = spool.site("", named=False), Spellings()
    for path in paths:
        _Table(path, site, spellings, options).add_rows()


class _Table:
    def __init__(self, path: Path, site: Site, spellings: Spellings, options: SourceOptions) -> None:
        reopen = partial(open_cells, path, partial(recognises, named=options.columns), options.reading)
        header, self._rows = reopen()
        if header is None:
            given = "".join(f", and the column {name!r}" for name in options.columns.values() if name)
            raise CqaError(
                f"{path} is in no known format. As a CSV, it needs a column of question text (title or body) and "
                f"one for who answered (user){given}. Name them as in --column title=Subject --column user=Agent"
            )
        self._path, self._site, self._spellings = path, site, spellings
        self._columns = Columns(header, options.columns)
        self._roles = self._columns.places
        self._can_delete = not _DELETION_ROLES.isdisjoint(self._roles)
        self._has_outcomes = any(header.names[place] == "resolution" for place in self._roles.get("answer", ()))
        self._people = PeopleCells(self._columns, spellings, lambda: reopen()[1], site.note)
        self._dates = DateReader(path, options.reading)
        self._tags_in = lru_cache(_CELLS_REMEMBERED)(_tags_in)
        self._first_rows = FirstRows()
        self._all_deleted: dict[str, Thread] = {}  # The threads that have had no row but deleted ones.
        site.note(f"Columns of {path}: {self._columns.described()}.")

    def add_rows(self) -> None:
        for line, cells in self._rows:
            with record_at(self._path, line):
                self._add_row(line, cells)
        for key, question in self._all_deleted.items():
            self._delete(key, question)

    def _add_row(self, line: int, cells: list[str]) -> None:
        row = self._columns.row(cells)
        question = self._question(row)
        key = thread_key(question)
        is_first = key not in self._first_rows
        # A row with only an id and an answer may come before the one that has the question.
        if (question.title or question.body or not question.id) and self._first_rows.add(line, key, question):
            self._site.question(key, question)
        if self._can_delete and self._is_thread_deleted(row):
            return self._delete(key, question)
        comments = self._columns.comments(cells)
        if "user" in self._roles:
            if comments and "answer" not in self._roles:
                row["answer"], comments = "\n".join(comments), []
            self._add_answers(key, row, self._can_delete and self._is_answer_deleted(key, row, question, is_first))
        if comments:
            self._add_comments(key, comments)
        if "resolver" in row or "assignee" in row:
            self._add_resolution(key, row)

    def _question(self, row: Row) -> Thread:
        category = cell_value(row["category"]) if "category" in row else None
        return Thread(
            id=whole_id(row.get("id")),
            title=row.get("title"),
            body=row.get("body"),
            tags=self._tags_in(row.get("tags") if "tags" in self._roles else category),
            asker=self._spellings.person_in(row.get("asker")),
            asker_name=row.get("asker_name"),
            asker_handle=row.get("asker_handle"),
            created=self._date(row.get("created")),
            url=row["url"] if row.get("url", "").startswith(_LINK_STARTS) else None,
            category=category,
        )

    def _add_answers(self, key: str, row: Row, is_deleted: bool) -> None:
        users = self._people.people_in(row.get("user"))
        own_id = whole_id(row["answer_id"]) if "answer_id" in row else None
        if not (users or "answer" in row or (is_deleted and own_id)):
            return self._count_placeholder(row.get("user"))
        answers = self._answers(row, users, is_named=True)
        for place, answer in enumerate(answers, 1):
            answer.id = f"{own_id}/{place}" if own_id and place > 1 else own_id
            if "accepted" in row and cell_value(row["accepted"]):
                answer.accepted = to_flag(row["accepted"])
            if is_deleted:
                answer.deleted = True
                self._site.leave_out("answers", "deleted")
            self._site.answer(key, answer)

    def _add_resolution(self, key: str, row: Row) -> None:
        resolvers = self._people.people_in(row.get("resolver"))
        users = resolvers or self._people.people_in(row.get("assignee"))
        if not users:
            return self._count_placeholder(row.get("resolver") or row.get("assignee"))
        if "user" in self._roles:  # The row's other cells describe a reply.
            credits = [Answer(user=user) for user in users]
        else:
            credits = self._answers(row, users, is_named=bool(resolvers) or "resolver" not in self._roles)
        updated = self._date_if_any(row["updated"]) if "updated" in row else None
        self._site.resolved(key, Resolution(credits, updated or credits[0].created))

    def _answers(self, row: Row, users: list[str], is_named: bool) -> list[Answer]:
        """One for each user, of whom the first gets the text. With `is_named`, the name columns are about them."""
        text, votes = row.get("answer"), cell_value(row.get("votes"))
        first = Answer(
            user=users[0] if users else None,
            text=None if self._has_outcomes and text and text.lower() in _OUTCOMES else text,
            votes=to_number(votes) if votes else None,
            created=self._date(row.get("answered")),
        )
        if len(users) > 1:
            return [first, *(structs.replace(first, user=user, text=None) for user in users[1:])]
        if is_named:
            first.user_name, first.user_handle = row.get("name"), row.get("handle")
        return [first]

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

    def _count_placeholder(self, cell: str | None) -> None:
        if cell_value(cell):
            self._site.leave_out("answers", "by a placeholder such as Unassigned")

    def _is_thread_deleted(self, row: Row) -> bool:
        is_answer = "user" in self._roles and not row.keys().isdisjoint(("user", "answer", "answer_id"))
        return self._is_marked(row.get("question_deleted")) or (not is_answer and self._is_row_deleted(row))

    def _is_answer_deleted(self, key: str, row: Row, question: Thread, is_first: bool) -> bool:
        """Where answers have no ids, a row is as much its question, which goes when all its rows have gone."""
        if not self._is_row_deleted(row):
            self._all_deleted.pop(key, None)
            return self._is_marked(row.get("answer_deleted"))
        if is_first and "answer_id" not in self._roles:
            self._all_deleted[key] = question
        return True

    def _is_row_deleted(self, row: Row) -> bool:
        is_removed = row.get("status", "").lower() in _REMOVED_STATUSES
        return is_removed or self._is_marked(row.get("deleted")) or self._is_marked(row.get("hidden"))

    def _is_marked(self, cell: str | None) -> bool:
        """A yes, or the date on which it happened."""
        if not (value := cell_value(cell)):
            return False
        try:
            return value.lower() == "deleted" or to_flag(value)
        except ValueError:
            if self._date_if_any(value) is None:
                raise ValueError(f"{value[:60]!r} is neither yes, no nor a date of deletion") from None
            return True

    def _delete(self, key: str, question: Thread) -> None:
        self._site.leave_out("questions", "deleted")
        self._site.question(key, structs.replace(question, deleted=True))

    def _date(self, cell: str | None) -> datetime | None:
        return self._dates(cell) if cell and cell_value(cell) else None

    def _date_if_any(self, cell: str) -> datetime | None:
        """A column named Updated may as well hold "2 days ago"."""
        try:
            return self._date(cell)
        except ValueError:
            return None


def _tags_in(cell: str | None) -> list[str] | None:
    tags: list[str] | None = to_list(cell) if cell_value(cell) else None
    return tags
