"""Model and run folders on disk.

Files are named by their content and never change. Replacing manifest.json switches from one set to the next,
so a reader sees the old model or the new one, and a kill leaves one of the two.
"""

import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import reduce
from operator import and_
from pathlib import Path
from typing import Annotated, Any

import msgspec
from xxhash import xxh3_64_hexdigest

from cqa_runtime.store import migrations
from cqa_runtime.store.manifest import FORMAT_VERSION, Kind, Manifest
from cqa_runtime.store.model import MODEL_TYPES, Model
from cqa_runtime.store.part_files import Entry, PartFiles, write_part
from cqa_runtime.store.parts import MissingPart, assemble, named_parts
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import PathLike, write_json
from cqa_runtime.text.tokeniser import TOKENISER

MANIFEST = "manifest.json"
_OUR_FILE = re.compile(r"[\w.]+-[0-9a-f]{16}\.\w+|\..+\.partial")
_MAKERS = {"cqa-model": "cqa-export", "cqa-run": "cqa-train"}


class _Listing(msgspec.Struct):
    files: dict[Annotated[str, msgspec.Meta(pattern=r"^\w[\w.]*\.\w+$")], Entry]
    checksum: str = ""  # Of the rest of the manifest.


class _Header(msgspec.Struct):
    format: str
    version: Annotated[int, msgspec.Meta(ge=1)]


def load(path: PathLike, kind: Kind = "cqa-model", skip: Iterable[str] = ()) -> Model:
    """Read and verify a folder of any released format. `skip` names optional fields of the model to leave as None."""
    folder = Path(path)
    while True:
        text = _manifest_text(folder, kind)
        try:
            return _read_model(folder, text, kind, skip)
        except FileNotFoundError as error:
            # If the manifest has changed, a writer removed the file, and there is a newer model to read.
            if _manifest_text(folder, kind) == text:
                raise CqaError(f"{error.filename} is missing; restore it or run {_MAKERS[kind]} again") from None
        except MissingPart as missing:
            raise CqaError(f"{folder / MANIFEST} is damaged: it lists no {missing.args[0]}") from None


def exists(path: PathLike) -> bool:
    return Path(path, MANIFEST).exists()


def version_of(path: PathLike) -> bytes:
    """Differs for any two models, and is empty if there is none."""
    return Path(path, MANIFEST).read_bytes() if exists(path) else b""


def read_manifest(path: PathLike, kind: Kind = "cqa-model") -> Manifest:
    return _parse_manifest(Path(path, MANIFEST), _manifest_text(Path(path), kind), kind)[0]


def check_ours(path: PathLike, kind: Kind = "cqa-model") -> None:
    """Refuse a path that holds anything but a folder of this kind."""
    folder = Path(path)
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())) or (folder / f".{kind}").exists():
        return
    if not (folder / MANIFEST).is_file() or f'"{kind}"'.encode() not in (folder / MANIFEST).read_bytes():
        raise CqaError(f"{folder} was not written by {_MAKERS[kind]}, so it is left alone; choose another folder")


@contextmanager
def locked(path: PathLike, kind: Kind = "cqa-model") -> Iterator[Path]:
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
    mode = _strictest_mode(folder)
    entries = {part: write_part(folder, part, value, mode) for part, value in named_parts(model)}
    content = msgspec.to_builtins(model.manifest) | {"files": msgspec.to_builtins(dict(sorted(entries.items())))}
    write_json(folder / MANIFEST, content | {"checksum": _checksum(content)})
    current = {entry.file_name(part) for part, entry in entries.items()}
    for file in folder.iterdir():
        if _OUR_FILE.fullmatch(file.name) and file.name not in current:
            file.unlink()


def _checksum(content: dict[str, Any]) -> str:
    rest = {name: value for name, value in content.items() if name != "checksum"}
    return xxh3_64_hexdigest(msgspec.json.encode(rest, order="sorted"))


def _strictest_mode(folder: Path) -> int | None:
    """New files are as private as the owner made any of the old ones."""
    files = [file for file in folder.iterdir() if file.name == MANIFEST or _OUR_FILE.fullmatch(file.name)]
    return reduce(and_, (stat.S_IMODE(file.stat().st_mode) for file in files)) if files else None


def _read_model(folder: Path, text: bytes, kind: Kind, skip: Iterable[str]) -> Model:
    manifest, version, listing = _parse_manifest(folder / MANIFEST, text, kind)
    parts, model_type = PartFiles(folder, listing.files), MODEL_TYPES[manifest.method]
    given = {name: None for name in skip if name in model_type.__dataclass_fields__}
    if version < FORMAT_VERSION:
        given |= migrations.format_1_fields(manifest, parts)
    return assemble(model_type, parts, manifest=manifest, version=xxh3_64_hexdigest(text), **given)


def _manifest_text(folder: Path, kind: Kind) -> bytes:
    try:
        return (folder / MANIFEST).read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        raise CqaError(f"{folder / MANIFEST} is missing; {_MAKERS[kind]} writes this folder") from None


def _parse_manifest(file: Path, text: bytes, kind: Kind) -> tuple[Manifest, int, _Listing]:
    """The manifest in today's format, the version that it was stored in, and its files."""
    try:
        header = msgspec.json.decode(text, type=_Header)
        if header.format != kind:
            raise CqaError(f"{file} describes a {header.format}, not a {kind}, which {_MAKERS[kind]} writes")
        if header.version > FORMAT_VERSION:
            raise CqaError(
                f"{file} has format version {header.version}, and this cqa reads up to {FORMAT_VERSION}; upgrade cqa"
            )
        is_current = header.version == FORMAT_VERSION
        manifest = msgspec.json.decode(text, type=Manifest) if is_current else migrations.format_1_manifest(text)
        if manifest.tokeniser != TOKENISER:
            raise CqaError(f"{file} needs the tokeniser {manifest.tokeniser}, and this cqa has {TOKENISER}")
        listing = msgspec.json.decode(text, type=_Listing)
        if is_current and listing.checksum != _checksum(msgspec.json.decode(text)):
            raise ValueError("it does not match its own checksum")
        return manifest, header.version, listing
    except (ValueError, RecursionError) as error:
        raise CqaError(f"{file} is damaged: {error}") from None
