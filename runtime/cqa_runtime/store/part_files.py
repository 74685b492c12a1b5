"""One part in one file, which is named by its content and never changes."""

import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from xxhash import xxh3_64, xxh3_64_hexdigest

from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import open_output

_NPY_HEADER_LIMIT = 4096
_CACHE_LINE = 64


class Entry(msgspec.Struct, frozen=True):
    size: int
    xxh3: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{16}$")]

    def file_name(self, part: str) -> str:
        stem, _, extension = part.rpartition(".")
        return f"{stem}-{self.xxh3}.{extension}"


class PartFiles(Mapping[str, Any]):
    """The parts of a folder. Each is read into memory, so nothing done to the folder later can affect it."""

    def __init__(self, folder: Path, entries: Mapping[str, Entry]) -> None:
        self._folder, self._entries = folder, entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, part: object) -> bool:
        return part in self._entries

    def __getitem__(self, part: str) -> Any:
        entry = self._entries[part]
        file = self._folder / entry.file_name(part)
        content = _verified_content(file, entry)
        try:
            if file.suffix == ".npy":
                return _array(file, content)
            return msgspec.json.decode(content.data) if file.suffix == ".json" else content.tobytes()
        except ValueError as error:
            raise CqaError(f"{file} is damaged: {error}") from None


def write_part(folder: Path, part: str, value: Any, mode: int | None) -> Entry:
    """Write the part's file with these permissions, unless the folder holds it already."""
    pieces, digest = _encode(part, value), xxh3_64()
    for piece in pieces:
        digest.update(piece)
    entry = Entry(sum(map(len, pieces)), digest.hexdigest())
    file = folder / entry.file_name(part)
    try:
        _verified_content(file, entry)
    except (FileNotFoundError, CqaError):
        with open_output(file) as stream:
            if mode is not None:
                Path(stream.name).chmod(mode)
            stream.writelines(pieces)
    return entry


def _verified_content(file: Path, entry: Entry) -> np.ndarray:
    with file.open("rb") as stream:
        if (size := stream.seek(0, io.SEEK_END)) != entry.size:
            raise CqaError(f"{file} is damaged: it has {size} bytes, and the manifest says {entry.size}")
        # Kernels read whole cache lines, and an .npy header keeps to them.
        room = np.empty(size + _CACHE_LINE, np.uint8)
        content = room[-room.ctypes.data % _CACHE_LINE :][:size]
        stream.seek(0)
        stream.readinto(content.data)
    if xxh3_64_hexdigest(content.data) != entry.xxh3:
        raise CqaError(f"{file} is damaged or belongs to another model: its checksum is not the manifest's")
    return content


def _array(file: Path, content: np.ndarray) -> np.ndarray:
    header = io.BytesIO(content[:_NPY_HEADER_LIMIT].data)
    np.lib.format.read_magic(header)
    shape, _, dtype = np.lib.format.read_array_header_1_0(header)
    if dtype.hasobject:
        raise CqaError(f"{file} holds pickled objects, which cqa never loads")
    return content[header.tell() :].view(dtype).reshape(shape)


def _encode(part: str, value: Any) -> list[Any]:
    if not part.endswith(".npy"):
        return [msgspec.json.encode(value) if part.endswith(".json") else value]
    array, header = np.asarray(value, order="C"), io.BytesIO()
    np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(array))
    return [header.getvalue(), array.reshape(-1).view(np.uint8).data]
