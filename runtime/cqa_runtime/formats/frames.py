"""Data frames of pandas, Polars, Arrow and the other libraries that Narwhals knows."""

from collections.abc import Collection, Iterator
from itertools import repeat
from typing import Any

from cqa_runtime.support.errors import CqaError

_ROWS_AT_ONCE = 4096


def is_frame(value: object) -> bool:
    """Told without importing any of those libraries."""
    return hasattr(type(value), "columns") or hasattr(type(value), "read_next_batch")


def is_column(value: object) -> bool:
    """A series or an array."""
    return hasattr(type(value), "__array__")


class Frame:
    """Any library's frame. An index of pandas that has a name counts as a column."""

    def __init__(self, native: Any) -> None:
        import narwhals

        try:
            frame = narwhals.from_native(native, pass_through=True)
            if isinstance(frame, narwhals.LazyFrame):
                frame = frame.collect()
            elif not isinstance(frame, narwhals.DataFrame):
                frame = narwhals.from_arrow(native, backend="pyarrow")
            index = narwhals.maybe_get_index(frame)
            if index is not None and (named := [n for n in index.names if n is not None and n not in frame.columns]):
                frame = narwhals.from_native(frame.to_native().reset_index(named))
        except (narwhals.exceptions.NarwhalsError, TypeError) as error:
            raise CqaError(f"this {type(native).__name__} cannot be read as a data frame: {error}") from None
        self._frame = frame
        self.columns: list[str] = frame.columns

    def rows(self, wanted: Collection[int]) -> Iterator[tuple[Any, ...]]:
        """Each row's values. Only the columns at the `wanted` places are read, and the others hold None."""
        for start in range(0, len(self._frame), _ROWS_AT_ONCE):
            part = self._frame[start : start + _ROWS_AT_ONCE]
            columns = (
                part.get_column(name).to_list() if place in wanted else repeat(None, len(part))
                for place, name in enumerate(self.columns)
            )
            yield from zip(*columns, strict=True)
