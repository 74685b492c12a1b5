"""Walks a Slack export: a zip or a folder, of one workspace or of an Enterprise Grid's many."""

import codecs
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from cqa_runtime.formats.json_values import json_values
from cqa_runtime.formats.limits import LINE_CHARACTERS, check_unpacked
from cqa_runtime.formats.text import Lines, undecodable
from cqa_runtime.importers.base import SourceOptions, optional_text, record_at, required_text
from cqa_runtime.importers.slack.messages import add_message, add_user, site_in
from cqa_runtime.importers.spool import Site, Spool
from cqa_runtime.support.errors import CqaError

CHANNELS = "channels.json"

_BLOCK = 1 << 16
_CONVERSATION_LISTS = (CHANNELS, "groups.json", "dms.json", "mpims.json")
_GRID_USERS = "org_users.json"
_USER_LISTS = ("users.json", _GRID_USERS)


class _Channel(NamedTuple):
    id: str
    name: str
    is_private: bool


@dataclass(frozen=True)
class _Export:
    path: Path
    files: list[PurePosixPath]
    open: Callable[[PurePosixPath], IO[bytes]]

    def records(self, file: PurePosixPath) -> Iterator[tuple[record_at, Any]]:
        source = f"{self.path}/{file}"
        with self.open(file) as stream:
            for line, record in json_values(_blocks_of_lines(stream, source), source):
                yield record_at(source, line), record


def _blocks_of_lines(stream: IO[bytes], source: str) -> Lines:
    """Slack gives each field a line, so reading line by line would take longer than parsing."""
    decode, line = codecs.getincrementaldecoder("utf-8-sig")().decode, 1
    while block := stream.read(_BLOCK) + stream.readline(LINE_CHARACTERS):
        try:
            yield line, decode(block)
        except UnicodeDecodeError as error:
            raise undecodable(source, line, error) from None
        line += block.count(b"\n")


def is_export(folder: Path) -> bool:
    return (folder / CHANNELS).exists() or (folder / _GRID_USERS).exists()


def read(paths: list[Path], spool: Spool, options: SourceOptions) -> None:
    site = site_in(spool)
    for path in paths:
        with _opened(path) as export:
            if not any(file.name == CHANNELS for file in export.files):
                raise CqaError(f"{path} has no {CHANNELS}, which tells a Slack export's public channels from private")
            _read_users(export, site)
            _read_messages(export, site, options.private)


@contextmanager
def _opened(path: Path) -> Iterator[_Export]:
    if path.is_dir():
        names = [file.relative_to(path).as_posix() for file in path.rglob("*.json") if file.is_file()]
        yield _Export(path, _json_files(names), lambda file: (path / file).open("rb"))
        return
    try:
        # Slack writes names as UTF-8 without saying so.
        with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
            check_unpacked(path, path.stat().st_size, sum(member.file_size for member in archive.infolist()))
            members = {PurePosixPath(name.replace("\\", "/")): name for name in archive.namelist()}
            yield _Export(path, _json_files(list(map(str, members))), lambda file: archive.open(members[file]))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeDecodeError, OSError) as error:
        raise CqaError(f"{path} is a damaged, cut-off or locked zip file: {error}") from None


def _json_files(names: list[str]) -> list[PurePosixPath]:
    """Without the hidden files that macOS adds."""
    files = map(PurePosixPath, sorted(names))
    return [file for file in files if file.suffix == ".json" and not file.name.startswith(".")]


def _read_users(export: _Export, site: Site) -> None:
    """The Grid's own list comes last, since someone who left one workspace may still be in another."""
    for listing in _USER_LISTS:
        for file in (file for file in export.files if file.name == listing):
            for place, user in export.records(file):
                with place:
                    add_user(site, user)


def _read_messages(export: _Export, site: Site, private: bool) -> None:
    channels = _channels_by_folder(export)
    workspaces = {file.parent for file in export.files if file.name in _CONVERSATION_LISTS + _USER_LISTS}
    for file in export.files:
        if file.parent in workspaces or ".." in file.parts:
            continue
        channel = channels.get(file.parent.parent / unicodedata.normalize("NFC", file.parent.name))
        if channel is None:
            site.leave_out("other", f"a file in a folder that no {CHANNELS} or list of private conversations names")
            continue
        for place, message in export.records(file):
            if channel.is_private and not private:
                site.leave_out("other", "in a private channel or direct message (--private reads them)")
                continue
            with place:
                add_message(site, channel.id, channel.name, message)


def _channels_by_folder(export: _Export) -> dict[PurePosixPath, _Channel]:
    channels: dict[PurePosixPath, _Channel] = {}
    for file in (file for file in export.files if file.name in _CONVERSATION_LISTS):
        for place, listed in export.records(file):
            with place:
                own_id = required_text(listed, "id")
                name = unicodedata.normalize("NFC", optional_text(listed.get("name")) or own_id)
                channel = _Channel(own_id, name, file.name != CHANNELS or bool(listed.get("is_private")))
            # Many programs unpack Slack's names as if they were in the zip format's old code page.
            for folder in (own_id, name, name.encode().decode("cp437")):
                if channel.is_private or file.parent / folder not in channels:
                    channels[file.parent / folder] = channel
    return channels
