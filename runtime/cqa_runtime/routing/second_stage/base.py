"""What the second stage reads, whichever way it is computed."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from cqa_runtime.backends.base import TopK
from cqa_runtime.routing.state.keys import NO_KEY
from cqa_runtime.store.model import CountTable, KeyTable, RouterModel
from cqa_runtime.support.errors import CqaError

# Per channel: the mean evidence of the question's keys at three half-lives, the share of those keys that the
# person has answered, and the strongest evidence of any one.
STATISTICS = ("count_5d", "count_40d", "count_300d", "share", "strongest")
PER_CHANNEL = len(STATISTICS)
LONGEST, SHARE, STRONGEST = map(STATISTICS.index, ("count_300d", "share", "strongest"))
# After the channels: how much the question's words weigh, whether it has tags, and the first stage's score.
OF_QUESTION = ("wording", "tagged", "first_stage")
AFTER_CHANNELS = len(OF_QUESTION)
WORDING, TAGGED, FIRST_STAGE = map(OF_QUESTION.index, ("wording", "tagged", "first_stage"))
# People outside the shortlist start this far below its last.
GAP = 0.01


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


def pair_feature_names(channels: Sequence[str]) -> list[str]:
    """The features of a (question, person) pair, in the order in which they are computed."""
    return [*(f"{channel}.{statistic}" for channel in channels for statistic in STATISTICS), *OF_QUESTION]


def question_keys(
    tokens: np.ndarray, context: np.ndarray, askers: np.ndarray, table: KeyTable, terms: int, channel_count: int
) -> Keys:
    """Terms, context keys and askers in the one numbering. Key 0, which is padding, stands for none."""
    fixed = np.concatenate([tokens, np.where(context == NO_KEY, 0, context + terms)], axis=1, dtype=np.int32)
    has_asker = (askers >= 0)[:, None]
    return Keys(
        rows=np.concatenate([fixed, (askers[:, None] + len(table.channels)) * has_asker], axis=1, dtype=np.int32),
        channels=np.concatenate([table.channels[fixed], has_asker * np.int8(channel_count - 1)], axis=1),
        weights=np.concatenate([table.weights[fixed], has_asker], axis=1, dtype=np.float32),
    )


class SecondStage(ABC):
    def __init__(self, model: RouterModel) -> None:
        second, state, signals = model.second, model.state, model.manifest.signals
        assert state is not None
        self.size = model.manifest.shortlist
        self._key_table, self._terms = model.keys, len(model.vocabulary)
        self.tables = Tables.of(state.counts, state.slots, state.volumes, len(signals.channels))
        stored = second["pair.weight"] * second["inverse_spread"]
        self.network = Network(
            pair=_by_computed_feature(stored, signals.pair_features, pair_feature_names(signals.channels)),
            bias=-stored @ second["centre"],
            people=state.hidden,
            context=second["context"],
            floors=second["floors"],
            output=second["output"],
        )

    def keys(self, tokens: np.ndarray, context: np.ndarray, askers: np.ndarray) -> Keys:
        return question_keys(tokens, context, askers, self._key_table, self._terms, self.tables.channel_count)

    @abstractmethod
    def rerank(self, first: TopK, keys: Keys, context: np.ndarray, k: int) -> TopK:
        """The best k. People outside the shortlist keep their order, below it."""


def _by_computed_feature(weights: np.ndarray, stored: Sequence[str], computed: Sequence[str]) -> np.ndarray:
    """[unit, computed feature] A feature that came after the model was trained has no weight."""
    if unknown := set(stored) - set(computed):
        raise CqaError(f"this model reads the feature {min(unknown)}, which this cqa does not know; upgrade cqa")
    placed = np.zeros((len(weights), len(computed)), np.float32)
    placed[:, list(map(computed.index, stored))] = weights
    return placed
