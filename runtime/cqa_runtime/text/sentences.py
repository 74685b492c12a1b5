"""A question as a pretrained sentence encoder reads it."""

from collections.abc import Iterable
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
        require("cpu", "tokenizers")
        from tokenizers import Tokenizer

        self._tokeniser, self._limit = Tokenizer.from_buffer(definition), limit
        self._tokeniser.no_padding()
        self._tokeniser.enable_truncation(limit)

    def __call__(self, texts: Iterable[str]) -> list[list[int]]:
        return pieces_of(self._tokeniser, texts, self._limit)


def pieces_of(tokeniser: Any, texts: Iterable[str], limit: int) -> list[list[int]]:
    """With a tokeniser that truncates at `limit`."""
    beginnings = [text[: limit * CHARACTERS_PER_PIECE].encode(errors="replace").decode() for text in texts]
    return [encoding.ids for encoding in tokeniser.encode_batch_fast(beginnings)]
