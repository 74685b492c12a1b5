"""What a platform's module provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, ClassVar, NamedTuple

import httpx

from cqa_runtime.importers.spool import Spool
from cqa_runtime.sites.client import Client
from cqa_runtime.sites.conversations import Conversation, Member, Note, fingerprint
from cqa_runtime.sites.markup import Markdown

Record = dict[str, Any]  # A whole thread, in the site's own JSON.


@dataclass(frozen=True)
class Scope:
    """Which threads to read. A private category or channel is read only if it is among `names`."""

    names: Sequence[str] = ()
    others: bool = False  # Read all public threads even if some places are named.
    inbox: bool = False  # Also read the account's private messages, and Slack messages that have no replies yet.

    def names_any(self, spellings: Iterable[str | None]) -> bool:
        return not set(map(_plain, self.names)).isdisjoint(_plain(name) for name in spellings if name)

    def admits(self, named: bool, public: bool) -> bool:
        return named or (public and (self.others or not self.names))

    def unknown(self, spellings: Iterable[str | None]) -> list[str]:
        known = {_plain(name) for name in spellings if name}
        return [name for name in self.names if _plain(name) not in known]


def _plain(name: str) -> str:
    return name.strip().removeprefix("#").casefold()


class Sighting(NamedTuple):
    """A thread as a listing shows it."""

    key: str
    stamp: int  # Changes whenever the listing shows a change.
    at: datetime  # Listings run from the latest of these to the earliest.
    wanted: bool = True
    pinned: bool = False  # Listed out of order.
    preview: Record | None = None  # What the listing gave, if that saves a request.


class Page(NamedTuple):
    sightings: list[Sighting]
    following: str | None = None  # The next page's cursor.


class PostPage(NamedTuple):
    """Posts from all threads, as pairs of a thread's key and the fingerprint of a post."""

    marks: list[tuple[str, int]]
    following: str | None = None


class Site(ABC):
    """One community. A feed is a listing of its threads, and a key is the site's own name for a thread."""

    platform: ClassVar[str]
    ways: ClassVar[tuple[str, ...]]  # How people can be asked.
    markup: ClassVar[Markdown]
    note_on_replies: ClassVar[str] = ""  # What people should know when they send the bot a one-word reply.
    # How far back a feed is read again in each poll, where replies do not move a thread up.
    rescan: ClassVar[timedelta] = timedelta(0)
    ids_change: ClassVar[bool] = False  # Whether a person's id changes with their handle.
    # Feeds of the private messages that the account has received and sent.
    inbox: ClassVar[str | None] = None
    outbox: ClassVar[str | None] = None

    def __init__(self, url: httpx.URL, client: Client, scope: Scope, account: str | None = None) -> None:
        self.url, self.client, self.scope, self.account = url, client, scope, account
        self.address = str(url).rstrip("/")
        self.lists_messages = False  # If not, each private exchange has to be read by its key.
        self.remembered: dict[str, str] = {}  # What is worth keeping between runs to save requests.

    @abstractmethod
    def answers(self) -> bool:
        """Whether this platform is what runs at the address."""

    @abstractmethod
    def feeds(self) -> list[str]:
        """The feeds as they are now. Each poll starts with this call."""

    def layout(self) -> int:
        """Changes with whatever decides which threads are in scope, as of the last call of `feeds`."""
        return fingerprint(sorted(self.scope.names), self.scope.others)

    @abstractmethod
    def page(self, feed: str, cursor: str | None) -> Page: ...

    @abstractmethod
    def read(self, key: str, preview: Record | None = None) -> Record | None:
        """The whole thread, or None if it is gone or out of scope."""

    def latest_posts(self, cursor: str | None) -> PostPage:
        """Shows edits that the feeds miss."""
        return PostPage([])

    def marks(self, record: Record) -> list[int]:
        """The fingerprints that `latest_posts` would give for this thread, or else one of all of it."""
        return [fingerprint(record)]

    def hides_edits(self, feed: str) -> bool:
        """Whether only reading a thread of this feed again shows every edit."""
        return False

    @abstractmethod
    def spool(self, records: Iterable[Record], spool: Spool) -> None:
        """Hand threads to the platform's importer."""

    @abstractmethod
    def conversation(self, record: Record) -> Conversation: ...

    @abstractmethod
    def whoami(self) -> str | None:
        """The token's account, if the site says."""

    def is_account(self, name: str) -> bool:
        return name.casefold() == (self.account or "").casefold()

    @abstractmethod
    def missing_rights(self) -> list[str]:
        """What the bot needs and the token lacks, as far as can be told without posting."""

    def review_places(self) -> None:
        """Forget what was known about who can see what."""
        self.feeds()

    @abstractmethod
    def member_named(self, name: str) -> Member | None:
        """Someone who has never posted, by the one word that the people file has for them."""

    def present_names(self, member: Member) -> list[str]:
        """What they are called now, where they can be reached without knowing that."""
        return []

    @abstractmethod
    def reachable(self, member: Member, question: Conversation, way: str) -> bool:
        """Whether they can see the question, can be asked in this way, and show no sign of absence."""

    def may_cite(self, cited: Conversation, question: Conversation) -> bool:
        """Whether everyone who can see the question can see the other thread."""
        return cited.public or cited.place == question.place

    def exchanges(self, member: Member, question: Conversation, messaging: bool) -> list[str]:
        """The keys of private exchanges in which they may have been asked, or may have answered the bot."""
        return []

    def group_mention(self, group: str) -> str:
        return "@" + group.removeprefix("@")

    @abstractmethod
    def reply(self, question: Conversation, text: str, note: Note) -> None: ...

    def message(self, member: Member, question: Conversation, text: str, note: Note) -> str | None:
        """Write privately, and return the key of the exchange."""
        raise NotImplementedError

    def assign(self, members: list[Member], question: Conversation) -> list[Member]:
        """Returns those who are now assigned."""
        return []
