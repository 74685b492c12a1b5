"""cqa-bot init: checks a site and its token, and writes bot.toml."""

import json
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from string import Template

from cqa_runtime.bot.settings import MessageSettings
from cqa_runtime.sites.base import Scope, Site
from cqa_runtime.sites.choice import open_site
from cqa_runtime.sites.client import TOKEN_VARIABLE, Client
from cqa_runtime.sites.crawler import understood
from cqa_runtime.support.console import log
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import open_output

_USUAL_ACCOUNT = "cqa"
_EXAMPLE_GROUPS = {"discourse": "moderators", "github": "my-org/maintainers", "slack": "support-team"}


def set_up(
    url: str,
    path: Path,
    platform: str | None = None,
    account: str | None = None,
    only: Sequence[str] = (),
    client: Client | None = None,
) -> Site:
    """Nothing is posted, so a right to write can be checked only where the site lists the token's rights."""
    if path.exists():
        raise CqaError(f"{path} exists already, and is left as it is; edit it, or name another with --config")
    site = open_site(url, platform, Scope(only), account, client)
    with understood(site):
        site.review_places()
        owner = site.whoami()
        if account and owner and not site.is_account(owner):
            raise CqaError(f"the token is {owner}'s, not {account}'s")
        site = open_site(site.address, site.platform, Scope(only), owner or account or _USUAL_ACCOUNT, site.client)
        _check_rights(site)
    if not (owner or account):
        log.info("The site does not say whose the token is, so `account` is %s; check that.", site.account)
    with open_output(path) as file:
        file.write(_settings_text(site, only).encode())
    return site


def _check_rights(site: Site) -> None:
    site.page(site.feeds()[0], None)
    if not site.client.token:
        log.info("There is no %s. That is enough for a dry run on a public site, but not for --live.", TOKEN_VARIABLE)
    elif missing := site.missing_rights():
        raise CqaError(f"the token lacks what the bot needs: {'; '.join(missing)}")


def _settings_text(site: Site, only: Sequence[str]) -> str:
    messages = MessageSettings()
    values = {
        "platform": site.platform,
        "url": site.address,
        "account": site.account,
        "group": _EXAMPLE_GROUPS[site.platform],
        "ask_template": messages.ask,
        "group_template": messages.group,
    }
    template = Template(files("cqa_runtime.bot").joinpath("templates/bot.toml").read_text(encoding="utf-8"))
    return template.substitute(
        {name: _toml(value) for name, value in values.items()},
        only=f"only = {_toml(list(only))}" if only else '# only = ["support"]',
        ways=" or ".join(site.ways),
    )


def _toml(value: object) -> str:
    """TOML writes strings and lists of them as JSON does."""
    return json.dumps(value, ensure_ascii=False)
