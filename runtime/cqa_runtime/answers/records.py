"""How each author's earlier answers did, as of any moment."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from itertools import accumulate

from cqa_runtime.posts.dates import DAY
from cqa_runtime.posts.threads import Thread, asked_at, merit
from cqa_runtime.posts.timeline import VOTES_SETTLE
from cqa_runtime.store.history import History

RECORD_FEATURES = 8
_LATELY = 60 * DAY
# When it became known, then: whether it had rivals, how it stood among them, its log votes, whether it had any.
Outcome = tuple[datetime, float, float, float, float]


class Records:
    """Everything is as of when a question was asked, so none of it can come from that question's own thread."""

    def __init__(self, history: History) -> None:
        outcomes: dict[str, list[Outcome]] = defaultdict(list)
        self._answered: dict[str, list[datetime]] = defaultdict(list)
        for thread in history:
            for user, posted, outcome in _outcomes(thread):
                self._answered[user].append(posted)
                outcomes[user].append(outcome)
        self._sums = {}
        for user, rows in outcomes.items():
            self._answered[user].sort()
            times, *columns = zip(*sorted(rows), strict=True)
            self._sums[user] = times, [list(accumulate(column, initial=0.0)) for column in columns]

    def before(self, user: str | None, asked: datetime | None) -> tuple[float, ...]:
        posts = self._answered.get(user or "", [])
        if not (count := bisect_left(posts, asked) if asked else len(posts)):
            return (0.0,) * RECORD_FEATURES
        now = asked or posts[-1] + 2 * VOTES_SETTLE + DAY
        times, sums = self._sums[user or ""]
        judged = bisect_left(times, now)
        contests, standing, votes, liked = (column[judged] for column in sums)
        return (
            1.0,
            math.log1p(count),
            math.log1p(count - bisect_left(posts, now - _LATELY)),
            math.log1p((now - posts[0]) / DAY),
            standing / (contests + 3),
            standing / (contests + 15),
            votes / (judged + 3),
            liked / (judged + 3),
        )


def _outcomes(thread: Thread) -> Iterator[tuple[str, datetime, Outcome]]:
    """An answer's rivals are those posted up to a week after it. Its outcome is known once their votes settle."""
    if (asked := asked_at(thread)) is None:
        return
    answers = sorted(thread.answers, key=lambda answer: answer.created or asked)
    times = [max(answer.created or asked, asked) for answer in answers]
    merits = list(map(merit, answers))
    for answer, posted, own in zip(answers, times, merits, strict=True):
        if answer.user and answer.user != thread.asker:
            field = merits[: bisect_right(times, posted + VOTES_SETTLE)]
            standing = sum((own > other) - (own < other) for other in field) / max(len(field) - 1, 1)
            votes = math.copysign(math.log1p(abs(answer.votes or 0)), answer.votes or 0)
            yield answer.user, posted, (posted + 2 * VOTES_SETTLE, len(field) > 1, standing, votes, own > 0)
