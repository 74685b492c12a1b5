"""A thread as a site shows it now, in the terms that all platforms share."""

import re
import zlib
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

_AWAY = re.compile(
    r"vacation|holiday|out of (the )?office|\booo\b|\bpto\b|\baway\b|on leave|(parental|ternity) leave|sick"
    r"|do not disturb|palm_tree|desert_island|beach|thermometer",
    re.IGNORECASE,
)


class Note(Struct):
    """What the bot hides in each post, so that it can learn from the site whom it has asked."""

    question: str  # The thread's key.
    round: int
    people: list[str]  # The site's own ids. Empty when the group was told.


class Member(NamedTuple):
    id: str  # The site's own id, without our prefix.
    handle: str


@dataclass
class Post:
    id: str
    author: str | None
    created: datetime
    text: str  # Without what it quotes.
    url: str
    handle: str | None = None
    by_bot: bool = False
    own: bool = False  # Written by our account.
    note: Note | None = None


@dataclass
class Conversation:
    key: str
    title: str
    url: str
    opening: Post
    replies: list[Post]
    place: str = ""  # The id of its category or channel.
    public: bool = False
    named: bool = False  # Its category, channel or one of its labels was named.
    open: bool = False  # A question that is not closed, solved or locked.
    is_message: bool = False  # A private exchange with the bot.
    assignees: list[str] = field(default_factory=list)  # By handle.


def fingerprint(*parts: object) -> int:
    return zlib.crc32(repr(parts).encode(errors="replace"))


def says_away(*status: str | None) -> bool:
    """Whether a status's words or emoji say that its owner is absent."""
    return any(_AWAY.search(part) for part in status if part)
