"""Settles the id, name and handle under which each author is published, and who is a bot."""

import re
from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct

from cqa_runtime.importers.spool import Account, Site, Spool

_BRACKETED_ADDRESS = re.compile(r"<[^<>@]*@[^<>]*>|\([^()@]*@[^()]*\)")
_AUTHORS_REMEMBERED = 1 << 16


class Author(Struct, frozen=True, gc=False):
    user: str | None = None
    name: str | None = None
    handle: str | None = None
    is_bot: bool = False


_NOBODY, _BOT = Author(), Author(is_bot=True)
_UNLISTED = Account()


def qualified(site: Site, own_id: str | None) -> str | None:
    return f"{site.label}:{own_id}" if own_id and site.label else own_id


class Authors:
    def __init__(self, spool: Spool, bots: Iterable[str]) -> None:
        self._spool = spool
        self._bots = self._ids_of(list(bots))
        self.of = lru_cache(_AUTHORS_REMEMBERED)(self._published)

    def _published(self, site: Site, user: str | None, name: str | None, handle: str | None) -> Author:
        """Bots and deleted accounts have no id, name or handle."""
        if not user:
            return _NOBODY
        account = site.account(user) or _UNLISTED
        if account.standing == "deleted":
            return _NOBODY
        author = _without_addresses(site, user, account.name or name, account.handle or handle)
        return _BOT if account.standing == "bot" or author.user in self._bots else author

    def _ids_of(self, names: list[str]) -> set[str]:
        if not names:
            return set()
        from cqa_runtime.posts.people import Identity, People

        everyone = {}
        for site, user, name, handle in dict.fromkeys(self._spool.authors()):
            if user:
                account = site.account(user) or _UNLISTED
                author = _without_addresses(site, user, account.name or name, account.handle or handle)
                everyone[author.user] = Identity(author.user or "", author.handle, author.name)
        people, ids = People.of(everyone.values()), set()
        for name in names:
            if found := people.one(name):
                ids.add(found)
            else:
                self._spool.note(f"--bot {name} matches nobody.")
        return ids


def _without_addresses(site: Site, user: str, name: str | None, handle: str | None) -> Author:
    if "@" in f"{user}{name}{handle}":
        from cqa_runtime.posts.people import address_id  # It loads NumPy, which most imports can do without.

        if hashed := address_id(user):
            user, name = hashed, name or user
        name, handle = name and _name_part(name), handle and _name_part(handle)
    return Author(qualified(site, user), name, handle)


def _name_part(text: str) -> str:
    """Sam Lee <sam@mail.example> is Sam Lee, and a bare address is what precedes its @."""
    from cqa_runtime.posts.people import EMAIL

    name = _BRACKETED_ADDRESS.sub("", text).strip(' "') or text.strip("<>()")
    return EMAIL.sub(r"\1", name)
