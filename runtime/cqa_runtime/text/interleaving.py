"""The tokens of a transformer encoder, which reads a question both as word pieces and as terms.

Word pieces take the even columns and terms the odd ones, so a row stays the same when more padding is put after it.
A piece is stored as its id plus one, since some tokenisers give a real piece the id of our padding.
"""

from collections.abc import Sequence
from itertools import chain

import numpy as np

PIECE_COLUMNS, TERM_COLUMNS = slice(0, None, 2), slice(1, None, 2)


def interleaved(pieces: Sequence[Sequence[int]], terms: np.ndarray) -> np.ndarray:
    """From each question's piece ids and its row of terms, whose order does not matter."""
    # With their padding moved to the end, a question's terms seldom make its row longer than its pieces do.
    terms = -np.sort(-terms, axis=1)[:, : np.count_nonzero(terms, axis=1).max(initial=0)]
    lengths = np.array(list(map(len, pieces)), int)
    width = max(lengths.max(initial=1), terms.shape[1])
    tokens = np.zeros((len(pieces), 2 * width), np.int32)
    tokens[:, PIECE_COLUMNS][np.arange(width) < lengths[:, None]] = np.fromiter(chain(*pieces), np.int32) + 1
    tokens[:, TERM_COLUMNS][:, : terms.shape[1]] = terms
    return tokens
