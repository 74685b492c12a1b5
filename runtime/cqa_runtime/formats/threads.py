"""Reads threads files: JSON Lines, or the same objects in an array."""

import json
from collections.abc import Iterable, Iterator, MutableMapping
from typing import Any

import msgspec

from cqa_runtime.formats.dates import DateReader
from cqa_runtime.formats.json_values import json_values
from cqa_runtime.formats.limits import TOO_DEEP
from cqa_runtime.formats.records import NO_TEXT, to_thread
from cqa_runtime.formats.text import Lines, lines_of, open_text, peek, source_name
from cqa_runtime.posts.merging import merge_thread
from cqa_runtime.posts.threads import Thread, thread_key
from cqa_runtime.support.errors import InputError
from cqa_runtime.support.files import PathLike

Numbered = Iterator[tuple[int, Thread]]

_decode_clean = msgspec.json.Decoder(Thread).decode


def numbered_threads(path: PathLike) -> Numbered:
    """Each thread of a threads file, with its line number."""
    with open_text(path) as text:
        head, lines = peek(lines_of(text, source_name(path), opens_array(text)))
        yield from json_threads(head, lines, source_name(path), DateReader(path))


def read_threads(paths: Iterable[PathLike]) -> Iterator[Thread]:
    return (thread for path in paths for _, thread in numbered_threads(path))


def read_merged(
    paths: Iterable[PathLike], changes: bool = False, into: MutableMapping[str, Thread] | None = None
) -> MutableMapping[str, Thread]:
    """The threads of some files by key, in the order first met. Deleted posts are still there, marked.

    In a file of `changes`, a thread's id is enough, since its text may be known already.
    """
    threads = {} if into is None else into
    for path in paths:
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


def opens_array(text: Any) -> bool:
    """A whole array is often saved as one line, to which the limit on lines should not apply."""
    return bool(text.buffer.peek(16)[:16].translate(None, b"\xef\xbb\xbf\xff\xfe\0 ").startswith(b"[{"))


def json_threads(head: list[str], lines: Lines, source: str, dates: DateReader) -> Numbered:
    first = head[0].strip() if head else ""
    if first == "{" or first.startswith("["):
        for number, value in json_values(lines, source):
            try:
                yield number, Thread(title=value) if isinstance(value, str) else to_thread(value, dates)
            except ValueError as error:
                raise InputError(source, number, error) from None
        return
    for number, line in lines:
        if line.isspace():
            continue
        try:
            try:
                yield number, _decode_clean(line)
            except (ValueError, OverflowError):
                yield number, to_thread(json.loads(line.lstrip("\ufeff")), dates)
        except json.JSONDecodeError as error:
            raise InputError(source, number, f"bad JSON at column {error.pos + 1}: {error.msg}") from None
        except ValueError as error:
            raise InputError(source, number, error) from None
        except RecursionError:
            raise InputError(source, number, TOO_DEEP) from None
