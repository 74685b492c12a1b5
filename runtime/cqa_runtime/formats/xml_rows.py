"""Streams the <row> elements of an XML file without building a tree."""

import codecs
import re
from collections.abc import Callable
from typing import Any
from xml.parsers import expat

from cqa_runtime.formats.limits import LINE_CHARACTERS, XML_DEPTH
from cqa_runtime.formats.text import ReadOptions, encoding_of, undecodable
from cqa_runtime.support.errors import InputError

OnRow = Callable[[dict[str, str]], None]

CHUNK = 1 << 20
# XML forbids most control characters, even as references, but real dumps hold them.
_FORBIDDEN = re.compile(
    r"&#(?!x[AD];)(?:x0*(?:[0-8bcefBCEF]|1[0-9a-fA-F]|[fF]{3}[eEfF])|0*(?:[0-8]|1[124-9]|2\d|3[01]));"
)
_LONGEST_REFERENCE = 12


class RowParser:
    """Fed with bytes, calls `on_row` with each row's attributes. A ValueError from it gains the line number."""

    def __init__(self, source: str, reading: ReadOptions, on_row: OnRow) -> None:
        self._source, self._reading, self._on_row = source, reading, on_row
        self._decoder: codecs.IncrementalDecoder | None = None
        self._held = ""
        self._open_elements: list[str] = []
        self._since_element = 0
        self._parser = expat.ParserCreate("utf-8")
        # Or a long default in the DOCTYPE would be copied into every row.
        self._parser.specified_attributes = True
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = self._open_elements.remove
        self._parser.EntityDeclHandler = self._refuse_entity

    def feed(self, content: bytes, final: bool = False) -> None:
        self._decoder = self._decoder or codecs.getincrementaldecoder(encoding_of(content, self._reading))()
        try:
            text = self._held + self._decoder.decode(content, final)
            # A reference may be split between two chunks.
            cut = -1 if final else text.rfind("&", -_LONGEST_REFERENCE)
            text, self._held = (text, "") if cut < 0 else (text[:cut], text[cut:])
            self._since_element += len(text)
            self._parser.Parse(_FORBIDDEN.sub(" ", text), final)
            if self._since_element > LINE_CHARACTERS:
                raise ValueError(f"one row is longer than the limit of {LINE_CHARACTERS:,} characters")
        except expat.ExpatError as error:
            cause = f"bad or cut-off XML: {expat.ErrorString(error.code)}"
            raise InputError(self._source, error.lineno, cause) from None
        except UnicodeDecodeError as error:
            raise undecodable(self._source, self._parser.CurrentLineNumber, error) from None
        except ValueError as error:
            raise InputError(self._source, self._parser.CurrentLineNumber, error) from None

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        self._open_elements.append(name)
        self._since_element = 0
        if len(self._open_elements) > XML_DEPTH:
            raise ValueError(f"nested deeper than the limit of {XML_DEPTH} levels")
        if name == "row":
            self._on_row(attributes)

    def _refuse_entity(self, name: str, *_: Any) -> None:
        raise ValueError(f"declares the entity {name}; cqa does not expand entities")
