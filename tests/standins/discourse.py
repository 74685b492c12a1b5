"""Discourse."""

import html
import json
import re
from itertools import islice

from markdown_it import MarkdownIt

from .base import TOKEN, StandIn, reply, stamp
from .community import BOT

_TOPICS_PER_PAGE, _POSTS_PER_TOPIC, _LATEST_POSTS = 30, 20, 50
_NOT_FOUND = {"errors": ["The requested URL or resource could not be found."], "error_type": "not_found"}


def live_text(markdown):
    """The text outside code and comments, as a real Markdown parser sees it. Only there does a mention notify."""
    inlines = (token.children for token in MarkdownIt().parse(markdown) if token.type == "inline")
    return " ".join(child.content for children in inlines for child in children if child.type == "text")


def mentions_in(markdown):
    return re.findall(r"(?<!\w)@([\w/-]+)", live_text(markdown))


class Discourse(StandIn):
    platform = "discourse"
    routes = (
        ("GET", r"/categories\.json", "categories"),
        ("GET", r"/c/(\d+)/show\.json", "category"),
        ("GET", r"/latest\.json", "latest"),
        ("GET", r"/posts\.json", "latest_posts"),
        ("GET", r"/t/(\d+)\.json", "topic"),
        ("GET", r"/t/(\d+)/posts\.json", "topic_posts"),
        ("GET", r"/t/external_id/([\w-]+)\.json", "by_external_id"),
        ("GET", r"/topics/private-messages(-sent)?/(\w+)\.json", "messages"),
        ("GET", r"/u/([\w-]+)\.json", "user"),
        ("GET", r"/session/current\.json", "session"),
        ("POST", r"/posts\.json", "create_post"),
        ("PUT", r"/assign/assign", "assign"),
    )
    is_cooked = False  # Whether posts hold HTML already.
    _order = (None, [])

    def notified(self, post):
        return [post.thread.recipient.handle] if post.thread.recipient else mentions_in(post.text)

    def refusal(self, request):
        key, name = request.headers.get("Api-Key"), request.headers.get("Api-Username", BOT)
        if (key is None and request.method != "GET") or (key is not None and (key, name) != (TOKEN, BOT)):
            return reply({"errors": ["You are not permitted"], "error_type": "invalid_access"}, 403)

    def categories(self, request):
        listed = [self._category(place) for place in self.community.places.values() if self._shows(place, request)]
        return reply({"category_list": {"categories": listed}})

    def category(self, request, number):
        place = next(place for place in self.community.places.values() if place.number == int(number))
        group = {"permission_type": 1, "group_name": f"{place.name}-readers" if place.readers else "everyone"}
        return reply({"category": self._category(place) | {"group_permissions": [group]}})

    def latest(self, request):
        if self._order[0] != self.community.version:
            topics = [thread for thread in self.community.threads.values() if thread.place]
            self._order = self.community.version, sorted(topics, key=lambda thread: thread.bumped, reverse=True)
        has_key = "Api-Key" in request.headers
        return self._listing(
            request, [t for t in self._order[1] if not t.place.readers] if not has_key else self._order[1]
        )

    def messages(self, request, sent, _name):
        threads = [thread for thread in self.community.threads.values() if thread.recipient]
        listed = [t for t in threads if any((post.author.handle == BOT) == bool(sent) for post in t.posts)]
        return self._listing(request, sorted(listed, key=lambda thread: thread.bumped, reverse=True))

    def latest_posts(self, request):
        before, posts = int(request.url.params.get("before", 10**9)), self.community.posts
        older = (post for post in reversed(posts) if post.number < before and not post.hidden)
        shown = islice((p for p in older if p.thread.place and self._shows(p.thread.place, request)), _LATEST_POSTS)
        listed = [self._post(post, True) | {"category_id": post.thread.place.number} for post in shown]
        return reply({"latest_posts": listed})

    def topic(self, request, number):
        thread = self.community.threads.get(int(number))
        if thread is None or not self._shows(thread.place, request):
            return reply(_NOT_FOUND, 404)
        posts = [self._post(post, "include_raw" in request.url.params) for post in thread.posts[:_POSTS_PER_TOPIC]]
        topic = self._summary(thread) | {"post_stream": {"posts": posts, "stream": [p.number for p in thread.posts]}}
        for place, post in enumerate(thread.posts, 1):
            if post.accepted:
                topic["accepted_answer"] = {"post_number": place}
        for person in thread.assignees:
            topic["assigned_to_user"] = {"username": person.handle}
        return reply(topic)

    def topic_posts(self, request, number):
        wanted, with_raw = set(map(int, request.url.params.get_list("post_ids[]"))), "include_raw" in request.url.params
        posts = [
            self._post(post, with_raw) for post in self.community.threads[int(number)].posts if post.number in wanted
        ]
        return reply({"id": int(number), "post_stream": {"posts": posts[:_POSTS_PER_TOPIC]}})

    def by_external_id(self, request, name):
        for thread in self.community.threads.values():
            if thread.external_id == name:
                return reply(None, 301, Location=f"{self.url}/t/{thread.number}.json?include_raw=true")
        return reply(_NOT_FOUND, 404)

    def user(self, request, handle):
        person = self.community.people.get(handle)
        if person is None:
            return reply(_NOT_FOUND, 404)
        groups = [{"name": f"{p.name}-readers"} for p in self.community.places.values() if handle in (p.readers or ())]
        user = {"id": person.number, "username": handle, "can_send_private_message_to_user": True, "groups": groups}
        if person.away:
            user["status"] = {"description": "On holiday", "emoji": "sunny", "ends_at": None}
        return reply({"user": user})

    def session(self, request):
        return reply({"current_user": {"username": BOT}}) if "Api-Key" in request.headers else reply(None, 404)

    def create_post(self, request):
        fields, threads = json.loads(request.content), self.community.threads
        if "topic_id" in fields:
            return reply(self._post(self.community.reply(threads[fields["topic_id"]], BOT, fields["raw"]), True))
        assert fields["archetype"] == "private_message" and re.fullmatch(r"[\w-]{1,50}", fields["external_id"])
        if any(thread.external_id == fields["external_id"] for thread in threads.values()):
            return reply({"errors": ["External has already been taken"]}, 422)
        thread = self.community.write_privately(BOT, fields["target_recipients"], fields["raw"])
        thread.external_id = fields["external_id"]
        return reply(self._post(thread.posts[0], True))

    def assign(self, request):
        fields = json.loads(request.content)
        thread = self.community.threads[fields["target_id"]]
        self.community.change(thread, assignees=[self.community.people[fields["username"]]])
        return reply({"success": "OK"})

    def _shows(self, place, request):
        return "Api-Key" in request.headers or (place is not None and not place.readers)

    def _category(self, place):
        return {
            "id": place.number,
            "name": place.name.title(),
            "slug": place.name,
            "read_restricted": bool(place.readers),
        }

    def _listing(self, request, threads):
        page = int(request.url.params.get("page", 0))
        start, end = page * _TOPICS_PER_PAGE, (page + 1) * _TOPICS_PER_PAGE
        topics = [self._summary(thread) | {"bumped_at": stamp(thread.bumped)} for thread in threads[start:end]]
        more = {"more_topics_url": f"/latest?page={page + 1}"} if len(topics) == _TOPICS_PER_PAGE else {}
        return reply({"topic_list": {"per_page": _TOPICS_PER_PAGE, "topics": topics, **more}})

    def _summary(self, thread):
        return {
            "id": thread.number,
            "title": thread.title,
            "slug": "topic",
            "posts_count": len(thread.posts),
            "created_at": stamp(thread.posts[0].created),
            "archetype": "regular" if thread.place else "private_message",
            "closed": thread.closed,
            "visible": True,
            "pinned": False,
        } | ({"category_id": thread.place.number} if thread.place else {})

    def _post(self, post, with_raw):
        author = post.author
        return {
            "id": post.number,
            "topic_id": post.thread.number,
            "post_number": post.thread.posts.index(post) + 1,
            "post_type": 1,
            "user_id": author.number,
            "username": author.handle,
            "avatar_template": f"/user_avatar/forum.example.org/{author.handle}/{{size}}/1.png",
            "created_at": stamp(post.created),
            "updated_at": stamp(post.edited),
            "cooked": post.text if self.is_cooked else _cooked(post.text),
            "hidden": post.hidden,
            "actions_summary": [{"id": 2, "count": post.likes}] if post.likes else [],
        } | ({"raw": post.text} if with_raw else {})


def _cooked(raw):
    lines = html.escape(re.sub(r"<!--.*?-->", "", raw), quote=False).strip().split("\n")
    return "\n".join(
        f"<blockquote>{line[4:]}</blockquote>" if line.startswith("&gt;") else f"<p>{line}</p>" for line in lines
    )
