"""Picks the best few of a short list of (score, user) pairs.

A pair is packed into one integer that orders by score, then by falling user. Counting the larger ones gives a
pair's place without a branch, which on short lists beats a heap or a sort, whose branches cannot be predicted.
"""

import numpy as np

from cqa_runtime.backends.cpu.simd import inlined, kernel

_LOW_BITS = 0x7FFFFFFF
_LONGEST_COUNTED = 320


@inlined
def pack(score: float, user: int) -> np.int64:
    bits = np.int64(np.float32(score + np.float32(0)).view(np.int32))  # Adding zero turns -0.0 into 0.0.
    return (bits ^ (bits >> 31 & _LOW_BITS)) << 32 | (_LOW_BITS - user)


@inlined
def unpack_score(pair: np.int64) -> np.float32:
    bits = pair >> 32
    return np.int32(bits ^ (bits >> 31 & _LOW_BITS)).view(np.float32)


@inlined
def unpack_user(pair: np.int64) -> np.int64:
    return _LOW_BITS - (pair & _LOW_BITS)


@kernel
def keep_best(pairs: np.ndarray, size: int, k: int, spare: np.ndarray) -> np.int64:
    """Move the k best of pairs[:size], which are distinct, to the front in order. Returns the k-th."""
    if size > _LONGEST_COUNTED:
        _heap_sort(pairs, size)
        return pairs[k - 1]
    for entry in range(size):
        pair, place = pairs[entry], 0
        for other in range(size):
            place += pairs[other] > pair
        spare[place] = pair
    for place in range(k):
        pairs[place] = spare[place]
    return pairs[k - 1]


@inlined
def _heap_sort(pairs: np.ndarray, size: int) -> None:
    """Numba's own sort would add seconds to the first run, which compiles these kernels."""
    for turn in range(size + size // 2 - 1, 0, -1):
        parent, end = max(turn - size, 0), min(turn, size)
        if turn < size:
            pairs[0], pairs[end] = pairs[end], pairs[0]
        while 2 * parent + 1 < end:
            child = 2 * parent + 1
            if child + 1 < end and pairs[child + 1] < pairs[child]:
                child += 1
            if pairs[parent] <= pairs[child]:
                break
            pairs[parent], pairs[child] = pairs[child], pairs[parent]
            parent = child
