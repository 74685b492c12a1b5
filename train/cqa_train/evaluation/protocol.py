"""The time split, and the days and candidates of a replay."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import cast

from msgspec import structs

from cqa_runtime.posts.dates import start_of_day
from cqa_runtime.posts.threads import UNDATED, Thread, asked_at, helpful_answers, right_user
from cqa_runtime.posts.timeline import before
from cqa_runtime.support.errors import CqaError
from cqa_train.corpus import Corpus


@dataclass(frozen=True)
class Period:
    """Questions asked from `start` on are replayed. Only posts before `start` may shape a model."""

    threads: dict[str, Thread]  # In time order, with everything known at the end of the period.
    start: datetime

    def past(self) -> Corpus:
        return Corpus.of(self.threads, self.start)

    def questions(self) -> list[Thread]:
        return [thread for thread in self.threads.values() if posted(thread) >= self.start]


@dataclass(frozen=True)
class Split:
    dev: Period
    test: Period


@dataclass(frozen=True)
class TestDay:
    morning: datetime
    news: dict[str, Thread]  # The threads with a post since the morning before, still uncut.
    threads: list[Thread]
    questions: list[Thread]  # The same threads, as a router may see them.
    experts: list[str | None]  # Each one's best answerer, if that is a candidate.


def posted(thread: Thread) -> datetime:
    return asked_at(thread) or UNDATED


def split_by_time(corpus: Corpus, dev_from: datetime | None = None, test_from: datetime | None = None) -> Split:
    """Dev and test start at 00:00 UTC on the days of the questions 80% and 90% of the way through."""
    times = list(map(posted, corpus.threads))
    if times[len(times) * 8 // 10] == UNDATED:
        raise CqaError("a back-test replays history day by day, and these threads have no dates")
    # With only the test date given, dev must not depend on how many threads come after it.
    dev_index = bisect_left(times, start_of_day(test_from)) * 8 // 9 if test_from else len(times) * 8 // 10
    dev_from = start_of_day(dev_from or times[dev_index])
    test_from = start_of_day(test_from or times[len(times) * 9 // 10])
    if not times[0] < dev_from <= test_from <= times[-1]:
        raise CqaError(
            f"the history is too short to hold train, dev from {dev_from:%Y-%m-%d} and test from {test_from:%Y-%m-%d}"
        )
    threads = {cast(str, thread.id): thread for thread in corpus.threads}
    known = Corpus.of(before(threads, test_from), test_from).settled()
    return Split(Period({cast(str, t.id): t for t in known.threads}, dev_from), Period(threads, test_from))


def first_answers(period: Period) -> dict[str, datetime]:
    """When each person first answered someone else's question, and so became a candidate."""
    firsts: dict[str, datetime] = {}
    for thread in period.threads.values():
        asked = posted(thread)
        for answer in helpful_answers(thread):
            user, moment = cast(str, answer.user), max(answer.created or asked, asked)
            firsts[user] = min(moment, firsts.get(user, moment))
    return firsts


def replay(period: Period) -> Iterator[TestDay]:
    by_day: dict[datetime, list[Thread]] = defaultdict(list)
    for thread in period.questions():
        by_day[start_of_day(posted(thread))].append(thread)
    firsts, posts = first_answers(period), []
    for key, thread in period.threads.items():
        asked = posted(thread)
        moments = {asked, *(max(answer.created or asked, asked) for answer in thread.answers)}
        posts += [(moment, key) for moment in moments if moment >= period.start]
    posts.sort()
    done = 0
    for morning, threads in by_day.items():
        end = bisect_left(posts, (morning, ""))
        news, done = {key: period.threads[key] for _, key in posts[done:end]}, end
        labels = map(right_user, threads)
        experts = [user if user and firsts.get(user, morning) < morning else None for user in labels]
        questions = [
            structs.replace(t, created=posted(t), answers=[], expert=None, candidates=None, exclude=None)
            for t in threads
        ]
        yield TestDay(morning, news, threads, questions, experts)
