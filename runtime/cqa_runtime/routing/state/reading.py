"""How the router reads the threads of its history, of which it has the sets of terms, or a transformer's encodings."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cqa_runtime.routing.state.answer_encoding import answer_encodings
from cqa_runtime.routing.state.keys import NearThemes, no_themes
from cqa_runtime.routing.state.themes import ThemeFinder
from cqa_runtime.store.history import History
from cqa_runtime.store.model import SMALLEST_NORM, RouterModel, read_only
from cqa_runtime.store.tables import IN_BODY, IN_TITLE, TERM_BYTES, TERM_SHIFT
from cqa_runtime.support.compiling import cached_njit
from cqa_runtime.support.cpus import usable_cpus
from cqa_runtime.support.pipeline import in_background

_THEMES_PER_POST = 4
_POSTS_PER_JOB = 8192


class StoredTexts(NamedTuple):
    """A history's questions, in a form that kernels take. The starts are in bytes."""

    term_starts: np.ndarray
    flagged_terms: np.ndarray
    vectors: np.ndarray
    body_weight: float
    encoding_starts: np.ndarray
    encodings: np.ndarray


@dataclass(frozen=True)
class Reading:
    term_vectors: np.ndarray
    body_weight: float = 1.0  # Of a word that is only in the body, next to a tag or a word of the title.
    themes: np.ndarray | None = None
    answer_dimensions: int = 0

    @classmethod
    def of(cls, model: RouterModel) -> "Reading":
        return cls(model.term_vectors, 1 / model.title_weight, model.themes, model.manifest.signals.answer_dimensions)

    @property
    def theme_count(self) -> int:
        return 0 if self.themes is None else len(self.themes)

    def texts(self, history: History) -> StoredTexts:
        terms, encodings = history.threads.terms, history.threads.encodings
        flagged, components = read_only(terms.data.view("<i4")), read_only(encodings.data.view("i1"))
        return StoredTexts(terms.starts, flagged, self.term_vectors, self.body_weight, encodings.starts, components)

    def encodings(self, history: History, threads: np.ndarray, first_axis: int = 0) -> np.ndarray:
        """[thread, dimension] unit rows, of the dimensions from `first_axis` on."""
        encodings = np.empty((len(threads), self.term_vectors.shape[1] - first_axis), np.float32)
        _encode_each(self.texts(history), threads.astype(np.int64, copy=False), encodings)
        return encodings

    def near_themes(self, history: History, threads: np.ndarray) -> NearThemes:
        """A row for every thread of the history. Only those in `threads` have any weight."""
        size = 0 if self.themes is None else self.themes.shape[1]
        first_axis = self.term_vectors.shape[1] - size
        return self._near(len(history.threads), threads, lambda rows: self.encodings(history, rows, first_axis))

    def answer_themes(self, history: History, answers: np.ndarray) -> NearThemes:
        """A row for each of these answers, by its own text. There are no columns if answers are not read."""
        if not self.answer_dimensions:
            return no_themes(len(answers))

        def encodings(places: np.ndarray) -> np.ndarray:
            return answer_encodings(history, answers[places], self.answer_dimensions).astype(np.float32)

        return self._near(len(answers), np.flatnonzero(history.answers.encodings.sizes[answers]), encodings)

    def _near(self, count: int, filled: np.ndarray, encodings_of: Callable[[np.ndarray], np.ndarray]) -> NearThemes:
        if self.themes is None:
            return no_themes(count)
        shape, finder = (count, _THEMES_PER_POST), ThemeFinder(self.themes)
        near = NearThemes(np.zeros(shape, np.int16), np.zeros(shape, np.float32))

        def fill(rows: np.ndarray) -> None:
            near.themes[rows], near.weights[rows] = finder.nearest(encodings_of(rows), _THEMES_PER_POST)

        jobs = np.split(filled, range(_POSTS_PER_JOB, len(filled), _POSTS_PER_JOB))
        list(in_background(fill, jobs, usable_cpus()))
        return near


@cached_njit(nogil=True)
def is_only_in_body(flagged_terms: Any) -> Any:
    """For one term, or for an array of them."""
    return flagged_terms & (IN_TITLE | IN_BODY) == IN_BODY


@cached_njit(nogil=True, fastmath=True)
def encode_thread(flagged_terms: np.ndarray, vectors: np.ndarray, body_weight: float, encoding: np.ndarray) -> None:
    """Write the unit sum of the terms' vectors, or of as many of their last dimensions as `encoding` has."""
    size = len(encoding)
    for axis in range(size):
        encoding[axis] = 0
    for term in flagged_terms:
        vector = vectors[term >> TERM_SHIFT, vectors.shape[1] - size :]
        weight = np.float32(body_weight if is_only_in_body(term) else 1)
        for axis in range(size):
            encoding[axis] += weight * vector[axis]
    _normalise(encoding)


@cached_njit(nogil=True, fastmath=True)
def encode_stored(texts: StoredTexts, thread: int, encoding: np.ndarray) -> None:
    """As `encode_thread`, unless the history has the thread's encoding."""
    first, end = texts.encoding_starts[thread], texts.encoding_starts[thread + 1]
    if first == end:
        span = slice(texts.term_starts[thread] // TERM_BYTES, texts.term_starts[thread + 1] // TERM_BYTES)
        encode_thread(texts.flagged_terms[span], texts.vectors, texts.body_weight, encoding)
        return
    for axis in range(len(encoding)):
        encoding[axis] = texts.encodings[end - len(encoding) + axis]
    _normalise(encoding)


@cached_njit(nogil=True, fastmath=True)
def _normalise(encoding: np.ndarray) -> None:
    square = np.float32(0)
    for axis in range(len(encoding)):
        square += encoding[axis] * encoding[axis]
    inverse = np.float32(1) / max(np.sqrt(square), np.float32(SMALLEST_NORM))
    for axis in range(len(encoding)):
        encoding[axis] *= inverse


@cached_njit(nogil=True)
def _encode_each(texts: StoredTexts, threads: np.ndarray, encodings: np.ndarray) -> None:
    for row, thread in enumerate(threads):
        encode_stored(texts, thread, encodings[row])
