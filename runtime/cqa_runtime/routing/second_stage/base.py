"""What the second stage reads, whichever way it is computed."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from cqa_runtime.backends.base import TopK
from cqa_runtime.routing.state.keys import ASKER, CHANNELS, NO_KEY
from cqa_runtime.store.model import Model

# Per channel: the mean evidence of the question's keys at three half-lives, the share of those keys that the
# person has answered, and the strongest evidence of any one. Then come how much the question's words weigh,
# whether it has tags, and the first stage's score.
PER_CHANNEL = 5
PAIR_FEATURES = CHANNELS * PER_CHANNEL + 3
SHARE, STRONGEST = 3, 4
# People outside the shortlist start this far below its last.
GAP = 0.01


class Tables(NamedTuple):
    starts: np.ndarray  # [key] its first block
    blocks: np.ndarray  # [block] which 64 slots it covers
    masks: np.ndarray  # [block] which of them have answered the key
    firsts: np.ndarray  # [block] the row of `values` for the first of those
    values: np.ndarray
    slots: np.ndarray  # [user]
    volumes: np.ndarray  # [user, half-life]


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


def weigh_keys(rows: np.ndarray, channels: np.ndarray, weights: np.ndarray) -> Keys:
    """`channels` and `weights` describe every key but the askers', who come after."""
    is_asker = rows >= len(channels)
    fixed = np.where(is_asker, 0, rows)
    return Keys(
        rows, np.where(is_asker, np.int8(ASKER), channels[fixed]), np.where(is_asker, np.float32(1), weights[fixed])
    )


def key_rows(tokens: np.ndarray, context: np.ndarray, askers: np.ndarray, terms: int, fixed: int) -> np.ndarray:
    """Terms, context keys and askers in the one numbering, with 0 for none."""
    others = np.concatenate(
        [np.where(context == NO_KEY, 0, context + terms), np.where(askers < 0, 0, askers + fixed)[:, None]], 1
    )
    return np.concatenate([tokens, others], axis=1, dtype=np.int32)


class SecondStage(ABC):
    def __init__(self, model: Model) -> None:
        second = model.arrays("second.")
        self.size = model.manifest.shortlist
        self._terms = len(model.array("encoder.embedding"))
        self._channels, self._weights = model.array("keys.channels"), model.array("keys.weights")
        slots, volumes = model.array("people.slots"), model.array("people.volumes")
        self.tables = Tables(**model.arrays("counts."), slots=slots, volumes=volumes)
        pair = second["pair.weight"] * second["inverse_spread"]
        layers = model.array("people.hidden"), second["context"], second["floors"], second["output"]
        self.network = Network(pair, -pair @ second["centre"], *layers)

    def keys(self, tokens: np.ndarray, context: np.ndarray, askers: np.ndarray) -> Keys:
        rows = key_rows(tokens, context, askers, self._terms, len(self._channels))
        return weigh_keys(rows, self._channels, self._weights)

    @abstractmethod
    def rerank(self, first: TopK, keys: Keys, context: np.ndarray, k: int) -> TopK:
        """The best k. People outside the shortlist keep their order, below it."""
