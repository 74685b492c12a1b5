"""Results as a data frame."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import inspect

from cqa_runtime.jobs.output.rows import Result, row_type, rows_of
from cqa_runtime.routing.results import RankedAnswers, Routing
from cqa_runtime.support.errors import CqaError

_LIBRARIES = ("pandas", "polars", "pyarrow")


def to_frame(results: Iterable[Result] | Result, library: str = "pandas") -> Any:
    """A frame of pandas, Polars or pyarrow, with a row for each expert or answer and the columns of a CSV of results.

    A last column, `row`, is the place of the question among those given, counted from 0.
    """
    import narwhals

    if library not in _LIBRARIES:
        raise CqaError(f"to_frame's library is one of {', '.join(_LIBRARIES)}, not {library!r}")
    given = [results] if isinstance(results, Routing | RankedAnswers) else list(results)
    explained = any(expert.reasons for result in given if isinstance(result, Routing) for expert in result.experts)
    shape = row_type(any(isinstance(result, RankedAnswers) for result in given), explained)
    placed = [(place, row) for place, result in enumerate(given) for row in rows_of(result, explained)]

    types = {
        inspect.StrType: narwhals.String(),
        inspect.IntType: narwhals.Int64(),
        inspect.FloatType: narwhals.Float64(),
        inspect.BoolType: narwhals.Boolean(),
        inspect.DateTimeType: narwhals.Datetime("us", "UTC"),
    }
    columns, schema = {}, {}
    for field in msgspec.structs.fields(shape):
        kind = inspect.type_info(field.type)
        columns[field.name] = [getattr(row, field.name) for _, row in placed]
        schema[field.name] = types[type(kind.types[0] if isinstance(kind, inspect.UnionType) else kind)]
    columns["row"], schema["row"] = [place for place, _ in placed], narwhals.Int64()
    try:
        if library == "pandas":
            return _pandas_frame(columns, narwhals.Schema(schema))
        return narwhals.from_dict(columns, schema, backend=library).to_native()  # type: ignore[arg-type]
    except ModuleNotFoundError:
        raise CqaError(f"{library} is not installed; install it, or give to_frame another library") from None


def _pandas_frame(columns: dict[str, list[Any]], schema: Any) -> Any:
    """Its default types have no missing value among integers, and older versions turn a missing text into "None"."""
    import pandas

    types = schema.to_pandas() | {"rank": "Int64"}
    return pandas.DataFrame(
        {
            name: pandas.Series(values, dtype=None if types[name] is str else types[name])
            for name, values in columns.items()
        }
    )
