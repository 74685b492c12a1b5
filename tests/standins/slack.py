"""Slack. A thread's first message is its title and body, and all private threads with one person are one channel."""

import html
import json
import re
from urllib.parse import parse_qsl

from .base import TOKEN, StandIn, reply
from .community import BOT

_LONGEST_PAGE = 40


def user_id(person):
    return f"U{person.number:08}"


def timestamp(post):
    return f"{post.created.timestamp():.6f}"


class Slack(StandIn):
    platform = "slack"
    routes = (("POST", r"/api/(\w+\.\w+)", "call"),)
    scopes = "channels:read,channels:history,chat:write,users:read,dnd:read"

    def notified(self, post):
        if post.thread.recipient:
            return [post.thread.recipient.handle]
        mentions = re.findall(r"<([@!])([^<>|]*)", post.text)
        return [self._person(name).handle if sign == "@" else name for sign, name in mentions]

    def is_write(self, request):
        return request.url.path.endswith(("chat.postMessage", "conversations.open"))

    def refusal(self, request):
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return reply({"ok": False, "error": "invalid_auth"})

    def call(self, request, method):
        is_json = request.headers.get("Content-Type", "").startswith("application/json")
        arguments = json.loads(request.content) if is_json else dict(parse_qsl(request.content.decode()))
        result = getattr(self, method.replace(".", "_"), lambda **_: "unknown_method")(**arguments)
        content = {"ok": False, "error": result} if isinstance(result, str) else {"ok": True, **result}
        return reply(content, x_oauth_scopes=self.scopes)

    def auth_test(self):
        return {"url": f"{self.url}/", "user": BOT, "user_id": user_id(self.community.people[BOT]), "bot_id": "B01"}

    def users_info(self, user):
        person = self._person(user)
        profile = {"display_name": person.handle, "status_emoji": ":palm_tree:" if person.away else ""}
        marks = {"is_bot": person.handle == BOT, "is_restricted": person.guest}
        return {"user": {"id": user, "name": person.handle, "profile": profile, **marks}}

    def users_list(self, **paging):
        people = list(self.community.people.values())
        return _page("members", people, lambda person: self.users_info(user_id(person))["user"], **paging)

    def dnd_info(self, user):
        return {"dnd_enabled": False, "next_dnd_start_ts": 1, "next_dnd_end_ts": 1}

    def usergroups_list(self):
        return {"usergroups": [{"id": "S0MODS001", "handle": "moderators"}]}

    def conversations_list(self, types, **paging):
        if types == "im":
            partners = {self._partner(t).handle for t in self.community.threads.values() if t.recipient}
            users = [user_id(self.community.people[handle]) for handle in sorted(partners)]
            return _page("channels", [{"id": f"D{user}", "is_im": True, "user": user} for user in users], **paging)
        places = [p for p in self.community.places.values() if bool(p.readers) == (types == "private_channel")]
        listed = [
            {"id": f"C{p.number:08}", "name": p.name, "is_private": bool(p.readers), "is_member": True} for p in places
        ]
        return _page("channels", listed, **paging)

    def conversations_members(self, channel, **paging):
        place = self._place(channel)
        handles = sorted(place.readers or self.community.people.keys() - place.absent)
        return _page("members", [user_id(self.community.people[handle]) for handle in handles], **paging)

    def conversations_open(self, users):
        return {"channel": {"id": f"D{users}"}}

    def conversations_history(self, channel, include_all_metadata=False, **paging):
        firsts = sorted((thread.posts[0] for thread in self._threads(channel)), key=lambda p: p.created, reverse=True)
        return _page("messages", firsts, lambda post: self._message(post, include_all_metadata), **paging)

    def conversations_replies(self, channel, ts, include_all_metadata=False, **paging):
        thread = self._thread(channel, ts)
        if thread is None:
            return "thread_not_found"
        page = _page("messages", thread.posts[1:], lambda post: self._message(post, include_all_metadata), **paging)
        page["messages"].insert(0, self._message(thread.posts[0], include_all_metadata))
        return page

    def chat_postMessage(self, channel, text, metadata, thread_ts=None, unfurl_links=True, unfurl_media=True):
        if thread_ts:
            post = self.community.reply(self._thread(channel, thread_ts), BOT, text)
        else:
            (post,) = self.community.write_privately(BOT, self._person(channel).handle, text).posts
        post.metadata = metadata
        return {"channel": channel if thread_ts else f"D{channel}", "ts": timestamp(post)}

    def _person(self, user):
        return next(person for person in self.community.people.values() if user_id(person) == user)

    def _place(self, channel):
        return next(place for place in self.community.places.values() if place.number == int(channel[1:]))

    def _partner(self, thread):
        return thread.posts[0].author if thread.recipient.handle == BOT else thread.recipient

    def _threads(self, channel):
        threads = self.community.threads.values()
        if channel.startswith("D"):
            return [thread for thread in threads if thread.recipient and user_id(self._partner(thread)) == channel[1:]]
        place = self._place(channel)
        return [thread for thread in threads if thread.place is place]

    def _thread(self, channel, ts):
        return next((thread for thread in self._threads(channel) if timestamp(thread.posts[0]) == ts), None)

    def _message(self, post, with_metadata):
        thread, is_bot = post.thread, post.author.handle == BOT
        text = f"{thread.title}\n{post.text}" if post is thread.posts[0] and thread.place else post.text
        typed = html.escape(text, quote=False).replace(f"@{BOT}", f"<@{user_id(self.community.people[BOT])}>")
        message = {"type": "message", "ts": timestamp(post), "user": user_id(post.author)}
        message |= {"text": text, "bot_id": "B01"} if is_bot else {"text": typed}
        if len(thread.posts) > 1:
            message["thread_ts"] = timestamp(thread.posts[0])
        if post is thread.posts[0] and len(thread.posts) > 1:
            message |= {"reply_count": len(thread.posts) - 1, "latest_reply": timestamp(thread.posts[-1])}
        if post is thread.posts[0] and (thread.closed or any(other.accepted for other in thread.posts)):
            message["reactions"] = [{"name": "white_check_mark", "count": 1}]
        elif post.likes:
            message["reactions"] = [{"name": "+1", "count": post.likes}]
        if with_metadata and post.metadata:
            message["metadata"] = post.metadata
        return message


def _page(name, items, shape=lambda item: item, limit=100, cursor=0):
    end = int(cursor) + min(int(limit), _LONGEST_PAGE)
    following = {"next_cursor": str(end) if end < len(items) else ""}
    return {name: list(map(shape, items[int(cursor) : end])), "response_metadata": following}
