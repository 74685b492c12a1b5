"""What the second stage reads, whichever way it is computed."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from cqa_runtime.backends.base import TopK
from cqa_runtime.routing.batches import Batch
from cqa_runtime.routing.preference import EXPERTS, Preference
from cqa_runtime.routing.second_stage.precedent_features import PRECEDENT_FEATURES, Questions, reads_precedents
from cqa_runtime.routing.second_stage.waiting import WAIT_FEATURES, wait_features
from cqa_runtime.routing.state.keys import NO_KEY, KeyLayout, NearThemes, no_themes
from cqa_runtime.store.model import CountTable, KeyTable, RouterModel, Weights
from cqa_runtime.support.errors import CqaError

if TYPE_CHECKING:
    from cqa_runtime.routing.second_stage.precedents import Precedents

Rows = np.ndarray | slice

# Per channel: the mean evidence of the question's keys at three half-lives, the share of those keys that the
# person has answered, and the strongest evidence of any one.
STATISTICS = ("count_5d", "count_40d", "count_300d", "share", "strongest")
PER_CHANNEL = len(STATISTICS)
SHORTEST, MEDIUM, LONGEST, SHARE, STRONGEST = range(PER_CHANNEL)
# After the channels: how much the question's words weigh, whether it has tags, and the first stage's score.
OF_QUESTION = ("wording", "tagged", "first_stage")
AFTER_CHANNELS = len(OF_QUESTION)
WORDING, TAGGED, FIRST_STAGE = map(OF_QUESTION.index, ("wording", "tagged", "first_stage"))
# People outside the shortlist start this far below its last.
GAP = 0.01
# The ranking by record: the first stage's score, and how much more than others a person answers such questions.
RECORD_WEIGHTS = {"word.count_300d": 1.0, "tag.count_300d": 0.5, "theme.count_300d": 0.7, "first_stage": 1.0}


class Tables(NamedTuple):
    """A `CountTable` with its people's slots and volumes, in a form that kernels take."""

    starts: np.ndarray
    blocks: np.ndarray
    masks: np.ndarray
    firsts: np.ndarray
    values: np.ndarray
    slots: np.ndarray
    volumes: np.ndarray
    channel_count: int  # The last channel is the asker's.

    @classmethod
    def of(cls, counts: CountTable, slots: np.ndarray, volumes: np.ndarray, channel_count: int) -> Self:
        return cls(
            counts.starts, counts.blocks, counts.masks, counts.firsts, counts.values, slots, volumes, channel_count
        )


class Keys(NamedTuple):
    """[question, position] arrays. A weight of zero marks padding; a channel's weights are relative."""

    rows: np.ndarray
    channels: np.ndarray
    weights: np.ndarray


class Network(NamedTuple):
    pair: np.ndarray  # [unit, feature]
    bias: np.ndarray
    people: np.ndarray  # [user, unit] the person's share of the hidden layer
    context: np.ndarray  # [context key, unit]
    floors: np.ndarray  # [unit] 0 for a ReLU, minus infinity for a linear unit
    output: np.ndarray


class Reranked(NamedTuple):
    best: TopK
    totals: np.ndarray  # [question] the log of the sum of its shortlist's exponentiated scores


def pair_feature_names(channels: Sequence[str]) -> list[str]:
    """The features of a (question, person) pair, in the order in which they are computed."""
    return [*(f"{channel}.{statistic}" for channel in channels for statistic in STATISTICS), *OF_QUESTION]


def question_keys(
    terms: np.ndarray,
    term_weights: np.ndarray,
    context: np.ndarray,
    near: NearThemes,
    askers: np.ndarray,
    table: KeyTable,
    layout: KeyLayout,
) -> Keys:
    """Terms, context keys, themes and askers in the one numbering. Key 0, which is padding, stands for none."""
    first_context, first_theme = layout.first_keys(table.channels)
    context_rows = np.where(context == NO_KEY, 0, context + first_context)
    fixed = np.concatenate([terms, context_rows, near.themes + np.int32(first_theme)], axis=1, dtype=np.int32)
    stress = np.concatenate([term_weights, context != NO_KEY, near.weights], axis=1, dtype=np.float32)
    has_asker = (askers >= 0)[:, None]
    return Keys(
        rows=np.concatenate([fixed, (askers[:, None] + len(table.channels)) * has_asker], axis=1, dtype=np.int32),
        channels=np.concatenate([table.channels[fixed], has_asker * np.int8(len(layout.channels) - 1)], axis=1),
        weights=np.concatenate([table.weights[fixed] * stress, has_asker], axis=1, dtype=np.float32),
    )


class SecondStage(ABC):
    """Has a network for fresh questions, one for those that have waited, and one that ranks by record."""

    def __init__(self, model: RouterModel) -> None:
        state, signals = model.state, model.manifest.signals
        assert state is not None
        self.size, self._model, self._waiting = model.manifest.shortlist, model, state.waiting
        self.tables = Tables.of(state.counts, state.slots, state.volumes, len(signals.channels))
        self._computed, self._layout = pair_feature_names(signals.channels), KeyLayout(signals.channels)
        self._reads_precedents = reads_precedents(signals.pair_features)
        self._waited_reads_precedents = reads_precedents(signals.second_stage_inputs(has_waited=True))
        computed = [*self._computed, *PRECEDENT_FEATURES * self._reads_precedents]
        self.network = self._laid_out(_network(model.second, state.hidden, signals.pair_features, computed))

    def rerank(self, batch: Batch, encodings: np.ndarray, first: TopK, k: int, prefer: Preference) -> Reranked:
        """The best k. People outside the shortlist keep their order, below it."""
        assert batch.context is not None
        near = no_themes(len(encodings)) if self._model.themes is None else self._near_themes(encodings)
        fixed = self._model.keys, self._layout
        keys = question_keys(batch.terms, batch.term_weights, batch.context, near, batch.askers, *fixed)
        if prefer == EXPERTS:
            return self._rescore(self._record_network, first, keys, batch.context, self._no_extras(len(encodings)), k)
        has_waited = (batch.waits > 0) & (self._waiting is not None)
        if not has_waited.any():
            extras = self._fresh_extras(batch, encodings, first.users, slice(None))
            return self._rescore(self.network, first, keys, batch.context, extras, k)

        shape = len(encodings), min(k, first.users.shape[1])
        merged = Reranked(TopK(np.empty(shape, np.int32), np.empty(shape, np.float32)), np.empty(shape[0], np.float32))
        kinds = (has_waited, self._waited_network, self._waited_extras), (~has_waited, self.network, self._fresh_extras)
        for rows, network, extras_of in kinds:
            shortlists, own_keys = TopK(*(part[rows] for part in first)), Keys(*(part[rows] for part in keys))
            extras = extras_of(batch, encodings, first.users, rows)
            best, merged.totals[rows] = self._rescore(network, shortlists, own_keys, batch.context[rows], extras, k)
            merged.best.users[rows], merged.best.scores[rows] = best
        return merged

    def _no_extras(self, questions: int) -> np.ndarray:
        return np.zeros((questions, self.size, 0), np.float32)

    def _fresh_extras(self, batch: Batch, encodings: np.ndarray, users: np.ndarray, rows: Rows) -> np.ndarray:
        if self._reads_precedents:
            return self._precedent_features(batch, encodings, users, rows)
        return self._no_extras(len(batch.waits[rows]))

    def _waited_extras(self, batch: Batch, encodings: np.ndarray, users: np.ndarray, rows: Rows) -> np.ndarray:
        assert self._waiting is not None
        answer_ages = self._waiting.answer_ages[users[rows, : self.size]]
        extras = wait_features(answer_ages, batch.waits[rows], batch.ages[rows])
        if self._waited_reads_precedents:
            return np.concatenate([self._precedent_features(batch, encodings, users, rows), extras], axis=2)
        return extras

    def _precedent_features(self, batch: Batch, encodings: np.ndarray, users: np.ndarray, rows: Rows) -> np.ndarray:
        assert batch.context is not None
        questions = Questions(encodings, -batch.ages, batch.waits, self._layout.has_hour(batch.context))
        return self._precedents.features(Questions(*(part[rows] for part in questions)), users[rows, : self.size])

    @cached_property
    def _precedents(self) -> "Precedents":
        from cqa_runtime.routing.second_stage.precedents import Precedents
        from cqa_runtime.routing.state.reading import Reading

        model = self._model
        assert model.state is not None and model.state.past is not None
        return Precedents(model.state.past, model.history, Reading.of(model))

    @cached_property
    def _waited_network(self) -> Network:
        assert self._waiting is not None
        stored = self._model.manifest.signals.second_stage_inputs(has_waited=True)
        computed = [*self._computed, *PRECEDENT_FEATURES * self._waited_reads_precedents, *WAIT_FEATURES]
        return self._laid_out(_network(self._model.waited, self._waiting.hidden, stored, computed))

    @cached_property
    def _record_network(self) -> Network:
        """Only unit 0, which is linear, has any weights."""
        usual = self.network
        pair = np.zeros((len(usual.output), len(self._computed)), np.float32)
        pair[0] = [RECORD_WEIGHTS.get(name, 0) for name in self._computed]
        bias, people, context = (np.zeros(part.shape, np.float32) for part in (usual.bias, usual.people, usual.context))
        return self._laid_out(Network(pair, bias, people, context, usual.floors, np.ones_like(usual.output)))

    def _laid_out(self, network: Network) -> Network:
        """In the form that `_rescore` takes."""
        return network

    @abstractmethod
    def _near_themes(self, encodings: np.ndarray) -> NearThemes: ...

    @abstractmethod
    def _rescore(
        self, network: Network, first: TopK, keys: Keys, context: np.ndarray, extras: np.ndarray, k: int
    ) -> Reranked:
        """`extras` are [question, place, feature], for a network that reads more than the pair features."""


def _network(weights: Weights, people: np.ndarray, stored: Sequence[str], computed: Sequence[str]) -> Network:
    pair = weights["pair.weight"] * weights["inverse_spread"]
    return Network(
        pair=_by_computed_feature(pair, stored, computed),
        bias=-pair @ weights["centre"],
        people=people,
        context=weights["context"],
        floors=weights["floors"],
        output=weights["output"],
    )


def _by_computed_feature(weights: np.ndarray, stored: Sequence[str], computed: Sequence[str]) -> np.ndarray:
    """[unit, computed feature] A feature that came after the model was trained has no weight."""
    if unknown := set(stored) - set(computed):
        raise CqaError(f"this model reads the feature {min(unknown)}, which this cqa does not know; upgrade cqa")
    placed = np.zeros((len(weights), len(computed)), np.float32)
    placed[:, list(map(computed.index, stored))] = weights
    return placed
