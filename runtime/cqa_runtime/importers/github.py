"""GitHub issues from `gh issue list --json`, and Discussions from GraphQL."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cqa_runtime.formats.dates import DateReader
from cqa_runtime.formats.json_values import read_json_values
from cqa_runtime.formats.records import to_text
from cqa_runtime.importers.base import SourceOptions, record_at
from cqa_runtime.importers.spool import Site, Spool
from cqa_runtime.posts.threads import Answer, Thread, thread_key
from cqa_runtime.support.errors import CqaError

Record = dict[str, Any]

_ADDRESS = re.compile(r"https?://([^/]+)/([^/]+/[^/]+)/(issues|discussions|pull)/(\d+)")
_APPROVALS = {"THUMBS_UP", "HEART", "HOORAY", "ROCKET"}
# `gh` does not mark bots in comments, and drops the [bot] from their logins.
_KNOWN_BOTS = {"github-actions", "dependabot", "renovate", "codecov", "stale", "copilot", "vercel", "netlify"}
_dates = DateReader()


def read(paths: list[Path], spool: Spool, options: SourceOptions) -> None:
    """People are the same in every repository of a host, so the repository is part of a thread's id."""
    for path in paths:
        threads = []
        for line, value in read_json_values(path, options.reading):
            with record_at(path, line):
                threads += [(line, record, _address(record)) for record in _threads_in(value)]
        if not threads:
            raise CqaError(f"{path} holds no issues or discussions; export them with at least title and comments")
        places = {(address[1], address[2]) for _, _, address in threads if address}
        host, repository = min(places) if len(places) == 1 else ("github.com", "")
        sites = {name: spool.site(name, named=bool(places)) for name in {host, *(place[0] for place in places)}}
        for line, record, address in threads:
            with record_at(path, line):
                number = address[4] if address else to_text(record.get("number"))
                key = f"{address[2] if address else repository}#{number}".lower() if number else record.get("id")
                _add_thread(sites[address[1] if address else host], key, record, address)


def _threads_in(value: Any) -> Iterator[Record]:
    """Looks through whatever GraphQL wraps around them."""
    if isinstance(value, dict) and "title" in value:
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _threads_in(item)


def _nodes(value: Any) -> list[Record]:
    if isinstance(value, dict):
        value = value.get("nodes") or [edge["node"] for edge in value.get("edges") or []]
    return [node for node in value if node] if isinstance(value, list) else []


def _address(record: Record) -> re.Match[str] | None:
    addresses = (_ADDRESS.match(post.get("url") or "") for post in [record, *_nodes(record.get("comments"))])
    return next(filter(None, addresses), None)


def _add_thread(site: Site, key: str | None, record: Record, address: re.Match[str] | None) -> None:
    comments = _nodes(record.get("comments"))
    if address and address[3] == "pull":
        site.leave_out("questions", "a pull request")
        site.leave_out("answers", "on a pull request", len(comments))
        return
    category = record.get("category")
    labels = [*_nodes(record.get("labels")), *([category] if category else [])]
    question = Thread(
        id=key,
        title=to_text(record["title"]),
        body=_text(record),
        tags=[to_text(label["name"] if isinstance(label, dict) else label) for label in labels] or None,
        asker=_user(site, record),
        created=_dates(record["createdAt"]) if record.get("createdAt") else None,
    )
    key = thread_key(question)
    site.question(key, question)
    if isinstance(listed := record.get("comments"), dict):
        site.leave_out(
            "other", "counted in a thread but not in its file", max(listed.get("totalCount", 0) - len(comments), 0)
        )
    chosen = (record.get("answer") or {}).get("id")
    for comment in comments:
        for post in [comment, *_nodes(comment.get("replies"))]:
            accepted = bool(post.get("isAnswer") or (chosen and post.get("id") == chosen))
            if post is not comment and not accepted:
                site.leave_out("other", "a reply to a comment")
            elif post.get("isMinimized") or post.get("deletedAt"):
                site.leave_out("answers", "hidden or deleted")
            else:
                answer = Answer(
                    id=to_text(post.get("id")),
                    user=_user(site, post),
                    text=_text(post),
                    votes=_votes(post),
                    accepted=accepted if chosen or "isAnswer" in post else None,
                    created=_dates(post["createdAt"]) if post.get("createdAt") else None,
                )
                site.answer(key, answer)


def _text(post: Record) -> str | None:
    text: str | None = to_text(post.get("body") or post.get("bodyText"))
    return text


def _votes(post: Record) -> float | None:
    if "reactionGroups" not in post and "upvoteCount" not in post:
        return None
    votes = post.get("upvoteCount") or 0
    for group in post.get("reactionGroups") or []:
        sign = (group["content"] in _APPROVALS) - (group["content"] == "THUMBS_DOWN")
        votes += sign * (group.get("users") or group.get("reactors") or {}).get("totalCount", 0)
    return float(votes)


def _user(site: Site, post: Record) -> str | None:
    author = post.get("author") or {}
    author = {"login": author} if isinstance(author, str) else author
    login: str = to_text(author.get("login")) or ""
    user = login.lower()
    if user in ("", "ghost"):
        return None
    marked = author.get("is_bot") or author.get("__typename") == "Bot"
    is_bot = marked or user.endswith("[bot]") or user.startswith("app/") or user in _KNOWN_BOTS
    site.person(user, login, "bot" if is_bot else "person")
    return user
