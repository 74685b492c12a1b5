"""What every source is given."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from cqa_runtime.formats.text import DEFAULT_READING, ReadOptions
from cqa_runtime.support.errors import InputError


@dataclass(frozen=True)
class SourceOptions:
    reading: ReadOptions = DEFAULT_READING
    columns: Mapping[str, str] = field(default_factory=dict)  # For any CSV: a role, and its column's name.
    private: bool = False  # For Slack: also read private channels and direct messages.


@contextmanager
def record_at(source: object, line: int) -> Iterator[None]:
    """Name the place of a record that lacks a field or has one of the wrong shape."""
    try:
        yield
    except KeyError as error:
        raise InputError(source, line, f"the record has no {error}") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(source, line, error) from None
