"""Threads on their way into a model. They wait in a temporary file, since as objects they would fill the memory."""

import weakref
from array import array
from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from copy import copy
from tempfile import SpooledTemporaryFile
from typing import Any

import msgspec

from cqa_runtime.posts.threads import Thread
from cqa_runtime.store.tables import StoredThread

_BYTES_IN_MEMORY = 1 << 25
_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(StoredThread).decode


class _File:
    def __init__(self) -> None:
        self._stream = SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        self._ends = array("q", [0])
        self._is_at_end = True
        weakref.finalize(self, self._stream.close)

    def add(self, thread: Thread) -> int:
        """Returns the thread's number."""
        if not self._is_at_end:
            self._stream.seek(self._ends[-1])
            self._is_at_end = True
        self._ends.append(self._ends[-1] + self._stream.write(_encode(thread)))
        return len(self._ends) - 2

    def read(self, number: int) -> Thread:
        self._is_at_end = False
        self._stream.seek(self._ends[number])
        return _decode(self._stream.read(self._ends[number + 1] - self._ends[number]))


class SpooledList(Sequence[Thread]):
    def __init__(self) -> None:
        self._file, self._numbers = _File(), array("q")

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[Thread]:
        return map(self._file.read, self._numbers)

    def __getitem__(self, place: Any) -> Any:
        numbers = self._numbers[place]
        return list(map(self._file.read, numbers)) if isinstance(place, slice) else self._file.read(numbers)

    def append(self, thread: Thread) -> None:
        self._numbers.append(self._file.add(thread))

    def reordered(self, places: Iterable[int]) -> "SpooledList":
        result = copy(self)
        result._numbers = array("q", map(self._numbers.__getitem__, places))
        return result


class SpooledDict(MutableMapping[str, Thread]):
    def __init__(self) -> None:
        self._file = _File()
        self._numbers: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[str]:
        return iter(self._numbers)

    def __contains__(self, key: object) -> bool:
        return key in self._numbers

    def __getitem__(self, key: str) -> Thread:
        return self._file.read(self._numbers[key])

    def __setitem__(self, key: str, thread: Thread) -> None:
        self._numbers[key] = self._file.add(thread)

    def __delitem__(self, key: str) -> None:
        del self._numbers[key]
