"""Discourse topics, as /t/ID.json returns them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cqa_runtime.formats.dates import DateReader
from cqa_runtime.formats.json_values import read_json_values
from cqa_runtime.formats.records import to_text
from cqa_runtime.importers.base import SourceOptions, record_at
from cqa_runtime.importers.spool import Site, Spool
from cqa_runtime.posts.threads import Answer, Thread

_REPLY, _WHISPER, _LIKE = 1, 4, 2
_AVATAR_HOST = re.compile(r"/user_avatar/([^/]+)/")
_dates = DateReader()


def read(paths: list[Path], spool: Spool, options: SourceOptions) -> None:
    """A topic does not name its forum, but the addresses of uploaded avatars do."""
    sites: dict[tuple[Path, str | None], Site] = {}
    for path in paths:
        for line, topic in read_json_values(path, options.reading):
            with record_at(path, line):
                host = next(_avatar_hosts(topic), None)
                if (path.parent, host) not in sites:
                    sites[path.parent, host] = spool.site(host or "discourse", named=bool(host))
                _add_topic(sites[path.parent, host], topic)
    for (folder, host), site in sites.items():
        neighbours = {other for place, other in sites if other and place == folder}
        if host is None and len(neighbours) == 1:
            site.label, site.named = neighbours.pop(), True


def _avatar_hosts(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and (match := _AVATAR_HOST.search(str(value.get("avatar_template")))):
        yield match[1]
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _avatar_hosts(item)


def _add_topic(site: Site, topic: dict[str, Any]) -> None:
    key, posts = to_text(topic["id"]), topic["post_stream"]["posts"]
    replies = [post for post in posts if post["post_number"] != 1]
    private = topic.get("archetype") == "private_message"
    if private or topic.get("deleted_at"):
        site.leave_out("questions", "a private message" if private else "deleted")
        site.leave_out("answers", "in a private message" if private else "deleted", len(replies))
        return
    # A later page of a long topic has its title but not its first post.
    opening = next((post for post in posts if post["post_number"] == 1), None)
    author = opening or {"user_id": topic.get("user_id"), **topic.get("details", {}).get("created_by", {})}
    created = topic.get("created_at") or author.get("created_at")
    question = Thread(
        id=key,
        title=to_text(topic.get("title")),
        body=to_text(opening.get("cooked")) if opening and not _withdrawn(opening) else None,
        tags=[tag["name"] if isinstance(tag, dict) else tag for tag in topic.get("tags") or []] or None,
        asker=_user(site, author),
        created=_dates(created) if created else None,
    )
    site.question(key, question)
    site.leave_out("other", "listed in a topic but not in its file", _absent(topic["post_stream"]))
    solution = (topic.get("accepted_answer") or {}).get("post_number")
    for post in replies:
        kind = post.get("post_type", _REPLY)
        if kind != _REPLY:
            site.leave_out("other", "a whisper" if kind == _WHISPER else "a moderator's note or action")
        elif _withdrawn(post):
            site.leave_out("answers", "hidden or deleted")
        else:
            likes = sum(action.get("count", 0) for action in post.get("actions_summary") or [] if action["id"] == _LIKE)
            answer = Answer(
                id=to_text(post["id"]),
                user=_user(site, post),
                text=to_text(post.get("cooked")),
                votes=float(likes),
                accepted=bool(post.get("accepted_answer")) or post["post_number"] == solution,
                created=_dates(post["created_at"]),
            )
            site.answer(key, answer)


def _absent(stream: dict[str, Any]) -> int:
    return len(set(stream.get("stream") or []) - {post["id"] for post in stream["posts"]})


def _withdrawn(post: dict[str, Any]) -> bool:
    return bool(post.get("hidden") or post.get("deleted_at") or post.get("user_deleted"))


def _user(site: Site, post: dict[str, Any]) -> str | None:
    user: str | None = to_text(post.get("user_id"))
    if user is not None:
        name = to_text(post.get("username"))
        # Anonymising an account renames it to anon and a number.
        gone = re.fullmatch(r"anon\d{6,}", name or "")
        site.person(user, name, "bot" if user.startswith("-") else "deleted" if gone else "person")
    return user
