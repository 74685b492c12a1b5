"""The XML tables in a dump's 7z archive."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from cqa_runtime.formats.limits import check_unpacked
from cqa_runtime.formats.text import ReadOptions
from cqa_runtime.formats.xml_rows import CHUNK, OnRow, RowParser
from cqa_runtime.support.errors import CqaError

if TYPE_CHECKING:
    from py7zr import SevenZipFile

MAGIC = b"7z\xbc\xaf\x27\x1c"


def is_archive(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(len(MAGIC)) == MAGIC


def tables_in(path: Path) -> set[str]:
    with _opened(path) as archive:
        return set(map(_table, archive.getnames()))


def read_tables(path: Path, wanted: Mapping[str, OnRow], reading: ReadOptions) -> None:
    """Members go straight to the parser: nothing is written under the names that the archive gives."""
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
            return Member(parsers[_table(filename)])

    with _opened(path) as archive:
        check_unpacked(path, path.stat().st_size, sum(member.uncompressed for member in archive.list()))
        targets = [name for name in archive.getnames() if _table(name) in wanted]
        for target in targets:
            parsers[_table(target)] = RowParser(f"{path}:{target}", reading, wanted[_table(target)])
        if len(parsers) < len(targets):
            raise CqaError(f"{path} holds more than one dump; unpack it, and give the folder")
        archive.extract(targets=targets, factory=Members())
    for parser in parsers.values():
        parser.feed(b"", final=True)


def _table(member: str) -> str:
    file = PurePosixPath(member.lower())
    return file.stem if file.suffix == ".xml" else ""


@contextmanager
def _opened(path: Path) -> Iterator["SevenZipFile"]:
    import lzma

    import py7zr
    from py7zr.exceptions import ArchiveError, PasswordRequired

    try:
        # Given a stream in place of a name, py7zr unpacks on this thread.
        with path.open("rb") as stream, py7zr.SevenZipFile(stream) as archive:
            yield archive
    except (ArchiveError, PasswordRequired, lzma.LZMAError, EOFError) as error:
        raise CqaError(f"{path} is a damaged, cut-off or locked 7z archive: {error}") from None
