"""Works out how many more questions each person may take."""

from datetime import date

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cqa_runtime.live.ledger import WEEK, Entries
from cqa_runtime.live.policy import Policy
from cqa_runtime.live.roster import Roster

_UNLIMITED = 1 << 31
_THIS_DAY = WEEK - 1


class Room:
    """What the caps leave of one batch, for each person of the roster. `in_turn` makes each question a batch."""

    def __init__(self, roster: Roster, entries: Entries | None, policy: Policy, day: date, in_turn: bool) -> None:
        self._in_batch = _limits(len(roster), policy.cap, roster.batch_caps)
        if in_turn:
            self._in_batch[self._in_batch > 0] = _UNLIMITED
        if entries is None:
            self._lasting = _limits(len(roster), None, {})
            return
        # Counting the ledger takes long, so the count stays with it, and `spend` keeps that count up to date.
        settings = day, policy.daily_cap, policy.weekly_cap
        if settings not in entries.memo:
            entries.memo.clear()
            entries.memo[settings] = _lasting_room(roster, entries, policy)
        self._lasting = entries.memo[settings].copy() if policy.preview else entries.memo[settings]

    def __len__(self) -> int:
        return len(self._in_batch)

    def left(self) -> np.ndarray:
        return np.maximum(np.minimum(self._in_batch, self._lasting), 0)

    def spend(self, people: np.ndarray) -> None:
        np.subtract.at(self._lasting, people, 1)
        self.spend_in_batch(people)

    def spend_in_batch(self, people: np.ndarray) -> None:
        """For asks that the ledger has counted already."""
        np.subtract.at(self._in_batch, people, 1)


def _limits(people: int, general: int | None, own: dict[int, int]) -> np.ndarray:
    limits = np.full(people, _UNLIMITED if general is None else min(general, _UNLIMITED))
    if own:
        limits[list(own)] = [min(cap, _UNLIMITED) for cap in own.values()]
    return limits


def _lasting_room(roster: Roster, entries: Entries, policy: Policy) -> np.ndarray:
    daily = _limits(len(roster), policy.daily_cap, roster.daily_caps)
    weekly = _limits(len(roster), policy.weekly_cap, roster.weekly_caps)
    people, asks = _asks_by_day(roster, entries)
    daily[people] -= asks[:, _THIS_DAY]
    # Runs for later days may have come first, so every week that holds this day counts.
    weekly[people] -= sliding_window_view(asks, WEEK, axis=1).sum(axis=2).max(axis=1)
    return np.minimum(daily, weekly)


def _asks_by_day(roster: Roster, entries: Entries) -> tuple[np.ndarray, np.ndarray]:
    """Some people, and [person, day] their asks from six days before this one to six days after."""
    counts = entries.counts_within_a_week()
    numbers = roster.numbers_meant(user for user, _, _ in counts)
    cells = [(number, _THIS_DAY + later, count) for user, later, count in counts for number in numbers[user]]
    owners, days, amounts = np.array(cells, np.int64).reshape(-1, 3).T
    people, rows = np.unique(owners, return_inverse=True)
    asks = np.zeros((len(people), 2 * WEEK - 1), np.int64)
    np.add.at(asks, (rows, days), amounts)
    return people, asks
