"""Maps words to the rows of an embedding table."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, repeat

import numpy as np

PADDING = 0
UNKNOWN = 1


class Vocabulary:
    """`words[i]` is the word of row i. The first two rows stand for padding and unknown words."""

    def __init__(self, words: list[str]) -> None:
        self.words = words
        self.rows = dict(zip(words, range(len(words)), strict=True))

    def __len__(self) -> int:
        return len(self.words)

    @classmethod
    def count(cls, texts: Iterable[Iterable[str]], min_count: int, max_size: int | None = None) -> "Vocabulary":
        """The words met at least `min_count` times, commonest first."""
        counts = Counter(chain.from_iterable(texts))
        kept = sorted((word for word, n in counts.items() if n >= min_count), key=lambda w: (-counts[w], w))
        return cls(["<pad>", "<unknown>", *kept[:max_size]])

    def matrix(self, texts: Sequence[Sequence[str]]) -> np.ndarray:
        """One row of token ids per text, padded with zeros to the longest (at least one column)."""
        lengths = np.fromiter(map(len, texts), np.int64, len(texts))
        tokens = np.zeros((len(texts), lengths.max(initial=1)), np.int32)
        ids = map(self.rows.get, chain.from_iterable(texts), repeat(UNKNOWN))
        tokens[np.arange(tokens.shape[1]) < lengths[:, None]] = np.fromiter(ids, np.int32, lengths.sum())
        return tokens
