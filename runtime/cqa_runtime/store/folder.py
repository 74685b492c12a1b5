"""Model and run folders on disk.

Files are named by their content and never change. Replacing manifest.json switches from one set to the next,
so a reader sees the old model or the new one, and a kill leaves one of the two.
"""

import io
import mmap
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from xxhash import xxh3_64_hexdigest

from cqa_runtime.store.history import History
from cqa_runtime.store.model import FORMAT_VERSION, Manifest, Model, Stored
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import PathLike, open_output, write_json
from cqa_runtime.text.tokeniser import TOKENISER

MANIFEST = "manifest.json"
_OUR_FILE = re.compile(r"[\w.]+-[0-9a-f]{16}\.\w+|\..+\.partial")
_MAKERS = {"cqa-model": "cqa-export", "cqa-run": "cqa-train"}
_NPY_HEADER_LIMIT = 4096


class _Entry(msgspec.Struct, frozen=True):
    size: int
    xxh3: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{16}$")]


class _Listing(msgspec.Struct):
    files: dict[Annotated[str, msgspec.Meta(pattern=r"^\w[\w.]*\.\w+$")], _Entry]


class _Header(msgspec.Struct):
    format: str
    version: int


def load(path: PathLike, kind: str = "cqa-model") -> Model:
    """Map and verify every file now, so that the model outlives a later update. Each is decoded when used."""
    folder = Path(path)
    while True:
        text = _manifest_text(folder, kind)
        manifest, listing = _parse_manifest(folder / MANIFEST, text, kind)
        try:
            return Model(manifest, {name: _map(folder, name, entry) for name, entry in listing.files.items()})
        except FileNotFoundError as error:
            if _manifest_text(folder, kind) == text:
                raise CqaError(f"{error.filename} is missing; restore it or run {_MAKERS[kind]} again") from None


def read_manifest(path: PathLike, kind: str = "cqa-model") -> Manifest:
    return _parse_manifest(Path(path, MANIFEST), _manifest_text(Path(path), kind), kind)[0]


def check_ours(path: PathLike, kind: str = "cqa-model") -> None:
    """Refuse a path that holds anything but a folder of this kind."""
    folder = Path(path)
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())) or (folder / f".{kind}").exists():
        return
    if not (folder / MANIFEST).is_file() or f'"{kind}"'.encode() not in (folder / MANIFEST).read_bytes():
        raise CqaError(f"{folder} was not written by {_MAKERS[kind]}, so it is left alone; choose another folder")


@contextmanager
def locked(path: PathLike, kind: str = "cqa-model") -> Iterator[Path]:
    """Writers take turns. The lock file also marks the folder as ours before it has a manifest."""
    from filelock import FileLock

    folder = Path(path)
    check_ours(folder, kind)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f".{kind}").touch()
    with FileLock(folder / ".lock"):
        yield folder


def save(model: Model, folder: Path) -> None:
    """Publish a model in a folder that the caller has `locked`, and remove the files of the one before."""
    entries = {name: _write(folder, name, model) for name in sorted(model.parts)}
    write_json(folder / MANIFEST, msgspec.structs.asdict(model.manifest) | {"files": entries})
    current = {_file_name(name, entry) for name, entry in entries.items()}
    for file in folder.iterdir():
        if _OUR_FILE.fullmatch(file.name) and file.name not in current:
            file.unlink()


def _manifest_text(folder: Path, kind: str) -> bytes:
    try:
        return (folder / MANIFEST).read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        raise CqaError(f"{folder / MANIFEST} is missing; {_MAKERS[kind]} writes this folder") from None


def _parse_manifest(file: Path, text: bytes, kind: str) -> tuple[Manifest, _Listing]:
    try:
        header = msgspec.json.decode(text, type=_Header)
        if header.format != kind:
            raise CqaError(f"{file} describes a {header.format}, not a {kind}, which {_MAKERS[kind]} writes")
        if header.version > FORMAT_VERSION:
            raise CqaError(
                f"{file} has format version {header.version}, and this cqa reads up to {FORMAT_VERSION}; upgrade cqa"
            )
        manifest = msgspec.json.decode(text, type=Manifest)
        if manifest.tokeniser != TOKENISER:
            raise CqaError(f"{file} needs the tokeniser {manifest.tokeniser}, and this cqa has {TOKENISER}")
        return manifest, msgspec.json.decode(text, type=_Listing)
    except ValueError as error:
        raise CqaError(f"{file} is damaged: {error}") from None


def _file_name(name: str, entry: _Entry) -> str:
    stem, _, extension = name.rpartition(".")
    return f"{stem}-{entry.xxh3}.{extension}"


def _map(folder: Path, name: str, entry: _Entry) -> Stored:
    file = folder / _file_name(name, entry)
    with file.open("rb") as stream:
        if (size := stream.seek(0, io.SEEK_END)) != entry.size:
            raise CqaError(f"{file} is damaged: it has {size} bytes, and the manifest says {entry.size}")
        content = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) if size else b""
    if xxh3_64_hexdigest(content) != entry.xxh3:
        raise CqaError(f"{file} is damaged or belongs to another model: its checksum is not the manifest's")
    if isinstance(content, mmap.mmap) and file.suffix != ".npy" and hasattr(mmap, "MADV_DONTNEED"):
        content.madvise(mmap.MADV_DONTNEED)  # Scoring may never read the history or the graphs.
    return Stored(entry, partial(_decode, file, content))


def _decode(file: Path, content: Any) -> Any:
    if file.suffix == ".npy":
        header = io.BytesIO(content[:_NPY_HEADER_LIMIT])
        np.lib.format.read_magic(header)
        shape, _, dtype = np.lib.format.read_array_header_1_0(header)
        if dtype.hasobject:
            raise CqaError(f"{file} holds pickled objects, which cqa never loads")
        return np.frombuffer(content, dtype, offset=header.tell()).reshape(shape)
    if file.suffix == ".json":
        return msgspec.json.decode(content)
    return History.decode(content) if file.suffix == ".jsonl" else content


def _encode(name: str, value: Any) -> Any:
    if name.endswith(".npy"):
        stream = io.BytesIO()
        np.lib.format.write_array(stream, np.asarray(value, order="C"), version=(1, 0), allow_pickle=False)
        return stream.getbuffer()
    if name.endswith(".json"):
        return msgspec.json.encode(value)
    return value.encode() if isinstance(value, History) else value


def _write(folder: Path, name: str, model: Model) -> _Entry:
    part = model.parts[name]
    if isinstance(part, Stored) and _holds(folder, name, part.entry):
        entry: _Entry = part.entry
        return entry
    content = _encode(name, model[name])
    entry = _Entry(len(content), xxh3_64_hexdigest(content))
    if not _holds(folder, name, entry):
        with open_output(folder / _file_name(name, entry)) as stream:
            stream.write(content)
    return entry


def _holds(folder: Path, name: str, entry: _Entry) -> bool:
    file = folder / _file_name(name, entry)
    return file.is_file() and xxh3_64_hexdigest(file.read_bytes()) == entry.xxh3
