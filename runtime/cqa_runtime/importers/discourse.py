"""Discourse topics, as /t/ID.json returns them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from cqa_runtime.formats.dates import DateReader
from cqa_runtime.formats.json_values import read_json_values
from cqa_runtime.importers.base import Record, SourceOptions, optional_text, record_at, required_text
from cqa_runtime.importers.spool import Extent, Site, Spool, Standing
from cqa_runtime.posts.threads import Answer, Thread

_REPLY, _WHISPER, _LIKE = 1, 4, 2
# A forum that is not at the root of its host has that folder in front, unless a CDN serves its avatars.
_AVATAR = re.compile(r"(?:^(?P<folder>/[\w-]+))?/user_avatar/(?P<host>[\w.:-]+)/")
_ANONYMISED = re.compile(r"anon\d{6,}")
_WITHDRAWN = "hidden or deleted"
_dates = DateReader()


class _Forum(NamedTuple):
    host: str
    address: str


def read(paths: list[Path], spool: Spool, options: SourceOptions) -> None:
    folders = {path.parent: _Folder(spool) for path in paths}
    for path in paths:
        for line, record in read_json_values(path, options.reading):
            with record_at(path, line):
                folders[path.parent].add(record)
    for folder in folders.values():
        folder.settle()


def lists_categories(record: Record) -> bool:
    """Whether this is a forum's /site.json or /categories.json."""
    return "post_stream" not in record and ("categories" in record or "category_list" in record)


class _Folder:
    """A topic does not name its forum, but the addresses of uploaded avatars do, and so may its neighbours'."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._by_host: dict[str, Site] = {}
        self._unnamed: Site | None = None
        self._category_names: dict[str, str] = {}

    def add(self, record: Record) -> None:
        if not lists_categories(record):
            return add_topic(self._site_of(record), record)
        for category in record.get("category_list", record)["categories"]:
            for listed in [category, *(category.get("subcategory_list") or [])]:
                self._category_names[required_text(listed, "id")] = required_text(listed, "name")

    def settle(self) -> None:
        if len(self._by_host) > 1:
            return
        for site in self._by_host.values():
            site.category_names = self._category_names
            if self._unnamed:
                self._unnamed.label, self._unnamed.address, self._unnamed.named = site.label, site.address, True
        if self._unnamed:
            self._unnamed.category_names = self._category_names

    def _site_of(self, topic: Record) -> Site:
        forum = next(_forums_in(topic), None)
        if forum is None:
            self._unnamed = self._unnamed or self._spool.site("discourse", named=False)
            return self._unnamed
        if forum.host not in self._by_host:
            self._by_host[forum.host] = self._spool.site(forum.host, address=forum.address)
        return self._by_host[forum.host]


def add_topic(site: Site, topic: Record, category: str | None = None) -> None:
    """A topic, or one page of it. A topic has only its category's number, so give the name if it is known."""
    key, stream = required_text(topic, "id"), topic["post_stream"]
    opening = next((post for post in stream["posts"] if post["post_number"] == 1), None)
    replies = [post for post in stream["posts"] if post["post_number"] != 1]
    if topic.get("archetype") == "private_message":
        site.leave_out("questions", "a private message")
        site.leave_out("answers", "in a private message", len(replies))
        return
    if topic.get("deleted_at") or topic.get("visible") is False or (opening and _is_withdrawn(opening)):
        site.leave_out("questions", _WITHDRAWN)
        site.leave_out("answers", _WITHDRAWN, len(replies))
        site.delete_thread(key)
        return
    site.question(key, _question(site, topic, opening, category))
    present = [required_text(post, "id") for post in stream["posts"]]
    site.extent(key, Extent(present, listed=list(map(str, stream.get("stream") or [])), is_later_page=not opening))
    solution = (topic.get("accepted_answer") or {}).get("post_number")
    for post in replies:
        kind = post.get("post_type", _REPLY)
        if kind != _REPLY:
            site.leave_out("other", "a whisper" if kind == _WHISPER else "a moderator's note or action")
        elif _is_withdrawn(post):
            site.leave_out("answers", _WITHDRAWN)
            site.delete_answer(key, required_text(post, "id"))
        else:
            site.answer(key, _answer(site, post, solution))


def avatar_host(topic: Record) -> str | None:
    """The forum's host, which prefixes its ids, if the topic shows an uploaded avatar."""
    return next((forum.host for forum in _forums_in(topic)), None)


def _forums_in(value: Any) -> Iterator[_Forum]:
    if isinstance(value, dict) and (avatar := _AVATAR.search(str(value.get("avatar_template")))):
        yield _Forum(avatar["host"], f"https://{avatar['host']}{avatar['folder'] or ''}")
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _forums_in(item)


def _question(site: Site, topic: Record, opening: Record | None, category: str | None) -> Thread:
    # A later page of a long topic has its title but not its first post.
    author = opening or {"user_id": topic.get("user_id"), **(topic.get("details") or {}).get("created_by", {})}
    created = topic.get("created_at") or author.get("created_at")
    key = required_text(topic, "id")
    tags = [required_text(tag if isinstance(tag, dict) else {"name": tag}, "name") for tag in topic.get("tags") or []]
    return Thread(
        id=key,
        title=optional_text(topic.get("title")),
        body=optional_text(opening.get("cooked")) if opening else None,
        tags=tags or None,
        asker=_user(site, author),
        created=_dates(created) if created else None,
        url=f"/t/{slug}/{key}" if (slug := optional_text(topic.get("slug"))) else f"/t/{key}",
        category=category or optional_text(topic.get("category_id")),
    )


def _answer(site: Site, post: Record, solution: int | None) -> Answer:
    likes = sum(action.get("count", 0) for action in post.get("actions_summary") or [] if action["id"] == _LIKE)
    return Answer(
        id=required_text(post, "id"),
        user=_user(site, post),
        text=optional_text(post.get("cooked")),
        votes=float(likes),
        accepted=bool(post.get("accepted_answer")) or post["post_number"] == solution,
        created=_dates(post["created_at"]),
    )


def _is_withdrawn(post: Record) -> bool:
    return bool(post.get("hidden") or post.get("deleted_at") or post.get("user_deleted"))


def _user(site: Site, post: Record) -> str | None:
    user, handle = optional_text(post.get("user_id")), optional_text(post.get("username"))
    if user is not None:
        is_gone = _ANONYMISED.fullmatch(handle or "")
        standing: Standing = "bot" if user.startswith("-") else "deleted" if is_gone else "person"
        site.person(user, optional_text(post.get("name")) or handle, handle, standing)
    return user
