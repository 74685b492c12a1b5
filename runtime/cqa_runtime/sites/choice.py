"""Finds out which platform runs at an address."""

import os

import httpx

from cqa_runtime.sites.base import Scope, Site
from cqa_runtime.sites.client import TOKEN_VARIABLE, Client, SiteError, Unreachable
from cqa_runtime.sites.discourse import Discourse
from cqa_runtime.sites.github import GitHub
from cqa_runtime.sites.slack import Slack
from cqa_runtime.support.errors import CqaError

PLATFORMS: dict[str, type[Site]] = {kind.platform: kind for kind in (GitHub, Discourse, Slack)}


def open_site(
    address: str, platform: str | None, scope: Scope, account: str | None = None, client: Client | None = None
) -> Site:
    """With no `platform`, the address or the site tells which. With no `client`, the token is the environment's."""
    url, client = _parsed(address), client or Client(os.environ.get(TOKEN_VARIABLE, ""))
    platform = platform or next((kind.platform for kind in (GitHub, Slack) if kind.hosts(url)), None)
    if platform is None:
        return _recognised(url, client, scope, account)
    if platform not in PLATFORMS:
        raise CqaError(f"an address may be of {', '.join(sorted(PLATFORMS))}, but not of {platform!r}")
    return PLATFORMS[platform](url, client, scope, account)


def _parsed(address: str) -> httpx.URL:
    try:
        url = httpx.URL(address.strip() if "://" in address else f"https://{address.strip()}")
    except httpx.InvalidURL as error:
        raise CqaError(f"the site's address cannot be read: {error}") from None
    if url.userinfo:
        raise CqaError(f"leave the name and password out of the address, and put the token in {TOKEN_VARIABLE}")
    if url.scheme not in ("http", "https") or not url.host:
        raise CqaError(f"{address!r} is not an address such as https://forum.example.org")
    return url.copy_with(query=None, fragment=None)


def _recognised(url: httpx.URL, client: Client, scope: Scope, account: str | None) -> Site:
    problem = ""
    for kind in PLATFORMS.values():
        try:
            site = kind(url, client, scope, account)
            if site.answers():
                return site
        except Unreachable:
            raise
        except SiteError as error:
            problem = problem or f". {error}"
        except CqaError:
            continue
    token = f"the token in {TOKEN_VARIABLE}" if client.token else f"whether the site needs a token in {TOKEN_VARIABLE}"
    raise CqaError(
        f"{url} does not answer as a Discourse forum, a GitHub repository or a Slack workspace. "
        f"Check the address, and {token}{problem}"
    )
