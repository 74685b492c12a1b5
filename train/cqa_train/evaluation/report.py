"""What a back-test finds. These are typed dictionaries, so a report reads the same in Python as in its JSON."""

from datetime import date, datetime
from typing import Literal, NamedTuple, NotRequired, TypedDict

Measure = Literal["mrr", "top1", "hit10"]
PartName = Literal["waited", "not_busiest", "second_round"]
Outcome = Literal["better", "level", "worse", "too_small"]

# After a router's name, these mark other ways of using the same model.
FROZEN, PREFERRING_EXPERTS = " (frozen)", " (experts)"


class Rank(NamedTuple):
    """Where one method put one test question's right person. Those tied share the mean of their ranks."""

    id: str
    method: str
    expert: str
    rank: float


class Interval(NamedTuple):
    low: float
    high: float


class Difference(TypedDict):
    mean: float
    interval: Interval


class MethodResult(TypedDict):
    mrr: float
    top1: float
    hit10: float
    intervals: dict[Measure, Interval]
    difference: dict[Measure, Difference]  # From the best baseline, on the same questions.
    settings: NotRequired[dict[str, float]]  # A baseline's, as chosen on dev.


class Comparison(TypedDict):
    """Some methods on the same questions."""

    questions: int
    best_baseline: str
    methods: dict[str, MethodResult]


class Verdict(TypedDict):
    method: str
    outcome: Outcome
    finding: str
    advice: str


class Span(TypedDict):
    """A stretch of the test period."""

    first_day: date
    last_day: date
    mrr: dict[str, float]


class Load(TypedDict):
    """What happens when each question goes to one person."""

    daily_cap: int | None
    top1: float
    people_asked: int
    busiest_three_share: float
    most_in_a_day: int
    busiest: list[tuple[str, int]]  # Names, and how many questions each was sent.


class Bin(NamedTuple):
    confidence: float
    answered: float
    size: int


class Calibration(TypedDict):
    error: float
    error_if_perfect: float
    brier: float
    brier_of_constant: float
    bins: list[Bin]


class TopicAtRisk(TypedDict):
    topic: str
    risk: Literal["rests on one person", "nobody active"]
    questions: int
    active: int  # How many of those who answered it are still active.
    main: str | None  # The active person who answered it most.
    answered: int  # How many of its questions they answered.


class RouterReport(Comparison):
    task: Literal["experts"]
    verdict: Verdict
    notes: list[str]  # What could not be measured, and why.
    left_out: int
    first_reply_share: float  # Of questions, where no vote or accepted mark singles out the best answerer.
    dev_from: datetime
    test_from: datetime
    frozen: dict[str, MethodResult]
    parts: dict[PartName, Comparison]
    pools: dict[str, dict[str, float]]  # Top-1 by method, or "chance", and by pool.
    over_time: list[Span]
    load: list[Load]
    calibration: dict[str, Calibration]  # For "rank1" and "top10".
    topics: list[TopicAtRisk] | None  # None if the community has no tags or categories.


class AnswerReport(Comparison):
    task: Literal["answers"]
    verdict: Verdict | None  # None if only baselines were compared.
    left_out: int
    chance: float
    test_from: datetime


Report = RouterReport | AnswerReport


def lead_measure(report: Report) -> Measure:
    """The measure by which methods are judged."""
    return "mrr" if report["task"] == "experts" else "top1"
