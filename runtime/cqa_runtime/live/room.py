"""Works out how many more questions each person may take."""

from datetime import date
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cqa_runtime.live.ledger import WEEK, Entries
from cqa_runtime.live.policy import Policy
from cqa_runtime.live.roster import Roster

_UNLIMITED = np.iinfo(np.int32).max
_THIS_DAY = WEEK - 1


class Room:
    """What the caps leave of one batch, for each person of the roster. `in_turn` makes each question a batch."""

    def __init__(self, roster: Roster, entries: Entries | None, policy: Policy, day: date, in_turn: bool) -> None:
        self.people = len(roster)
        self._in_batch: np.ndarray | None = None
        self._lasting = None if entries is None else _remembered_room(roster, entries, policy, day)
        if self._lasting is None or policy.cap is not None or roster.batch_caps:
            self._in_batch = _limits(len(roster), policy.cap, roster.batch_caps)
            if in_turn:
                self._in_batch[self._in_batch > 0] = _UNLIMITED

    def left(self) -> np.ndarray:
        """Callers must not change it."""
        return reduce(np.minimum, (room for room in (self._in_batch, self._lasting) if room is not None))

    def spend(self, people: np.ndarray) -> None:
        if self._lasting is not None:
            np.subtract.at(self._lasting, people, 1)
        self.spend_in_batch(people)

    def spend_in_batch(self, people: np.ndarray) -> None:
        """For asks that the ledger has counted already."""
        if self._in_batch is not None:
            np.subtract.at(self._in_batch, people, 1)
            self._in_batch[people] = self._in_batch[people].clip(0)


def _limits(people: int, general: int | None, own: dict[int, int]) -> np.ndarray:
    limits = np.full(people, _UNLIMITED if general is None else min(general, _UNLIMITED), np.int32)
    if own:
        limits[list(own)] = [min(cap, _UNLIMITED) for cap in own.values()]
    return limits


def _remembered_room(roster: Roster, entries: Entries, policy: Policy, day: date) -> np.ndarray:
    """Counting the ledger takes long, so the result stays with it, and `Room.spend` keeps that up to date."""
    settings = day, policy.daily_cap, policy.weekly_cap
    if settings not in entries.memo:
        entries.memo.clear()
        entries.memo[settings] = _lasting_room(roster, entries, policy)
    room: np.ndarray = entries.memo[settings]
    return room.copy() if policy.preview else room


def _lasting_room(roster: Roster, entries: Entries, policy: Policy) -> np.ndarray:
    daily = _limits(len(roster), policy.daily_cap, roster.daily_caps)
    weekly = _limits(len(roster), policy.weekly_cap, roster.weekly_caps)
    people, asks = _asks_by_day(roster, entries)
    daily[people] -= asks[:, _THIS_DAY]
    # Runs for later days may have come first, so every week that holds this day counts.
    weekly[people] -= sliding_window_view(asks, WEEK, axis=1).sum(axis=2).max(axis=1)
    return np.minimum(daily, weekly).clip(0)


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
