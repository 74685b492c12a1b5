"""The parts that GitHub's records share: lists, authors and addresses."""

import re
from typing import Any, NamedTuple

from cqa_runtime.importers.base import Record, optional_text
from cqa_runtime.importers.spool import Site

_THREAD_URL = re.compile(
    r"(?P<scheme>https?)://(?:api\.)?(?P<host>[^/]+)/(?:(?:api/v\d/)?repos/)?(?P<repository>[^/]+/[^/]+)"
    r"/(?P<kind>issues|discussions|pulls?)/(?P<number>\d+)"
)
_PROFILE_URL = re.compile(r"(?:https?://[^/]+)?/(?:users/|(?P<app>apps/))?(?P<login>[\w-]+)/?")
# `gh` does not mark bots in comments, and drops the [bot] from their logins.
_KNOWN_BOTS = {"github-actions", "dependabot", "renovate", "codecov", "stale", "copilot", "vercel", "netlify"}
_KNOWN_BOTS |= {"copilot-swe-agent"}


class Address(NamedTuple):
    scheme: str
    host: str
    repository: str
    kind: str
    number: str

    @property
    def key(self) -> str:
        """People are the same in every repository of a host, so the repository is part of a thread's id."""
        return f"{self.repository}#{self.number}".lower()

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.host}/{self.repository}/{self.kind}/{self.number}"


def nodes_of(value: Any) -> list[Any]:
    """A plain list, or the items of a GraphQL connection."""
    if isinstance(value, dict):
        value = value.get("nodes") or [edge["node"] for edge in value.get("edges") or [] if edge]
    return [node for node in value if node] if isinstance(value, list) else []


def address_of(record: Record) -> Address | None:
    """Where a thread is, as it or one of its comments says."""
    return _own_address(record) or next(filter(None, map(_own_address, nodes_of(record.get("comments")))), None)


def _own_address(post: Record) -> Address | None:
    url = post.get("html_url") or post.get("issue_url") or post.get("url")
    found = _THREAD_URL.match(optional_text(url) or "") if url else None
    return Address(*found.groups()) if found else None


def user_of(site: Site, account: Record | str | None) -> str | None:
    """Registers an account and gives its id, or None if it was deleted."""
    login = _login(account) if account else ""
    user = login.lower()
    if user in ("", "ghost"):
        return None
    site.person(user, login, login, "bot" if _is_marked_as_bot(account) or _is_a_bots_login(user) else "person")
    return user


def is_bot(account: Record | str) -> bool:
    return _is_marked_as_bot(account) or _is_a_bots_login(_login(account).lower())


def _is_marked_as_bot(account: Record | str | None) -> bool:
    if not isinstance(account, dict):
        return False
    return bool(account.get("is_bot")) or "Bot" in (account.get("__typename"), account.get("type"))


def _is_a_bots_login(login: str) -> bool:
    return login in _KNOWN_BOTS or login.endswith("[bot]") or login.startswith("app/")


def _login(account: Record | str) -> str:
    if isinstance(account, str):
        return optional_text(account) or ""
    for name in ("login", "username"):
        if name in account:
            return optional_text(account[name]) or ""
    for name in ("html_url", "url", "resourcePath"):
        if profile := _PROFILE_URL.fullmatch(account.get(name) or ""):
            return ("app/" if profile["app"] else "") + profile["login"]
    raise ValueError("an author has no login; export again with author { login }")
