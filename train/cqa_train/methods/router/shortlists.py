"""The first stage's shortlists on past days, with the features that the second stage reads of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cqa_runtime.backends.base import NOBODY, Adjustments, TopK
from cqa_runtime.backends.cpu.scan import Scanner
from cqa_runtime.backends.pruning import Limits
from cqa_runtime.routing.second_stage.base import Tables, pair_feature_names, question_keys
from cqa_runtime.routing.second_stage.compiled import pair_features
from cqa_runtime.routing.second_stage.precedent_features import PRECEDENT_FEATURES, Questions, reads_precedents
from cqa_runtime.routing.second_stage.waiting import WAIT_FEATURES, wait_features
from cqa_runtime.routing.state.keys import THEMES_PER_QUESTION, no_themes
from cqa_runtime.routing.state.morning import Morning
from cqa_runtime.routing.state.record import record_of
from cqa_runtime.routing.state.snapshot import LATEST_ANSWERS, pack_counts, standardised, user_matrix
from cqa_runtime.routing.state.themes import ThemeFinder
from cqa_runtime.store.model import KeyTable, UserMatrix, Weights, read_only
from cqa_runtime.support.columns import starts_of
from cqa_train.methods.router.days import Candidates, Day, Replay, places_among
from cqa_train.pairwise.pairs import padded


class Shortlists(NamedTuple):
    pairs: np.ndarray  # [question, place, feature]
    people: np.ndarray  # [person, feature] standardised, for those on any of the shortlists
    rows: np.ndarray  # [question, place] their row in `people`, or NOBODY
    context: np.ndarray
    labels: np.ndarray


@dataclass
class Shortlister:
    replay: Replay
    first: Weights
    key_table: KeyTable
    size: int

    def __post_init__(self) -> None:
        themes = self.replay.events.reading.themes
        self._finder = None if themes is None else ThemeFinder(themes)

    def of_days(self, days: Sequence[Day], title: str, by_record: bool = False) -> Shortlists:
        """For all their questions, in half precision. Each day is written into place as it comes."""
        starts = starts_of(np.array([len(day.threads) for day in days]))
        pairs = np.empty((starts[-1], self.size, len(self._features_read(days[0]))), np.float16)
        rows, labels = np.empty(pairs.shape[:2], np.int32), np.empty(pairs.shape[:2], np.float32)
        people, listed = [], 0

        def work(day: Day, candidates: Candidates) -> Shortlists:
            users, lengths = user_matrix(self.first, candidates.features, candidates.topics, ids=[])
            if by_record:
                record = record_of(candidates.morning, lengths)
                users = replace(users, scale=record.scale, bias=record.bias)
            return self.describe(day, candidates, self._best(day, candidates.morning, users))

        for span, lists in zip(map(slice, starts, starts[1:]), self.replay.each_day(days, work, title), strict=True):
            pairs[span], labels[span] = lists.pairs, lists.labels
            rows[span] = np.where(lists.rows == NOBODY, NOBODY, lists.rows + listed)
            people.append(lists.people.astype(np.float16))
            listed += len(lists.people)
        return Shortlists(pairs, np.concatenate(people), rows, np.concatenate([day.context for day in days]), labels)

    def describe(self, day: Day, candidates: Candidates, best: TopK) -> Shortlists:
        """Count only the day's keys, for the people on its shortlists, with the kernel that scoring uses."""
        morning, signals, table = candidates.morning, self.replay.signals, self.key_table
        listed = np.unique(best.users.clip(0))
        rows = np.where(best.users == NOBODY, NOBODY, np.searchsorted(listed, best.users)).astype(np.int32)
        terms = padded(np.split(day.terms.indices, day.terms.indptr[1:-1]), 0, np.int32)
        weights = padded(np.split(day.terms.data, day.terms.indptr[1:-1]), 0, np.float32)
        near = self._finder.nearest(day.encodings, THEMES_PER_QUESTION) if self._finder else no_themes(len(rows))
        asked = question_keys(terms, weights, day.context, near, day.askers, table, morning.events.layout)
        wanted, renumbered = np.unique(asked.rows, return_inverse=True)
        counts = pack_counts(morning.counts(table.shares, listed, wanted))
        slots, volumes = read_only(np.arange(len(listed), dtype=np.int32)), read_only(morning.volumes()[listed])
        tables = Tables.of(counts, slots, volumes, len(signals.channels))
        pairs = pair_features(tables, asked._replace(rows=renumbered.astype(np.int32)), rows, best.scores)
        blocks, computed, read = [pairs], pair_feature_names(signals.channels), self._features_read(day)
        if reads_precedents(read):
            blocks.append(self._precedent_features(day, morning, best.users))
            computed += PRECEDENT_FEATURES
        if day.waits is not None:
            ages = morning.latest_answers(LATEST_ANSWERS)[listed][rows]
            blocks.append(wait_features(ages, day.waits, day.waits))
            computed += WAIT_FEATURES
        pairs = np.concatenate(blocks, axis=2)[..., list(map(computed.index, read))]
        labels = np.take_along_axis(day.labels[:, morning.people[listed]].toarray(), rows, axis=1) * (rows != NOBODY)
        return Shortlists(pairs, standardised(candidates.features[listed], self.first), rows, day.context, labels)

    def _features_read(self, day: Day) -> list[str]:
        return self.replay.signals.second_stage_inputs(has_waited=day.waits is not None)

    def _precedent_features(self, day: Day, morning: Morning, people: np.ndarray) -> np.ndarray:
        events = morning.events
        waits = np.zeros(len(people), np.float32) if day.waits is None else day.waits.astype(np.float32)
        questions = Questions(day.encodings, day.asked, waits, events.layout.has_hour(day.context))
        users = np.where(people == NOBODY, NOBODY, morning.people[people])
        return self.replay.precedents.features(
            questions, users, morning.day * events.dated, counts=np.diff(morning.bounds)[people]
        )

    def _best(self, day: Day, morning: Morning, users: UserMatrix) -> TopK:
        """With the scan that scoring uses, padded to the shortlist's size."""
        events, contacts = morning.events, morning.contacts(day.askers).tocoo()
        askers = places_among(morning.people, events.asker_user[events.asker[day.threads]])
        known = np.flatnonzero(askers >= 0)
        codes = np.concatenate([known << 32 | askers[known], contacts.row.astype(np.int64) << 32 | contacts.col])
        values = np.concatenate([np.full(len(known), -np.inf), contacts.data * self.first["contact"]], dtype=np.float32)
        formula = users.vectors, users.scale, users.bias
        scanner = Scanner(*formula, Limits.of(*formula, centre=np.zeros(users.vectors.shape[1], np.float32)))
        depth, nobody_barred = min(self.size, len(users.bias)), np.zeros(len(users.bias), bool)
        best = scanner.top_k(day.encodings, Adjustments.of(codes, values, len(askers)), nobody_barred, depth)
        if depth == self.size:
            return best
        spare = (0, 0), (0, self.size - depth)
        return TopK(np.pad(best.users, spare, constant_values=NOBODY), np.pad(best.scores, spare))
