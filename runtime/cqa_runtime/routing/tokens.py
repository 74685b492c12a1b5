"""What the text of a batch of questions gives: token ids, and the styles of their titles."""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import chain, repeat

import numpy as np

from cqa_runtime.posts.threads import Thread
from cqa_runtime.routing.state.keys import MOST_TAGS, style_of, tag_terms
from cqa_runtime.support.columns import Blobs
from cqa_runtime.text.tokeniser import question_text, tokenise
from cqa_runtime.text.vocabulary import UNKNOWN, Vocabulary, padded_rows

_FEWEST_FOR_KERNEL, _FEWEST_FOR_STYLE_KERNEL = 16, 1000
_TAGS_CACHED = 1 << 16


class QuestionTokens:
    """Rows are padded with zeros. Unless `compiled`, nothing here loads Numba."""

    def __init__(self, vocabulary: Vocabulary, limit: int, compiled: bool) -> None:
        self._vocabulary, self._limit, self._pieces = vocabulary, limit, None
        self._tag_id = lru_cache(_TAGS_CACHED)(partial(_tag_id, vocabulary))
        if compiled:
            from cqa_runtime.text.pieces import PieceCache

            self._pieces = PieceCache(vocabulary, limit)

    def words(self, questions: Sequence[Thread]) -> np.ndarray:
        return self._matrix(list(map(question_text, questions)))

    def title_words(self, questions: Sequence[Thread]) -> np.ndarray:
        return self._matrix([question.title or "" for question in questions])

    def styles(self, questions: Sequence[Thread]) -> np.ndarray:
        titles = [question.title for question in questions]
        if self._pieces is None or len(titles) < _FEWEST_FOR_STYLE_KERNEL:
            return np.array(list(map(style_of, titles)), np.int32)
        from cqa_runtime.routing.state.styles import styles_of

        return styles_of(Blobs.of_texts(titles))

    def _matrix(self, texts: list[str]) -> np.ndarray:
        if self._pieces and len(texts) >= _FEWEST_FOR_KERNEL:
            return self._pieces.matrix(texts)
        return self._vocabulary.matrix(map(tokenise, texts, repeat(self._limit)))

    def tags(self, questions: Sequence[Thread]) -> np.ndarray:
        tags: list[Sequence[str]] = [question.tags or () for question in questions]
        if not any(tags):
            return np.zeros((len(questions), 0), np.int32)
        if max(map(len, tags)) > MOST_TAGS:
            tags = [own[:MOST_TAGS] for own in tags]
        ids = np.fromiter(map(self._tag_id, chain.from_iterable(tags)), np.int32)
        return padded_rows(ids, np.fromiter(map(len, tags), np.int64, len(tags)))


def _tag_id(vocabulary: Vocabulary, tag: str) -> int:
    return vocabulary.rows.get(tag_terms([tag])[0], UNKNOWN)
