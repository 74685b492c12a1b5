"""Turns the text of questions into a model's terms, and into the tokens that its encoder takes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cqa_runtime.posts.threads import Thread
from cqa_runtime.routing.state import keys
from cqa_runtime.routing.tokens import QuestionTokens
from cqa_runtime.store.model import ExpertModel, RouterModel
from cqa_runtime.text.interleaving import interleaved
from cqa_runtime.text.sentences import SentencePieces, sentence_text
from cqa_runtime.text.vocabulary import Vocabulary

MOST_REPEATED = 40  # Of a title's words and tags, how many can weigh more than a body's word in the encoder.


class Terms(NamedTuple):
    """[question, position] arrays, padded with zeros."""

    rows: np.ndarray  # Of the vocabulary. For the router, each known term is there once.
    weights: np.ndarray
    summed: np.ndarray  # For an encoder that adds up its tokens' vectors: `rows`, with repeats in place of weights.


class QuestionReader:
    def __init__(self, model: ExpertModel, compiled: bool = False) -> None:
        self.vocabulary = Vocabulary(model.vocabulary)
        self._limit: int = model.manifest.settings["max_tokens"]
        self._tokens = QuestionTokens(self.vocabulary, self._limit, compiled)
        self.styles = self._tokens.styles
        self._title_weight = model.title_weight if isinstance(model, RouterModel) else None
        self._pieces: SentencePieces | None = None
        if isinstance(model, RouterModel) and model.piece_tokeniser:
            self._pieces = SentencePieces(model.piece_tokeniser, len(model.encoder["sentence.positions"]))

    def tokens(self, questions: Sequence[Thread]) -> np.ndarray:
        """What the back end's encoder takes."""
        return self.encoder_input(questions, self.terms(questions))

    def terms(self, questions: Sequence[Thread]) -> Terms:
        words = self._tokens.words(questions)
        if self._title_weight is None:
            return Terms(words, (words > 0).astype(np.float32), words)
        tags = self._tokens.tags(questions)
        if self._title_weight == 1 or not any(question.body for question in questions):
            rows = keys.as_sets(np.concatenate([words, tags], axis=1))
            return Terms(rows, (rows > 0).astype(np.float32), rows)
        titles = self._tokens.title_words(questions)
        words[:, : titles.shape[1]] *= titles == 0  # A text begins with its title.
        stressed = np.concatenate([titles, tags], axis=1)
        rows, weights = keys.weighted_sets(stressed, words, 1 / self._title_weight)
        width = self._limit + keys.MOST_TAGS
        repeated = keys.as_sets(stressed)[:, :MOST_REPEATED] * words.any(axis=1, keepdims=True)
        return Terms(
            rows[:, :width], weights[:, :width], np.hstack([*[repeated] * (self._title_weight - 1), rows[:, :width]])
        )

    def encoder_input(self, questions: Sequence[Thread], terms: Terms) -> np.ndarray:
        return interleaved(self._pieces(map(sentence_text, questions)), terms.summed) if self._pieces else terms.summed
