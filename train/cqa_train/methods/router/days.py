"""The past days that the router learns from, each with its questions as they would have been scored."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from scipy import sparse

from cqa_runtime.routing.state import keys
from cqa_runtime.routing.state.events import Events, encode_terms
from cqa_runtime.routing.state.morning import Morning
from cqa_runtime.store.history import StoredThread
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
    askers: np.ndarray  # Rows of events.askers, or -1.
    # [question, user] 1 for the best answerer, `other_answerers` for the rest.
    labels: sparse.csr_array


def replayable_events(threads: list[StoredThread], embedding: np.ndarray) -> Events:
    """`threads` are in time order."""
    days = keys.days_of(threads)
    if len(np.unique(np.floor(days[~np.isnan(days)]))) >= _FEWEST_DAYS:
        return Events(threads, embedding)
    return Events(threads, embedding, np.arange(len(threads)) * _STAND_IN_DAYS // len(threads) + 0.5)


def training_days(
    events: Events,
    titles: sparse.csr_array,
    embedding: np.ndarray,
    channels: np.ndarray,
    settings: Settings,
    seed: int,
    dev_size: int | None,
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
        # Some questions are shown as a bare title, as typed ones are, and some lack only tags, asker or time.
        draws = random.random((4, len(threads))) + is_dev
        typed = draws[3] < settings.bare_share
        bare = typed | (draws[:3] < settings.bare_share / 3)
        terms = sparse.csr_array(events.terms[threads] * ~typed[:, None] + titles[threads] * typed[:, None])
        context = events.context[threads]
        terms.data *= ~(np.repeat(bare[0], np.diff(terms.indptr)) & (channels[terms.indices] == keys.TAG))
        terms.eliminate_zeros()
        bare[1] |= "asker" in settings.without
        context[bare[1], -1] = context[bare[2], :3] = keys.NO_KEY
        askers = np.where(bare[1], -1, events.asker[threads])
        encodings = encode_terms(terms, embedding)
        days.append(Day(numbers[index], is_dev, threads, terms, encodings, context, askers, labels[threads]))
    return days


def each_morning(events: Events, days: list[Day], work: Callable[[Day, Morning], T], title: str) -> Iterator[T]:
    return in_background(lambda day: work(day, Morning(events, day.number)), progress(days, title), usable_cpus())


def scorable_questions(events: Events, days: list[Day]) -> int:
    """How many have a best answerer who was a candidate that morning."""
    since = events.time[np.unique(events.user, return_index=True)[1]]
    return sum(int((since[day.labels.indices[day.labels.data == 1]] < day.number).sum()) for day in days)


def places_among(people: np.ndarray, users: np.ndarray) -> np.ndarray:
    """Where each of `users` is in the ascending `people`, or -1."""
    places = np.searchsorted(people, users).clip(max=len(people) - 1)
    return np.where(people[places] == users, places, -1)


def _labels(events: Events, settings: Settings) -> sparse.csr_array:
    shape = len(events.asked), len(events.users)
    # A little above zero, so that other answerers are still known to have answered.
    answered = sparse.csr_array((np.ones(len(events.user), np.float32), (events.thread, events.user)), shape).sign()
    best = np.isinf(events.beaten)
    winners = sparse.csr_array((np.ones(best.sum(), np.float32), (events.thread[best], events.user[best])), shape)
    return (answered * np.clip(settings.other_answerers, 1e-6, 0.999)).maximum(winners).astype(np.float32)
