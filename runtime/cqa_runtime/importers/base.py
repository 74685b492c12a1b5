"""What every source is given."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cqa_runtime.formats.limits import TOO_DEEP
from cqa_runtime.formats.text import DEFAULT_READING, ReadOptions
from cqa_runtime.formats.values import to_text
from cqa_runtime.support.errors import InputError

Record = dict[str, Any]


@dataclass(frozen=True)
class SourceOptions:
    reading: ReadOptions = DEFAULT_READING
    columns: Mapping[str, str] = field(default_factory=dict)  # For any CSV: a role, and its column's name.
    private: bool = False  # Also read Slack's private channels and direct messages.


@dataclass(slots=True)
class record_at:
    """A `with` block that names the place of a record which lacks a field or has one of the wrong shape."""

    source: object
    line: int

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if error is None:
            return
        if isinstance(error, KeyError):
            raise InputError(self.source, self.line, f"the record has no {error}") from None
        if isinstance(error, RecursionError):
            raise InputError(self.source, self.line, TOO_DEEP) from None
        if isinstance(error, ValueError | TypeError | AttributeError | OverflowError):
            raise InputError(self.source, self.line, error) from None


def optional_text(value: object) -> str | None:
    """A JSON value that should be text or a number. Raises ValueError if it is anything else but null."""
    if value is None or (isinstance(value, str) and value.isascii()):
        return value
    text = to_text(value)
    if isinstance(text, str):
        return text
    raise ValueError(f"expected text, but found {str(value)[:60]}")


def required_text(record: Record, name: str) -> str:
    if not (text := optional_text(record.get(name))):
        raise KeyError(name)
    return text
