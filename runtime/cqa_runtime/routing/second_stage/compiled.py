"""The second stage in Numba."""

import numpy as np

from cqa_runtime.backends.base import NOBODY, TopK
from cqa_runtime.backends.cpu.best import keep_best, pack, unpack_score, unpack_user
from cqa_runtime.backends.cpu.simd import (
    LANES,
    accumulate,
    add,
    count_bits,
    inlined,
    kernel,
    load,
    lowest_bit,
    maximum,
    splat,
    total,
)
from cqa_runtime.backends.cpu.tiles import PANEL, ROWS, affine, round_up, to_panels
from cqa_runtime.routing.second_stage.base import (
    AFTER_CHANNELS,
    FIRST_STAGE,
    GAP,
    LONGEST,
    MEDIUM,
    PER_CHANNEL,
    SHARE,
    SHORTEST,
    STRONGEST,
    TAGGED,
    WORDING,
    Keys,
    Network,
    Reranked,
    SecondStage,
    Tables,
)
from cqa_runtime.routing.state.keys import NO_KEY, TAG, THEMES_PER_QUESTION, WORD, NearThemes
from cqa_runtime.routing.state.themes import ThemeFinder
from cqa_runtime.store.model import RouterModel, read_only


class CompiledSecondStage(SecondStage):
    def __init__(self, model: RouterModel) -> None:
        super().__init__(model)
        self._finder = None if model.themes is None else ThemeFinder(model.themes)

    def _laid_out(self, network: Network) -> Network:
        # All are read-only, so that one compiled kernel serves every network.
        return Network(*map(read_only, network._replace(pair=to_panels(network.pair))))

    def _near_themes(self, encodings: np.ndarray) -> NearThemes:
        assert self._finder is not None
        return self._finder.nearest(encodings, THEMES_PER_QUESTION)

    def _rescore(
        self, network: Network, first: TopK, keys: Keys, context: np.ndarray, extras: np.ndarray, k: int
    ) -> Reranked:
        users, scores, totals = _rerank(self.tables, network, keys, context, extras, *first, self.size, k)
        return Reranked(TopK(users, scores), totals)


@kernel
def pair_features(tables: Tables, keys: Keys, users: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """[question, place, feature] for training. Scoring uses each question's at once, and keeps none."""
    features = np.zeros((*users.shape, _feature_count(tables)), np.float32)
    scratch = _scratch(tables, users.shape[1])
    for question in range(len(users)):
        size = _filled(users[question], users.shape[1])
        _describe(tables, keys, question, users[question, :size], scores[question], features[question], scratch)
    return features


@inlined
def _feature_count(tables: Tables) -> int:
    return tables.channel_count * PER_CHANNEL + AFTER_CHANNELS


@inlined
def _add_evidence(line: np.ndarray, column: np.uint64, weight: float, values: np.ndarray, row: np.uint64) -> None:
    """All is read before anything is written, or the compiler would have to read again after each write."""
    short_at, medium_at, long_at = column + np.uint64(SHORTEST), column + np.uint64(MEDIUM), column + np.uint64(LONGEST)
    share_at, strongest_at = column + np.uint64(SHARE), column + np.uint64(STRONGEST)
    short = line[short_at] + weight * values[row, SHORTEST]
    medium = line[medium_at] + weight * values[row, MEDIUM]
    long = line[long_at] + weight * values[row, LONGEST]
    share, strongest = line[share_at] + weight, max(line[strongest_at], values[row, LONGEST])
    line[short_at], line[medium_at], line[long_at] = short, medium, long
    line[share_at], line[strongest_at] = share, strongest


@inlined
def _filled(users: np.ndarray, most: int) -> int:
    size = 0
    while size < min(most, len(users)) and users[size] != NOBODY:
        size += 1
    return size


@inlined
def _scratch(tables: Tables, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    slots = len(tables.slots)
    return (
        np.zeros(slots // 64 + 1, np.int64),
        np.empty(slots, np.int32),
        np.empty(size, np.int32),
        np.empty(tables.channel_count, np.float32),
    )


@kernel
def _describe(
    tables: Tables,
    keys: Keys,
    question: int,
    users: np.ndarray,
    scores: np.ndarray,
    features: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
) -> None:
    starts, blocks, masks, firsts, values, slots, volumes, channel_count = tables
    rows, channels, weights = keys
    listed, places, touched, mass = scratch
    count = 0
    for place in range(len(users)):
        slot = slots[users[place]]
        if not listed[slot >> 6]:
            gap = count
            while gap and touched[gap - 1] > slot >> 6:
                touched[gap] = touched[gap - 1]
                gap -= 1
            touched[gap] = slot >> 6
            count += 1
        listed[slot >> 6] |= 1 << (slot & 63)
        places[slot] = place
    mass[:] = 0
    features[:] = 0

    for position in range(rows.shape[1]):
        weight, channel = weights[question, position], channels[question, position]
        if weight == 0:
            continue
        mass[channel] += weight
        column = np.uint64(channel * PER_CHANNEL)
        # Unsigned places spare Numba its test for a negative index.
        key, one = rows[question, position], np.uint64(1)
        at, end = np.uint64(starts[key]), np.uint64(starts[key + 1])
        for wanted in touched[:count]:
            if at == end:
                break
            if blocks[at] > wanted:
                continue
            # Block numbers are distinct and ascend, which bounds how far ahead the wanted one can be.
            last = min(at + np.uint64(wanted - blocks[at]), end - one)
            if blocks[last] <= wanted:
                at = last
            while blocks[at] < wanted and at < last:
                middle = (at + last) >> one
                at, last = (middle + one, last) if blocks[middle] < wanted else (at, middle)
            people = masks[at]
            hits = people & listed[np.uint64(wanted)] if blocks[at] == wanted else 0
            while hits:
                row = np.uint64(firsts[at] + count_bits(people & ((hits & -hits) - 1)))
                line = features[np.uint64(places[np.uint64(wanted * 64 + lowest_bit(hits))])]
                hits &= hits - 1
                _add_evidence(line, column, weight, values, row)

    for channel in range(channel_count):
        if mass[channel] > 0:
            inverse, usual = np.float32(1) / mass[channel], np.float32(channel != channel_count - 1)
            column = np.uint64(channel * PER_CHANNEL)
            for place in range(len(users)):
                line, volume = features[place], volumes[np.uint64(users[place])]
                for life in range(LONGEST + 1):
                    line[column + np.uint64(life)] = line[column + np.uint64(life)] * inverse - usual * volume[life]
                line[column + np.uint64(SHARE)] *= inverse
                line[column + np.uint64(STRONGEST)] -= usual * volume[LONGEST]
    wording, tagged, rest = np.log1p(mass[WORD]), mass[TAG] > 0, channel_count * PER_CHANNEL
    for place in range(len(users)):
        features[place, rest + WORDING], features[place, rest + TAGGED] = wording, tagged
        features[place, rest + FIRST_STAGE] = scores[place]
    for block in touched[:count]:
        listed[block] = 0


@kernel
def _rerank(
    tables: Tables,
    network: Network,
    keys: Keys,
    context: np.ndarray,
    extras: np.ndarray,
    users: np.ndarray,
    scores: np.ndarray,
    shortlist: int,
    k: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    pair_panels, pair_bias, people, context_units, floors, output = network
    best_users, best_scores = users[:, :k].copy(), scores[:, :k].copy()
    units = len(pair_panels) * PANEL
    first_extra, totals = _feature_count(tables), np.full(len(users), -np.inf, np.float32)
    features = np.zeros((round_up(shortlist, ROWS), first_extra + extras.shape[2]), np.float32)
    hidden, bias = np.empty((len(features), units), np.float32), np.empty(units, np.float32)
    pairs, spare = np.empty(shortlist, np.int64), np.empty(shortlist, np.int64)
    scratch = _scratch(tables, shortlist)
    for question in range(len(users)):
        size = _filled(users[question], shortlist)
        if not size:
            continue
        _describe(tables, keys, question, users[question, :size], scores[question], features, scratch)
        for extra in range(extras.shape[2]):
            for place in range(size):
                features[place, first_extra + extra] = extras[question, place, extra]
        for unit in range(units):
            bias[unit] = pair_bias[unit]
        for key in context[question]:
            if key != NO_KEY:
                for unit in range(units):
                    bias[unit] += context_units[key, unit]
        affine(features, pair_panels, bias, hidden)
        for place in range(size):
            user, sums = users[question, place], splat(0.0)
            for unit in range(0, units, LANES):
                inputs = add(load(hidden, place * units + unit), load(people, user * units + unit))
                sums = accumulate(sums, maximum(inputs, load(floors, unit)), load(output, unit))
            pairs[place] = pack(total(sums), user)
        totals[question] = _log_total(pairs, size)
        lowest = unpack_score(keep_best(pairs, size, min(size, k), spare))
        for place in range(min(size, k)):
            best_users[question, place], best_scores[question, place] = (
                unpack_user(pairs[place]),
                unpack_score(pairs[place]),
            )
        for place in range(size, k):
            best_scores[question, place] += lowest - GAP - scores[question, size - 1]
    return best_users, best_scores, totals


@inlined
def _log_total(pairs: np.ndarray, size: int) -> float:
    highest, summed = unpack_score(pairs[0]), np.float32(0)
    for place in range(size):
        highest = max(highest, unpack_score(pairs[place]))
    for place in range(size):
        summed += np.exp(unpack_score(pairs[place]) - highest)
    return highest + np.log(summed)
