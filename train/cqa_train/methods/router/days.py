"""The past moments that the router learns from, each with its questions as they would have been scored."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from cqa_runtime.posts.timeline import VOTES_SETTLE
from cqa_runtime.routing.second_stage.precedents import Precedents
from cqa_runtime.routing.second_stage.waiting import LONGEST_WAIT, SHORTEST_WAIT
from cqa_runtime.routing.state import keys
from cqa_runtime.routing.state.events import Events, in_days
from cqa_runtime.routing.state.features import person_features
from cqa_runtime.routing.state.morning import Morning
from cqa_runtime.routing.state.reading import Reading
from cqa_runtime.routing.state.topics import Topics
from cqa_runtime.store.history import History
from cqa_runtime.store.manifest import Signals
from cqa_runtime.store.model import PastAnswers
from cqa_runtime.support.columns import ABSENT, starts_of
from cqa_runtime.support.console import progress
from cqa_runtime.support.cpus import usable_cpus
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.memory import release_freed_memory
from cqa_runtime.support.pipeline import in_background
from cqa_train.corpus import DEV_SHARE
from cqa_train.methods.router.meaning import Meaning
from cqa_train.methods.router.settings import Settings

T = TypeVar("T")

FEWEST_TO_LEARN_FROM = 50  # With fewer questions, the starting weights do better than any that are learned.
# A history with no dates, or with too few days to replay, is cut into this many by its order.
_STAND_IN_DAYS = 100
_FEWEST_DAYS = 5
# Waits are drawn from a log-normal distribution with this median, in days, and this spread.
_USUAL_WAIT, _WAIT_SPREAD = 0.25, 1.0
# A moment costs a pass over all answers, so a long history gets fewer, each with more of its open questions.
_MOMENTS_BY_ANSWERS = {60_000: 4000, 120_000: 2000, 1_000_000: 24}
_MOST_WAITING_QUESTIONS = 30_000
_DRAWS_PER_QUESTION = 3


@dataclass
class Day:
    """Questions that are routed with everyone's state at the moment `number`: a midnight, unless they have waited."""

    number: float
    is_dev: bool
    threads: np.ndarray
    terms: sparse.csr_array  # [question, term] weights
    encodings: np.ndarray
    context: np.ndarray
    askers: np.ndarray  # Rows of the history's people, or ABSENT.
    # [question, user] 1 for the best answerer, `other_answerers` for the rest.
    labels: sparse.csr_array
    asked: np.ndarray  # In days.
    waits: np.ndarray | None = None


class Candidates(NamedTuple):
    """The people of one morning, as the networks see them."""

    morning: Morning
    topics: np.ndarray
    features: np.ndarray


class Replay:
    """Everyone's state at any moment from `since` on."""

    def __init__(self, events: Events, signals: Signals, since: float) -> None:
        self.events, self.signals = events, signals
        self._topics = Topics(events, since)

    @cached_property
    def precedents(self) -> Precedents:
        """Of everyone in `events.users`, with times since 1970."""
        events = self.events
        answers = PastAnswers(
            starts=starts_of(np.bincount(events.user)),
            threads=events.thread,
            times=events.time * events.dated,
            delays=events.delay,
            is_first=events.is_first,
            rows=events.answer,
        )
        return Precedents(answers, events.history, events.reading)

    def candidates(self, day: float) -> Candidates:
        morning = Morning(self.events, day)
        topics = self._topics.on(morning)
        features = person_features(morning, topics, self.signals.person_features)
        morning.drop_fadings()
        return Candidates(morning, topics, features)

    def each_day(self, days: Sequence[Day], work: Callable[[Day, Candidates], T], title: str) -> Iterator[T]:
        release_freed_memory()
        return in_background(lambda day: work(day, self.candidates(day.number)), progress(days, title), usable_cpus())


def replayable_events(history: History, layout: keys.KeyLayout, reading: Reading, date: datetime | None) -> Events:
    """The history's rows are in time order. The votes of the last week before `date` are not used."""
    days, threads = in_days(history.asked_times()), len(history.threads)
    if date is not None and len(np.unique(np.floor(days[~np.isnan(days)]))) >= _FEWEST_DAYS:
        return Events(history, layout, reading, votes_before=(date - VOTES_SETTLE).timestamp() / keys.SECONDS_PER_DAY)
    return Events(history, layout, reading, order_as_days=np.arange(threads) * _STAND_IN_DAYS // threads + 0.5)


class Examples:
    """The latest questions that someone answered who was a candidate by then. The last tenth of them are dev."""

    def __init__(self, events: Events, meaning: Meaning, settings: Settings, seed: int, dev_size: int | None) -> None:
        if not len(events.time):
            raise CqaError("no question has an answer by someone other than its asker, so there is nobody to route to")
        self._events, self._meaning, self._settings = events, meaning, settings
        self._random, self._labels = np.random.default_rng(seed), _labels(events, settings)
        joined = events.time[np.flatnonzero(np.diff(events.user, prepend=-1))]
        mornings = np.floor(events.asked)
        usable = np.flatnonzero(np.bincount(events.thread[joined[events.user] < mornings[events.thread]]))
        usable = usable[np.argsort(events.asked[usable], kind="stable")][-settings.max_questions :]
        first_day = np.unique(mornings[usable])[-settings.max_days :].min(initial=np.inf)
        self._threads = usable[mornings[usable] >= first_day]
        dev = int(DEV_SHARE * len(self._threads))
        if dev_size is not None:
            dev = int(np.count_nonzero(self._threads >= len(mornings) - dev_size))
        last_trained = self._threads[max(len(self._threads) - dev - 1, 0) :][:1]
        self._dev_from = mornings[last_trained].max(initial=-np.inf) + 1

    def fresh(self) -> list[Day]:
        """Each day's questions, oldest first. They meet people as they stood that morning."""
        mornings = np.floor(self._events.asked[self._threads])
        numbers, sizes = np.unique(mornings, return_counts=True)
        return self._days(numbers, self._threads, sizes, has_waited=False)

    def waiting(self) -> list[Day]:
        """Moments at which some question had gone unanswered for a while, each with some of those open then."""
        events = self._events
        if not events.dated or "waiting" in self._settings.without:
            return []
        threads, drawn = self._drawn_moments()
        if not len(threads):
            return []
        # Questions share moments: each goes to the nearest, if it is open then.
        shared = np.unique(np.quantile(drawn, np.linspace(0, 1, _most_moments(events)), method="nearest"))
        nearest = shared[np.searchsorted((shared[:-1] + shared[1:]) / 2, drawn)]
        waits = nearest - events.asked[threads]
        is_open = (waits >= SHORTEST_WAIT) & (waits <= LONGEST_WAIT) & (nearest < events.first_answered[threads])
        moments, threads = np.unique([nearest[is_open], threads[is_open]], axis=1)
        numbers, sizes = np.unique(moments, return_counts=True)
        return self._days(numbers, threads.astype(np.int64), sizes, has_waited=True)

    def _drawn_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Threads, some of them repeated, and for each a moment before its first answer."""
        events = self._events
        timed = self._threads[keys.hours_of(events.asked[self._threads]) != keys.NO_KEY]
        threads = self._random.permutation(np.repeat(timed, _DRAWS_PER_QUESTION))
        waits = _USUAL_WAIT * self._random.lognormal(0, _WAIT_SPREAD, len(threads))
        moments = events.asked[threads] + waits.clip(2 * SHORTEST_WAIT, LONGEST_WAIT)
        kept = np.flatnonzero(moments < events.first_answered[threads])[:_MOST_WAITING_QUESTIONS]
        return threads[kept], moments[kept]

    def _days(self, numbers: np.ndarray, threads: np.ndarray, sizes: np.ndarray, has_waited: bool) -> list[Day]:
        events, settings = self._events, self._settings
        moments = np.repeat(numbers, sizes)
        # The questions that wait are on a site, where they have all their fields.
        lacks = _draw_lacks(settings.bare_share * ((moments < self._dev_from) & (not has_waited)), self._random)
        terms, lacks_body = self._shown_terms(threads, lacks)
        encodings = self._meaning.encode(threads, terms, lacks_body, lacks.tags)
        context = events.context[threads]
        context[np.ix_(lacks.time, events.layout.columns("hour", "answer_hour", "weekday"))] = keys.NO_KEY
        waits = None
        if has_waited:
            context, waits = events.layout.after_waiting(context, moments), moments - events.asked[threads]
        askers = np.where(lacks.asker | ("asker" in settings.without), ABSENT, events.asker[threads])
        labels, starts = self._labels[threads], starts_of(sizes)
        return [
            Day(
                number=number,
                is_dev=bool(number >= self._dev_from),
                threads=threads[rows],
                terms=terms[rows],
                encodings=encodings[rows],
                context=context[rows],
                askers=askers[rows],
                labels=labels[rows],
                asked=events.asked[threads[rows]],
                waits=None if waits is None else waits[rows],
            )
            for number, rows in zip(numbers.tolist(), map(slice, starts[:-1], starts[1:]), strict=True)
        ]

    def _shown_terms(self, threads: np.ndarray, lacks: "_Lacks") -> tuple[sparse.csr_array, np.ndarray]:
        """And which questions do lack their body, as one that has no title keeps it."""
        events = self._events
        lacks_body = lacks.body & (np.diff(events.history.threads.titles.starts)[threads] > 0)
        terms = events.terms_of(threads, np.where(lacks_body, 0, events.reading.body_weight))
        terms.data[np.repeat(lacks.tags, np.diff(terms.indptr)) & self._meaning.terms.is_tag[terms.indices]] = 0
        terms.eliminate_zeros()
        return terms, lacks_body


def scorable_questions(events: Events, days: list[Day]) -> int:
    """How many have a best answerer who was a candidate that morning."""
    since = events.time[np.unique(events.user, return_index=True)[1]]
    return sum(int((since[day.labels.indices[day.labels.data == 1]] < day.number).sum()) for day in days)


def places_among(people: np.ndarray, users: np.ndarray) -> np.ndarray:
    """Where each of `users` is in the ascending `people`, or -1."""
    places = np.searchsorted(people, users).clip(max=len(people) - 1)
    return np.where(people[places] == users, places, -1)


def _most_moments(events: Events) -> int:
    log_answers, log_moments = np.log(list(_MOMENTS_BY_ANSWERS.items())).T
    return round(float(np.exp(np.interp(np.log(len(events.time)), log_answers, log_moments))))


class _Lacks(NamedTuple):
    """For each question, what is hidden from the router."""

    body: np.ndarray
    tags: np.ndarray
    asker: np.ndarray
    time: np.ndarray


def _draw_lacks(shares: np.ndarray, random: np.random.Generator) -> _Lacks:
    """Some questions are shown as a bare title, as typed ones are, and some lack only tags, asker or time."""
    *each_field, whole = random.random((4, len(shares)))
    is_typed = whole < shares
    return _Lacks(is_typed, *(is_typed | (draws < shares / 3) for draws in each_field))


def _labels(events: Events, settings: Settings) -> sparse.csr_array:
    shape = len(events.asked), len(events.users)
    # A little above zero, so that other answerers are still known to have answered.
    answered = sparse.csr_array((np.ones(len(events.user), np.float32), (events.thread, events.user)), shape).sign()
    best = np.isinf(events.beaten)
    winners = sparse.csr_array((np.ones(best.sum(), np.float32), (events.thread[best], events.user[best])), shape)
    return (answered * np.clip(settings.other_answerers, 1e-6, 0.999)).maximum(winners).astype(np.float32)
