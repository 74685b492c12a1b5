"""Slack workspace exports, as a zip or a folder."""

import html
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cqa_runtime.formats.dates import DateReader
from cqa_runtime.formats.json_values import json_values
from cqa_runtime.formats.limits import check_unpacked
from cqa_runtime.formats.records import to_text
from cqa_runtime.formats.text import lines_of
from cqa_runtime.importers.base import SourceOptions, record_at
from cqa_runtime.importers.spool import Site, Spool
from cqa_runtime.posts.threads import Answer, Thread
from cqa_runtime.support.errors import CqaError

CHANNELS = "channels.json"
Place = Path | zipfile.Path

_PRIVATE_LISTS = ("groups.json", "dms.json", "mpims.json")
_WRITTEN_BY_SOMEONE = {None, "thread_broadcast", "file_share", "me_message", "bot_message"}
_BOT = "USLACKBOT"
_LINK = re.compile(r"<([^<>|]*)(?:\|([^<>]*))?>")
_TITLE = re.compile(r"[^\n]{1,120}(?=\s|$)|.{0,120}")
_dates = DateReader()


def read(paths: list[Path], spool: Spool, options: SourceOptions) -> None:
    """Slack's ids of people and channels are unique across workspaces."""
    site = spool.site("slack")
    site.person(_BOT, None, "bot")
    for path in paths:
        if path.is_dir():
            _read_export(path, site, options)
            continue
        try:
            with zipfile.ZipFile(path) as archive:
                check_unpacked(path, path.stat().st_size, sum(member.file_size for member in archive.infolist()))
                lists = [name for name in archive.namelist() if name.rpartition("/")[2] == CHANNELS]
                root = min(lists, key=len, default=CHANNELS).removesuffix(CHANNELS)
                _read_export(zipfile.Path(archive, root), site, options)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise CqaError(f"{path} is a damaged, cut-off or locked zip file: {error}") from None


def _records(file: Place) -> Iterator[tuple[int, Any]]:
    if file.exists():
        with file.open("r", encoding="utf-8-sig") as text:
            yield from json_values(lines_of(text, str(file), long_array=True), str(file))


def _read_export(root: Place, site: Site, options: SourceOptions) -> None:
    if not (root / CHANNELS).exists():
        raise CqaError(f"{root} has no {CHANNELS}, which tells a Slack export's public channels from its private ones")
    for line, user in _records(root / "users.json"):
        with record_at(root / "users.json", line):
            name = user.get("profile", {}).get("display_name") or user.get("real_name") or user.get("name")
            is_bot = user.get("is_bot") or user.get("is_app_user") or user["id"] == _BOT
            site.person(user["id"], to_text(name), "bot" if is_bot else "deleted" if user.get("deleted") else "person")
    channels = {}
    for listing in (CHANNELS, *(_PRIVATE_LISTS if options.private else ())):
        for line, channel in _records(root / listing):
            with record_at(root / listing, line):
                if options.private or not channel.get("is_private"):
                    channels[channel.get("name") or channel["id"]] = channel["id"]
    for folder in sorted((place for place in root.iterdir() if place.is_dir()), key=str):
        for day in sorted((file for file in folder.iterdir() if file.name.endswith(".json")), key=str):
            for line, message in _records(day):
                if folder.name not in channels:
                    site.leave_out("other", "in a private channel or direct message (--private reads them)")
                    continue
                with record_at(day, line):
                    _add_message(site, channels[folder.name], folder.name, message)


def _add_message(site: Site, channel: str, channel_name: str, message: dict[str, Any]) -> None:
    if "ts" not in message or message.get("subtype") not in _WRITTEN_BY_SOMEONE:
        return site.leave_out("other", "a notice, a file or a deleted message")
    if "thread_ts" not in message:
        return site.leave_out("other", "a message that starts no thread")
    key, post = f"{channel}/{message['thread_ts']}", f"{channel}/{message['ts']}"
    user = _BOT if message.get("bot_id") or message.get("subtype") == "bot_message" else message.get("user")
    text = html.unescape(_LINK.sub(lambda link: link[2] or "", to_text(message.get("text") or ""))).strip()
    created = _dates(message["ts"])
    if post == key:
        title = _TITLE.match(text)[0]  # type: ignore[index]
        body = text[len(title) :].strip()
        site.question(key, Thread(id=key, title=title, body=body, tags=[channel_name], asker=user, created=created))
    else:
        votes = sum(-r["count"] if r["name"].startswith("-1") else r["count"] for r in message.get("reactions", []))
        site.answer(key, Answer(id=post, user=user, text=text, votes=float(votes), created=created))
