"""Discourse's API. A topic's key is its id, and a private message's is "pm/" and its id."""

import hashlib
import html
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

import httpx

from cqa_runtime.importers import discourse as importer
from cqa_runtime.importers.spool import Spool
from cqa_runtime.sites.base import Page, PostPage, Record, Scope, Sighting, Site
from cqa_runtime.sites.client import ABSENT, Client
from cqa_runtime.sites.conversations import Conversation, Member, Note, Post, fingerprint, says_away
from cqa_runtime.sites.markup import Markdown, note_in, with_note, without_quotes
from cqa_runtime.support.console import log
from cqa_runtime.support.errors import CqaError

_MESSAGE = "pm/"
_SYSTEM = "system"
_PRIVATE = "private_message"
_POSTS_PER_REQUEST = 20
_TOPICS_PER_PAGE = 30
_REPLY, _STAFF_REPLY = 1, 2
_LISTED_FIELDS = (
    *("title", "tags", "category_id", "posts_count", "bumped_at", "last_posted_at"),
    *("closed", "archived", "visible", "has_accepted_answer", "like_count"),
)
# What may follow the forum's own address in one that was copied from a browser.
_PAGE_OF_FORUM = re.compile(r"/(latest|top|categories|about|[ct]/.+)/?$")
_QUOTE = re.compile(r"<(aside|blockquote)\b.*</\1>", re.DOTALL)
_TAG = re.compile(r"<[^<>]*>")


@dataclass(frozen=True)
class _Category:
    name: str | None = None
    slug: str | None = None
    parent: int | None = None
    restricted: bool = True


class Discourse(Site):
    platform = "discourse"
    ways = ("reply", "message", "assign")
    markup = Markdown()
    note_on_replies = "If that is too short for the forum, add a comma and a few words."
    inbox, outbox = "private-messages", "private-messages-sent"

    def __init__(self, url: httpx.URL, client: Client, scope: Scope, account: str | None = None) -> None:
        super().__init__(url.copy_with(path=_PAGE_OF_FORUM.sub("", url.path)), client, scope, account)
        client.base = self.address
        self._act_as(account or _SYSTEM)
        self._categories: dict[int, _Category] = {}
        self._has_whole_list = False

    def answers(self) -> bool:
        listing = self._first_read("/latest.json")
        return listing is not None and "topic_list" in self.client.decode(listing)

    def feeds(self) -> list[str]:
        self._load_categories()
        if self.scope.unknown(self._spellings()):
            self._load_whole_list()
        if unknown := self.scope.unknown(self._spellings()):
            names = ", ".join(sorted(category.slug or "" for category in self._categories.values()))
            raise CqaError(f"{self.address} shows no category named {unknown[0]!r}. It has {names}")
        return ["latest", self.inbox] if self.scope.inbox and self.client.token else ["latest"]

    def layout(self) -> int:
        return fingerprint(
            super().layout(), sorted(n for n, category in self._categories.items() if category.restricted)
        )

    def page(self, feed: str, cursor: str | None) -> Page:
        paging = {"page": cursor} if cursor else {}
        if feed == "latest":
            # Past the last page, some versions answer "not found".
            listing = self.client.get("/latest.json", {404} if cursor else (), **paging)
        else:
            listing = self.client.get(f"/topics/{feed}/{self.account}.json", ABSENT, **paging)
        if feed == self.inbox:
            self.lists_messages = listing is not None
        if listing is None:
            return Page([])
        topic_list = listing["topic_list"]
        topics = topic_list["topics"]
        is_full = len(topics) >= topic_list.get("per_page", _TOPICS_PER_PAGE)
        following = str(int(cursor or 0) + 1) if topics and (topic_list.get("more_topics_url") or is_full) else None
        return Page([self._sighting(topic, feed) for topic in topics], following)

    def read(self, key: str, preview: Record | None = None) -> Record | None:
        topic: Record | None = self.client.get(f"/t/{key.removeprefix(_MESSAGE)}.json", ABSENT, include_raw="true")
        if topic is None or topic.get("deleted_at"):
            return None
        if not (topic.get("archetype") == _PRIVATE if key.startswith(_MESSAGE) else self._is_wanted(topic)):
            return None
        posts = topic["post_stream"]["posts"]
        present = {post["id"] for post in posts}
        rest = [post for post in topic["post_stream"].get("stream") or [] if post not in present]
        for start in range(0, len(rest), _POSTS_PER_REQUEST):
            chunk = {"post_ids[]": rest[start : start + _POSTS_PER_REQUEST], "include_raw": "true"}
            posts += self.client.get(f"/t/{topic['id']}/posts.json", (), **chunk)["post_stream"]["posts"]
        posts.sort(key=lambda post: post["post_number"])
        for post in posts:
            if "raw" not in post and self._is_own(post):
                post["raw"] = self.client.get(f"/posts/{post['id']}.json").get("raw")
        return topic if posts else None

    def latest_posts(self, cursor: str | None) -> PostPage:
        listing = self.client.get("/posts.json", ABSENT, **({"before": cursor} if cursor else {}))
        posts = listing["latest_posts"] if listing else []
        marks = [(str(post["topic_id"]), _mark(post)) for post in posts if self._is_wanted(post)]
        oldest = str(min(post["id"] for post in posts)) if posts else None
        return PostPage(marks, None if oldest == cursor else oldest)

    def marks(self, record: Record) -> list[int]:
        return [_mark(post) for post in record["post_stream"]["posts"]]

    def spool(self, records: Iterable[Record], spool: Spool) -> None:
        site = spool.site("discourse", named=False, address=self.address)
        for topic in records:
            if not site.named and (host := importer.avatar_host(topic)):
                site.label, site.named = host, True
            importer.add_topic(site, topic, category=self._category(topic.get("category_id")).name)

    def conversation(self, record: Record) -> Conversation:
        url = f"{self.address}/t/{record['id']}"
        first, *later = record["post_stream"]["posts"]
        written = (post for post in later if post.get("post_type", _REPLY) in (_REPLY, _STAFF_REPLY))
        replies = [self._post(post, url) for post in written if not _withdrawn(post) or self._is_own(post)]
        if record.get("archetype") == _PRIVATE:
            key = f"{_MESSAGE}{record['id']}"
            return Conversation(key, "", url, self._post(first, url), replies, is_message=True)
        shown = record.get("visible", True) and first["post_number"] == 1 and not _withdrawn(first)
        solved = record.get("accepted_answer") or record.get("accepted_answers") or record.get("has_accepted_answer")
        is_notice = record.get("pinned") or record.get("pinned_at")
        assignee = record.get("assigned_to_user") or record.get("assigned_to_group")
        category = record.get("category_id")
        return Conversation(
            key=str(record["id"]),
            title=record["title"],
            url=url,
            opening=self._post(first, url),
            replies=replies,
            place=str(category) if shown else f"unlisted/{record['id']}",
            public=bool(shown) and self._is_public(category),
            named=self._is_named(category),
            open=bool(shown) and not (solved or is_notice or record.get("closed") or record.get("archived")),
            assignees=[assignee.get("username") or assignee["name"]] if assignee else [],
        )

    def whoami(self) -> str | None:
        if not self.client.token:
            return None
        session = self.client.get("/session/current.json", {401, *ABSENT})
        name: str | None = session["current_user"]["username"] if session else None
        return None if name == _SYSTEM and self.account is None else name

    def missing_rights(self) -> list[str]:
        profile = self.client.get(f"/u/{self.account}.json", ABSENT)
        if self.client.get(f"/topics/{self.inbox}/{self.account}.json", ABSENT) is None:
            log.warning("The key cannot list the account's messages, so the bot will see only replies to its own.")
        topics = [sighting.key for sighting in self.page("latest", None).sightings if sighting.wanted]
        lacks = {
            "topics: read": bool(topics) and self.read(topics[0]) is None,
            f"users: show, and an account named {self.account}": profile is None,
        }
        return [right for right, is_lacking in lacks.items() if is_lacking]

    def review_places(self) -> None:
        self._load_categories()

    def member_named(self, name: str) -> Member | None:
        profile = self.client.get(f"/u/{name}.json", ABSENT)
        return Member(str(profile["user"]["id"]), profile["user"]["username"]) if profile else None

    def reachable(self, member: Member, question: Conversation, way: str) -> bool:
        # A dry run with no key may not be shown profiles at all.
        profile = self.client.get(f"/u/{member.handle}.json", {404} if self.client.token else ABSENT)
        if profile is None:
            return not self.client.token or (question.public and not self._has_profiles())
        user, now = profile["user"], self.client.clock.now()
        status = user.get("status") or {}
        status_holds = not status.get("ends_at") or datetime.fromisoformat(status["ends_at"]) > now
        bans = [user.get("suspended_till"), user.get("silenced_till")]
        obstacles = (
            str(user.get("id", member.id)) != member.id,  # The name has passed to someone else.
            any(datetime.fromisoformat(until) > now for until in bans if until),
            status_holds and says_away(status.get("description"), status.get("emoji")),
            way == "message" and self.client.token and user.get("can_send_private_message_to_user") is False,
        )
        return not any(obstacles) and (question.public or self._has_access(user, int(question.place)))

    def exchanges(self, member: Member, question: Conversation, messaging: bool) -> list[str]:
        return [f"{_MESSAGE}external_id/{_external_id(member, question)}"] if messaging else []

    def reply(self, question: Conversation, text: str, note: Note) -> None:
        self.client.write("POST", "/posts.json", json={"topic_id": int(question.key), "raw": with_note(text, note)})

    def message(self, member: Member, question: Conversation, text: str, note: Note) -> str | None:
        post = {
            "archetype": _PRIVATE,
            "title": f"Could you help with an unanswered question? (topic {question.key})",
            "target_recipients": member.handle,
            "raw": with_note(text, note),
            "external_id": _external_id(member, question),  # The forum refuses a second message with this id.
        }
        topic = self.client.write("POST", "/posts.json", json=post).get("topic_id")
        return f"{_MESSAGE}{topic}" if topic else None

    def assign(self, members: list[Member], question: Conversation) -> list[Member]:
        """A topic has one assignee, and a new one would replace whoever has it now."""
        if question.assignees:
            return []
        target = {"target_id": int(question.key), "target_type": "Topic", "username": members[0].handle}
        self.client.write("PUT", "/assign/assign", json=target)
        return members[:1]

    def _act_as(self, account: str | None) -> None:
        self.client.credentials = {"Api-Key": self.client.token} | ({"Api-Username": account} if account else {})

    def _first_read(self, path: str) -> httpx.Response | None:
        """A key for all users must name one, and a key for a single user refuses any name but theirs."""
        response = self.client.read("GET", path, ABSENT)
        if response is None and self.client.token and not self.account:
            self._act_as(None)
            response = self.client.read("GET", path, ABSENT)
            if response is None:
                self._act_as(_SYSTEM)
        return response

    def _load_categories(self) -> None:
        path = "/categories.json?include_subcategories=true"
        response = self._first_read(path)
        self._categories, self._has_whole_list = {}, False
        if response is not None:
            self._add_categories(self.client.decode(response)["category_list"]["categories"])
            return
        self._load_whole_list()
        if not self._categories:
            self.client.get(path)  # Raises, with the forum's own reason.

    def _load_whole_list(self) -> None:
        """The list of categories can leave some out, such as "Uncategorized"."""
        if not self._has_whole_list:
            self._add_categories((self.client.get("/site.json", ABSENT) or {}).get("categories", []))
            self._has_whole_list = True

    def _add_categories(self, listed: list[Record], parent: int | None = None) -> None:
        for category in listed:
            above, restricted = category.get("parent_category_id", parent), category.get("read_restricted", True)
            self._categories[category["id"]] = _Category(category.get("name"), category.get("slug"), above, restricted)
            self._add_categories(category.get("subcategory_list") or [], category["id"])

    def _category(self, number: int | None) -> _Category:
        """One that the forum does not describe counts as restricted."""
        if number is None:
            return _Category(restricted=False)
        if number not in self._categories:
            self._load_whole_list()
        return self._categories.get(number, _Category())

    def _spellings(self) -> list[str | None]:
        return [name for category in self._categories.values() for name in (category.name, category.slug)]

    def _is_public(self, number: int | None) -> bool:
        category = self._category(number)
        return not category.restricted and (category.parent is None or self._is_public(category.parent))

    def _is_named(self, number: int | None) -> bool:
        """Naming a category also names its public subcategories."""
        category = self._category(number)
        if self.scope.names_any([category.name, category.slug]):
            return True
        return category.parent is not None and not category.restricted and self._is_named(category.parent)

    def _is_wanted(self, topic: Record) -> bool:
        category = topic.get("category_id")
        is_private = topic.get("archetype") == _PRIVATE
        return not is_private and self.scope.admits(self._is_named(category), self._is_public(category))

    def _sighting(self, topic: Record, feed: str) -> Sighting:
        stamp = fingerprint(*map(topic.get, _LISTED_FIELDS))
        at = datetime.fromisoformat(topic.get("bumped_at") or topic.get("last_posted_at") or topic["created_at"])
        if feed != "latest":
            return Sighting(f"{_MESSAGE}{topic['id']}", stamp, at)
        return Sighting(str(topic["id"]), stamp, at, self._is_wanted(topic), bool(topic.get("pinned")))

    def _is_own(self, post: Record) -> bool:
        return self.is_account(post.get("username") or "-")

    def _post(self, post: Record, topic_url: str) -> Post:
        author, is_own = post.get("user_id"), self._is_own(post)
        return Post(
            id=str(post["id"]),
            author=None if author is None else str(author),
            created=datetime.fromisoformat(post["created_at"]),
            text=without_quotes(html.unescape(_TAG.sub("", _QUOTE.sub("", post.get("cooked") or "")))),
            url=f"{topic_url}/{post['post_number']}",
            handle=post.get("username"),
            by_bot=author is not None and author < 0,
            own=is_own,
            note=note_in(post.get("raw") or "") if is_own else None,
        )

    def _has_profiles(self) -> bool:
        return self.client.get(f"/u/{self.account}.json", {404}) is not None

    def _has_access(self, user: Record, number: int) -> bool:
        """They must be in a group of the category, and of each restricted one above it."""
        if user.get("admin"):
            return True
        category = self._category(number)
        if category.restricted:
            described = (self.client.get(f"/c/{number}/show.json", ABSENT) or {}).get("category", {})
            if "group_permissions" not in described:
                log.warning(
                    "The forum does not tell this account who can see %s, so only admins can be asked there.",
                    category.name,
                )
            allowed = {entry["group_name"] for entry in described.get("group_permissions") or []}
            if allowed.isdisjoint(group["name"] for group in user.get("groups") or []):
                return False
        return category.parent is None or self._has_access(user, category.parent)


def _mark(post: Record) -> int:
    return fingerprint(post["id"], post.get("cooked"), post.get("username"), _withdrawn(post))


def _withdrawn(post: Record) -> bool:
    return bool(post.get("hidden") or post.get("deleted_at") or post.get("user_deleted"))


def _external_id(member: Member, question: Conversation) -> str:
    return "cqa-" + hashlib.sha256(f"{question.key}/{member.id}".encode()).hexdigest()[:32]
