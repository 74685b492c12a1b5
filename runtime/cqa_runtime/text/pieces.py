"""Turns many texts into token ids at once, by remembering what the tokeniser made of each piece between spaces.

The tokeniser never looks across a space, and most pieces have been met before. So a kernel finds the pieces, and only
new ones go through the tokeniser, which stays the one place that knows what a word is.
"""

import threading
from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from cqa_runtime.support.compiling import cached_njit
from cqa_runtime.text.tokeniser import tokenise
from cqa_runtime.text.vocabulary import Vocabulary, padded_rows

_SLOTS = 1 << 19
_MOST_PIECES = _SLOTS // 2
_MOST_TOKENS = 1 << 22
_END_OF_TEXT = 0xFF  # No UTF-8 has this byte.
_SPACE, _TAB, _RETURN, _CAPITAL_A, _CAPITAL_Z, _TO_LOWER_CASE = *b" \t\rAZ", ord("a") - ord("A")
_FNV_START, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
_UNREAD = -1
# With more bytes than this to a character, the text is mostly in a script whose pieces are phrases, or may be.
_MOST_BYTES_PER_CHARACTER = 2


class _Table(NamedTuple):
    """Open addressing. The piece in a slot has the tokens `tokens[firsts[slot]:][:sizes[slot]]`."""

    hashes: np.ndarray  # 0 for an empty slot
    firsts: np.ndarray
    sizes: np.ndarray
    tokens: np.ndarray


class PieceCache:
    _pieces: int
    _tokens: int

    def __init__(self, vocabulary: Vocabulary, limit: int) -> None:
        self._vocabulary, self._limit, self._lock = vocabulary, limit, threading.Lock()
        self._clear()

    def matrix(self, texts: Sequence[str]) -> np.ndarray:
        """The same as `vocabulary.matrix(tokenise(text, limit) for text in texts)`."""
        joined = bytes([_END_OF_TEXT]).join([*map(str.encode, texts, repeat("utf-8"), repeat("replace")), b""])
        if len(joined) - len(texts) > _MOST_BYTES_PER_CHARACTER * sum(map(len, texts)):
            return self._tokenised(texts)
        content, lengths = np.frombuffer(joined, np.uint8), np.empty(len(texts), np.int64)
        ids = np.empty(len(texts) * self._limit, np.int32)
        with self._lock:
            if self._pieces > _MOST_PIECES // 2 or self._tokens > _MOST_TOKENS // 2:
                self._clear()
            while True:
                count, slots, unread = _look_up(
                    self._table, content, self._limit, ids, lengths, _MOST_PIECES - self._pieces
                )
                if count != _UNREAD:
                    break
                if not self._learn(slots, unread.tobytes().decode().split(" ")[:-1]):
                    self._clear()
                    return self._tokenised(texts)
        return padded_rows(ids[:count], lengths)

    def _learn(self, slots: np.ndarray, pieces: list[str]) -> bool:
        """False if there is no room for them."""
        ids, sizes = self._vocabulary.flat(map(tokenise, pieces, repeat(self._limit)))
        if not pieces or self._tokens + len(ids) > _MOST_TOKENS:
            return False
        self._table.firsts[slots], self._table.sizes[slots] = self._tokens + np.cumsum(sizes) - sizes, sizes
        self._table.tokens[self._tokens : self._tokens + len(ids)] = ids
        self._pieces, self._tokens = self._pieces + len(pieces), self._tokens + len(ids)
        return True

    def _tokenised(self, texts: Sequence[str]) -> np.ndarray:
        return self._vocabulary.matrix(map(tokenise, texts, repeat(self._limit)))

    def _clear(self) -> None:
        self._pieces = self._tokens = 0
        places = np.empty(_SLOTS, np.int32), np.empty(_SLOTS, np.int32)
        self._table = _Table(np.zeros(_SLOTS, np.uint64), *places, np.empty(_MOST_TOKENS, np.int32))


@cached_njit(nogil=True)
def _look_up(
    table: _Table, content: np.ndarray, limit: int, ids: np.ndarray, lengths: np.ndarray, room: int
) -> tuple[int, np.ndarray, np.ndarray]:
    """Write the texts' tokens one after another, and return how many there are, or _UNREAD if some pieces are.

    Up to `room` of those get a slot. Their slots are returned, and their bytes with a space after each.
    """
    hashes, firsts, sizes, tokens = table
    new_slots, unread = np.empty(min(room, len(content)), np.int32), np.empty(len(content), np.uint8)
    new = unread_bytes = count = at = 0
    is_complete = True
    for row in range(len(lengths)):
        filled = 0
        while content[at] != _END_OF_TEXT:
            if filled >= limit or _ends_piece(content[at]):
                at += 1
                continue
            first, digest = at, _FNV_START
            while not _ends_piece(content[at]):
                byte = content[at]
                digest = (digest ^ np.uint64(byte + _TO_LOWER_CASE * (_CAPITAL_A <= byte <= _CAPITAL_Z))) * _FNV_PRIME
                at += 1
            digest |= np.uint64(1)
            slot = np.int64(digest ^ (digest >> np.uint64(32))) & (_SLOTS - 1)
            while hashes[slot] and hashes[slot] != digest:
                slot = (slot + 1) & (_SLOTS - 1)
            if not hashes[slot] and new < room:
                hashes[slot], sizes[slot], new_slots[new] = digest, _UNREAD, slot
                new += 1
                for place in range(first, at + 1):
                    unread[unread_bytes] = content[place] if place < at else _SPACE
                    unread_bytes += 1
            if not hashes[slot] or sizes[slot] == _UNREAD:
                is_complete = False
                filled += 1  # As most pieces are one token.
                continue
            for place in range(min(sizes[slot], limit - filled)):
                ids[count + filled] = tokens[firsts[slot] + place]
                filled += 1
        at += 1
        lengths[row] = filled
        count += filled
    return count if is_complete else _UNREAD, new_slots[:new], unread[:unread_bytes]


@cached_njit(nogil=True, forceinline=True)
def _ends_piece(byte: int) -> bool:
    return byte == _SPACE or _TAB <= byte <= _RETURN or byte == _END_OF_TEXT  # noqa: SIM109
