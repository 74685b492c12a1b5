"""Rows of the Posts table, whose columns are the same in dumps, Data Explorer and Kaggle."""

from collections.abc import Mapping

from cqa_runtime.formats.dates import DateReader
from cqa_runtime.formats.values import to_list, to_number
from cqa_runtime.importers.spool import Site, Spool
from cqa_runtime.posts.threads import Answer, Thread

_QUESTION, _ANSWER = "1", "2"
_SYSTEM_ACCOUNTS = ("-1", "-2")
# Stack Exchange adds a made-up question and answer to its dumps, with ids just over a billion.
_PLANTED = frozenset(map(str, range(1_000_000_000, 1_000_000_100)))


def site_in(spool: Spool, named: bool) -> Site:
    site = spool.site("se", named)
    for user in _SYSTEM_ACCOUNTS:
        site.person(user, None, standing="bot")
    return site


def add_post(site: Site, row: Mapping[str, str], dates: DateReader) -> None:
    kind = row.get("PostTypeId") or (_ANSWER if row.get("ParentId") else _QUESTION)
    if kind not in (_QUESTION, _ANSWER):
        return site.leave_out("other", "neither a question nor an answer")
    if not (post := row.get("Id")):
        raise ValueError("the row has no Id")
    if post in _PLANTED:
        return site.leave_out("questions" if kind == _QUESTION else "answers", "made up by Stack Exchange")
    if row.get("DeletionDate"):
        site.leave_out("questions" if kind == _QUESTION else "answers", "deleted")
        return site.delete_thread(post) if kind == _QUESTION else site.delete_answer(row.get("ParentId", ""), post)
    created = dates(row["CreationDate"]) if row.get("CreationDate") else None
    owner, body = row.get("OwnerUserId"), row.get("Body")
    name = row.get("DisplayName") or row.get("OwnerDisplayName")
    if kind == _ANSWER:
        votes = to_number(row["Score"]) if row.get("Score") else None
        answer = Answer(id=post, user=owner, user_name=name, text=body, votes=votes, created=created)
        return site.answer(row.get("ParentId", ""), answer)
    question = Thread(
        id=post,
        title=row.get("Title"),
        body=body,
        tags=to_list(row["Tags"]) if "Tags" in row else None,
        asker=owner,
        asker_name=name,
        created=created,
        url=f"/q/{post}",
    )
    site.question(post, question)
    if "PostTypeId" in row:
        site.accepted(post, row.get("AcceptedAnswerId", ""))
