"""Outputs that are whole or untouched."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import msgspec

from cqa_runtime.support.errors import CqaError

PathLike = str | os.PathLike[str]
STDIO = "-"


@contextmanager
def open_output(path: PathLike | None) -> Iterator[IO[bytes]]:
    """Stdout for None or "-". A file takes its new content only once all of it is on disk."""
    if path is None or str(path) == STDIO:
        yield sys.stdout.buffer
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
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: PathLike | None, content: Any) -> None:
    with open_output(path) as stream:
        stream.write(msgspec.json.format(msgspec.json.encode(content)) + b"\n")


def refuse_overwrite(inputs: Iterable[PathLike | None], outputs: Iterable[PathLike | None]) -> None:
    """Stop before an output would replace an input, a file in an input folder, or another output."""
    taken = [Path(path).resolve() for path in inputs if path is not None and str(path) != STDIO]
    for output in outputs:
        if output is None or str(output) == STDIO or Path(output).is_char_device():
            continue
        target = Path(output).resolve()
        if target in taken or (target.exists() and any(folder in taken for folder in target.parents)):
            raise CqaError(f"{output} is also an input or another output of this command; choose another name")
        taken.append(target)
