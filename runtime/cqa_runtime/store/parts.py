"""Maps a typed model to named parts and back, following the annotations in `model.py`."""

from collections.abc import Iterator, Mapping
from dataclasses import MISSING, Field, fields, is_dataclass
from typing import Any, TypeVar, get_args

import numpy as np

from cqa_runtime.store.history import History
from cqa_runtime.store.model import Parts
from cqa_runtime.store.tables import OPTIONAL
from cqa_runtime.support.columns import Blobs, Table, starts_of

P = TypeVar("P", bound=Parts)
T = TypeVar("T", bound=Table)

# A column is cut into pages of this many rows. Rows keep their places, so an update leaves most pages as they are.
PAGE_ROWS = 1 << 16


class MissingPart(KeyError):
    """The manifest does not list a part that its method needs."""


def named_parts(parts: Parts) -> Iterator[tuple[str, Any]]:
    """Every part that is present. Its extension gives its type: .npy an array, .json plain data, else bytes."""
    for field in fields(parts):
        value, name = getattr(parts, field.name), _part_name(field)
        if isinstance(value, Parts):
            yield from named_parts(value)
        elif isinstance(value, History):
            for table in fields(value):
                yield from _pages(f"history.{table.name}", getattr(value, table.name))
        elif "*" in name:
            yield from ((name.replace("*", key), array) for key, array in value.items())
        elif name and value is not None and not (isinstance(value, bytes) and not value):
            yield name, value


def assemble(kind: type[P], parts: Mapping[str, Any], **given: Any) -> P:
    """The reverse of `named_parts`. Fields that are `given` are not read."""
    for field in fields(kind):
        if field.name in given:
            continue
        try:
            given[field.name] = _read_field(field, parts)
        except MissingPart:
            if field.default is MISSING and field.default_factory is MISSING:
                raise
    return kind(**given)


def _part_name(field: Field) -> str:
    return next(iter(getattr(field.type, "__metadata__", ())), "")


def _read_field(field: Field, parts: Mapping[str, Any]) -> Any:
    name = _part_name(field)
    if field.type is History:
        tables: dict[str, Any] = {table.name: table.type for table in fields(History)}
        return History(**{table: _read_table(kind, f"history.{table}", parts) for table, kind in tables.items()})
    if not name:
        nested: Any = next(kind for kind in (field.type, *get_args(field.type)) if is_dataclass(kind))
        return assemble(nested, parts)
    if "*" in name:
        prefix, suffix = name.split("*")
        matches = [part for part in parts if part.startswith(prefix) and part.endswith(suffix)]
        if matches:
            return {part.removeprefix(prefix).removesuffix(suffix): parts[part] for part in matches}
    if name not in parts:
        raise MissingPart(name)
    return parts[name]


def _optional_columns(kind: type[Table]) -> list[str]:
    return [field.name for field in fields(kind) if OPTIONAL in get_args(field.type)]


def _pages(prefix: str, table: Table) -> Iterator[tuple[str, np.ndarray]]:
    columns = table.columns()
    for name in _optional_columns(type(table)):
        if not len(columns[name].data):
            del columns[name]
    for page, first in enumerate(range(0, max(len(table), 1), PAGE_ROWS)):
        for name, column in columns.items():
            if isinstance(column, Blobs):
                starts = column.starts[first : first + PAGE_ROWS + 1]
                yield f"{prefix}.{name}.sizes.{page}.npy", np.diff(starts).astype(np.int32)
                yield f"{prefix}.{name}.{page}.npy", column.data[starts[0] : starts[-1]]
            else:
                yield f"{prefix}.{name}.{page}.npy", column[first : first + PAGE_ROWS]


def _read_table(kind: type[T], prefix: str, parts: Mapping[str, Any]) -> T:
    def joined(name: str) -> np.ndarray:
        pages: list[np.ndarray] = []
        while (page := f"{prefix}.{name}.{len(pages)}.npy") in parts:
            pages.append(parts[page])
        if not pages:
            raise MissingPart(page)
        return np.concatenate(pages)

    columns: dict[str, Any] = {}
    for field in fields(kind):
        name = field.name
        if name in _optional_columns(kind) and f"{prefix}.{name}.0.npy" not in parts:
            rows = len(next(iter(columns.values())))
            columns[name] = Blobs(np.zeros(rows + 1, np.int64), np.zeros(0, np.uint8))
        elif field.type is np.ndarray:
            columns[name] = joined(name)
        else:
            columns[name] = Blobs(starts_of(joined(f"{name}.sizes")), joined(name))
    table = kind(**columns)
    for name, column in columns.items():
        if len(column) != len(table) or (isinstance(column, Blobs) and column.starts[-1] != len(column.data)):
            raise MissingPart(f"page of {prefix}.{name}")
    return table
