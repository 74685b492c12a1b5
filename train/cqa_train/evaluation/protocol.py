"""The time split, and what is known and asked at each moment of a replay."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import cast

from msgspec import structs
from xxhash import xxh3_64_intdigest

from cqa_runtime.posts.dates import start_of_day
from cqa_runtime.posts.threads import UNDATED, Answer, Thread, asked_at, helpful_answers, right_user
from cqa_runtime.posts.timeline import before
from cqa_runtime.support.errors import CqaError
from cqa_train.corpus import Corpus

WAIT_HOURS = 6
# Each question that has waited needs an update of its own, so a large community's are sampled.
MOST_WAITED = 500


@dataclass(frozen=True)
class Period:
    """Questions asked from `start` on are replayed. Only posts before `start` may shape a model."""

    threads: dict[str, Thread]  # In time order, with everything known at the end of the period.
    start: datetime

    def past(self) -> Corpus:
        return Corpus.of(self.threads, self.start)

    def questions(self) -> list[Thread]:
        return [thread for thread in self.threads.values() if posted(thread) >= self.start]

    @cached_property
    def first_answers(self) -> dict[str, datetime]:
        """When each person first answered someone else's question, and so became a candidate.

        They come in that order, so that nobody's place depends on who came later.
        """
        answers = [
            (answered(answer, thread), cast(str, answer.user))
            for thread in self.threads.values()
            for answer in helpful_answers(thread)
        ]
        firsts: dict[str, datetime] = {}
        for moment, user in sorted(answers):
            firsts.setdefault(user, moment)
        return firsts

    def expert(self, thread: Thread, now: datetime) -> str | None:
        """The thread's best answerer, if that person is a candidate by `now`."""
        user = right_user(thread)
        return user if user and self.first_answers.get(user, now) < now else None


@dataclass(frozen=True)
class Split:
    dev: Period
    test: Period


@dataclass(frozen=True)
class Case:
    """A question to route at a given time. It can be scored if it has an `expert`."""

    now: datetime
    question: Thread  # As a router may see it.
    thread: Thread  # As it turned out.
    expert: str | None

    @property
    def id(self) -> str:
        return cast(str, self.thread.id)


@dataclass(frozen=True)
class Moment:
    """A stop in a replay, at which a model takes in the posts before `now` and then routes some questions."""

    now: datetime
    news: dict[str, Thread]  # The threads with a post since the last stop, still uncut.
    cases: list[Case]


def posted(thread: Thread) -> datetime:
    return asked_at(thread) or UNDATED


def answered(answer: Answer, thread: Thread) -> datetime:
    """No answer counts as earlier than its question."""
    return max(answer.created or UNDATED, posted(thread))


def split_by_time(corpus: Corpus, dev_from: datetime | None = None, test_from: datetime | None = None) -> Split:
    """Dev and test start at 00:00 UTC on the days of the questions 80% and 90% of the way through."""
    times = list(map(posted, corpus.threads))
    if times[len(times) * 8 // 10] == UNDATED:
        raise CqaError("a back-test replays history day by day, and these threads have no dates")
    threads = {cast(str, thread.id): thread for thread in corpus.threads}
    if test_from:
        test_from = start_of_day(test_from)
        # Dev must then not depend on how many threads come after it.
        dev_index = bisect_left(times, test_from) * 8 // 9
    else:
        test_from = _with_a_question_to_score(Period(threads, start_of_day(times[len(times) * 9 // 10])))
        dev_index = len(times) * 8 // 10
    dev_from = start_of_day(dev_from or min(times[dev_index], test_from))
    if not (times[0] < test_from <= times[-1] and dev_from <= test_from):
        raise CqaError(
            f"a back-test needs threads before and after the start of test, with dev before test; these run from "
            f"{times[0].date()} to {times[-1].date()}, dev starts on {dev_from.date()} and test on {test_from.date()}"
        )
    known = Corpus.of(before(threads, test_from), test_from).settled()
    dev = Period({cast(str, thread.id): thread for thread in known.threads}, dev_from)
    return Split(dev, Period(threads, test_from))


def mornings(period: Period) -> list[Moment]:
    """Every question, routed with what was known at the start of its day."""
    return _moments(period, (_case(period, thread, start_of_day(posted(thread))) for thread in period.questions()))


def after_waiting(period: Period) -> list[Moment]:
    """The scorable questions that were still unanswered after six hours, each routed at that moment."""
    wait = timedelta(hours=WAIT_HOURS)
    cases = [
        _case(period, thread, posted(thread) + wait, WAIT_HOURS)
        for thread in period.questions()
        if _has_time_of_day(thread) and _is_unanswered(thread, posted(thread) + wait)
    ]
    shuffled = sorted((case for case in cases if case.expert), key=lambda case: xxh3_64_intdigest(case.id.encode()))
    return _moments(period, shuffled[:MOST_WAITED])


def scorable(moments: Iterable[Moment]) -> list[Case]:
    return [case for moment in moments for case in moment.cases if case.expert]


def _with_a_question_to_score(period: Period) -> datetime:
    """The period's start, or an earlier day if a small history ends with nothing that can be scored."""
    for thread in reversed(period.threads.values()):
        morning = start_of_day(posted(thread))
        if period.expert(thread, morning):
            return min(morning, period.start)
    return period.start


def _has_time_of_day(thread: Thread) -> bool:
    return thread.created is not None and thread.created != start_of_day(thread.created)


def _is_unanswered(thread: Thread, now: datetime) -> bool:
    """An answer with no owner is an answer, but the asker's own is not."""
    others = (answer for answer in thread.answers if not answer.user or answer.user != thread.asker)
    return all(answered(answer, thread) >= now for answer in others)


def _case(period: Period, thread: Thread, now: datetime, waited: float | None = None) -> Case:
    question = structs.replace(
        thread, created=posted(thread), waited=waited, answers=[], expert=None, candidates=None, exclude=None
    )
    return Case(now, question, thread, period.expert(thread, now))


def _moments(period: Period, cases: Iterable[Case]) -> list[Moment]:
    cases_at: dict[datetime, list[Case]] = defaultdict(list)
    for case in cases:
        cases_at[case.now].append(case)
    posts = _posts_since(period.threads, period.start)
    moments, start = [], 0
    for now in sorted(cases_at):
        end = bisect_left(posts, (now, ""))
        moments.append(Moment(now, {key: period.threads[key] for _, key in posts[start:end]}, cases_at[now]))
        start = end
    return moments


def _posts_since(threads: Mapping[str, Thread], start: datetime) -> list[tuple[datetime, str]]:
    """The time and thread of each, in order."""
    return sorted(
        (time, key)
        for key, thread in threads.items()
        for time in (posted(thread), *(answered(answer, thread) for answer in thread.answers))
        if time >= start
    )
