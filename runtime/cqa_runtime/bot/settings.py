"""bot.toml"""

import tomllib
from datetime import timedelta
from pathlib import Path
from string import Template
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from cqa_runtime.bot.durations import leading_duration
from cqa_runtime.sites.choice import PLATFORMS
from cqa_runtime.support.errors import CqaError

OLDEST_QUESTION = timedelta(days=3)
_CASELESS_KEYS = (("site", "platform"), ("ask", "by"))

Share = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=0)]


class Duration(timedelta):
    """Written as "4h" or "2 days"."""


class _Table(Struct, forbid_unknown_fields=True, kw_only=True):
    """A misspelt limit must not pass for none."""


class SiteSettings(_Table):
    platform: Literal["discourse", "github", "slack"]
    url: str
    account: Annotated[str, Meta(min_length=1)]
    only: list[str] = []
    learn_from_all: bool = True
    bots: list[str] = []
    prefix: str | None = None


class AskSettings(_Table):
    wait: Duration = Duration(hours=4)
    by: Literal["reply", "message", "assign"] = "reply"
    people: Annotated[int, Meta(ge=1, le=10)] = 2  # Discourse allows ten mentions, and GitHub ten assignees.
    holdout: Share = 0
    rounds: Annotated[int, Meta(ge=1)] = 2
    group: str | None = None
    weekly_cap: Count = 3
    messages_per_run: Count = 10
    min_confidence: Share | None = None


class MessageSettings(_Table):
    ask: str = "$question has had no answer for $waited. Could you take a look?\n\n$people\n\n$controls"
    group: str = "$group: $question has had no answer for $waited, and I have nobody else to ask."


class FileSettings(_Table):
    model: Path = Path("model")
    state: Path = Path("bot-state")
    people: Path = Path("people.csv")


class RunSettings(_Table):
    poll: Duration = Duration(minutes=5)
    retrain: Duration = Duration(days=30)
    training: dict[str, str | int | float | bool] = {}


class Settings(_Table):
    site: SiteSettings
    ask: AskSettings = msgspec.field(default_factory=AskSettings)
    message: MessageSettings = msgspec.field(default_factory=MessageSettings)
    files: FileSettings = msgspec.field(default_factory=FileSettings)
    run: RunSettings = msgspec.field(default_factory=RunSettings)


def read_settings(path: Path) -> Settings:
    """Paths in the result are joined to the file's own folder."""
    if not path.exists():
        raise CqaError(f"there is no {path}; cqa-bot init URL writes one, and --config names another")
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        settings = msgspec.convert(_tidied(tables), Settings, dec_hook=_decoded)
        _check(settings)
    except ValueError as error:
        raise CqaError(f"{path}: {str(error).replace('`$.', '`')}") from None
    files, home = settings.files, path.parent
    files.model, files.state, files.people = home / files.model, home / files.state, home / files.people
    if "people" in tables.get("files", {}) and not files.people.exists():
        raise CqaError(f"{path} names the people file {files.people}, which does not exist")
    return settings


def _tidied(tables: dict[str, Any]) -> dict[str, Any]:
    for name, key in _CASELESS_KEYS:
        if isinstance(table := tables.get(name), dict) and isinstance(table.get(key), str):
            table[key] = table[key].strip().lower()
    if isinstance(site := tables.get("site"), dict):
        if isinstance(site.get("only"), str):
            site["only"] = [site["only"]]
        if isinstance(site.get("account"), str):
            site["account"] = site["account"].strip().removeprefix("@")
    return tables


def _decoded(kind: type, value: object) -> object:
    if kind is Path and isinstance(value, str):
        return Path(value).expanduser()
    if kind is Path:
        raise ValueError("Expected a path in quotes")
    length, rest = leading_duration(str(value))
    if length is None or rest.strip():
        raise ValueError(f'{value!r} is not a length of time such as "90m", "4h" or "2d"')
    return Duration(seconds=length.total_seconds())


def _check(settings: Settings) -> None:
    platform, ask = settings.site.platform, settings.ask
    if ask.by not in (ways := PLATFORMS[platform].ways):
        raise ValueError(f"on {platform}, `by` may be {' or '.join(ways)}, but not {ask.by}")
    if ask.wait >= OLDEST_QUESTION:
        raise ValueError("`wait` must be under three days, as older questions are never asked about")
    if settings.run.poll < timedelta(seconds=1):
        raise ValueError("`poll` must be at least a second")
    _check_template("ask", settings.message.ask, "people", {"question", "waited", "controls"})
    _check_template("group", settings.message.group, "group", {"question", "waited"})


def _check_template(name: str, text: str, needed: str, optional: set[str]) -> None:
    template = Template(text)
    used = set(template.get_identifiers())
    if not template.is_valid() or needed not in used or used - {needed, *optional}:
        allowed = ", ".join(f"${word}" for word in sorted(optional))
        raise ValueError(f"`message.{name}` must have ${needed} and may have {allowed}; write $$ for a dollar sign")
