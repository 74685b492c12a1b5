"""The second stage in plain NumPy: the reference for the compiled one, and quicker to start."""

import numpy as np

from cqa_runtime.backends.base import NOBODY, TopK
from cqa_runtime.routing.second_stage.base import (
    AFTER_CHANNELS,
    FIRST_STAGE,
    GAP,
    LONGEST,
    PER_CHANNEL,
    SHARE,
    STRONGEST,
    TAGGED,
    WORDING,
    Keys,
    Network,
    Reranked,
    SecondStage,
)
from cqa_runtime.routing.state.keys import (
    LEAST_THEME_MASS,
    NO_KEY,
    TAG,
    THEME_SHARPNESS,
    THEMES_PER_QUESTION,
    WORD,
    NearThemes,
)
from cqa_runtime.store.model import SMALLEST_NORM


class PlainSecondStage(SecondStage):
    def _near_themes(self, encodings: np.ndarray) -> NearThemes:
        themes = self._model.themes
        assert themes is not None
        directions = encodings[:, -themes.shape[1] :]
        cosines = directions / np.linalg.norm(directions, axis=1, keepdims=True).clip(SMALLEST_NORM) @ themes.T
        nearest = np.argsort(-cosines, axis=1, kind="stable")[:, : THEMES_PER_QUESTION + 1]
        best = np.take_along_axis(cosines, nearest, axis=1)
        weights = np.exp(THEME_SHARPNESS * (best - best[:, :1]))
        weights = weights[:, :-1] - weights[:, -1:]
        return NearThemes(nearest[:, :-1], weights / (weights.sum(axis=1, keepdims=True) + LEAST_THEME_MASS))

    def _rescore(
        self, network: Network, first: TopK, keys: Keys, context: np.ndarray, extras: np.ndarray, k: int
    ) -> Reranked:
        best, totals = TopK(first.users.copy(), first.scores.copy()), np.full(len(context), -np.inf, np.float32)
        for row, (users, scores, shared, *own_keys) in enumerate(zip(*best, context, *keys, strict=True)):
            if not (size := np.count_nonzero(users[: self.size] != NOBODY)):
                continue
            features = np.hstack([self.features(users[:size], scores[:size], Keys(*own_keys)), extras[row, :size]])
            hidden = features @ network.pair.T + network.bias + network.people[users[:size]]
            hidden += network.context[shared[shared != NO_KEY]].sum(axis=0)
            new = (np.maximum(hidden, network.floors) * network.output).sum(axis=1).astype(np.float32)
            order = np.lexsort((users[:size], -new))
            scores[size:] += new.min() - GAP - scores[size - 1]
            users[:size], scores[:size] = users[order], new[order]
            totals[row] = np.logaddexp.reduce(new)
        return Reranked(TopK(best.users[:, :k], best.scores[:, :k]), totals)

    def features(self, users: np.ndarray, scores: np.ndarray, keys: Keys) -> np.ndarray:
        """[user, pair feature] for one question."""
        channels = self.tables.channel_count
        counted = np.zeros((len(users), channels, PER_CHANNEL))
        mass = np.bincount(keys.channels, keys.weights, channels)
        for key, channel, weight in zip(*(column[keys.weights > 0] for column in keys), strict=True):
            found, values = self._look_up(key, self.tables.slots[users])
            counted[found, channel, :SHARE] += values * (weight / mass[channel])
            counted[found, channel, SHARE] += weight / mass[channel]
            counted[found, channel, STRONGEST] = np.maximum(counted[found, channel, STRONGEST], values[:, LONGEST])
        # Evidence is measured against what their volume alone would give, except in the asker's channel.
        is_relative = (mass > 0) & (np.arange(channels) != channels - 1)
        usual = self.tables.volumes[users, None] * is_relative[:, None]
        counted[:, :, :SHARE] -= usual
        counted[:, :, STRONGEST] -= usual[:, :, LONGEST]
        rest = np.empty((len(users), AFTER_CHANNELS))
        rest[:, WORDING], rest[:, TAGGED], rest[:, FIRST_STAGE] = np.log1p(mass[WORD]), mass[TAG] > 0, scores
        return np.column_stack([counted.reshape(len(users), -1), rest])

    def _look_up(self, key: int, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of these people have answered the key, and their values."""
        tables, (start, end) = self.tables, self.tables.starts[key : key + 2]
        at = start + np.searchsorted(tables.blocks[start:end], slots >> 6)
        found = np.flatnonzero(at < end)
        bits, masks = np.uint64(1) << (slots[found] & 63).astype(np.uint64), tables.masks[at[found]].view(np.uint64)
        hit = (tables.blocks[at[found]] == slots[found] >> 6) & (masks & bits > 0)
        rows = tables.firsts[at[found]] + np.bitwise_count(masks & (bits - np.uint64(1)))
        return found[hit], tables.values[rows[hit]]
