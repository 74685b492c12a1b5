"""The vocabulary and the word vectors that the papers' networks start from."""

from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from cqa_runtime.posts.threads import Thread
from cqa_runtime.support.console import log
from cqa_runtime.text.tokeniser import answer_words, question_words
from cqa_runtime.text.vocabulary import PADDING, UNKNOWN, Vocabulary
from cqa_train.settings import Count, Schedule
from cqa_train.vectors.files import Vectors, read_vectors, starting_table, write_vectors
from cqa_train.vectors.skipgram import Sequences, skipgram

_EPOCHS = {"word2vec": 5, "glove": 15}


class WordSettings(Schedule, kw_only=True, frozen=True):
    max_tokens: Count = 50
    min_count: Count = 2
    word_vectors: str = "word2vec"  # Or "glove", "random", or the path of a vectors file.
    word_dimensions: Count = 100
    save_vectors: str | None = None  # A folder for the starting vectors, which later runs can then read.


def community_texts(threads: Iterable[Thread]) -> list[list[str]]:
    texts = []
    for thread in threads:
        texts.append(question_words(thread))
        texts.extend(answer_words(answer.text) for answer in thread.answers if answer.text)
    return texts


def word2vec(texts: Sequence[Sequence[str]], vocabulary: Vocabulary, size: int, epochs: int, seed: int) -> Vectors:
    rows = [[row for row in map(vocabulary.rows.get, text) if row] for text in texts]
    known = Sequences(np.fromiter(chain.from_iterable(rows), np.int32), np.array(list(map(len, rows))))
    table = skipgram(lambda: known, epochs, len(vocabulary), size, seed)
    return dict(zip(vocabulary.words[UNKNOWN + 1 :], table[UNKNOWN + 1 :], strict=True))


def word_table(texts: Sequence[Sequence[str]], settings: WordSettings, seed: int) -> tuple[Vocabulary, np.ndarray]:
    source, size = settings.word_vectors, settings.word_dimensions
    vocabulary = Vocabulary.count(texts, settings.min_count)
    log.info("Word vectors (%s) for %d words.", source, len(vocabulary))
    if source == "word2vec":
        vectors = word2vec(texts, vocabulary, size, _EPOCHS[source], seed)
    elif source == "glove":
        from cqa_train.vectors.glove import glove

        vectors = glove(texts, vocabulary, size, _EPOCHS[source], seed)
    else:
        vectors = {} if source == "random" else read_vectors(Path(source), vocabulary.rows, size)
    table = starting_table(vocabulary.words, vectors, size, seed)
    table[PADDING] = 0
    if settings.save_vectors:
        write_vectors(Path(settings.save_vectors, "words.txt"), vocabulary.words, table)
    return vocabulary, table
