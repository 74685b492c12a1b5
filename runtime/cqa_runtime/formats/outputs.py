"""An output's extension is a promise, which is kept or refused."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, TypeVar

from cqa_runtime.formats import parquet
from cqa_runtime.formats.text import extension
from cqa_runtime.support.errors import CqaError, require
from cqa_runtime.support.files import PathLike, open_packed

Write = Callable[[bytes], object]
Format = TypeVar("Format", bound=str)

RECORD_FORMATS = ("jsonl", "json", "parquet")

_SYNONYMS = {"ndjson": "jsonl", "htm": "html", "pq": "parquet", "tab": "tsv"}
# Any other ending, such as .txt, .out or a date, promises nothing.
_PROMISES = {
    *("jsonl", "json", "csv", "tsv", "parquet", "html", "xml", "yaml", "yml", "toml", "md", "pdf", "png", "svg"),
    *("xlsx", "xls", "xlsm", "ods", "docx", "arrow", "feather", "ipc", "orc", "avro", "sqlite", "db", "pkl", "pickle"),
    *("npy", "npz", "h5", "zip", "7z", "tar", "tgz", "bz2", "xz", "zst", "zstd", "lz4", "br", "gzip"),
}


def promised_format(path: PathLike | None) -> str | None:
    """The format that a file's name promises, whether or not .gz follows."""
    ending = extension(path or "").removeprefix(".")
    ending = _SYNONYMS.get(ending, ending)
    return ending if ending in _PROMISES else None


def output_format(path: PathLike | None, offered: Sequence[Format]) -> Format:
    """The one of `offered` that the name promises, or the first if it promises none. Call it before the work."""
    promised = promised_format(path) or offered[0]
    if promised not in offered:
        endings = " or ".join(f".{name}" for name in offered if name in _PROMISES)
        raise CqaError(
            f"{path} cannot be written as .{promised}; end its name in {endings}, and add .gz to compress it"
        )
    if promised == "parquet":
        if str(path).lower().endswith(".gz"):
            raise CqaError(f"{path}: Parquet is compressed already, and other tools cannot read it with .gz on top")
        require("parquet", "pyarrow")
    return offered[offered.index(promised)]


@contextmanager
def open_records(path: PathLike | None, shape: type, format: str | None = None) -> Iterator[Write]:
    """A function that takes whole JSON Lines, and writes them as they are, as one JSON array or as Parquet.

    `shape` is the records' type (a Struct, dataclass or NamedTuple), which gives Parquet its columns.
    """
    format = format or output_format(path, RECORD_FORMATS)
    with open_packed(path) as stream:
        if format == "parquet":
            with parquet.writer(stream, shape) as write:
                yield write
        elif format == "json":
            with _array_writer(stream) as write:
                yield write
        else:
            yield stream.write


@contextmanager
def _array_writer(stream: IO[bytes]) -> Iterator[Write]:
    separator = b"\n"

    def write(lines: bytes) -> None:
        nonlocal separator
        if lines:
            stream.write(separator + lines.rstrip(b"\n").replace(b"\n", b",\n"))
            separator = b",\n"

    stream.write(b"[")
    yield write
    stream.write(b"\n]\n")
