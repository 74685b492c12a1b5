"""Decides which posts a model may see, and what its date is."""

import heapq
from collections.abc import Mapping
from datetime import UTC, datetime
from itertools import pairwise
from typing import TypeVar

from msgspec import structs

from cqa_runtime.posts.dates import DAY, start_of_day
from cqa_runtime.posts.threads import UNDATED, Thread, asked_at
from cqa_runtime.support.console import log

T = TypeVar("T", bound=Thread)

# Votes are those of the day of the export, so they count only once an answer is this old.
VOTES_SETTLE = 7 * DAY
# A few threads this long after all the others are mistyped dates, not news.
_STRAY_GAP = 365 * DAY
_MOST_STRAYS = 3


def last_posted(thread: Thread) -> datetime:
    latest = thread.created or UNDATED
    for answer in thread.answers:
        if answer.created and answer.created > latest:
            latest = answer.created
    return latest


def before(threads: Mapping[str, Thread], until: datetime) -> dict[str, Thread]:
    """The threads without any question or answer dated at or after `until`."""
    kept = {}
    for key, thread in threads.items():
        if last_posted(thread) < until:
            kept[key] = thread
        elif (asked_at(thread) or UNDATED) < until:
            answers = [answer for answer in thread.answers if (answer.created or UNDATED) < until]
            kept[key] = structs.replace(thread, answers=answers)
    return kept


def without_fresh_votes(thread: T, date: datetime) -> T:
    settled = date - VOTES_SETTLE
    if last_posted(thread) < settled:
        return thread
    asked = asked_at(thread) or UNDATED
    answers = [
        a if max(a.created or asked, asked) < settled else structs.replace(a, votes=None, accepted=None)
        for a in thread.answers
    ]
    return structs.replace(thread, answers=answers)


def admit(
    threads: Mapping[str, Thread], until: datetime | None, known_until: datetime | None = None
) -> dict[str, Thread]:
    """Cut at `until`, and report and leave out posts whose dates would fade everyone else.

    `known_until` is the date of the model that the threads are to join.
    """
    if until is not None:
        threads = before(threads, until)
    # A day's grace allows for local times that were written without their zone.
    horizon = datetime.now(UTC) + DAY
    kept = _leave_out(threads, horizon, "in the future")
    if until is None and (gap := _stray_gap(kept, known_until)):
        kept = _leave_out(kept, gap, "over a year after all others; if they are real, give --until")
    return kept


def model_date(latest_post: datetime | None, until: datetime | None, previous: datetime | None) -> datetime | None:
    """`until`, else 00:00 UTC after the latest post, and never before the previous date."""
    if latest_post is None:
        return previous
    return max(until or start_of_day(latest_post) + DAY, previous or UNDATED)


def count_posts(threads: Mapping[str, Thread]) -> int:
    return sum(1 + len(thread.answers) for thread in threads.values())


def _stray_gap(threads: Mapping[str, Thread], known_until: datetime | None) -> datetime | None:
    times = heapq.nlargest(_MOST_STRAYS + 1, (t for t in map(last_posted, threads.values()) if t != UNDATED))
    if known_until is not None:
        times = [*(time for time in times if time > known_until), known_until][: _MOST_STRAYS + 1]
    elif len(times) <= _MOST_STRAYS:
        return None
    gaps = [earlier + _STRAY_GAP for later, earlier in pairwise(times) if later - earlier > _STRAY_GAP]
    return min(gaps, default=None)


def _leave_out(threads: Mapping[str, Thread], limit: datetime, reason: str) -> dict[str, Thread]:
    kept = before(threads, limit)
    if dropped := count_posts(threads) - count_posts(kept):
        first = next(key for key, thread in threads.items() if last_posted(thread) >= limit)
        log.warning("Left out %d post(s), first in thread %s, dated %s.", dropped, first, reason)
    return kept
