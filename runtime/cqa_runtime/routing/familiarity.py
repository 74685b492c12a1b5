"""Tells which questions are about nothing that the community has answered."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cqa_runtime.posts.threads import Thread
from cqa_runtime.routing.state.keys import TAG
from cqa_runtime.store.model import RouterModel
from cqa_runtime.text.tokeniser import tokenise
from cqa_runtime.text.vocabulary import UNKNOWN, Vocabulary

# Bodies hold logs, code and names that nobody has seen, so they need to be stranger before they count as off topic.
_LEAST_FOR_TITLE, _LEAST_WITH_BODY = -0.6, -1.5
# A flagged question keeps this much of its confidence. A community's own odd posts mostly have a body, and are answered
# like any other, so for those it falls only between these two amounts of evidence.
_LEAST_CREDIT, _CREDIT_WITH_BODY = 0.05, (-5.0, -3.0)
# For a model that has no evidence of its own: the share of a question's IDF that must be in answered terms.
_LEAST_KNOWN_SHARE = 1 / 3
_WORD_IN_SENTENCE = re.compile(r"(?<=[^\s.?!:]) +(\w+)")


class Verdicts(NamedTuple):
    no_record: np.ndarray
    credit: np.ndarray  # What each question's confidence is multiplied by.

    @classmethod
    def plain(cls, no_record: np.ndarray) -> "Verdicts":
        return cls(no_record, np.where(no_record, _LEAST_CREDIT, 1.0))


class Familiarity:
    """Each term is evidence for or against a question belonging here. One that nobody has answered is against."""

    def __init__(self, model: RouterModel, vocabulary: Vocabulary) -> None:
        assert model.state is not None
        self._vocabulary, self._is_fitted = vocabulary, model.term_evidence is not None
        is_answered = np.diff(model.state.counts.starts[: len(vocabulary) + 1]) > 0
        if model.term_evidence is None:
            self._evidence = _by_idf(model, is_answered)
        else:
            # Words that the model took from a pretrained encoder count by their meaning alone.
            is_borrowed = model.keys.weights[: len(vocabulary)] == 0
            evidence = model.term_evidence
            self._evidence = np.where(is_answered | is_borrowed | (evidence == 0), evidence, evidence[UNKNOWN])
            self._is_telling = np.where(is_borrowed, evidence > 0, is_answered & (evidence != 0))

    def judge(self, questions: Sequence[Thread], terms: np.ndarray, weights: np.ndarray) -> Verdicts:
        """`terms` and `weights` are [question, position], and padding has no weight."""
        totals: np.ndarray = np.einsum("ij,ij->i", self._evidence[terms], weights)
        if not self._is_fitted:
            return Verdicts.plain(totals <= 0)
        has_body = ((weights > 0) & (weights < 1)).any(axis=1)
        sizes = np.sqrt(np.einsum("ij,ij->i", weights, weights) + 1)
        least = np.where(has_body, _LEAST_WITH_BODY, _LEAST_FOR_TITLE) * sizes
        for row in np.flatnonzero(totals < least).tolist():
            totals[row] -= self._against_from_names(questions[row].title or "")
        says_nothing = ~self._is_telling[terms].any(axis=1)
        no_record, credit = Verdicts.plain((totals < least) | says_nothing)
        gradual = np.interp(totals / sizes, _CREDIT_WITH_BODY, (_LEAST_CREDIT, 1))
        return Verdicts(no_record, np.where(has_body & ~says_nothing, gradual, credit))

    def _against_from_names(self, title: str) -> float:
        """The name of a person or product says nothing of the topic. Capitals mark one, unless every word has them."""
        words = _WORD_IN_SENTENCE.findall(title)
        if not any(word.islower() for word in words):
            return 0
        names = tokenise(" ".join(word for word in words if word[0].isupper()))
        return float(sum(min(self._evidence[self._vocabulary.rows.get(name, UNKNOWN)], 0) for name in names))


def _by_idf(model: RouterModel, is_answered: np.ndarray) -> np.ndarray:
    """One answered tag is enough."""
    terms = len(is_answered)
    weights, is_tag = model.keys.weights[:terms].copy(), model.keys.channels[:terms] == TAG
    weights[UNKNOWN] = weights.max()
    known = np.where(is_tag, np.inf, weights * (1 - _LEAST_KNOWN_SHARE))
    return np.where(is_answered, known, -weights * _LEAST_KNOWN_SHARE).astype(np.float32)
