"""Outputs that are whole or untouched, and that never replace an input."""

import gzip
import io
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

import msgspec

from cqa_runtime.support.errors import CqaError

PathLike = str | os.PathLike[str]
STDIO = "-"

_GZIP_LEVEL = 3


def piped_bytes() -> io.BufferedReader:
    if sys.stdin is None:
        raise CqaError("stdin is closed, so there is nothing to read from -")
    return cast(io.BufferedReader, sys.stdin.buffer)


@contextmanager
def open_output(path: PathLike | None) -> Iterator[IO[bytes]]:
    """Stdout for None or "-". A file takes its new content only once all of it is on disk."""
    if path is None or str(path) == STDIO:
        yield sys.stdout.buffer
        sys.stdout.flush()
        return
    if Path(path).exists() and not Path(path).is_file():
        with Path(path).open("wb") as device:
            yield device
        return
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{os.urandom(4).hex()}.partial")
    try:
        with partial.open("xb") as stream:
            if target.exists():
                partial.chmod(target.stat().st_mode)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(target)
        sync_folder(target.parent)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def open_packed(path: PathLike | None) -> Iterator[IO[bytes]]:
    """As open_output, but gzipped if the name ends in .gz."""
    with open_output(path) as stream:
        if str(path).lower().endswith(".gz"):
            with gzip.GzipFile("", "wb", _GZIP_LEVEL, stream, mtime=0) as packed:
                yield cast(IO[bytes], packed)
        else:
            yield stream


def sync_folder(folder: Path) -> None:
    """Make the folder's new names survive a power cut. Windows and some network file systems have no such call."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_json(path: PathLike | None, content: Any) -> None:
    with open_packed(path) as stream:
        stream.write(msgspec.json.format(msgspec.json.encode(content)) + b"\n")


def refuse_overwrite(inputs: Iterable[PathLike | None], outputs: Iterable[PathLike | None]) -> None:
    """Stop before an output would replace an input, a file in an input folder, or another output."""
    given = [path for path in inputs if path is not None]
    piped = STDIO in map(str, given)
    taken = [_identity(Path(path)) for path in given if str(path) != STDIO]
    if piped:
        taken += _file_behind(sys.stdin)
    if any(file in taken for file in _file_behind(sys.stdout)):
        raise CqaError("stdout is redirected into an input of this command; choose another file")
    for output in outputs:
        if output is not None and str(output) != STDIO and not Path(output).is_char_device():
            target = Path(output).resolve()
            places = [target, *target.parents] if target.exists() else [target]
            if any(_identity(place) in taken for place in places) or (piped and _is_being_piped(target)):
                raise CqaError(f"{output} is also an input or another output of this command; choose another name")
            taken.append(_identity(target))


def _identity(path: Path) -> object:
    """Equal for every name of one file, be it a link or another letter case on a disk that ignores case."""
    if not path.exists():
        return path.resolve()
    status = path.stat()
    return status.st_dev, status.st_ino


def _file_behind(stream: IO[str] | None) -> list[object]:
    """The identity of the file that the shell has put in place of stdin or stdout, if it has."""
    with suppress(OSError, ValueError):
        if stream and stat.S_ISREG((status := os.fstat(stream.fileno())).st_mode):
            return [(status.st_dev, status.st_ino)]
    return []


def _is_being_piped(file: Path) -> bool:
    """As in `cat q.txt | cqa-score - --out q.txt`, where only the content can tell."""
    if not file.is_file() or piped_bytes().isatty() or not (head := piped_bytes().peek()):
        return False
    with file.open("rb") as stream:
        return stream.read(len(head)) == head
