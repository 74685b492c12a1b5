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

    def known(self, words: Iterable[str]) -> set[int]:
        """The rows of those that it has."""
        return set(filter(None, map(self.rows.get, words)))

    def matrix(self, texts: Iterable[Sequence[str]]) -> np.ndarray:
        """One row of token ids per text, padded with zeros to the longest (at least one column)."""
        return padded_rows(*self.flat(texts))

    def flat(self, texts: Iterable[Sequence[str]]) -> tuple[np.ndarray, np.ndarray]:
        """The token ids of all texts, one after another, and how many each text has."""
        ids: list[int] = []
        lengths, row_of, unknown = [], self.rows.get, repeat(UNKNOWN)
        for words in texts:
            ids += map(row_of, words, unknown)
            lengths.append(len(words))
        return np.fromiter(ids, np.int32, len(ids)), np.array(lengths, np.int64)


def padded_rows(ids: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    tokens = np.zeros((len(lengths), lengths.max(initial=1)), np.int32)
    tokens[np.arange(tokens.shape[1]) < lengths[:, None]] = ids
    return tokens
