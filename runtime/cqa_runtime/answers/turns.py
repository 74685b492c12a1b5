"""Who answered when, as columns over the answers of a batch of threads."""

from collections.abc import Sequence

import numpy as np

from cqa_runtime.posts.threads import UNDATED, Answer, Thread, asked_at, named_answers
from cqa_runtime.store.tables import NO_TIME, microseconds
from cqa_runtime.support.columns import starts_of

NOBODY = 0
_HOUR = 3600 * 10**6


def in_posting_order(thread: Thread, answers: Sequence[Answer]) -> list[int]:
    """Places in `answers`. Whole-day dates tie, and a file may list by votes, so numbered ids settle ties."""
    numbers = [(answer.id or "").rpartition(":")[2] for answer in answers]
    if not all(map(str.isdecimal, numbers)):
        numbers = [""] * len(answers)
    asked = thread.created or UNDATED
    keys = [(answer.created or asked, len(number), number) for answer, number in zip(answers, numbers, strict=True)]
    return sorted(range(len(answers)), key=keys.__getitem__)


class Turns:
    """A row for each answer, thread after thread, and in posting order within each."""

    def __init__(self, threads: Sequence[Thread]) -> None:
        self.answers: list[Answer] = []
        given_rows: list[int] = []
        counts = []
        for thread in threads:
            answers = [answer for _, answer in named_answers(thread)]
            order = in_posting_order(thread, answers)
            given_rows += [len(self.answers) + place for place in order]
            self.answers += [answers[place] for place in order]
            counts.append(len(answers))
        self.as_given = np.argsort(given_rows)  # Puts a column back into the order of the threads' own lists.
        self.thread = np.repeat(np.arange(len(threads)), counts)
        self._first = starts_of(counts)[self.thread]
        self.place = np.arange(len(self.answers)) - self._first

        self.asked = microseconds(list(map(asked_at, threads)))[self.thread]
        self.posted = microseconds([answer.created for answer in self.answers])
        numbers: dict[str | None, int] = {None: NOBODY}
        self.author = np.array([numbers.setdefault(answer.user, len(numbers)) for answer in self.answers])
        askers = np.array([numbers.get(thread.asker, NOBODY) for thread in threads])
        self.by_asker = (self.author == askers[self.thread]) & (self.author != NOBODY)

    def previous(self, column: np.ndarray, for_first: np.ndarray | int = 0) -> np.ndarray:
        """The value of the answer before each one."""
        return np.where(self.place > 0, np.roll(column, 1), for_first)

    def earlier_sum(self, column: np.ndarray) -> np.ndarray:
        """Over the earlier answers of each one's thread."""
        before = np.cumsum(column, axis=0, dtype=np.float64) - column
        return before - before[self._first]

    def earlier_maximum(self, counts: np.ndarray) -> np.ndarray:
        """Over the earlier answers of each one's thread. A first answer gets its own count."""
        floor = self.thread * (counts.max() + 1)  # Lifts each thread above all those before it.
        return self.previous(np.maximum.accumulate(floor + counts) - floor, counts)

    def earlier_by_author(self) -> np.ndarray:
        """How many answers each one's author had already posted in the thread."""
        keys = self.thread * (self.author.max() + 1) + self.author
        order = np.argsort(keys, kind="stable")
        counts = np.argsort(order) - np.searchsorted(keys[order], keys)
        return np.where(self.author == NOBODY, 0, counts)

    def hours_since(self, times: np.ndarray) -> np.ndarray:
        """From these times to each answer's. It is NaN where either is unknown, so it compares with nothing."""
        is_known = (times != NO_TIME) & (self.posted != NO_TIME)
        return np.where(is_known, (self.posted - times) / _HOUR, np.nan)
