"""How each author's earlier answers did, as of any moment. It is worked out from the history's columns."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

import numpy as np

from cqa_runtime.posts.dates import DAY
from cqa_runtime.posts.threads import ACCEPTED_WINS
from cqa_runtime.posts.timeline import VOTES_SETTLE
from cqa_runtime.store.history import History
from cqa_runtime.store.tables import NO_TIME
from cqa_runtime.support.columns import starts_of

_DAY, _SETTLING = (span // timedelta(microseconds=1) for span in (DAY, VOTES_SETTLE))
_LATELY = 60 * _DAY
# An answer's rivals are those posted up to a week after it. It is judged once their votes have settled too.
_JUDGED_AFTER = 2 * _SETTLING


class Record(NamedTuple):
    """A row for each author who was asked about. Someone with no earlier answer has zeros."""

    answers: np.ndarray
    recent_answers: np.ndarray
    days_since_first: np.ndarray
    judged: np.ndarray  # The fields below are sums over the judged answers.
    contests: np.ndarray  # Whether it had rivals.
    standing: np.ndarray  # From -1 if all its rivals beat it, to 1 if it beat them all.
    log_votes: np.ndarray
    liked: np.ndarray  # Whether it was accepted or voted up.


class Records:
    """Everything is as of when a question was asked, so none of it can come from that question's own thread."""

    def __init__(self, history: History) -> None:
        table, asked = history.answers, history.asked_times()
        rows = history.live_answers()
        rows = rows[asked[table.thread[rows]] != NO_TIME]
        threads = table.thread[rows]
        posted = np.maximum(table.created[rows], asked[threads])
        votes = np.nan_to_num(table.votes[rows])
        merits = votes + ACCEPTED_WINS * (table.accepted[rows] == 1)
        rivals, lead = _among_rivals(threads, posted, merits)
        outcomes = {
            "contests": rivals > 0,
            "standing": lead / np.maximum(rivals, 1),
            "log_votes": np.sign(votes) * np.log1p(np.abs(votes)),
            "liked": merits > 0,
        }
        helpful = np.flatnonzero(np.isin(rows, history.helpful_answers()))
        self._people = history.people
        self._by_author = _Timelines(table.user[rows[helpful]], posted[helpful])
        in_order = helpful[self._by_author.order]
        # With a last place to read for those who have no answers.
        self._posted = np.append(posted[in_order], 0)
        self._totals = {name: np.append(0.0, np.cumsum(column[in_order])) for name, column in outcomes.items()}

    def before(self, users: Sequence[str | None], asked: np.ndarray) -> Record:
        """`asked` is in microseconds. NO_TIME stands for a moment when all of an author's answers are judged."""
        authors, timelines = self._people.rows_of(users), self._by_author
        first, last = timelines.start(authors), timelines.start(authors + 1) - 1
        now = np.where(asked == NO_TIME, self._posted[last] + _JUDGED_AFTER + _DAY, asked)
        end, judged_end = timelines.before(authors, now), timelines.before(authors, now - _JUDGED_AFTER)
        return Record(
            answers=end - first,
            recent_answers=end - timelines.before(authors, now - _LATELY),
            days_since_first=np.where(end > first, (now - self._posted[first]) / _DAY, 0),
            judged=judged_end - first,
            **{name: total[judged_end] - total[first] for name, total in self._totals.items()},
        )


class _Timelines:
    """Events in the order of their groups, and by time within each. Its methods return places in that order."""

    def __init__(self, groups: np.ndarray, times: np.ndarray) -> None:
        self._times, ranks = np.unique(times, return_inverse=True)
        keys = self._keys_of(groups, ranks)
        self.order = np.argsort(keys, kind="stable")
        self._keys = keys[self.order]

    def start(self, groups: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._keys, self._keys_of(groups, 0))

    def before(self, groups: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Where each group's events that are earlier than its time end."""
        return np.searchsorted(self._keys, self._keys_of(groups, np.searchsorted(self._times, times)))

    def _keys_of(self, groups: np.ndarray, ranks: np.ndarray | int) -> np.ndarray:
        return groups.astype(np.int64) * (len(self._times) + 1) + ranks


def _among_rivals(threads: np.ndarray, posted: np.ndarray, merits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each answer, how many rivals it has, and how many more of them it beat than beat it."""
    by_thread = _Timelines(threads, posted)
    firsts, ends = by_thread.start(threads), by_thread.before(threads, posted + _SETTLING + 1)
    ranks = np.unique(merits, return_inverse=True)[1]
    worse, level = _count_below_and_equal(ranks[by_thread.order], firsts, ends, ranks)
    better = ends - firsts - worse - level
    return ends - firsts - 1, worse - better


def _count_below_and_equal(
    values: np.ndarray, firsts: np.ndarray, ends: np.ndarray, limits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How many of each `values[first:end]` are below its limit, and how many equal it.

    Comparing all pairs would be quadratic in a thread's length. So, as in a wavelet matrix, each round moves the
    values with a 0 in one bit to the front, and each range follows those that still agree with its limit.
    """
    below = np.zeros(len(limits), np.int64)
    for bit in reversed(range(int(values.max(initial=0)).bit_length())):
        has_one, limit_has_one = (values >> bit & 1).astype(bool), (limits >> bit & 1).astype(bool)
        zeros_before = starts_of(~has_one)
        zeros_first, zeros_end, all_zeros = zeros_before[firsts], zeros_before[ends], zeros_before[-1]
        below += limit_has_one * (zeros_end - zeros_first)
        firsts = np.where(limit_has_one, all_zeros + firsts - zeros_first, zeros_first)
        ends = np.where(limit_has_one, all_zeros + ends - zeros_end, zeros_end)
        values = np.concatenate([values[~has_one], values[has_one]])
    return below, ends - firsts
