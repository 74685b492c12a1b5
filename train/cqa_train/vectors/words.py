"""The vocabulary and the word vectors that the papers' networks start from."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from cqa_runtime.posts.threads import Thread
from cqa_runtime.support.console import log
from cqa_runtime.text.tokeniser import answer_words, question_words
from cqa_runtime.text.vocabulary import PADDING, Vocabulary
from cqa_train.settings import Count, Schedule
from cqa_train.vectors.files import read_vectors, starting_table, write_vectors
from cqa_train.vectors.skipgram import skipgram

_EPOCHS = {"word2vec": 5, "glove": 15}


class WordSettings(Schedule, kw_only=True, frozen=True):
    max_tokens: Count = 50
    min_count: Count = 2
    word_vectors: str = "word2vec"  # Or "glove", "random", or the path of a vectors file.
    word_dimensions: Count = 100
    save_vectors: str | None = None  # A folder for the starting vectors, to pass to a machine without gensim.


def community_texts(threads: Iterable[Thread]) -> list[list[str]]:
    texts = []
    for thread in threads:
        texts.append(question_words(thread))
        texts.extend(answer_words(answer.text) for answer in thread.answers if answer.text)
    return texts


def word_table(threads: Iterable[Thread], settings: WordSettings, seed: int) -> tuple[Vocabulary, np.ndarray]:
    texts, source, size = community_texts(threads), settings.word_vectors, settings.word_dimensions
    vocabulary = Vocabulary.count(texts, settings.min_count)
    log.info("Word vectors (%s) for %d words.", source, len(vocabulary))
    if source == "word2vec":
        vectors = skipgram(texts, size, _EPOCHS[source], settings.min_count, seed)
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
