"""What the router takes a question to mean: the community's own term vectors, beside a pretrained encoder's."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from msgspec import structs
from scipy import sparse

from cqa_runtime.networks.transformer import sentence_weights
from cqa_runtime.posts.threads import Thread
from cqa_runtime.routing.state import keys
from cqa_runtime.routing.state.answer_encoding import AnswerEncoder
from cqa_runtime.routing.state.events import encode_terms
from cqa_runtime.routing.state.reading import Reading
from cqa_runtime.store.history import History
from cqa_runtime.store.model import Weights, read_only
from cqa_runtime.store.tables import quantised
from cqa_runtime.support.columns import Blobs, starts_of
from cqa_runtime.support.console import log, progress
from cqa_runtime.support.errors import CqaError
from cqa_runtime.text.sentences import sentence_text
from cqa_train.corpus import Corpus
from cqa_train.methods.router.borrowing import borrowed_words
from cqa_train.methods.router.evidence import term_evidence
from cqa_train.methods.router.settings import Settings
from cqa_train.methods.router.terms import Terms
from cqa_train.vectors import pretrained
from cqa_train.vectors.distilling import PIECES_PER_WORD, Projection, imitating_vectors, unit_rows
from cqa_train.vectors.pretrained import MOST_PIECES, SentenceEncoder

# The latest questions are encoded, up to this many word pieces. More teach the term vectors next to nothing.
_PIECES_DISTILLED = 350_000
_MOST_QUESTIONS_DISTILLED = 15_000
_MOST_THREADS_ENCODED = 100_000  # With encoder=transformer. Older ones keep their term vectors.
_MOST_WORDS_ENCODED = 30_000
_THREADS_PER_THEME, _FEWEST_THEMES, _MOST_THEMES = 4, keys.THEMES_PER_QUESTION + 2, 480
# Each update compares every thread with every theme.
_MOST_THEME_COMPARISONS, _THEMES_OF_ANY_LARGE_HISTORY = 150_000_000, 96
_THREADS_CLUSTERED, _CLUSTERING_ROUNDS = 15_000, 6


@dataclass
class Transformer:
    """The pretrained encoder, as it reads the questions to route when `encoder` is `transformer`."""

    encoder: SentenceEncoder
    projection: Projection
    threads: Sequence[Thread]
    known: dict[str, np.ndarray] = field(default_factory=dict)

    def encode(self, rows: np.ndarray, lacks_body: np.ndarray, lacks_tags: np.ndarray) -> np.ndarray:
        texts = [
            sentence_text(structs.replace(t, body=None if no_body else t.body, tags=None if no_tags else t.tags))
            for t, no_body, no_tags in zip(map(self.threads.__getitem__, rows), lacks_body, lacks_tags, strict=True)
        ]
        new = list(dict.fromkeys(text for text in texts if text not in self.known))
        self.known.update(zip(new, self.projection(self.encoder.encode(new)), strict=True))
        return np.array([self.known[text] for text in texts], np.float32).reshape(len(texts), self.projection.size)

    def weights(self) -> Weights:
        mean, basis = self.projection
        network, pools_first_piece = self.encoder.in_full_precision(), self.encoder.pools_first_piece
        return sentence_weights(network, pools_first_piece, MOST_PIECES, basis.T, -mean @ basis, sentence_weight=1.0)


@dataclass
class Meaning:
    terms: Terms
    reading: Reading
    evidence: np.ndarray  # [term] of a question being on topic
    provenance: dict[str, str] | None = None
    transformer: Transformer | None = None

    def encode(
        self, rows: np.ndarray, shown: sparse.csr_array, lacks_body: np.ndarray, lacks_tags: np.ndarray
    ) -> np.ndarray:
        """Past questions as the exported encoder would encode them, given the terms that they show."""
        if self.transformer is None:
            return encode_terms(shown, self.reading.term_vectors)
        own = encode_terms(shown, self.reading.term_vectors[:, : -self.transformer.projection.size])
        return unit_rows(np.hstack([own, self.transformer.encode(rows, lacks_body, lacks_tags)]))

    def model_parts(self) -> dict:
        """The fields of a `RouterModel` that hold all this."""
        vectors = self.reading.term_vectors
        parts = {"vocabulary": self.terms.words, "themes": self.reading.themes, "term_evidence": self.evidence}
        if self.transformer is None:
            return parts | {"encoder": {"embedding": vectors}}
        own, imitation = np.hsplit(vectors, [-self.transformer.projection.size])
        return parts | {
            "encoder": {"embedding": own} | self.transformer.weights(),
            "imitation": imitation,
            "piece_tokeniser": self.transformer.encoder.tokeniser.to_str().encode(),
        }


def fit_meaning(corpus: Corpus, settings: Settings, seed: int) -> Meaning:
    encoder = _chosen_encoder(corpus, settings)
    if encoder is not None:
        return _with_pretrained(corpus, encoder, settings, seed)
    terms = Terms(corpus, settings, borrowed_words(corpus, None))
    vectors = terms.svd_vectors(settings.dimensions)
    return Meaning(terms, _reading(terms, vectors, vectors.shape[1], settings, seed), term_evidence(terms))


def _chosen_encoder(corpus: Corpus, settings: Settings) -> SentenceEncoder | None:
    if settings.encoder == "bag":
        return pretrained.choose_encoder(settings.pretrained, corpus.threads)
    choice = settings.pretrained.casefold()
    if choice == pretrained.NONE:
        raise CqaError("encoder=transformer is the pretrained encoder itself, so pretrained cannot be none")
    is_default = choice == pretrained.AUTO
    return pretrained.open_encoder(pretrained.default_encoder(corpus.threads) if is_default else settings.pretrained)


def _with_pretrained(corpus: Corpus, encoder: SentenceEncoder, settings: Settings, seed: int) -> Meaning:
    terms = Terms(corpus, settings, borrowed_words(corpus, encoder))
    is_transformer = settings.encoder == "transformer"
    most = _MOST_THREADS_ENCODED if is_transformer else _MOST_QUESTIONS_DISTILLED
    texts = list(map(sentence_text, corpus.threads[-most:]))
    pieces = encoder.pieces(texts)
    pieces_from_end = np.cumsum(list(map(len, reversed(pieces))))
    count = len(texts) if is_transformer else int(np.count_nonzero(pieces_from_end <= _PIECES_DISTILLED))
    log.info("Learning what terms mean from %s, on the latest %d questions.", encoder.name, count)
    encodings = encoder.encode_pieces(pieces[-count:])
    alone = _encoded_alone(terms, encoder)
    # Each half of an encoding has half of the dimensions, in whole registers.
    size = min(max(settings.dimensions // 32, 1) * 16, encoder.size // 16 * 16)
    projection = Projection.fit(encodings, size, alone[alone.any(axis=1)])
    bags = terms.latest(count)
    imitation = terms.idf[:, None] * imitating_vectors(bags * terms.idf, projection(encodings), alone, projection)
    halves = [half / _typical_length(bags @ half) for half in (terms.svd_vectors(size), imitation)]
    reading = _reading(terms, np.hstack(halves), size, settings, seed)
    if "answers" not in settings.without and terms.history.answers.has_text.any():
        reading = replace(reading, answer_dimensions=size)
        answers = AnswerEncoder(terms.vocabulary, reading.term_vectors[:, -size:], settings.max_tokens)
        terms.history = _with_answer_encodings(terms.history, corpus, answers)
    evidence = term_evidence(terms, alone @ encodings.mean(axis=0), encoder.commonness(terms.words))
    meaning = Meaning(terms, reading, evidence, encoder.provenance)
    if is_transformer:
        known = dict(zip(texts[-count:], projection(encodings), strict=True))
        meaning.transformer = Transformer(encoder, projection, corpus.threads, known)
        rows, nothing_lacks = np.arange(terms.threads)[-count:], np.zeros(count, bool)
        terms.history = _with_encodings(terms.history, meaning.encode(rows, bags, nothing_lacks, nothing_lacks))
    return meaning


def _with_encodings(history: History, latest: np.ndarray) -> History:
    """With these as the encodings of its last threads."""
    sizes = np.zeros(len(history.threads), np.int64)
    sizes[-len(latest) :] = latest.shape[1]
    column = Blobs(starts_of(sizes), quantised(latest).view(np.uint8).ravel())
    return replace(history, threads=replace(history.threads, encodings=column))


def _with_answer_encodings(history: History, corpus: Corpus, encoder: AnswerEncoder) -> History:
    """The history of a corpus has its answers in their order."""
    threads = progress(corpus.threads, "Reading answers")
    column = Blobs.of([encoder.encode(answer.text) for thread in threads for answer in thread.answers])
    assert len(column) == len(history.answers)
    return replace(history, answers=replace(history.answers, encodings=column))


def _encoded_alone(terms: Terms, encoder: SentenceEncoder) -> np.ndarray:
    """[term, size] Of a large vocabulary, the rarest words are left as zeros."""
    is_common = np.arange(len(terms.words)) < _MOST_WORDS_ENCODED
    rows = np.flatnonzero((is_common | terms.is_tag | ~terms.is_own) & (terms.idf > 0))
    alone = np.zeros((len(terms.words), encoder.size), np.float32)
    alone[rows] = encoder.encode([terms.words[row].removeprefix(keys.TAG_MARK) for row in rows], PIECES_PER_WORD)
    return alone


def _typical_length(rows: np.ndarray) -> np.float32:
    """Never below 1e-3, so that a half with no content stays zero."""
    return np.float32(max(np.linalg.norm(rows, axis=1).mean(), 1e-3))


def _reading(terms: Terms, vectors: np.ndarray, theme_size: int, settings: Settings, seed: int) -> Reading:
    """The themes are clusters in the last `theme_size` dimensions."""
    themes = None
    if "themes" not in settings.without:
        affordable = max(_MOST_THEME_COMPARISONS // terms.threads, _THEMES_OF_ANY_LARGE_HISTORY)
        count = max(min(terms.threads // _THREADS_PER_THEME, affordable, _MOST_THEMES), _FEWEST_THEMES)
        themes = _cluster_centres(encode_terms(terms.latest(_THREADS_CLUSTERED), vectors[:, -theme_size:]), count, seed)
    vectors = read_only(np.asarray(vectors * ("topics" not in settings.without), np.float32))
    return Reading(vectors, 1 / settings.title_weight, themes)


def _cluster_centres(directions: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Spherical k-means. With fewer distinct directions than centres, the rest point anywhere."""
    random = np.random.default_rng(seed)
    distinct = random.permutation(np.unique(directions[directions.any(axis=1)], axis=0))
    centres = unit_rows(random.standard_normal((count, directions.shape[1]), np.float32))
    centres[: len(distinct)] = distinct[:count]
    for _ in range(_CLUSTERING_ROUNDS):
        sums = 1e-3 * centres
        np.add.at(sums, (directions @ centres.T).argmax(axis=1), directions)
        centres = unit_rows(sums)
    return centres
