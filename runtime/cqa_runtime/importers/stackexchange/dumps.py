"""Stack Exchange dumps: archives, a folder, or Posts.xml with Users.xml beside it."""

import hashlib
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from cqa_runtime.formats.dates import DateReader
from cqa_runtime.formats.text import ReadOptions, encoding_of, open_bytes
from cqa_runtime.formats.xml_rows import CHUNK, OnRow, RowParser
from cqa_runtime.importers.base import SourceOptions
from cqa_runtime.importers.spool import Spool
from cqa_runtime.importers.stackexchange import archives
from cqa_runtime.importers.stackexchange.posts import add_post, site_in
from cqa_runtime.support.console import progress
from cqa_runtime.support.errors import CqaError

_OTHER_TABLES = re.compile(r"<(users|badges|comments|posthistory|postlinks|tags|votes)[\s>]", re.IGNORECASE)
_HOST = re.compile(
    r"(?:[a-z0-9]+\.)*(?:(?:stackexchange|stackoverflow|serverfault|superuser|askubuntu|stackapps)\.com|mathoverflow\.net)"
)
_HEAD = 8192


class _Dump:
    """A dump does not name its site, so the site is known by the moment of its first post."""

    def __init__(self, spool: Spool, path: Path) -> None:
        self.site = site_in(spool, named=True)
        if host := _HOST.match(path.name) or _HOST.match(path.resolve().parent.name):
            self.site.address = f"https://{host[0]}"
        self._dates = DateReader()
        self._first: tuple[int, str] | None = None

    def post(self, row: dict[str, str]) -> None:
        if "PostTypeId" not in row:
            raise ValueError("the row has no PostTypeId, so this is not the Posts.xml of a dump")
        add_post(self.site, row, self._dates)
        post = row.get("Id", "")
        if self._first is None or (len(post), post) < self._first:
            self._first = len(post), post
            self.site.label = "se-" + hashlib.sha256(f"{post} {row.get('CreationDate', '')}".encode()).hexdigest()[:6]

    def user(self, row: dict[str, str]) -> None:
        user = row.get("Id", "")
        self.site.person(user, row.get("DisplayName"), None, "bot" if user.startswith("-") else "person")


def read(paths: list[Path], spool: Spool, options: SourceOptions) -> None:
    tables = {path: _tables_in(path, options.reading) for path in paths}
    with_posts = [path for path in paths if "posts" in tables[path]]
    if not with_posts:
        raise CqaError(f"{paths[0]} is not the Posts.xml of a dump, nor an archive that holds one")
    only_users = [path for path in paths if "users" in tables[path] and "posts" not in tables[path]]
    used = set(with_posts)
    for path in with_posts:
        dump = _Dump(spool, path)
        _read_tables(path, tables[path], {"posts": dump.post, "users": dump.user}, options.reading)
        given = only_users if len(with_posts) == 1 else []
        for users in [] if "users" in tables[path] else given or users_beside(path):
            _read_tables(users, _tables_in(users, options.reading), {"users": dump.user}, options.reading)
            used.add(users)
    for path in paths:
        if path not in used:
            spool.note(f"{path} was not read: only a dump's Posts and the Users that go with them are needed.")


def users_beside(posts: Path) -> list[Path]:
    """Users.xml for an unpacked dump. The largest sites come as NAME-Posts.7z and NAME-Users.7z."""
    names = {"users".join(posts.name.lower().rsplit("posts", 1))} - {posts.name.lower()}
    if not archives.is_archive(posts):
        names.add("users.xml")
    return sorted(sibling for sibling in posts.parent.iterdir() if sibling.name.lower() in names)


def _tables_in(path: Path, reading: ReadOptions) -> set[str]:
    if archives.is_archive(path):
        return archives.tables_in(path)
    with open_bytes(path) as stream:
        head = stream.read(_HEAD)
    other = _OTHER_TABLES.search(head.decode(encoding_of(head, reading), "ignore"))
    return {other[1].lower() if other else "posts"}


def _read_tables(path: Path, held: set[str], wanted: Mapping[str, OnRow], reading: ReadOptions) -> None:
    if archives.is_archive(path):
        return archives.read_tables(path, wanted, reading)
    for table in held & wanted.keys():
        parser = RowParser(str(path), reading, wanted[table])
        with open_bytes(path) as stream:
            for chunk in progress(iter(partial(stream.read, CHUNK), b""), "Reading"):
                parser.feed(chunk)
        parser.feed(b"", final=True)
