"""Our records as Arrow tables."""

import io
from typing import Any

from msgspec import inspect


def arrow_table(lines: bytes, shape: type) -> Any:
    """JSON Lines as a table with a column for every field of `shape`, whether or not any line has it."""
    import pyarrow
    from pyarrow import json

    schema = pyarrow.schema(list(_arrow_type(inspect.type_info(shape))))
    if not lines:
        return schema.empty_table()
    in_one_block = json.ReadOptions(block_size=len(lines) + 1, use_threads=False)
    return json.read_json(io.BytesIO(lines), in_one_block, json.ParseOptions(explicit_schema=schema))


def _arrow_type(kind: inspect.Type) -> Any:
    import pyarrow

    match kind:
        case inspect.UnionType():
            return _arrow_type(next(option for option in kind.types if not isinstance(option, inspect.NoneType)))
        case inspect.StructType() | inspect.DataclassType() | inspect.NamedTupleType():
            return pyarrow.struct([(field.encode_name, _arrow_type(field.type)) for field in kind.fields])
        case inspect.ListType():
            return pyarrow.list_(_arrow_type(kind.item_type))
        case inspect.DateTimeType():
            return pyarrow.timestamp("us", "UTC")
        case inspect.BoolType():
            return pyarrow.bool_()
        case inspect.IntType():
            return pyarrow.int64()
        case inspect.FloatType():
            return pyarrow.float64()
    return pyarrow.string()
