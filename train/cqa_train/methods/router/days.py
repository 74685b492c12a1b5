"""The past days that the router learns from, each with its questions as they would have been scored."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from cqa_runtime.posts.timeline import VOTES_SETTLE
from cqa_runtime.routing.state import keys
from cqa_runtime.routing.state.events import Events, encode_terms, in_days
from cqa_runtime.routing.state.features import person_features
from cqa_runtime.routing.state.morning import Morning
from cqa_runtime.routing.state.topics import Topics
from cqa_runtime.store.history import History
from cqa_runtime.store.manifest import Signals
from cqa_runtime.support.columns import ABSENT
from cqa_runtime.support.console import progress
from cqa_runtime.support.cpus import usable_cpus
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.pipeline import in_background
from cqa_train.corpus import DEV_SHARE
from cqa_train.methods.router.settings import Settings

T = TypeVar("T")

# A history with no dates, or with too few days to replay, is cut into this many by its order.
_STAND_IN_DAYS = 100
_FEWEST_DAYS = 5


@dataclass
class Day:
    number: float
    is_dev: bool
    threads: np.ndarray
    terms: sparse.csr_array
    encodings: np.ndarray
    context: np.ndarray
    askers: np.ndarray  # Rows of the history's people, or ABSENT.
    # [question, user] 1 for the best answerer, `other_answerers` for the rest.
    labels: sparse.csr_array


class Candidates(NamedTuple):
    """The people of one morning, as the networks see them."""

    morning: Morning
    topics: np.ndarray
    features: np.ndarray


class Replay:
    """Days, and everyone's state on each of their mornings."""

    def __init__(self, events: Events, days: list[Day], embedding: np.ndarray, signals: Signals, since: float) -> None:
        self.events, self.days, self.signals = events, days, signals
        self._topics = Topics(events, embedding, since)

    def candidates(self, day: float) -> Candidates:
        morning = Morning(self.events, day)
        topics = self._topics.on(morning)
        return Candidates(morning, topics, person_features(morning, topics, self.signals.person_features))

    def each_day(self, work: Callable[[Day, Candidates], T], title: str) -> Iterator[T]:
        days = progress(self.days, title)
        return in_background(lambda day: work(day, self.candidates(day.number)), days, usable_cpus())


def replayable_events(history: History, layout: keys.KeyLayout, terms: int, date: datetime | None) -> Events:
    """The history's rows are in time order. The votes of the last week before `date` are not used."""
    days, threads = in_days(history.asked_times()), len(history.threads)
    if date is not None and len(np.unique(np.floor(days[~np.isnan(days)]))) >= _FEWEST_DAYS:
        return Events(history, layout, terms, votes_before=(date - VOTES_SETTLE).timestamp() / keys.SECONDS_PER_DAY)
    return Events(history, layout, terms, order_as_days=np.arange(threads) * _STAND_IN_DAYS // threads + 0.5)


def training_days(
    events: Events, embedding: np.ndarray, channels: np.ndarray, settings: Settings, seed: int, dev_size: int | None
) -> list[Day]:
    """The latest days, oldest first. The last tenth of their questions, or the last `dev_size`, are dev."""
    if not len(events.time):
        raise CqaError("no question has an answer by someone other than its asker, so there is nobody to route to")
    mornings = np.floor(events.asked)
    usable = np.flatnonzero(mornings > events.time.min())
    usable = usable[np.argsort(mornings[usable], kind="stable")]
    numbers, sizes = np.unique(mornings[usable], return_counts=True)
    groups = np.split(usable, np.cumsum(sizes)[:-1])
    from_end = np.cumsum(sizes[::-1])[::-1]
    first = max(len(numbers) - settings.max_days, int(np.sum(from_end - sizes >= settings.max_questions)), 0)
    labels, random = _labels(events, settings), np.random.default_rng(seed)
    days = []
    for index in range(first, len(numbers)):
        threads = groups[index]
        is_dev = bool(index > first and from_end[index] <= (dev_size or DEV_SHARE * from_end[first]))
        lacks = _draw_lacks(len(threads), 0 if is_dev else settings.bare_share, random)
        terms, context = _shown_terms(events, threads, lacks, channels), events.context[threads]
        lacks_asker = lacks.asker | ("asker" in settings.without)
        context[np.ix_(lacks_asker, events.layout.columns("experience"))] = keys.NO_KEY
        context[np.ix_(lacks.time, events.layout.columns("hour", "answer_hour", "weekday"))] = keys.NO_KEY
        askers = np.where(lacks_asker, ABSENT, events.asker[threads])
        encodings = encode_terms(terms, embedding)
        days.append(Day(numbers[index], is_dev, threads, terms, encodings, context, askers, labels[threads]))
    return days


def scorable_questions(events: Events, days: list[Day]) -> int:
    """How many have a best answerer who was a candidate that morning."""
    since = events.time[np.unique(events.user, return_index=True)[1]]
    return sum(int((since[day.labels.indices[day.labels.data == 1]] < day.number).sum()) for day in days)


def places_among(people: np.ndarray, users: np.ndarray) -> np.ndarray:
    """Where each of `users` is in the ascending `people`, or -1."""
    places = np.searchsorted(people, users).clip(max=len(people) - 1)
    return np.where(people[places] == users, places, -1)


class _Lacks(NamedTuple):
    """For each question, what is hidden from the router."""

    body: np.ndarray
    tags: np.ndarray
    asker: np.ndarray
    time: np.ndarray


def _draw_lacks(questions: int, share: float, random: np.random.Generator) -> _Lacks:
    """Some questions are shown as a bare title, as typed ones are, and some lack only tags, asker or time."""
    *each_field, whole = random.random((4, questions))
    is_typed = whole < share
    return _Lacks(is_typed, *(is_typed | (draws < share / 3) for draws in each_field))


def _shown_terms(events: Events, threads: np.ndarray, lacks: _Lacks, channels: np.ndarray) -> sparse.csr_array:
    whole, titles = events.terms_of(threads), events.terms_of(threads, titles_only=True)
    title_only = (lacks.body & (np.diff(titles.indptr) > 0))[:, None]
    terms = sparse.csr_array(whole * ~title_only + titles * title_only)
    is_hidden_tag = np.repeat(lacks.tags, np.diff(terms.indptr)) & (channels[terms.indices] == keys.TAG)
    terms.data[is_hidden_tag] = 0
    terms.eliminate_zeros()
    return terms


def _labels(events: Events, settings: Settings) -> sparse.csr_array:
    shape = len(events.asked), len(events.users)
    # A little above zero, so that other answerers are still known to have answered.
    answered = sparse.csr_array((np.ones(len(events.user), np.float32), (events.thread, events.user)), shape).sign()
    best = np.isinf(events.beaten)
    winners = sparse.csr_array((np.ones(best.sum(), np.float32), (events.thread[best], events.user[best])), shape)
    return (answered * np.clip(settings.other_answerers, 1e-6, 0.999)).maximum(winners).astype(np.float32)
