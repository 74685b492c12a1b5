"""Word2Vec's skip-gram with negative sampling (Mikolov and others, 2013), over words or over walks.

A word draws its negative samples once for its whole window, and weights them by its neighbours. The expected
gradient is the same as with fresh samples for each neighbour, for less than half of the products.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cqa_runtime.support.columns import starts_of
from cqa_runtime.support.compiling import cached_njit

_WINDOW = 5
_NEGATIVES_PER_NEIGHBOUR, _NEGATIVES = 5, 10
_FIRST_RATE, _LAST_RATE = 0.025, 0.0001
_COMMON_SHARE = 1e-3  # Symbols that are commoner than about this are thinned out.
_NOISE_POWER = 0.75
_SURE = np.float32(20)  # Log odds beyond this could overflow.
_MOST_NOISE = 1 << 21  # A long pass reads its negative samples round and round.


class Sequences(NamedTuple):
    """Texts or walks, end to end."""

    symbols: np.ndarray
    lengths: np.ndarray


def skipgram(draw: Callable[[], Sequences], passes: int, symbols: int, size: int, seed: int) -> np.ndarray:
    """[symbol, size] vectors. `draw` gives the sequences of each pass. The same seed gives the same vectors."""
    random = np.random.default_rng(seed)
    vectors = (2 * random.random((symbols, size), np.float32) - 1) / size
    contexts = np.zeros_like(vectors)
    rates = np.linspace(_FIRST_RATE, _LAST_RATE, passes + 1)
    for number in range(passes):
        sequences = draw()
        if not len(sequences.symbols):
            continue
        counts = np.bincount(sequences.symbols, minlength=symbols)
        kept, starts = _thinned(sequences, counts, random)
        noise = _noise(counts, min(_NEGATIVES * len(kept), _MOST_NOISE), random)
        reaches = random.integers(1, _WINDOW + 1, len(kept), np.int8)
        _train(vectors, contexts, kept, starts, reaches, noise, rates[number], rates[number + 1])
    return vectors


def _thinned(sequences: Sequences, counts: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The symbols that are kept, and where each sequence starts among them."""
    rarity = _COMMON_SHARE * counts.sum() / np.maximum(counts, 1)
    chances = (np.sqrt(rarity) + rarity).astype(np.float32)
    is_kept = random.random(len(sequences.symbols), np.float32) < chances[sequences.symbols]
    return sequences.symbols[is_kept].astype(np.int32), starts_of(is_kept)[starts_of(sequences.lengths)]


def _noise(counts: np.ndarray, samples: int, random: np.random.Generator) -> np.ndarray:
    """Negative samples. Shuffling is several times as fast as drawing each."""
    weights = counts**_NOISE_POWER
    draws = random.multinomial(samples, weights / weights.sum())
    return random.permutation(np.repeat(np.arange(len(counts)), draws))


@cached_njit(fastmath=True, nogil=True, error_model="numpy")
def _train(
    vectors: np.ndarray,
    contexts: np.ndarray,
    symbols: np.ndarray,
    starts: np.ndarray,
    reaches: np.ndarray,
    noise: np.ndarray,
    first_rate: float,
    last_rate: float,
) -> None:
    size, one = vectors.shape[1], np.float32(1)
    change = np.empty(size, np.float32)
    targets, steps = np.empty(2 * _WINDOW + _NEGATIVES, np.int64), np.empty(2 * _WINDOW + _NEGATIVES, np.float32)
    for sequence in range(len(starts) - 1):
        start, end = starts[sequence], starts[sequence + 1]
        rate = np.float32(first_rate + (last_rate - first_rate) * start / len(symbols))
        for centre in range(start, end):
            symbol, neighbours = symbols[centre], 0
            for position in range(max(start, centre - reaches[centre]), min(end, centre + reaches[centre] + 1)):
                if position != centre:
                    targets[neighbours] = symbols[position]
                    neighbours += 1
            for sample in range(_NEGATIVES):
                targets[neighbours + sample] = noise[(_NEGATIVES * centre + sample) % len(noise)]

            # All the products come before any update, so that their rows are fetched side by side.
            for place in range(neighbours + _NEGATIVES):
                target, product = targets[place], np.float32(0)
                for column in range(size):
                    product += vectors[symbol, column] * contexts[target, column]
                steps[place] = product
            change[:] = 0
            negative_weight = np.float32(neighbours * _NEGATIVES_PER_NEIGHBOUR / _NEGATIVES)
            for place in range(neighbours + _NEGATIVES):
                target, chance = targets[place], one / (one + np.exp(-min(max(steps[place], -_SURE), _SURE)))
                step = rate * (one - chance if place < neighbours else -chance * negative_weight)
                for column in range(size):
                    change[column] += step * contexts[target, column]
                    contexts[target, column] += step * vectors[symbol, column]
            for column in range(size):
                vectors[symbol, column] += change[column]
