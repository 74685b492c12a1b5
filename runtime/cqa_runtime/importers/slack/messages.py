"""Turns Slack's users and messages into posts."""

import re

from cqa_runtime.formats.dates import DateReader
from cqa_runtime.importers.base import Record, optional_text, required_text
from cqa_runtime.importers.slack.text import text_of, title_and_body
from cqa_runtime.importers.spool import Site, Spool, Standing
from cqa_runtime.posts.threads import Answer, Thread

_WRITTEN_BY_SOMEONE = {None, "thread_broadcast", "file_share", "me_message", "bot_message"}
_BOT = "USLACKBOT"
_APPROVAL = re.compile(
    r"\+1|100|thumbs_?up.*|.*(check_mark|thank|thx|party).*|star[2s]?|star-struck|(?!broken_)(.*_)?heart(s|_eyes)?|heavy_plus_sign"
    r"|plus.*|point_up(_2)?|this|ty|ballot_box_with_check|raised_hands|pray|clap|tada|ok_hand|sparkles|yay|fire"
    r"|rocket|bulb|muscle|bow|trophy"
)
_DISAPPROVAL = {"-1", "thumbsdown"}
_dates = DateReader()


def site_in(spool: Spool) -> Site:
    """Slack's ids of people and channels are unique across workspaces, and slack.com forwards a link to its own."""
    site = spool.site("slack", address="https://slack.com")
    site.person(_BOT, None, standing="bot")
    return site


def add_user(site: Site, user: Record) -> None:
    """Add users before messages: they tell a person who posts through an app from the app itself."""
    profile = user.get("profile") or {}
    name = profile.get("display_name") or user.get("real_name") or profile.get("real_name") or user.get("name")
    is_bot = user.get("is_bot") or user.get("is_app_user")
    standing: Standing = "bot" if is_bot else "deleted" if user.get("deleted") else "person"
    site.person(required_text(user, "id"), optional_text(name), optional_text(user.get("name")), standing)


def add_message(site: Site, channel: str, channel_name: str, message: Record, lone: bool = False) -> None:
    """With `lone`, a message that has no replies is a question too."""
    if deleted := _deleted_message(message):
        return _add_deletion(site, channel, deleted)
    if "ts" not in message or message.get("subtype") not in _WRITTEN_BY_SOMEONE:
        return site.leave_out("other", "a notice, a file or a deleted message")
    if "thread_ts" not in message and not lone:
        return site.leave_out("other", "a message that starts no thread")
    key, post = _ids(channel, message)
    user, text, created = _author(site, message), text_of(message), _dates(message["ts"])
    if post != key:
        return site.answer(key, Answer(id=post, user=user, text=text, votes=_votes(message), created=created))
    title, body = title_and_body(text)
    question = Thread(
        id=key,
        title=title,
        body=body,
        tags=[channel_name],
        asker=user,
        created=created,
        url=f"/archives/{channel}/p{required_text(message, 'ts').replace('.', '')}",
        category=channel_name,
    )
    site.question(key, question)


def _ids(channel: str, message: Record) -> tuple[str, str]:
    """The thread's and the message's own."""
    posted = required_text(message, "ts")
    return f"{channel}/{optional_text(message.get('thread_ts')) or posted}", f"{channel}/{posted}"


def _deleted_message(record: Record) -> Record | None:
    """A deleted message that had replies leaves a tombstone. Some exports also log each deletion."""
    subtype = record.get("subtype")
    if subtype == "message_changed":
        return _deleted_message(record.get("message") or {})
    if subtype == "message_deleted":
        original = record.get("previous_message") or record.get("original") or record
        return original if "thread_ts" in original else None
    return record if subtype == "tombstone" else None


def _add_deletion(site: Site, channel: str, message: Record) -> None:
    key, post = _ids(channel, {**message, "ts": message.get("deleted_ts") or message["ts"]})
    site.leave_out("questions" if post == key else "answers", "deleted")
    if post == key:
        site.delete_thread(key)
    else:
        site.delete_answer(key, post)


def _author(site: Site, message: Record) -> str | None:
    user = optional_text(message.get("user"))
    if message.get("bot_id") or message.get("subtype") == "bot_message":
        return user if user and site.account(user) else _BOT
    return user


def _votes(message: Record) -> float:
    """Reactions such as eyes or x say how the work stands, and are no votes."""
    votes = 0
    for reaction in message.get("reactions") or []:
        name, _, _skin_tone = reaction["name"].partition("::")
        if name in _DISAPPROVAL:
            votes -= reaction["count"]
        elif _APPROVAL.fullmatch(name):
            votes += reaction["count"]
    return float(votes)
