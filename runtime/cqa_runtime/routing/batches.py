"""Turns questions into the arrays that back ends take."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat

import numpy as np

from cqa_runtime.backends.base import Adjustments
from cqa_runtime.posts.threads import Thread
from cqa_runtime.routing.state import keys
from cqa_runtime.store.history import StoredThread
from cqa_runtime.store.model import Model
from cqa_runtime.text.tokeniser import question_words
from cqa_runtime.text.vocabulary import UNKNOWN, Vocabulary

# A question is flagged when the terms that someone has answered carry less than this share of its weight.
_LEAST_KNOWN_SHARE = 1 / 3


@dataclass
class Batch:
    tokens: np.ndarray
    adjustments: Adjustments
    candidates: dict[int, np.ndarray]  # For the questions that name theirs: ascending user rows.
    askers: np.ndarray  # The row of each question's asker among the model's askers, or -1.
    context: np.ndarray | None  # For a second stage.


class Batcher:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._limit: int = model.manifest.settings["max_tokens"]
        self._vocabulary = Vocabulary(model["vocabulary.json"])
        self._is_bag = model.manifest.encoder == "bag"
        self._contacts = (
            Adjustments(*map(model.array, ("contacts.starts", "contacts.users", "contacts.bonus")))
            if self._is_bag
            else None
        )
        if self._is_bag:
            self._experience = np.append(model.array("askers.experience"), np.int32(keys.experience_of(0, 0)))

    @cached_property
    def user_rows(self) -> dict[str, int]:
        return _rows_of(self._model["user_ids.json"])

    @cached_property
    def _asker_rows(self) -> dict[str, int]:
        return _rows_of(self._model["asker_ids.json"]) if self._is_bag else {}

    def tokens(self, questions: Sequence[Thread]) -> np.ndarray:
        split = keys.question_terms if self._is_bag else question_words
        tokens = self._vocabulary.matrix(map(split, questions, repeat(self._limit)))
        return keys.as_sets(tokens) if self._is_bag else tokens

    def stored_tokens(self, threads: Sequence[StoredThread]) -> np.ndarray:
        """For past questions: the terms that the history keeps, else the title's."""
        if not self._is_bag:
            return self.tokens(threads)
        rows = [thread.terms for thread in threads]
        width = max(4, *map(len, rows))
        return keys.as_sets(
            np.frombuffer(b"".join(row.ljust(width, b"\0") for row in rows), "<i4").reshape(len(rows), -1)
        )

    def batch(self, questions: Sequence[Thread]) -> Batch:
        askers = np.array([self._asker_rows.get(q.asker, -1) if q.asker else -1 for q in questions], np.int32)
        candidates = {
            row: np.array(sorted(self._known(question.candidates)), np.int32)
            for row, question in enumerate(questions)
            if question.candidates is not None
        }
        context = None
        if self._is_bag:
            days = keys.days_of(questions)
            experience = np.where([bool(q.asker) for q in questions], self._experience[askers], keys.NO_KEY)
            context = keys.context_of(days, [keys.style_of(q.title) for q in questions], experience)
        return Batch(self.tokens(questions), self._adjustments(questions, askers), candidates, askers, context)

    def no_record(self, tokens: np.ndarray) -> np.ndarray:
        """Which questions are mostly about things that nobody has answered."""
        if not self._is_bag:
            return tokens.max(axis=1) <= UNKNOWN
        return self._evidence[tokens].sum(axis=1) <= 0

    @cached_property
    def _evidence(self) -> np.ndarray:
        """A term counts for a record by its IDF, or against one. One answered tag is enough."""
        terms = len(self._vocabulary)
        weights, channels = (
            self._model.array("keys.weights")[:terms].copy(),
            self._model.array("keys.channels")[:terms],
        )
        weights[UNKNOWN] = weights.max()
        answered = np.diff(self._model.array("counts.starts")[: terms + 1]) > 0
        known = np.where(channels == keys.TAG, np.inf, weights * (1 - _LEAST_KNOWN_SHARE))
        return np.where(answered, known, -weights * _LEAST_KNOWN_SHARE).astype(np.float32)

    def _known(self, users: Sequence[str]) -> set[int]:
        return {self.user_rows[user] for user in users if user in self.user_rows}

    def _adjustments(self, questions: Sequence[Thread], askers: np.ndarray) -> Adjustments:
        """Exclusions come first, so that they win over a bonus."""
        excluded = [
            row << 32 | user
            for row, question in enumerate(questions)
            if question.asker and (user := self.user_rows.get(question.asker)) is not None
        ]
        excluded += [
            row << 32 | user for row, q in enumerate(questions) if q.exclude for user in self._known(q.exclude)
        ]
        codes, values = np.array(excluded, np.int64), np.full(len(excluded), -np.inf, np.float32)
        if self._contacts is not None and len(rows := np.flatnonzero(askers >= 0)):
            firsts = self._contacts.starts[askers[rows]]
            sizes = self._contacts.starts[askers[rows] + 1] - firsts
            entries = np.repeat(firsts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
            codes = np.concatenate([codes, np.repeat(rows, sizes) << 32 | self._contacts.users[entries]])
            values = np.concatenate([values, self._contacts.values[entries]])
        return Adjustments.of(codes, values, len(questions))


def _rows_of(names: list[str]) -> dict[str, int]:
    return dict(zip(names, range(len(names)), strict=True))
