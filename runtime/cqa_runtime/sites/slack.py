"""Slack's Web API. A thread's key is its channel and timestamp, and a direct message's is its channel."""

import re
from collections.abc import Container, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import httpx
import msgspec

from cqa_runtime.importers.slack import messages as importer
from cqa_runtime.importers.slack.text import text_of, title_and_body
from cqa_runtime.importers.spool import Spool
from cqa_runtime.sites.base import Page, Record, Scope, Sighting, Site
from cqa_runtime.sites.client import ABSENT, TOKEN_VARIABLE, Client, Refused, SiteError
from cqa_runtime.sites.conversations import Conversation, Member, Note, Post, fingerprint, says_away
from cqa_runtime.sites.markup import Mrkdwn, without_quotes
from cqa_runtime.support.console import log
from cqa_runtime.support.errors import CqaError

_PAGE_SIZE = 200
_EVENT = "cqa_ask"
_SCOPES = ("channels:read", "channels:history", "chat:write", "users:read")
_WRITTEN_BY_SOMEONE = {None, "thread_broadcast", "file_share", "me_message", "bot_message"}
_LISTED_FIELDS = ("text", "subtype", "reply_count", "latest_reply", "reactions", "is_locked")
_GONE = {"thread_not_found", "message_not_found", "channel_not_found", "not_in_channel"}
_NOT_OFFERED = {"missing_scope", "unknown_method", "not_allowed_token_type", "invalid_types"}
# After these, Slack says that part of a write may have succeeded.
_UNCERTAIN = {"internal_error", "fatal_error", "request_timeout", "service_unavailable"}
_SOLVED = {"white_check_mark", "heavy_check_mark", "ballot_box_with_check"}
_FEWEST_WORDS = 5
_MOST_MEMBERS_CHECKED = 100  # Each takes a request.
_PLACE_IN_ADDRESS = re.compile(r"/(?:archives|client/\w+)/(?P<channel>\w+).*|/client/\w+/?$|/api/?$|$")
_LINK_TO_THREAD = re.compile(r"/archives/(\w+)/p(\d+)(\d{6})\|")
_MENTION = re.compile(r"<@(\w+)(?:\|[^<>]*)?>")
_ID = re.compile(r"[A-Z][A-Z0-9]{6,}")


class Slack(Site):
    platform = "slack"
    ways = ("reply", "message")
    markup = Mrkdwn()
    rescan = timedelta(days=7)

    def __init__(self, url: httpx.URL, client: Client, scope: Scope, account: str | None = None) -> None:
        place = _PLACE_IN_ADDRESS.search(url.path)
        assert place is not None
        names = scope.names or ([place["channel"]] if place["channel"] else [])
        # Each channel costs a request in every poll, so those that are not named are not read.
        workspace = url.copy_with(path=url.path[: place.start()] or "/")
        super().__init__(workspace, client, Scope(names, False, scope.inbox), account)
        self._workspace = self.address
        self.address += f"/archives/{place['channel']}" if place["channel"] else ""
        client.base = "https://slack.com/api" if self.hosts(url) else f"{self._workspace}/api"
        client.credentials = {"Authorization": f"Bearer {client.token}"}
        self._channels: dict[str, Record] = {}
        self._users: dict[str, Record] = {}
        self._members: dict[str, set[str] | None] = {}
        self._direct: dict[str, str] | None = None
        self._identity: Record = {}

    @staticmethod
    def hosts(url: httpx.URL) -> bool:
        return f".{url.host}".endswith(".slack.com")

    def answers(self) -> bool:
        response = self.client.read("POST", "/auth.test", {405, *ABSENT})
        return response is not None and "ok" in self.client.decode(response)

    def feeds(self) -> list[str]:
        self._users = {}
        self.review_places()
        return list(self._channels)

    def review_places(self) -> None:
        if not self.client.token:
            raise CqaError(f"Slack shows nothing without a token; put the app's bot token in {TOKEN_VARIABLE}")
        channels = list(self._paged("conversations.list", "channels", types="public_channel"))
        if self.scope.unknown(_spellings(channels)):
            channels += self._paged("conversations.list", "channels", _NOT_OFFERED, types="private_channel")
        if unknown := self.scope.unknown(_spellings(channels)):
            raise CqaError(f"the app sees no channel named {unknown[0]!r}; if it is private, invite the app to it")
        admitted = [c for c in channels if self.scope.admits(self._is_named(c), _is_public(c))]
        # A user's token can read a public channel from outside, but the bot must also post there.
        readable = {c["id"]: c for c in admitted if c.get("is_member", True) or not self.scope.inbox}
        outside = [channel for channel in admitted if channel["id"] not in readable]
        if not readable or (outside and self.scope.names):
            raise CqaError(_not_invited(outside[0] if outside else {}))
        self._channels, self._members, self._direct = readable, {}, None

    def page(self, feed: str, cursor: str | None) -> Page:
        listing = self._call("conversations.history", {"not_in_channel"}, channel=feed, limit=_PAGE_SIZE, cursor=cursor)
        if listing is None:
            if self.scope.names:
                raise CqaError(_not_invited(self._channels[feed]))
            log.warning("Left out, as %s.", _not_invited(self._channels[feed]))
            return Page([])
        sightings = [
            Sighting(
                key=f"{feed}/{message['ts']}",
                stamp=fingerprint(*map(message.get, _LISTED_FIELDS)),
                at=_time(message["ts"]),
                wanted=_has_thread(message) or (self.scope.inbox and self._concerns_the_bot(message)),
                preview=message,
            )
            for message in listing["messages"]
            if message.get("thread_ts", message["ts"]) == message["ts"]
        ]
        return Page(sightings, _next_cursor(listing))

    def read(self, key: str, preview: Record | None = None) -> Record | None:
        channel, _, start = key.partition("/")
        if not start:
            return self._read_exchange(channel)
        if channel not in self._channels:
            return None
        messages = [preview] if preview and not _has_thread(preview) else self._thread(channel, start)
        if not messages or messages[0]["ts"] != start:
            return None
        return {"channel": channel, "messages": messages}

    def hides_edits(self, feed: str) -> bool:
        return True

    def spool(self, records: Iterable[Record], spool: Spool) -> None:
        site, added = importer.site_in(spool), set()
        if not self.scope.inbox:  # A whole history has too many authors to look up one by one.
            self._users |= {user["id"]: user for user in self._paged("users.list", "members", _NOT_OFFERED)}
        for record in records:
            name = self._channels[record["channel"]]["name"]
            for message in record["messages"]:
                if (user := message.get("user")) and user not in added:
                    added.add(user)
                    importer.add_user(site, self._user(user))
                threaded = message | {"thread_ts": record["messages"][0]["ts"]}
                importer.add_message(site, record["channel"], name, threaded)

    def conversation(self, record: Record) -> Conversation:
        place, (first, *later) = record["channel"], record["messages"]
        start = first["ts"]
        written = [first, *(message for message in later if message.get("subtype") in _WRITTEN_BY_SOMEONE)]
        opening, *replies = posts = [self._post(message, place, start) for message in written]
        own = [(post, message) for post, message in zip(posts, written, strict=True) if post.own]
        for number, (post, message) in enumerate(own, 1):
            post.note = _note(message, f"{place}/{start}" if place in self._channels else None, number)
        if place not in self._channels:
            return Conversation(place, "", "", opening, replies, is_message=True)
        channel = self._channels[place]
        is_solved = any(reaction["name"] in _SOLVED for reaction in first.get("reactions") or [])
        is_shut = first.get("is_locked") or channel.get("is_archived")
        return Conversation(
            key=f"{place}/{start}",
            title=title_and_body(text_of(first))[0],
            url=opening.url,
            opening=opening,
            replies=replies,
            place=place,
            public=_is_public(channel),
            named=self._is_named(channel),
            open=_may_be_question(first) and not (is_solved or is_shut),
        )

    def whoami(self) -> str | None:
        name: str = self._me()["user"]
        return name

    def is_account(self, name: str) -> bool:
        """The bot knows its posts by the token's own id, whatever `account` says."""
        return name == self._me()["user"]

    def missing_rights(self) -> list[str]:
        response = self.client.read("POST", "/auth.test")
        granted = response.headers.get("x-oauth-scopes") if response else None
        return [] if granted is None else [scope for scope in _SCOPES if scope not in re.split(r"[,\s]+", granted)]

    def member_named(self, name: str) -> Member | None:
        """Slack has no way to look up a handle, so it takes a member id."""
        return Member(name, self._user(name).get("name") or name) if _ID.fullmatch(name) else None

    def present_names(self, member: Member) -> list[str]:
        user = self._user(member.id)
        profile = user.get("profile") or {}
        return [name for name in (user.get("name"), profile.get("display_name"), profile.get("email")) if name]

    def reachable(self, member: Member, question: Conversation, way: str) -> bool:
        user = (self._call("users.info", {"user_not_found"}, user=member.id) or {"user": {"deleted": True}})["user"]
        now, profile = self.client.clock.now().timestamp(), user.get("profile") or {}
        status_holds = not 0 < (profile.get("status_expiration") or 0) < now
        is_away = status_holds and says_away(profile.get("status_text"), profile.get("status_emoji"))
        if user.get("deleted") or user.get("is_bot") or is_away or self._is_undisturbable(member, now):
            return False
        sees_it_anyway = question.public and not _is_guest(user)
        if sees_it_anyway and way == "message":
            return True
        # A mention does not reach someone who has left the channel.
        members = self._members_of(question.place)
        return sees_it_anyway if members is None else member.id in members

    def may_cite(self, cited: Conversation, question: Conversation) -> bool:
        """Guests, and people from other organisations, see only the channels that they are in."""
        if cited.place == question.place:
            return True
        channel = self._channels[question.place]
        if not cited.public or channel.get("is_ext_shared") or channel.get("is_shared"):
            return False
        members = self._members_of(question.place)
        if members is None or len(members) > _MOST_MEMBERS_CHECKED:
            return False
        return not any(_is_guest(self._user(member)) for member in members)

    def exchanges(self, member: Member, question: Conversation, messaging: bool) -> list[str]:
        if messaging:
            opened = self._call("conversations.open", {"unknown_method"}, users=member.id)
            if opened:
                return [opened["channel"]["id"]]
        if self._direct is None:
            listed = self._paged("conversations.list", "channels", _NOT_OFFERED, types="im")
            self._direct = {channel.get("user", ""): channel["id"] for channel in listed if channel.get("is_im")}
        return [self._direct[member.id]] if member.id in self._direct else []

    def group_mention(self, group: str) -> str:
        name = group.removeprefix("@")
        if _ID.fullmatch(name):
            return f"<!subteam^{name}>" if name.startswith("S") else f"<@{name}>"
        for listed in (self._call("usergroups.list", _NOT_OFFERED) or {}).get("usergroups", []):
            if name.casefold() in (listed.get("handle", "").casefold(), listed.get("name", "").casefold()):
                return f"<!subteam^{listed['id']}>"
        raise Refused(f"the app sees no user group named {name!r}; give its id, or the right usergroups:read")

    def reply(self, question: Conversation, text: str, note: Note) -> None:
        self._post_message(text, note, channel=question.place, thread_ts=question.key.partition("/")[2])

    def message(self, member: Member, question: Conversation, text: str, note: Note) -> str | None:
        channel: str | None = self._post_message(text, note, channel=member.id).get("channel")
        return channel

    def _post_message(self, text: str, note: Note, **place: str) -> Record:
        payload = {"question": note.question, "round": note.round, "people": note.people}
        metadata = {"event_type": _EVENT, "event_payload": payload}
        message = {"text": text, "metadata": metadata, "unfurl_links": False, "unfurl_media": False, **place}
        return _checked("chat.postMessage", self.client.write("POST", "/chat.postMessage", self._check, json=message))

    def _call(self, method: str, absent: Container[str] = (), **arguments: object) -> Any:
        """A method that is safe to repeat. None if its error is one of `absent`."""
        form = {name: value for name, value in arguments.items() if value is not None}
        statuses = {404} if "unknown_method" in absent else ()
        response = self.client.read("POST", f"/{method}", statuses, self._check, data=form)
        result = {"error": "unknown_method"} if response is None else self.client.decode(response)
        return None if result.get("error") in absent else _checked(method, result)

    def _check(self, response: httpx.Response) -> None:
        error = self.client.decode(response).get("error")
        if error in ("ratelimited", "rate_limited"):
            raise self.client.limit(response)
        if error in _UNCERTAIN:
            raise SiteError(f"{response.url.path} gave {error}")

    def _paged(self, method: str, field: str, absent: Container[str] = (), **arguments: object) -> Iterator[Any]:
        cursor = None
        while listing := self._call(method, absent, limit=_PAGE_SIZE, cursor=cursor, **arguments):
            yield from listing[field]
            if not (cursor := _next_cursor(listing)):
                return

    def _thread(self, channel: str, start: str) -> list[Record]:
        """Each page may repeat the first message."""
        arguments = {"channel": channel, "ts": start, "include_all_metadata": "true"}
        return _in_order(self._paged("conversations.replies", "messages", _GONE, **arguments))

    def _read_exchange(self, channel: str) -> Record | None:
        arguments = {"channel": channel, "include_all_metadata": "true"}
        messages = list(self._paged("conversations.history", "messages", _GONE, **arguments))
        threads = [self._thread(channel, message["ts"]) for message in messages if _has_thread(message)]
        messages = _in_order([*messages, *(reply for thread in threads for reply in thread)])
        return {"channel": channel, "messages": messages} if messages else None

    def _me(self) -> Record:
        self._identity = self._identity or self._call("auth.test")
        return self._identity

    def _link_base(self) -> str:
        own_address: str = self._me().get("url") or self._workspace
        return own_address.rstrip("/") if self.hosts(self.url) else self._workspace

    def _user(self, user: str) -> Record:
        if user not in self._users:
            found = self._call("users.info", {"user_not_found", "user_not_visible"}, user=user)
            self._users[user] = found["user"] if found else {"id": user, "is_stranger": True}
        return self._users[user]

    def _members_of(self, channel: str) -> set[str] | None:
        if channel not in self._members:
            listed = set(self._paged("conversations.members", "members", _NOT_OFFERED, channel=channel))
            self._members[channel] = listed or None
        return self._members[channel]

    def _is_undisturbable(self, member: Member, now: float) -> bool:
        state = self._call("dnd.info", _NOT_OFFERED, user=member.id) or {}
        in_quiet_hours = state.get("next_dnd_start_ts", 0) <= now < state.get("next_dnd_end_ts", 0)
        return bool(state.get("snooze_enabled") or (state.get("dnd_enabled") and in_quiet_hours))

    def _concerns_the_bot(self, message: Record) -> bool:
        mentioned = _MENTION.findall(message.get("text") or "")
        return _may_be_question(message) or (bool(mentioned) and self._me()["user_id"] in mentioned)

    def _is_named(self, channel: Record) -> bool:
        return self.scope.names_any(_spellings([channel]))

    def _post(self, message: Record, channel: str, start: str) -> Post:
        me, author, text = self._me(), message.get("user"), message.get("text") or ""
        is_own = author == me["user_id"] or (bool(me.get("bot_id")) and message.get("bot_id") == me["bot_id"])
        url = f"{self._link_base()}/archives/{channel}/p{message['ts'].replace('.', '')}"
        is_bot = message.get("bot_id") or author == "USLACKBOT" or (author and self._user(author).get("is_bot"))
        return Post(
            id=f"{channel}/{message['ts']}",
            author=author,
            created=_time(message["ts"]),
            text=_MENTION.sub(lambda m: f"@{self.account}" if m[1] == me["user_id"] else m[0], without_quotes(text)),
            url=url if message["ts"] == start else f"{url}?thread_ts={start}",
            handle=self._user(author).get("name") if author else None,
            by_bot=bool(is_bot),
            own=is_own,
        )


def _checked(method: str, result: Record) -> Record:
    if result.get("ok"):
        return result
    error = result.get("error")
    needed = f"; the app needs {result['needed']}" if result.get("needed") else ""
    hint = f". Check {TOKEN_VARIABLE}" if error in ("invalid_auth", "not_authed", "token_revoked") else ""
    raise Refused(f"{method} gave {error}{needed}{hint}")


def _not_invited(channel: Record) -> str:
    name = f"#{channel['name']}" if channel else "any channel"
    return f"the app is not in {name}; add it there with /invite"


def _has_thread(message: Record) -> bool:
    return bool(message.get("reply_count") or message.get("thread_ts"))


def _note(message: Record, thread: str | None, number: int) -> Note | None:
    """`thread` is None in a private exchange. If Slack has dropped the metadata, the text says much the same."""
    metadata, text = message.get("metadata") or {}, message.get("text") or ""
    if metadata.get("event_type") == _EVENT:
        return msgspec.convert(metadata["event_payload"], Note, strict=False)
    people = _MENTION.findall(text)
    if thread is not None:
        return Note(thread, number, people) if people or "<!subteam^" in text else None
    link = _LINK_TO_THREAD.search(text)
    return Note("{}/{}.{}".format(*link.groups()), 1, people) if link and people else None


def _may_be_question(message: Record) -> bool:
    """A channel does not mark its questions, so this only rules out notices and short remarks."""
    text = message.get("text") or ""
    is_remark = not {"?", "？"} & set(text) and len(text.split()) < _FEWEST_WORDS
    return message.get("subtype") in _WRITTEN_BY_SOMEONE and not is_remark


def _is_public(channel: Record) -> bool:
    return not any(channel.get(kind) for kind in ("is_private", "is_group", "is_im", "is_mpim"))


def _is_guest(user: Record) -> bool:
    return any(user.get(kind) for kind in ("is_restricted", "is_ultra_restricted", "is_stranger"))


def _spellings(channels: list[Record]) -> list[str | None]:
    return [name for channel in channels for name in (channel["id"], channel.get("name"))]


def _in_order(messages: Iterable[Record]) -> list[Record]:
    return sorted({message["ts"]: message for message in messages}.values(), key=lambda message: _time(message["ts"]))


def _next_cursor(listing: Record) -> str | None:
    return (listing.get("response_metadata") or {}).get("next_cursor") or None


def _time(timestamp: str) -> datetime:
    return datetime.fromtimestamp(float(timestamp), UTC)
