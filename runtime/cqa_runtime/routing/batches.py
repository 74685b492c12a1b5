"""Turns questions into the arrays that back ends take."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cqa_runtime.backends.base import Adjustments
from cqa_runtime.posts.threads import Thread
from cqa_runtime.routing.names import Meaning, UserNames
from cqa_runtime.routing.state import keys
from cqa_runtime.routing.tokens import QuestionTokens
from cqa_runtime.store.model import ExpertModel, RouterModel, RouterState
from cqa_runtime.support.columns import ABSENT, runs, starts_of
from cqa_runtime.support.errors import CqaError
from cqa_runtime.text.vocabulary import UNKNOWN, Vocabulary

# A question is flagged when the terms that someone has answered carry less than this share of its weight.
_LEAST_KNOWN_SHARE = 1 / 3


@dataclass
class Batch:
    tokens: np.ndarray
    adjustments: Adjustments
    candidates: dict[int, np.ndarray]  # For the questions that name theirs: ascending user rows.
    askers: np.ndarray  # The row of each question's asker among the history's people, or ABSENT.
    context: np.ndarray | None  # For a second stage.

    def take(self, rows: np.ndarray) -> "Batch":
        """Some of its questions, in this order."""
        starts, users, values = self.adjustments
        sizes = starts[rows + 1] - starts[rows]
        entries = runs(starts[rows], sizes)
        candidates = {new: self.candidates[old] for new, old in enumerate(rows.tolist()) if old in self.candidates}
        return Batch(
            self.tokens[rows],
            Adjustments(starts_of(sizes), users[entries], values[entries]),
            candidates,
            self.askers[rows],
            None if self.context is None else self.context[rows],
        )


class Batcher:
    def __init__(self, model: ExpertModel, compiled: bool = False) -> None:
        self._model, self.names = model, UserNames(model)
        self._limit: int = model.manifest.settings["max_tokens"]
        self._vocabulary = Vocabulary(model.vocabulary)
        self._tokens = QuestionTokens(self._vocabulary, self._limit, compiled)
        self._state: RouterState | None = None
        if isinstance(model, RouterModel):
            if model.state is None:
                raise CqaError("this router has no user state; export it again")
            self._state, self._layout = model.state, keys.KeyLayout(model.manifest.signals.channels)
            # The last class is that of a first-time asker, whose row is ABSENT.
            self._experience = np.append(model.state.experience, np.int32(keys.experience_of(0, 0)))

    @property
    def user_rows(self) -> dict[str, int]:
        return self.names.rows

    def tokens(self, questions: Sequence[Thread]) -> np.ndarray:
        words = self._tokens.words(questions)
        return keys.as_sets(np.concatenate([words, self._tokens.tags(questions)], axis=1)) if self._state else words

    def batch(self, questions: Sequence[Thread]) -> Batch:
        """People may be named in any spelling. An ambiguous asker leaves out everyone it may be."""
        listing = [(row, q) for row, q in enumerate(questions) if q.exclude or q.candidates is not None]
        written = [question.asker for question in questions if question.asker]
        written += [name for _, q in listing for name in (*(q.exclude or ()), *(q.candidates or ()))]
        meanings = self.names.meanings(written)
        askers = np.full(len(questions), ABSENT, np.int32)
        excluded = []
        if meanings:
            askers[:] = [meanings[q.asker].person if q.asker else ABSENT for q in questions]
            excluded = [
                row << 32 | user for row, q in enumerate(questions) if q.asker for user in meanings[q.asker].users
            ]
        candidates = {}
        for row, question in listing:
            excluded += [row << 32 | user for user in self._users(question.exclude or (), meanings, question)]
            if question.candidates is not None:
                candidates[row] = np.array(sorted(self._users(question.candidates, meanings, question)), np.int32)
        context = None
        if self._state:
            askers[askers >= len(self._state.experience)] = ABSENT
            context = self._context(questions, askers)
        return Batch(self.tokens(questions), self._adjustments(excluded, askers), candidates, askers, context)

    def no_record(self, tokens: np.ndarray) -> np.ndarray:
        """Which questions are mostly about things that nobody has answered."""
        if not self._state:
            return tokens.max(axis=1) <= UNKNOWN
        return self._evidence[tokens].sum(axis=1) <= 0

    @cached_property
    def _evidence(self) -> np.ndarray:
        """A term counts for a record by its IDF, or against one. One answered tag is enough."""
        assert isinstance(self._model, RouterModel) and self._state
        terms = len(self._vocabulary)
        weights, is_tag = self._model.keys.weights[:terms].copy(), self._model.keys.channels[:terms] == keys.TAG
        weights[UNKNOWN] = weights.max()
        answered = np.diff(self._state.counts.starts[: terms + 1]) > 0
        known = np.where(is_tag, np.inf, weights * (1 - _LEAST_KNOWN_SHARE))
        return np.where(answered, known, -weights * _LEAST_KNOWN_SHARE).astype(np.float32)

    def _users(self, written: Sequence[str], meanings: dict[str, Meaning], question: Thread) -> set[int]:
        for name in written:
            if meanings[name].is_ambiguous:
                try:
                    self._model.history.people.one(name)
                except CqaError as error:
                    raise CqaError(f"question {question.id or (question.title or '')[:60]!r}: {error}") from None
        return {user for name in written for user in meanings[name].users}

    def _context(self, questions: Sequence[Thread], askers: np.ndarray) -> np.ndarray:
        def experience() -> np.ndarray:
            return np.where([bool(question.asker) for question in questions], self._experience[askers], keys.NO_KEY)

        titles = [question.title for question in questions]
        return self._layout.context_of(keys.Circumstances(keys.days_of(questions), lambda: titles, experience))

    def _adjustments(self, excluded: list[int], askers: np.ndarray) -> Adjustments:
        """Exclusions come first, so that they win over a bonus."""
        codes, values = np.array(excluded, np.int64), np.full(len(excluded), -np.inf, np.float32)
        if self._state and len(rows := np.flatnonzero(askers != ABSENT)):
            firsts = self._state.contact_starts[askers[rows]]
            sizes = self._state.contact_starts[askers[rows] + 1] - firsts
            entries = runs(firsts, sizes)
            codes = np.concatenate([codes, np.repeat(rows, sizes) << 32 | self._state.contact_users[entries]])
            values = np.concatenate([values, self._state.contact_bonuses[entries]])
        return Adjustments.of(codes, values, len(askers))
