"""Streams JSON values that may span lines, follow one another, or stand in one array."""

import json
import re
from collections.abc import Iterator
from typing import Any

from cqa_runtime.formats.limits import JSON_VALUE_CHARACTERS, TOO_DEEP
from cqa_runtime.formats.text import Lines, ReadOptions, lines_of, open_text
from cqa_runtime.support.errors import InputError
from cqa_runtime.support.files import PathLike

_SEPARATORS = re.compile(r"[\s,\ufeff]*")
_READ_AHEAD = 1 << 16
_DECODER = json.JSONDecoder()


def parse_json(content: bytes) -> Any:
    """One value, read as leniently as a file is: with a byte order mark, or half an emoji. Raises ValueError."""
    try:
        return json.loads(content)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None


def read_json_values(path: PathLike, reading: ReadOptions) -> Iterator[tuple[int, Any]]:
    with open_text(path, reading) as text:
        yield from json_values(lines_of(text, str(path), long_array=True), str(path))


def json_values(lines: Lines, source: str, decoder: json.JSONDecoder = _DECODER) -> Iterator[tuple[int, Any]]:
    """Each value with the line it starts on. An array at the top yields its items."""
    line, text = next(lines, (1, ""))
    position, in_array = 0, False

    def read_more() -> bool:
        nonlocal text, position
        pieces = [text[position:]]
        if len(pieces[0]) > JSON_VALUE_CHARACTERS:
            raise InputError(source, line, f"one value is past the limit of {JSON_VALUE_CHARACTERS:,} characters")
        wanted = max(_READ_AHEAD, len(pieces[0]))
        for _, piece in lines:
            pieces.append(piece)
            if (wanted := wanted - len(piece)) <= 0:
                break
        text, position = "".join(pieces), 0
        return len(pieces) > 1

    while position < len(text) or read_more():
        end = _SEPARATORS.match(text, position).end()  # type: ignore[union-attr]
        if end == position and text[position] == ("]" if in_array else "["):
            in_array, end = not in_array, position + 1
        elif end == position:
            try:
                value, end = decoder.raw_decode(text, position)
            except RecursionError:
                raise InputError(source, line, TOO_DEEP) from None
            except json.JSONDecodeError as error:
                at_fault = line + text.count("\n", position, error.pos)
                # Only a fault in the last line read can be the work of our own cut.
                if "\n" in text[error.pos :].rstrip() or not read_more():
                    raise InputError(source, at_fault, f"bad JSON: {error.msg}") from None
                continue
            except ValueError as error:
                raise InputError(source, line, error) from None
            yield line, value
        line += text.count("\n", position, end)
        position = end
    if in_array:
        raise InputError(source, line, "the array is never closed; the file is cut off")
