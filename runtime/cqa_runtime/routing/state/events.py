"""A history as the router reads it: one event per answer to someone else's question."""

import math
from functools import cached_property

import numpy as np
from scipy import sparse

from cqa_runtime.posts.dates import DAY
from cqa_runtime.posts.timeline import VOTES_SETTLE
from cqa_runtime.routing.state import keys
from cqa_runtime.routing.state.openings import openings_of
from cqa_runtime.routing.state.reading import Reading, is_only_in_body
from cqa_runtime.routing.state.styles import styles_of
from cqa_runtime.store.history import History
from cqa_runtime.store.model import SMALLEST_NORM
from cqa_runtime.store.tables import NO_TIME, TERM_BYTES, TERM_SHIFT
from cqa_runtime.support.columns import ABSENT, runs, stable_order, starts_of

_MICROSECONDS_PER_DAY = keys.SECONDS_PER_DAY * 1e6


class Events:
    """Times are in days. Events are sorted by user and time, and `users` by id. Threads, answers and askers are
    the history's rows.

    Every column may be read as of any morning: none tells of anything later than its own event, except
    `beaten`, which is a time.

    For a history that has no dates to go by, `order_as_days` gives each thread a stand-in day. Votes on answers from
    the day `votes_before` on are ignored.
    """

    def __init__(
        self,
        history: History,
        layout: keys.KeyLayout,
        reading: Reading,
        order_as_days: np.ndarray | None = None,
        votes_before: float = math.inf,
    ) -> None:
        self.history, self.layout, self.reading = history, layout, reading
        self.term_count = len(reading.term_vectors)
        self.dated = order_as_days is None
        self.settle_days = VOTES_SETTLE / DAY if self.dated else 0.0
        stated = in_days(history.asked_times())
        # An undated thread in a dated history counts as the oldest.
        self.asked = np.where(np.isnan(stated), np.fmin.reduce(stated, initial=math.inf), stated)
        self.asker = history.threads.asker

        answers, rows = history.answers, history.helpful_answers()
        thread, posted = answers.thread[rows], in_days(answers.created[rows])
        time = np.fmax(posted, self.asked[thread])
        is_fresh = np.isfinite(time) & (time >= votes_before)
        votes = np.where(is_fresh, 0, np.nan_to_num(answers.votes[rows]))
        accepted = (answers.accepted[rows] == 1) & ~is_fresh
        seniority = np.where(np.isnan(posted), in_days(history.threads.created)[thread], posted)
        contested = _best_first(thread, accepted, votes, np.nan_to_num(seniority, nan=-math.inf))
        if order_as_days is not None:
            stated[:] = posted[:] = math.nan
            self.asked, time = order_as_days, order_as_days[thread]
        beaten = np.full(len(rows), math.inf)
        beaten[contested] = _first_better(thread[contested], time[contested]) + self.settle_days

        self.users, self.asker_user = _numbered_by_id(history, answers.user[rows])
        by_time = np.argsort(time, kind="stable")
        user = self.asker_user[answers.user[rows]]
        order = by_time[stable_order(user[by_time])]
        self.user, self.thread, self.time, self.beaten = user[order], thread[order], time[order], beaten[order]
        self.answer = rows[order].astype(np.int32)
        self.votes, self.accepted = votes[order].astype(np.float32), accepted[order]

        self.term_starts = history.threads.terms.starts // TERM_BYTES
        self.flagged_terms = history.threads.terms.data.view("<i4")
        self.near_themes = reading.near_themes(history, np.flatnonzero(np.bincount(thread)))
        self.answer_themes = reading.answer_themes(history, self.answer)
        titles = history.threads.titles
        questions = keys.Circumstances(stated, lambda: styles_of(titles), self._experience, lambda: openings_of(titles))
        self.context = layout.context_of(questions)  # [thread, context channel]
        self.answer_context = self._answer_context(posted[order])  # [event, context channel]

    @property
    def first_theme_key(self) -> int:
        return self.term_count + self.layout.context_keys

    @property
    def first_asker_key(self) -> int:
        return self.first_theme_key + self.reading.theme_count

    @property
    def key_count(self) -> int:
        return self.first_asker_key + len(self.history.people)

    @cached_property
    def asked_in_order(self) -> np.ndarray:
        return np.sort(self.asked)

    @cached_property
    def questions_before(self) -> np.ndarray:
        """[event] how many questions had been asked before the one that it answers."""
        return np.searchsorted(self.asked_in_order, self.asked).astype(np.int32)[self.thread]

    @cached_property
    def delay(self) -> np.ndarray:
        """[event] the days from the question to the answer."""
        return (self.time - self.asked[self.thread]).astype(np.float32)

    @cached_property
    def first_answered(self) -> np.ndarray:
        """[thread] when its first event was, or infinity."""
        times = np.full(len(self.asked), math.inf)
        np.minimum.at(times, self.thread, self.time)
        return times

    @cached_property
    def is_first(self) -> np.ndarray:
        """[event] whether nobody answered sooner."""
        return self.time <= self.first_answered[self.thread]

    def terms_of(self, threads: np.ndarray, body_weight: float | np.ndarray = 1.0) -> sparse.csr_array:
        return term_matrix(self.history, threads, self.term_count, body_weight)

    def key_totals(self) -> np.ndarray:
        """For every key but the askers', how many answers had it."""
        answers = np.bincount(self.thread, minlength=len(self.asked)).astype(np.float32)
        terms = answers @ self.terms_of(np.arange(len(self.asked)))
        context = self.answer_context[self.answer_context != keys.NO_KEY]
        spread = np.bincount(context, minlength=self.layout.context_keys) @ self.layout.spreads()
        of_threads = self.near_themes._replace(weights=self.near_themes.weights * answers[:, None])
        by_theme = sum(
            np.bincount(near.themes.ravel(), near.weights.ravel(), self.reading.theme_count)
            for near in (of_threads, self.answer_themes)
        )
        return np.concatenate([terms, spread, by_theme])

    def _experience(self) -> np.ndarray:
        mornings = np.floor(self.asked)
        first_answers = np.append(self.time[np.flatnonzero(np.diff(self.user, prepend=-1))], math.inf)
        answered = first_answers[self.asker_user[self.asker]] < mornings
        experience = keys.experience_of(_earlier_days(self.asker, mornings), answered)
        return np.where(self.asker == ABSENT, keys.NO_KEY, experience)

    def _answer_context(self, posted: np.ndarray) -> np.ndarray:
        context = self.context[self.thread].astype(np.int16)
        answers = keys.Circumstances(posted)
        for column, channel in enumerate(self.layout.context.values()):
            if channel.by_answer_time:
                found = channel.keys_of(answers)
                context[:, column] = np.where(found == keys.NO_KEY, found, found + self.layout.starts[column])
        return context


def in_days(times: np.ndarray) -> np.ndarray:
    """A history's times as days since 1970, or NaN."""
    return np.where(times == NO_TIME, math.nan, times / _MICROSECONDS_PER_DAY)


def term_matrix(
    history: History, threads: np.ndarray, size: int, body_weight: float | np.ndarray = 1.0
) -> sparse.csr_array:
    """[thread, term] ones, or for words that are only in the body `body_weight`, which may differ by thread."""
    column = history.threads.terms
    firsts = column.starts[threads] // TERM_BYTES
    counts = column.starts[threads + 1] // TERM_BYTES - firsts
    flagged = column.data.view("<i4")[runs(firsts, counts)]
    body_weights = np.repeat(np.broadcast_to(body_weight, len(counts)).astype(np.float32), counts)
    weights = np.where(is_only_in_body(flagged), body_weights, np.float32(1))
    return sparse.csr_array((weights, flagged >> TERM_SHIFT, starts_of(counts).astype(np.int32)), (len(counts), size))


def encode_terms(terms: sparse.csr_array, embedding: np.ndarray) -> np.ndarray:
    encodings: np.ndarray = terms @ embedding
    encodings /= np.sqrt(np.einsum("ij,ij->i", encodings, encodings)).clip(SMALLEST_NORM)[:, None]
    return encodings


def _numbered_by_id(history: History, answerers: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The answerers' ids in order, and each person's place among them or -1. The last entry is for ABSENT."""
    people = np.flatnonzero(np.bincount(answerers))
    ids = history.people.ids.texts(people)
    order = sorted(range(len(ids)), key=ids.__getitem__)
    places = np.full(len(history.people) + 1, -1, np.int32)
    places[people[order]] = np.arange(len(ids))
    return [ids[place] for place in order], places


def _best_first(thread: np.ndarray, accepted: np.ndarray, votes: np.ndarray, posted: np.ndarray) -> np.ndarray:
    """The answers that have rivals, by thread, and within each in the order of `helpful_answers`."""
    contested = np.flatnonzero(np.bincount(thread)[thread] > 1)
    columns = posted, -votes, ~accepted, thread
    return contested[np.lexsort([column[contested] for column in columns])]


def _first_better(thread: np.ndarray, time: np.ndarray) -> np.ndarray:
    """For answers listed best first within each thread, when the first better one was posted."""
    first = np.full(len(time), math.inf)
    later = np.flatnonzero(thread[1:] == thread[:-1]) + 1
    place = later - np.searchsorted(thread, thread[later])
    order = stable_order(place)
    for step in np.split(later[order], np.flatnonzero(np.diff(place[order])) + 1):
        first[step] = np.minimum(first[step - 1], time[step - 1])
    return first


def _earlier_days(owners: np.ndarray, days: np.ndarray) -> np.ndarray:
    """For each post, how many its owner had made on earlier days."""
    by_day = np.argsort(days, kind="stable")
    order = by_day[stable_order(owners[by_day] - ABSENT)]
    places = np.arange(len(order))
    opens_owner = np.diff(owners[order], prepend=ABSENT - 1) != 0
    opens_day = opens_owner | (days[order] != np.roll(days[order], 1))
    counts = np.empty(len(order), np.int64)
    counts[order] = np.maximum.accumulate(places * opens_day) - np.maximum.accumulate(places * opens_owner)
    return counts
