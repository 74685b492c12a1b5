"""Reduces an answer's text to a short vector, which is all that the history keeps of it."""

import numpy as np

from cqa_runtime.posts.threads import Answer
from cqa_runtime.store.history import History
from cqa_runtime.store.model import SMALLEST_NORM
from cqa_runtime.store.tables import StoredAnswer, quantised
from cqa_runtime.text.tokeniser import answer_words
from cqa_runtime.text.vocabulary import Vocabulary

# A few words say little of what their author knows. With this many known ones, an encoding has half its full length.
_WORDS_FOR_HALF_LENGTH = 25


class AnswerEncoder:
    """`vectors` are the [term, dimension] pretrained half of the term vectors. It reads `limit` words of an answer."""

    def __init__(self, vocabulary: Vocabulary, vectors: np.ndarray, limit: int) -> None:
        self._vocabulary, self._vectors, self._limit = vocabulary, vectors, limit

    def encode(self, text: str | None) -> bytes:
        """As int8. Empty if it has no known word."""
        terms = sorted(self._vocabulary.known(answer_words(text, self._limit)))
        if not terms:
            return b""
        total = self._vectors[terms].sum(axis=0)
        direction = total / max(np.sqrt(total @ total), SMALLEST_NORM)
        return quantised(direction * len(terms) / (len(terms) + _WORDS_FOR_HALF_LENGTH)).tobytes()

    def stored(self, answer: Answer) -> StoredAnswer:
        """One that comes without its text keeps the encoding that it had."""
        return StoredAnswer.of(answer, None if answer.text is None else self.encode(answer.text))


def answer_encodings(history: History, rows: np.ndarray, size: int) -> np.ndarray:
    """[answer, dimension] int8 for these rows of its answers. Zeros for one that has no encoding."""
    column = history.answers.encodings
    encodings = np.zeros((len(rows), size), np.int8)
    if size:
        firsts = column.starts[rows]
        has_one = column.starts[rows + 1] > firsts
        encodings[has_one] = column.data.view(np.int8).reshape(-1, size)[firsts[has_one] // size]
    return encodings
