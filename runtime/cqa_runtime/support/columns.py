"""Tables kept as plain arrays, so that their size costs no Python objects."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from xxhash import xxh3_64_intdigest

ABSENT = -1


def starts_of(sizes: np.ndarray | Sequence[int]) -> np.ndarray:
    """Where each of some adjacent runs starts, and then where the last one ends."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts


def runs(firsts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The ranges that begin at `firsts`, one after another."""
    starts = starts_of(sizes)
    positions: np.ndarray = np.repeat(firsts - starts[:-1], sizes) + np.arange(starts[-1])
    return positions


def stable_order(values: np.ndarray) -> np.ndarray:
    """A stable argsort of whole numbers from 0 to 2 ** 31. Sorting them with their places is ten times as fast."""
    order: np.ndarray = np.sort(values.astype(np.int64) << 32 | np.arange(len(values))) & 0xFFFFFFFF
    return order


def hashes_of(texts: Iterable[str | None]) -> np.ndarray:
    """64 bits each, and 0 for none. Among ten million texts, the chance that two agree is one in 370,000."""
    hashes = [xxh3_64_intdigest(text.encode(errors="replace")) if text else 0 for text in texts]
    return np.array(hashes, np.uint64)


@dataclass(frozen=True)
class Blobs:
    """A column of byte strings: row i is `data[starts[i]:starts[i + 1]]`."""

    starts: np.ndarray
    data: np.ndarray

    @classmethod
    def of(cls, items: Sequence[bytes]) -> Self:
        return cls(starts_of(list(map(len, items))), np.frombuffer(b"".join(items), np.uint8))

    @classmethod
    def of_texts(cls, texts: Iterable[str | None]) -> Self:
        return cls.of([text.encode(errors="replace") if text else b"" for text in texts])

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    def items(self, rows: np.ndarray) -> list[bytes]:
        data, firsts, ends = self.data.data, self.starts[rows].tolist(), self.starts[rows + 1].tolist()
        return [bytes(data[first:end]) for first, end in zip(firsts, ends, strict=True)]

    def texts(self, rows: np.ndarray) -> list[str]:
        return [item.decode() for item in self.items(rows)]

    def text(self, row: int) -> str:
        return self.data[self.starts[row] : self.starts[row + 1]].tobytes().decode()

    def written(self, rows: np.ndarray, new: "Blobs") -> "Blobs":
        """As `Table.written`. What lies between the replaced rows is copied in whole stretches."""
        replaced = np.flatnonzero(rows < len(self))
        pieces, copied_until = [], 0
        for place in replaced[np.argsort(rows[replaced])].tolist():
            row = rows[place]
            pieces += [self.data[copied_until : self.starts[row]], new.data[new.starts[place] : new.starts[place + 1]]]
            copied_until = self.starts[row + 1]
        appended = new.data if not len(replaced) else new.data[np.repeat(rows >= len(self), new.sizes)]
        data = np.concatenate([*pieces, self.data[copied_until:], appended])
        return Blobs(starts_of(_written(self.sizes, rows, new.sizes)), data)


@dataclass(frozen=True)
class Table:
    """Each field is a column. A table never changes, and a row keeps its number for good."""

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def columns(self) -> dict[str, np.ndarray | Blobs]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def written(self, rows: np.ndarray, new: Self) -> Self:
        """With `new` at these distinct rows. Those past the end are appended, and must count up from it."""
        if not len(rows):
            return self
        changed = {
            name: column.written(rows, getattr(new, name))
            if isinstance(column, Blobs)
            else _written(column, rows, getattr(new, name))
            for name, column in self.columns().items()
        }
        return replace(self, **changed)


class Lookup:
    """Finds rows by their value in one column."""

    def __init__(self, column: np.ndarray) -> None:
        self._rows = np.argsort(column)
        self._values = column[self._rows]

    def first(self, values: np.ndarray) -> np.ndarray:
        """A row for each value, or ABSENT."""
        if not len(self._rows):
            return np.full(len(values), ABSENT)
        places = np.searchsorted(self._values, values).clip(max=len(self._rows) - 1)
        return np.where(self._values[places] == values, self._rows[places], ABSENT)

    def every(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """All matches: the place of each among `values`, and its row."""
        firsts = np.searchsorted(self._values, values)
        sizes = np.searchsorted(self._values, values, "right") - firsts
        return np.repeat(np.arange(len(values)), sizes), self._rows[runs(firsts, sizes)]


def _written(column: np.ndarray, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    result = np.empty(max(len(column), int(rows.max()) + 1), column.dtype)
    result[: len(column)] = column
    result[rows] = values
    return result
