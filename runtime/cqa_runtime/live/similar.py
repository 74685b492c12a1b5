"""Finds, among the questions that a person has answered, those that are really like a new one."""

from typing import NamedTuple

import numpy as np

from cqa_runtime.routing.state.reading import encode_thread, is_only_in_body
from cqa_runtime.store.tables import TERM_SHIFT
from cqa_runtime.support.columns import ABSENT, starts_of
from cqa_runtime.support.compiling import cached_njit

MOST_SIMILAR = 3
# A past question must share this much wording, and then be this similar in all. Unrelated ones seldom reach either.
LEAST_SHARED, LEAST_SIMILAR = 0.15, 0.42
# A reader sees only the title, and a typed question is as short as one. So words of the body alone count less.
_BODY_WEIGHT = 0.3
_ALL_TERMS_ALIKE = 1.0  # The weight of those words in a sum of vectors.
_COMPARED = 8  # Of a person's questions, those closest in wording are also compared in meaning.


class Corpus(NamedTuple):
    """Past questions as sets of terms. Without term vectors, `embedding` has no columns."""

    term_starts: np.ndarray  # [thread]
    flagged_terms: np.ndarray
    weights: np.ndarray  # [term]
    embedding: np.ndarray


class Index(NamedTuple):
    """An entry is one person's answering of one thread. Entries are sorted by person."""

    person_starts: np.ndarray  # [person] their first entry
    threads: np.ndarray  # [entry]
    inverse_norms: np.ndarray  # [entry] of its thread's term weights
    posting_starts: np.ndarray  # [term]
    postings: np.ndarray  # The entries that have each term, ascending: doubled, plus 1 if only the body has it.


def build_index(corpus: Corpus, people: np.ndarray, threads: np.ndarray, person_count: int) -> Index:
    """From who answered which thread, in any order and with repeats."""
    pairs = np.unique(people.astype(np.int64) << 32 | threads)
    threads = pairs.astype(np.int32)
    return Index(starts_of(np.bincount(pairs >> 32, minlength=person_count)), threads, *_postings(corpus, threads))


@cached_njit(nogil=True)
def _postings(corpus: Corpus, threads: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    term_starts, flagged_terms, weights, _ = corpus
    inverse_norms, starts = np.empty(len(threads), np.float32), np.zeros(len(weights) + 1, np.int64)
    for entry, thread in enumerate(threads):
        square = 1e-18
        for place in range(term_starts[thread], term_starts[thread + 1]):
            term = flagged_terms[place] >> TERM_SHIFT
            square += (weights[term] * (_BODY_WEIGHT if is_only_in_body(flagged_terms[place]) else 1)) ** 2
            starts[term + 1] += 1
        inverse_norms[entry] = 1 / np.sqrt(square)
    for term in range(len(weights)):
        starts[term + 1] += starts[term]
    postings, ends = np.empty(starts[-1], np.int32), starts.copy()
    for entry, thread in enumerate(threads):
        for place in range(term_starts[thread], term_starts[thread + 1]):
            term = flagged_terms[place] >> TERM_SHIFT
            postings[ends[term]] = 2 * entry + is_only_in_body(flagged_terms[place])
            ends[term] += 1
    return inverse_norms, starts, postings


@cached_njit(nogil=True, fastmath=True)
def most_similar(
    corpus: Corpus, index: Index, terms: np.ndarray, own_threads: np.ndarray, questions: np.ndarray, people: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each (question, person) pair, their most similar threads or ABSENT, and the similarities.

    `terms` has a row of distinct terms per question. A question is never its own reason, so `own_threads` has the
    row of each that is in the history. Similarity is the mean of two cosines: of the terms' weights, and of the sums
    of their vectors.
    """
    found = np.full((len(people), MOST_SIMILAR), ABSENT, np.int32)
    similarities = np.zeros((len(people), MOST_SIMILAR), np.float32)
    size = corpus.embedding.shape[1]
    asked, past = np.empty(size, np.float32), np.empty(size, np.float32)
    closest, closeness = np.empty(_COMPARED, np.int32), np.empty(_COMPARED, np.float32)
    for pair, person in enumerate(people):
        question = questions[pair]
        if pair == 0 or question != questions[pair - 1]:
            encode_thread(terms[question] << TERM_SHIFT, corpus.embedding, _ALL_TERMS_ALIKE, asked)
        _closest_in_wording(corpus, index, terms[question], own_threads[question], person, closest, closeness)
        for place, thread in enumerate(closest):
            if thread == ABSENT:
                break
            similarity = closeness[place]
            if size:
                first, end = corpus.term_starts[thread], corpus.term_starts[thread + 1]
                encode_thread(corpus.flagged_terms[first:end], corpus.embedding, _ALL_TERMS_ALIKE, past)
                cosine = np.float32(0)
                for axis in range(size):
                    cosine += asked[axis] * past[axis]
                similarity = (similarity + cosine) / np.float32(2)
            if similarity >= LEAST_SIMILAR:
                _insert(found[pair], similarities[pair], thread, similarity)
    return found, similarities


@cached_njit(nogil=True, fastmath=True)
def _closest_in_wording(
    corpus: Corpus,
    index: Index,
    terms: np.ndarray,
    own_thread: int,
    person: int,
    closest: np.ndarray,
    closeness: np.ndarray,
) -> None:
    first, end = index.person_starts[person], index.person_starts[person + 1]
    products, square = np.zeros(end - first, np.float32), np.float32(1e-18)
    for term in terms:
        weight = corpus.weights[term] * corpus.weights[term]
        square += weight
        low, high = index.posting_starts[term], index.posting_starts[term + 1]
        last = high
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if index.postings[middle] < 2 * first else (low, middle)
        while low < last and index.postings[low] < 2 * end:
            entry, is_body_only = index.postings[low] >> 1, index.postings[low] & 1
            products[entry - first] += weight * (_BODY_WEIGHT if is_body_only else 1)
            low += 1
    closest[:], closeness[:] = ABSENT, LEAST_SHARED
    inverse_norm = np.float32(1) / np.sqrt(square)
    for entry in range(end - 1, first - 1, -1):  # Of equals, the latest are kept.
        cosine = products[entry - first] * inverse_norm * index.inverse_norms[entry]
        if cosine > closeness[-1] and index.threads[entry] != own_thread:
            _insert(closest, closeness, index.threads[entry], cosine)


@cached_njit(nogil=True)
def _insert(items: np.ndarray, values: np.ndarray, item: int, value: float) -> None:
    """Into a list that is sorted by falling value. What no longer fits is dropped."""
    place = len(items)
    while place and values[place - 1] < value:
        place -= 1
        if place + 1 < len(items):
            items[place + 1], values[place + 1] = items[place], values[place]
    if place < len(items):
        items[place], values[place] = item, value
