"""Reads threads files: JSON Lines, or the same objects in an array or in Parquet."""

import io
import json
import os
from collections.abc import Iterable, Iterator, MutableMapping
from typing import Any

import msgspec

from cqa_runtime.formats import parquet
from cqa_runtime.formats.dates import DateReader
from cqa_runtime.formats.json_values import json_values
from cqa_runtime.formats.limits import TOO_DEEP
from cqa_runtime.formats.records import NO_TEXT, Kind, to_thread
from cqa_runtime.formats.text import Lines, as_text, lines_of, open_bytes, peek, source_name
from cqa_runtime.formats.values import to_text
from cqa_runtime.posts.merging import merge_thread
from cqa_runtime.posts.threads import Thread, thread_key
from cqa_runtime.support.errors import InputError
from cqa_runtime.support.files import PathLike

Numbered = Iterator[tuple[int, Thread]]

_NOT_YET_JSON = b"\xef\xbb\xbf\xff\xfe\0 "  # Byte order marks, the zeros of UTF-16, and spaces.
_decode_clean = msgspec.json.Decoder(Thread).decode


def numbered_threads(path: PathLike) -> Numbered:
    """Each thread of a threads file, with its line number."""
    source, dates = source_name(path), DateReader(path)
    with open_bytes(path) as stream:
        if parquet.is_parquet(stream):
            columns, rows = parquet.read_rows(stream, source)
            records = (dict(zip(columns, row, strict=True)) for row in rows)
            yield from _loose_threads(enumerate(records, 1), source, dates, "thread")
        else:
            head, lines = peek(lines_of(as_text(stream, source), source, opens_array(stream)))
            yield from json_threads(head, lines, source, dates, "thread")


def read_threads(paths: Iterable[PathLike]) -> Iterator[Thread]:
    return (thread for path in paths for _, thread in numbered_threads(path))


def read_merged(
    paths: PathLike | Iterable[PathLike], changes: bool = False, into: MutableMapping[str, Thread] | None = None
) -> MutableMapping[str, Thread]:
    """The threads of some files by key, in the order first met. Deleted posts are still there, marked.

    In a file of `changes`, a thread's id is enough, since its text may be known already.
    """
    threads = {} if into is None else into
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        for line, thread in numbered_threads(path):
            key = thread_key(thread)
            try:
                known = thread.id is not None and (changes or thread.deleted or key in threads)
                if thread.title is None and thread.body is None and not known:
                    raise ValueError(NO_TEXT)
                threads[key] = merge_thread(threads[key] if key in threads else None, thread)  # noqa: SIM401
            except ValueError as error:
                raise InputError(path, line, error) from None
    return threads


def opens_array(stream: io.BufferedReader) -> bool:
    """A whole array is often saved as one line, to which the limit on lines should not apply."""
    return stream.peek(16)[:16].translate(None, _NOT_YET_JSON).startswith(b"[{")


def json_threads(head: list[str], lines: Lines, source: str, dates: DateReader, kind: Kind) -> Numbered:
    """`head` holds the first line that is not blank, which tells JSON Lines from JSON that spans lines."""
    first = head[0].strip() if head else ""
    if first.startswith("[") or (first.startswith("{") and first.endswith(("{", ",", "["))):
        return _loose_threads(json_values(lines, source), source, dates, kind)
    return _thread_per_line(lines, source, dates, kind)


def _loose_threads(values: Iterable[tuple[int, Any]], source: str, dates: DateReader, kind: Kind) -> Numbered:
    for number, value in values:
        try:
            yield number, Thread(title=to_text(value)) if isinstance(value, str) else to_thread(value, dates, kind)
        except ValueError as error:
            raise InputError(source, number, error) from None
        except RecursionError:
            raise InputError(source, number, TOO_DEEP) from None


def _thread_per_line(lines: Lines, source: str, dates: DateReader, kind: Kind) -> Numbered:
    for number, line in lines:
        if line.isspace():
            continue
        try:
            try:
                yield number, _decode_clean(line)
            except (ValueError, OverflowError):
                yield number, to_thread(json.loads(line.lstrip("\ufeff")), dates, kind)
        except json.JSONDecodeError as error:
            raise InputError(source, number, f"bad JSON at column {error.pos + 1}: {error.msg}") from None
        except ValueError as error:
            raise InputError(source, number, error) from None
        except RecursionError:
            raise InputError(source, number, TOO_DEEP) from None
