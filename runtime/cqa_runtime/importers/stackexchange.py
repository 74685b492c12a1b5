"""Stack Exchange dumps: a .7z archive, a folder, or Posts.xml with Users.xml beside it."""

import hashlib
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from cqa_runtime.formats.dates import DateReader
from cqa_runtime.formats.limits import check_unpacked
from cqa_runtime.formats.records import to_list, to_number
from cqa_runtime.formats.text import open_bytes
from cqa_runtime.formats.xml_rows import CHUNK, RowParser
from cqa_runtime.importers.base import SourceOptions
from cqa_runtime.importers.spool import Site, Spool
from cqa_runtime.posts.threads import Answer, Thread
from cqa_runtime.support.console import progress
from cqa_runtime.support.errors import CqaError

SEVEN_ZIP_MAGIC = b"7z\xbc\xaf\x27\x1c"
COMMUNITY_BOT = "-1"


def add_post(site: Site, row: Mapping[str, str], dates: DateReader) -> None:
    """One row of the Posts table. Its columns are the same in dumps, Data Explorer and Kaggle."""
    kind = row.get("PostTypeId") or ("2" if row.get("ParentId") else "1")
    if kind not in ("1", "2"):
        return site.leave_out("other", "neither a question nor an answer")
    if row.get("DeletionDate"):
        return site.leave_out("questions" if kind == "1" else "answers", "deleted")
    if not (post := row.get("Id")):
        raise ValueError("the row has no Id")
    created = dates(row["CreationDate"]) if row.get("CreationDate") else None
    owner, body = row.get("OwnerUserId"), row.get("Body")
    name = row.get("DisplayName") or row.get("OwnerDisplayName")
    if kind == "2":
        votes = to_number(row["Score"]) if row.get("Score") else None
        answer = Answer(id=post, user=owner, user_name=name, text=body, votes=votes, created=created)
        return site.answer(row.get("ParentId", ""), answer)
    tags = to_list(row["Tags"]) if "Tags" in row else None
    title = row.get("Title")
    site.question(
        post, Thread(id=post, title=title, body=body, tags=tags, asker=owner, asker_name=name, created=created)
    )
    if "PostTypeId" in row:
        site.accepted(post, row.get("AcceptedAnswerId", ""))


class _Dump:
    """A dump does not name its site, so the site is known by the moment of its first post."""

    def __init__(self, spool: Spool) -> None:
        self.site = spool.site("se")
        self.site.person(COMMUNITY_BOT, None, "bot")
        self._dates = DateReader()
        self._first: tuple[int, str, str] | None = None

    def post(self, row: dict[str, str]) -> None:
        if "PostTypeId" not in row:
            raise ValueError("the row has no PostTypeId, so this is not the Posts.xml of a dump")
        add_post(self.site, row, self._dates)
        post = row.get("Id", "")
        order = len(post), post, row.get("CreationDate", "")
        if self._first is None or order < self._first:
            self._first = order
            self.site.label = "se-" + hashlib.sha256(f"{post} {order[2]}".encode()).hexdigest()[:6]

    def user(self, row: dict[str, str]) -> None:
        user = row.get("Id", "")
        self.site.person(user, row.get("DisplayName"), "bot" if user.startswith("-") else "person")


def read(paths: list[Path], spool: Spool, options: SourceOptions) -> None:
    for path in paths:
        dump = _Dump(spool)
        with path.open("rb") as stream:
            if stream.read(len(SEVEN_ZIP_MAGIC)) == SEVEN_ZIP_MAGIC:
                _read_archive(path, {"posts.xml": dump.post, "users.xml": dump.user}, options)
                continue
        _read_file(path, dump.post, options)
        for sibling in path.parent.iterdir():
            if sibling.name.lower() == "users.xml":
                _read_file(sibling, dump.user, options)


def _read_file(path: Path, on_row: Callable[[dict[str, str]], None], options: SourceOptions) -> None:
    parser = RowParser(str(path), options.reading, on_row)
    with open_bytes(path) as stream:
        for chunk in progress(iter(partial(stream.read, CHUNK), b""), "Reading"):
            parser.feed(chunk)
    parser.feed(b"", final=True)


def _read_archive(path: Path, tables: Mapping[str, Callable[[dict[str, str]], None]], options: SourceOptions) -> None:
    """Members go straight to the parser: nothing is written under the names that the archive gives."""
    import lzma

    import py7zr
    from py7zr.io import NullIO, WriterFactory

    parsers: dict[str, RowParser] = {}

    class Member(NullIO):
        def __init__(self, parser: RowParser) -> None:
            self.parser = parser

        def write(self, content: Any) -> int:
            for start in range(0, len(content), CHUNK):
                self.parser.feed(content[start : start + CHUNK])
            return len(content)

    class Members(WriterFactory):
        def create(self, filename: str) -> Member:
            return Member(parsers[PurePosixPath(filename).name.lower()])

    try:
        # Given a stream in place of a name, py7zr unpacks on this thread.
        with path.open("rb") as stream, py7zr.SevenZipFile(stream) as archive:
            members = archive.list()
            check_unpacked(path, path.stat().st_size, sum(member.uncompressed for member in members))
            targets = [m.filename for m in members if PurePosixPath(m.filename).name.lower() in tables]
            for target in targets:
                table = PurePosixPath(target).name.lower()
                parsers[table] = RowParser(f"{path}:{target}", options.reading, tables[table])
            if "posts.xml" not in parsers or len(parsers) < len(targets):
                raise CqaError(f"{path} must hold exactly one Posts.xml")
            archive.extract(targets=targets, factory=Members())
    except (py7zr.exceptions.ArchiveError, py7zr.exceptions.PasswordRequired, lzma.LZMAError, EOFError) as error:
        raise CqaError(f"{path} is a damaged, cut-off or locked 7z archive: {error}") from None
    for parser in parsers.values():
        parser.feed(b"", final=True)
