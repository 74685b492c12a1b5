"""A question as a pretrained sentence encoder reads it."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from cqa_runtime.posts.threads import Thread
from cqa_runtime.support.errors import require
from cqa_runtime.text.tokeniser import strip_markup

CHARACTERS_PER_PIECE = 8


def sentence_text(thread: Thread) -> str:
    tags = f"[{', '.join(thread.tags)}]" if thread.tags else ""
    return " ".join(f"{thread.title or ''} {tags} {strip_markup(thread.body or '')}".split())


class SentencePieces:
    """Splits texts into the ids of their first `limit` word pieces, counting the marks at the two ends.

    A word piece is a whole word if that is common, and otherwise a part of one. `definition` is a tokenizer.json.
    """

    def __init__(self, definition: bytes, limit: int) -> None:
        self._tokeniser, self._limit = _latest_tokeniser(definition, limit), limit

    def __call__(self, texts: Iterable[str]) -> list[list[int]]:
        return pieces_of(self._tokeniser, texts, self._limit)


@lru_cache(1)
def _latest_tokeniser(definition: bytes, limit: int) -> Any:
    """Updates leave it as it is, and a multilingual one is slow to load."""
    require("cpu", "tokenizers")
    from tokenizers import Tokenizer

    tokeniser = Tokenizer.from_buffer(definition)
    tokeniser.no_padding()
    tokeniser.enable_truncation(limit)
    return tokeniser


def pieces_of(tokeniser: Any, texts: Iterable[str], limit: int) -> list[list[int]]:
    """With a tokeniser that truncates at `limit`."""
    beginnings = [text[: limit * CHARACTERS_PER_PIECE].encode(errors="replace").decode() for text in texts]
    return [encoding.ids for encoding in tokeniser.encode_batch_fast(beginnings)]
