"""Any CSV with a row per answer or per resolved ticket."""

from collections.abc import Collection
from pathlib import Path

from cqa_runtime.formats.dates import DateReader
from cqa_runtime.formats.records import to_flag, to_list, to_number
from cqa_runtime.formats.tables import cell_value, column_name, open_table, roles_of
from cqa_runtime.importers.base import SourceOptions, record_at
from cqa_runtime.importers.spool import Site, Spool
from cqa_runtime.posts.threads import Answer, Thread, thread_key
from cqa_runtime.support.errors import CqaError

ROLES = {
    "id": ("questionid", "threadid", "ticketid", "ticket", "issuekey", "id"),
    "title": ("title", "questiontitle", "subject", "question", "summary"),
    "body": ("body", "questionbody", "description"),
    "tags": ("tags", "labels", "category"),
    "asker": ("asker", "askerid", "askedby", "requester", "reporter", "customer"),
    "created": ("created", "createdat", "askedat", "opened", "date"),
    "user": ("answerer", "answererid", "answeredby", "resolvedby", "solvedby", "assignee", "agent", "expert", "user"),
    "name": ("answerername", "username", "displayname"),
    "answer": ("answer", "answertext", "reply", "resolution", "text"),
    "answer_id": ("answerid", "replyid"),
    "answered": ("answered", "answeredat", "answerdate", "resolved", "resolvedat", "solvedat", "closedat"),
    "votes": ("votes", "score", "likes"),
    "accepted": ("accepted", "isaccepted", "solution"),
}
_TEXT_ROLES = ("title", "body", "answer", "name")


def read(paths: list[Path], spool: Spool, options: SourceOptions) -> None:
    if unknown := options.columns.keys() - ROLES.keys():
        raise CqaError(f"--column has no role {min(unknown)!r}; the roles are {', '.join(ROLES)}")
    named = {role: column_name(name) for role, name in options.columns.items()}
    aliases = {role: tuple(name for name in names if name not in named.values()) for role, names in ROLES.items()}
    aliases |= {role: (name,) for role, name in named.items()}

    def recognises(names: Collection[str]) -> bool:
        roles = roles_of(names, aliases).keys()
        return roles >= {"user", *named} and not roles.isdisjoint(("title", "body"))

    site = spool.site("", named=False)
    for path in paths:
        header, rows = open_table(path, recognises, options.reading)
        if header is None:
            given = "".join(f", and the column {name!r}" for name in options.columns.values())
            raise CqaError(
                f"{path} is in no known format. As a CSV, it needs a column of question text (title or body) and "
                f"one for who answered (user){given}. Name them as in --column title=Subject --column user=Agent"
            )
        roles, dates = roles_of(header.names, aliases), DateReader(path, options.reading)
        spool.notes.append(f"Columns of {path}: {', '.join(f'{role}={name}' for role, name in roles.items())}.")
        met: set[str] = set()
        for line, row in rows:
            cells = {
                role: row.get(name) if role in _TEXT_ROLES else cell_value(row.get(name))
                for role, name in roles.items()
            }
            with record_at(path, line):
                _add_row(site, {role: cell for role, cell in cells.items() if cell}, dates, met)


def _add_row(site: Site, row: dict[str, str], dates: DateReader, met: set[str]) -> None:
    question = Thread(
        id=row.get("id"),
        title=row.get("title"),
        body=row.get("body"),
        tags=to_list(row.get("tags")),
        asker=row.get("asker"),
        created=dates(row["created"]) if "created" in row else None,
    )
    key = thread_key(question)
    if key not in met and (question.title or question.body or not question.id):
        met.add(key)
        site.question(key, question)
    if "user" in row or "answer" in row:
        answer = Answer(
            id=row.get("answer_id"),
            user=row.get("user"),
            user_name=row.get("name"),
            text=row.get("answer"),
            votes=to_number(row["votes"]) if "votes" in row else None,
            accepted=to_flag(row["accepted"]) if "accepted" in row else None,
            created=dates(row["answered"]) if "answered" in row else None,
        )
        site.answer(key, answer)
