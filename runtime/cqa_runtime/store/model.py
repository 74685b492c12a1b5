"""A model or a run in memory: a manifest and named parts. `folder.py` puts it on disk."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, Literal

import numpy as np
from msgspec import Struct, structs

from cqa_runtime.store.history import History
from cqa_runtime.support.errors import CqaError
from cqa_runtime.text.tokeniser import TOKENISER

FORMAT_VERSION = 1
# Encoders divide by the larger of this and the norm, so that an empty question stays finite in half precision.
SMALLEST_NORM = 1e-3


class Manifest(Struct, kw_only=True, frozen=True):
    format: Literal["cqa-model", "cqa-run"] = "cqa-run"
    version: int = FORMAT_VERSION
    method: str
    task: Literal["experts", "answers"] = "experts"
    tokeniser: str = TOKENISER
    encoder: Literal["cnn", "bag"] | None = None
    shortlist: int = 0  # How many people the second stage re-ranks, if there is one.
    settings: dict[str, Any] = {}
    training: dict[str, Any] = {}
    date: datetime | None = None
    latest_post: datetime | None = None
    salt: str = ""
    forgotten: list[str] = []


class Stored:
    """A part that is still on disk, and is decoded when first used."""

    def __init__(self, entry: Any, decode: Callable[[], Any]) -> None:
        self.entry = entry
        self._decode = decode
        self._value = None

    def value(self) -> Any:
        if self._value is None:
            self._value = self._decode()
        return self._value


class Model:
    """A part's extension gives its type: .npy an array, .json plain data, .jsonl the history, else bytes."""

    def __init__(self, manifest: Manifest, parts: Mapping[str, Any]) -> None:
        self.manifest = manifest
        self.parts = dict(parts)

    def __contains__(self, name: str) -> bool:
        return name in self.parts

    def __getitem__(self, name: str) -> Any:
        if name not in self.parts:
            raise CqaError(f"this {self.manifest.method} model has no {name}; export it again")
        part = self.parts[name]
        return part.value() if isinstance(part, Stored) else part

    def array(self, name: str) -> np.ndarray:
        """Always read-only, so that Numba compiles each kernel once."""
        view: np.ndarray = self[f"{name}.npy"].view()
        view.flags.writeable = False
        return view

    def arrays(self, prefix: str) -> dict[str, np.ndarray]:
        """The arrays whose names start with `prefix`, by the rest of their names."""
        names = [name.removesuffix(".npy") for name in self.parts if name.endswith(".npy")]
        return {name.removeprefix(prefix): self.array(name) for name in names if name.startswith(prefix)}

    def blob(self, name: str) -> bytes:
        return bytes(self[name])

    @property
    def history(self) -> History:
        history: History = self["history.jsonl"]
        return history

    def changed(self, parts: Mapping[str, Any] = {}, drop: Iterable[str] = (), **manifest: Any) -> "Model":
        dropped = set(drop)
        kept = {name: part for name, part in self.parts.items() if name not in dropped}
        return Model(structs.replace(self.manifest, **manifest), kept | dict(parts))

    def with_history(self, history: History) -> "Model":
        """Scoring reads only the keys and the names, so they are stored apart from the rest."""
        parts = {"history.jsonl": history, "threads.json": sorted(history.threads), "names.json": history.names()}
        return self.changed(parts, latest_post=history.latest_post())


def array_parts(arrays: Mapping[str, np.ndarray], prefix: str = "") -> dict[str, np.ndarray]:
    return {f"{prefix}{name}.npy": np.asarray(array, order="C") for name, array in arrays.items()}
