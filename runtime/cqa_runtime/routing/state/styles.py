"""The styles of all of a history's titles at once. Most are tidy ASCII, whose bytes tell without decoding."""

import numpy as np

from cqa_runtime.routing.state.keys import style_key, style_of
from cqa_runtime.support.columns import Blobs
from cqa_runtime.support.compiling import cached_njit

_SPACE, _LAST_PRINTABLE, _DOLLAR, _BACKTICK, _QUESTION_MARK, _SMALL_A, _SMALL_Z = b" ~$`?az"
_TITLES_AT_ONCE = 50_000


def styles_of(titles: Blobs) -> np.ndarray:
    """`style_of` each title."""
    is_tidy, has_code = _scan(titles.starts, titles.data)
    styles, tidy, others = np.empty(len(titles), np.int32), np.flatnonzero(is_tidy), np.flatnonzero(~is_tidy)
    first, last = titles.data[titles.starts[tidy]], titles.data[titles.starts[tidy + 1] - 1]
    is_casual = (first >= _SMALL_A) & (first <= _SMALL_Z)
    styles[tidy] = style_key(titles.sizes[tidy], last == _QUESTION_MARK, is_casual, has_code[tidy])
    for rows in np.split(others, range(_TITLES_AT_ONCE, len(others), _TITLES_AT_ONCE)):
        styles[rows] = list(map(style_of, titles.texts(rows)))
    return styles


@cached_njit(nogil=True)
def _scan(starts: np.ndarray, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which titles are printable ASCII with single spaces between words, and which have a mark of code."""
    is_tidy, has_code = np.empty(len(starts) - 1, np.bool_), np.empty(len(starts) - 1, np.bool_)
    for row in range(len(is_tidy)):
        is_odd, is_code, follows_space = False, False, True
        for byte in data[starts[row] : starts[row + 1]]:
            is_odd |= (byte < _SPACE) | (byte > _LAST_PRINTABLE) | (follows_space & (byte == _SPACE))
            is_code |= (byte == _DOLLAR) | (byte == _BACKTICK)
            follows_space = byte == _SPACE
        is_tidy[row], has_code[row] = not (is_odd or follows_space), is_code
    return is_tidy, has_code
