"""Parquet files, through pyarrow."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from cqa_runtime.formats.arrow import arrow_table
from cqa_runtime.support.errors import CqaError, require

_MAGIC = b"PAR1\x15"  # The first field of the first page or of the footer follows the four letters.
_ROWS_PER_READ = 4096
_BYTES_PER_ROW_GROUP = 1 << 24


def is_parquet(stream: io.BufferedReader) -> bool:
    return stream.peek(len(_MAGIC)).startswith(_MAGIC)


def read_rows(stream: io.BufferedReader, source: str) -> tuple[list[str], Iterator[tuple[Any, ...]]]:
    """The names of the columns, and the values of each row."""
    require("parquet", "pyarrow")
    from pyarrow import parquet

    with _faults_named(source):
        # The index is at the end of the file, which a pipe cannot jump to.
        file = parquet.ParquetFile(stream if stream.seekable() else io.BytesIO(stream.read()))
        names = file.schema_arrow.names

    def rows() -> Iterator[tuple[Any, ...]]:
        with _faults_named(source):
            for batch in file.iter_batches(_ROWS_PER_READ, use_threads=False):
                yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)

    return names, rows()


@contextmanager
def writer(stream: IO[bytes], shape: type) -> Iterator[Callable[[bytes], None]]:
    """A function that takes whole JSON Lines, each a record of this shape."""
    from pyarrow import parquet

    pending = bytearray()
    with parquet.ParquetWriter(stream, arrow_table(b"", shape).schema, compression="zstd") as file:

        def write_row_group() -> None:
            file.write_table(arrow_table(bytes(pending), shape))
            pending.clear()

        def write(lines: bytes) -> None:
            pending.extend(lines)
            if len(pending) >= _BYTES_PER_ROW_GROUP:
                write_row_group()

        yield write
        if pending:
            write_row_group()


@contextmanager
def _faults_named(source: str) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise CqaError(f"{source} cannot be read as Parquet: {error}") from None
