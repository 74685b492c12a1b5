"""Decides which posts a model may see, and what its date is."""

import heapq
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from itertools import pairwise
from typing import TypeVar

from msgspec import structs

from cqa_runtime.posts.dates import DAY, start_of_day
from cqa_runtime.posts.threads import UNDATED, Thread, asked_at
from cqa_runtime.support.console import log
from cqa_runtime.support.errors import CqaError

T = TypeVar("T", bound=Thread)

# Votes are those of the day of the export, so they count only once an answer is this old.
VOTES_SETTLE = 7 * DAY
# A few threads this long after all the others are mistyped dates, not news.
_STRAY_GAP = 365 * DAY
_MOST_STRAYS = 3
# This allows for local times that were written without their zone.
_GRACE = DAY


def last_posted(thread: Thread) -> datetime:
    latest = thread.created or UNDATED
    for answer in thread.answers:
        if answer.created and answer.created > latest:
            latest = answer.created
    return latest


def as_of(thread: T, until: datetime) -> T | None:
    """Without any post dated at or after `until`. Deletions hold whatever their dates."""
    if thread.deleted or last_posted(thread) < until:
        return thread
    if (asked_at(thread) or UNDATED) >= until:
        return None
    return structs.replace(thread, answers=[a for a in thread.answers if a.deleted or (a.created or UNDATED) < until])


def before(threads: Mapping[str, Thread], until: datetime) -> dict[str, Thread]:
    return {key: kept for key, thread in threads.items() if (kept := as_of(thread, until))}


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


def check_until(until: datetime | None) -> None:
    """A model's date never moves back, so a mistyped year would fade everyone for good."""
    if until is not None and until > datetime.now(UTC) + DAY + _GRACE:
        raise CqaError(f"--until {until:%Y-%m-%d} is in the future, and would fade everyone; check the date")


def check_leap(date: datetime | None, latest_post: datetime | None, previous: datetime | None) -> None:
    """The same for a mistyped year that has passed. Only today's date is believed so long after everything else."""
    if date and latest_post and date - max(latest_post, previous or UNDATED) > _STRAY_GAP and not _is_today(date):
        raise CqaError(
            f"--until {date:%Y-%m-%d} is over a year after the latest post, of {latest_post:%Y-%m-%d}, and would fade "
            "everyone for good; check the date, or add --force"
        )


def admitted(
    threads: Mapping[str, Thread], until: datetime | None, known_until: datetime | None = None
) -> Iterator[tuple[str, Thread]]:
    """Cut at `until`, and report and leave out posts whose dates would fade everyone else.

    `known_until` is the date of the model that the threads are to join.
    """
    limit, reason = datetime.now(UTC) + _GRACE, "in the future"
    if until is None and (gap := _stray_gap(threads.values(), limit, known_until)):
        limit, reason = gap, "over a year after all others; if they are real, give --until"
    dropped, first_key = 0, None
    for key, whole in threads.items():
        if not (thread := as_of(whole, until) if until else whole):
            continue
        kept = as_of(thread, limit)
        if kept is not thread:
            dropped += len(thread.answers) - len(kept.answers) if kept else 1 + len(thread.answers)
            first_key = first_key or key
        if kept:
            yield key, kept
    if dropped:
        log.warning("Left out %d post(s), first in thread %s, dated %s.", dropped, first_key, reason)


def model_date(latest_post: datetime | None, until: datetime | None, previous: datetime | None) -> datetime | None:
    """`until`, else 00:00 UTC after the latest post, and never before the previous date."""
    if latest_post is None:
        return previous
    return max(until or start_of_day(latest_post) + DAY, previous or UNDATED)


def _is_today(date: datetime) -> bool:
    return abs(date - datetime.now(UTC)) <= DAY + _GRACE


def _stray_gap(threads: Iterable[Thread], horizon: datetime, known_until: datetime | None) -> datetime | None:
    past = (kept for thread in threads if not thread.deleted and (kept := as_of(thread, horizon)))
    times = heapq.nlargest(_MOST_STRAYS + 1, (time for time in map(last_posted, past) if time != UNDATED))
    if known_until is not None:
        times = [*(time for time in times if time > known_until), known_until][: _MOST_STRAYS + 1]
    elif len(times) <= _MOST_STRAYS:
        return None
    gaps = [earlier + _STRAY_GAP for later, earlier in pairwise(times) if later - earlier > _STRAY_GAP]
    return min(gaps, default=None)
