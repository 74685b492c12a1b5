"""Turns questions into the arrays that back ends take."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from cqa_runtime.backends.base import Adjustments
from cqa_runtime.posts.threads import Thread
from cqa_runtime.routing.familiarity import Familiarity, Verdicts
from cqa_runtime.routing.names import Meaning, UserNames
from cqa_runtime.routing.state import keys
from cqa_runtime.routing.state.openings import openings_of
from cqa_runtime.routing.terms import QuestionReader
from cqa_runtime.store.model import ExpertModel, RouterModel, RouterState
from cqa_runtime.support.columns import ABSENT, Blobs, runs, starts_of
from cqa_runtime.support.errors import CqaError
from cqa_runtime.text.vocabulary import UNKNOWN

_HOURS_PER_DAY = 24


@dataclass
class Batch:
    tokens: np.ndarray  # What the back end's encoder takes.
    terms: np.ndarray
    term_weights: np.ndarray
    adjustments: Adjustments
    candidates: dict[int, np.ndarray]  # For the questions that name theirs: ascending user rows.
    askers: np.ndarray  # The row of each question's asker among the history's people, or ABSENT.
    context: np.ndarray | None  # For a second stage.
    waits: np.ndarray  # The days for which each has gone unanswered, or 0.
    ages: np.ndarray  # The days from when each was asked to the model's date, or else its wait.
    no_record: np.ndarray  # Which are about nothing that anyone has answered.
    credit: np.ndarray  # What each one's confidence is multiplied by, for that reason.
    # By preference, what the first ranking found of each question's competition. Confidence needs it.
    log_rivalry: dict[str, np.ndarray] = field(default_factory=dict)

    def take(self, rows: np.ndarray) -> "Batch":
        """Some of its questions, in this order."""
        starts, users, values = self.adjustments
        sizes = starts[rows + 1] - starts[rows]
        entries = runs(starts[rows], sizes)
        candidates = {new: self.candidates[old] for new, old in enumerate(rows.tolist()) if old in self.candidates}
        return Batch(
            tokens=self.tokens[rows],
            terms=self.terms[rows],
            term_weights=self.term_weights[rows],
            adjustments=Adjustments(starts_of(sizes), users[entries], values[entries]),
            candidates=candidates,
            askers=self.askers[rows],
            context=None if self.context is None else self.context[rows],
            waits=self.waits[rows],
            ages=self.ages[rows],
            no_record=self.no_record[rows],
            credit=self.credit[rows],
            log_rivalry={prefer: values[rows] for prefer, values in self.log_rivalry.items()},
        )


class Batcher:
    def __init__(self, model: ExpertModel, compiled: bool = False) -> None:
        self._model, self.names = model, UserNames(model)
        self.reader = QuestionReader(model, compiled)
        self._state: RouterState | None = None
        if isinstance(model, RouterModel):
            if model.state is None:
                raise CqaError("this router has no user state; export it again")
            self._state, self._layout = model.state, keys.KeyLayout(model.manifest.signals.channels)
            # The last class is that of a first-time asker, whose row is ABSENT.
            self._experience = np.append(model.state.experience, np.int32(keys.experience_of(0, 0)))
            self._familiarity = Familiarity(model, self.reader.vocabulary)

    @property
    def user_rows(self) -> dict[str, int]:
        return self.names.rows

    def batch(self, questions: Sequence[Thread]) -> Batch:
        """People may be named in any spelling. An ambiguous asker leaves out everyone it may be."""
        listing = [(row, q) for row, q in enumerate(questions) if q.exclude or q.candidates is not None]
        asking = [(row, q.asker) for row, q in enumerate(questions) if q.asker]
        by_handle = [(row, q.asker_handle) for row, q in enumerate(questions) if q.asker_handle]
        written = [name for _, name in (*asking, *by_handle)]
        written += [name for _, q in listing for name in (*(q.exclude or ()), *(q.candidates or ()))]
        meanings = self.names.meanings(written)
        askers = np.full(len(questions), ABSENT, np.int32)
        excluded = []
        if meanings:
            askers[:] = [meanings[q.asker].person if q.asker else ABSENT for q in questions]
            # A handle counts only if the asker is unknown, since a known person's old handle may now be another's.
            asking += [(row, handle) for row, handle in by_handle if askers[row] == ABSENT]
            excluded = [row << 32 | user for row, name in asking for user in meanings[name].users]
        candidates = {}
        for row, question in listing:
            excluded += [row << 32 | user for user in self._users(question.exclude or (), meanings, question)]
            if question.candidates is not None:
                candidates[row] = np.array(sorted(self._users(question.candidates, meanings, question)), np.int32)
        terms, context = self.reader.terms(questions), None
        waits = np.array([question.waited or 0 for question in questions], np.float32) / _HOURS_PER_DAY
        ages, verdicts = waits, Verdicts.plain(terms.rows.max(axis=1) <= UNKNOWN)
        if self._state:
            askers[askers >= len(self._state.experience)] = ABSENT
            asked = keys.days_of(questions)
            context = self._context(questions, askers, asked)
            verdicts = self._familiarity.judge(questions, terms.rows, terms.weights)
            if self._state.waiting and waits.any():
                context = self._layout.after_waiting(context, asked + waits)
            if date := self._model.manifest.date:
                ages = np.where(np.isnan(asked), waits, date.timestamp() / keys.SECONDS_PER_DAY - asked)
        return Batch(
            tokens=self.reader.encoder_input(questions, terms),
            terms=terms.rows,
            term_weights=terms.weights,
            adjustments=self._adjustments(excluded, askers),
            candidates=candidates,
            askers=askers,
            context=context,
            waits=waits,
            ages=ages,
            no_record=verdicts.no_record,
            credit=verdicts.credit,
        )

    def _users(self, written: Sequence[str], meanings: dict[str, Meaning], question: Thread) -> set[int]:
        for name in written:
            if meanings[name].is_ambiguous:
                try:
                    self._model.history.people.one(name)
                except CqaError as error:
                    raise CqaError(f"question {question.id or (question.title or '')[:60]!r}: {error}") from None
        return {user for name in written for user in meanings[name].users}

    def _context(self, questions: Sequence[Thread], askers: np.ndarray, asked: np.ndarray) -> np.ndarray:
        def experience() -> np.ndarray:
            return np.where([bool(question.asker) for question in questions], self._experience[askers], keys.NO_KEY)

        def openings() -> np.ndarray:
            return openings_of(Blobs.of_texts(question.title for question in questions))

        known = keys.Circumstances(asked, lambda: self.reader.styles(questions), experience, openings)
        return self._layout.context_of(known)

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
