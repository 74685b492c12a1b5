"""A file or stdin as numbered lines of text."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain, dropwhile
from pathlib import Path
from typing import IO, Any, Literal

from cqa_runtime.formats import parquet
from cqa_runtime.formats.limits import LINE_CHARACTERS, check_unpacked
from cqa_runtime.support.errors import CqaError, InputError
from cqa_runtime.support.files import STDIO, PathLike, piped_bytes

Lines = Iterator[tuple[int, str]]
DateOrder = Literal["dmy", "mdy"]


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file whose encoding or order of day and month cannot be told from its content."""

    encoding: str | None = None
    date_order: DateOrder | None = None


DEFAULT_READING = ReadOptions()

_BLANKS_KEPT = 10_000
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_ZIP = b"PK\x03\x04"
_FIRST_ZIP_NAME = 30
_WORKBOOK_MEMBER = re.compile(rb"\[Content_Types]\.xml|_rels/|docProps/|xl/|mimetype|Index/")


class _Borrowed(io.TextIOWrapper):
    """Leaves the bytes open for their owner to close, as they may be stdin."""

    def close(self) -> None:
        pass


class _Counted(io.RawIOBase):
    def __init__(self, stream: Any) -> None:
        self.stream, self.count = stream, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self.stream.readinto1(buffer)
        self.count += size
        return size


class _Unpacked(_Counted):
    def __init__(self, source: str, stream: IO[bytes]) -> None:
        self.source, self.packed = source, _Counted(stream)
        super().__init__(gzip.GzipFile(fileobj=self.packed))

    def readinto(self, buffer: Any) -> int:
        check_unpacked(self.source, self.packed.count, self.count)
        try:
            return super().readinto(buffer)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise CqaError(f"{self.source} is a damaged or cut-off gzip file: {error}") from None


def source_name(path: PathLike) -> str:
    return "stdin" if str(path) == STDIO else str(path)


def extension(path: PathLike) -> str:
    return Path(str(path).lower().removesuffix(".gz")).suffix


def encoding_of(head: bytes, reading: ReadOptions) -> str:
    """UTF-8, or what a byte order mark says, unless the user named another."""
    try:
        name = codecs.lookup(reading.encoding or json.detect_encoding(head[:4])).name
        "a".encode(name)  # Some codecs, such as hex, are not for text.
    except (LookupError, UnicodeError):
        raise CqaError(f"{reading.encoding!r} is not the name of a text encoding, such as cp1252") from None
    return "utf-8-sig" if name == "utf-8" and head.startswith(codecs.BOM_UTF8) else name


def undecodable(source: object, line: int, error: UnicodeDecodeError) -> InputError:
    line += error.object[: error.start].count(b"\n")
    remedy = "save it as UTF-8 (cqa-score and cqa-import also take --encoding)"
    return InputError(source, line, f"this is not {error.encoding.upper()} text; {remedy}")


@contextmanager
def open_bytes(path: PathLike) -> Iterator[io.BufferedReader]:
    """A file, or stdin for "-", unpacked if it is gzipped."""
    with nullcontext(piped_bytes()) if str(path) == STDIO else Path(path).open("rb") as raw:
        yield io.BufferedReader(_Unpacked(source_name(path), raw)) if raw.peek(2)[:2] == b"\x1f\x8b" else raw


def is_parquet_file(path: PathLike) -> bool:
    if not Path(path).is_file():
        return False
    with open_bytes(path) as stream:
        return parquet.is_parquet(stream)


def refuse_workbook(source: object, head: bytes) -> None:
    """Stop if these first bytes of a file are those of an Excel, OpenDocument or Numbers workbook."""
    if head.startswith(_OLD_EXCEL) or (head.startswith(_ZIP) and _WORKBOOK_MEMBER.match(head, _FIRST_ZIP_NAME)):
        raise CqaError(f"{source} is a workbook or another office file, which cqa cannot read; save it as CSV (UTF-8)")


def as_text(stream: io.BufferedReader, source: str, reading: ReadOptions = DEFAULT_READING) -> IO[str]:
    head = stream.peek(64)
    refuse_workbook(source, head)
    if head.startswith(_ZIP):
        raise CqaError(f"{source} is a zip archive; unpack it, or if it is a workbook, save it as CSV (UTF-8)")
    return _Borrowed(stream, encoding_of(head, reading))


@contextmanager
def open_text(path: PathLike, reading: ReadOptions = DEFAULT_READING) -> Iterator[IO[str]]:
    with open_bytes(path) as stream:
        yield as_text(stream, source_name(path), reading)


def numbered_lines(path: PathLike, reading: ReadOptions = DEFAULT_READING) -> Lines:
    with open_text(path, reading) as text:
        yield from lines_of(text, source_name(path))


def lines_of(text: IO[str], source: str, long_array: bool = False) -> Lines:
    """With `long_array`, an overlong line comes in pieces that share its number."""
    number = 1
    try:
        for line in iter(partial(text.readline, LINE_CHARACTERS + 1), ""):
            if len(line) > LINE_CHARACTERS and not long_array:
                raise InputError(source, number, f"longer than the limit of {LINE_CHARACTERS:,} characters")
            yield number, line
            number += line[-1] == "\n"
    except UnicodeDecodeError as error:
        raise undecodable(source, number, error) from None


def peek(lines: Lines, count: int = 1) -> tuple[list[str], Lines]:
    """The first lines that are not blank, and all the lines again from the first of those on."""
    taken, head, blank_characters = [], [], 0
    for number, line in dropwhile(lambda numbered: numbered[1].isspace(), lines):
        taken.append((number, line))
        if line.isspace():
            blank_characters += len(line)
        else:
            head.append(line)
        if len(head) == count or blank_characters > _BLANKS_KEPT:
            break
    return head, chain(taken, lines)
