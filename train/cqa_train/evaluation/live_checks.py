"""What a moderator would see of a router during the replay: its confidence, its load, and the cost of caps."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from cqa_runtime.live.dispatcher import Dispatcher, Policy
from cqa_runtime.posts.threads import helpful_answers
from cqa_runtime.routing.results import Routing
from cqa_runtime.routing.router import Router
from cqa_train.evaluation.metrics import calibration_report
from cqa_train.evaluation.protocol import Case
from cqa_train.evaluation.report import Calibration, Load

_BUSIEST_LISTED = 10


class ConfidenceCheck:
    """Compares the confidence of each of a question's top ten with whether they answered at all."""

    def __init__(self) -> None:
        self._forecasts: list[tuple[float, bool, int]] = []

    def add(self, cases: Sequence[Case], routings: Sequence[Routing]) -> None:
        for case, routing in zip(cases, routings, strict=True):
            answerers = {answer.user for answer in helpful_answers(case.thread)}
            for place, expert in enumerate(routing.experts):
                if expert.confidence is not None:
                    self._forecasts.append((expert.confidence, expert.user in answerers, place))

    def report(self) -> dict[str, Calibration]:
        if not self._forecasts:
            return {}
        confidence, outcomes, places = map(np.array, zip(*self._forecasts, strict=True))
        first = places == 0
        return {
            "rank1": calibration_report(confidence[first], outcomes[first], places[first]),
            "top10": calibration_report(confidence, outcomes, places),
        }


@dataclass
class _Tally:
    sent: Counter[str] = field(default_factory=Counter)
    right: int = 0
    most_in_a_day: int = 0


class LoadCheck:
    """Sends each of a day's questions, answered or not, to one person, with no cap and under each daily cap."""

    def __init__(self, caps: Sequence[int]) -> None:
        self._tallies = {cap: _Tally() for cap in (None, *caps)}
        self._scorable = 0

    def add(self, cases: Sequence[Case], routings: Sequence[Routing], router: Router) -> None:
        """`routings` are the router's results for one day, with no cap."""
        self._scorable += sum(case.expert is not None for case in cases)
        uncapped = _first_choices(routings)
        for cap, tally in self._tallies.items():
            choices = uncapped
            if cap is not None and _most_for_one(uncapped) > cap:
                policy = Policy(top_k=1, cap=cap, skip_answered=False)
                choices = _first_choices(Dispatcher(router).route_many([case.question for case in cases], policy))
            tally.sent.update(filter(None, choices))
            tally.right += sum(choice == case.expert for choice, case in zip(choices, cases, strict=True) if choice)
            tally.most_in_a_day = max(tally.most_in_a_day, _most_for_one(choices))

    def report(self, names: Mapping[str, str]) -> list[Load]:
        return [
            Load(
                daily_cap=cap,
                top1=tally.right / self._scorable,
                people_asked=len(tally.sent),
                busiest_three_share=sum(count for _, count in tally.sent.most_common(3)) / max(tally.sent.total(), 1),
                most_in_a_day=tally.most_in_a_day,
                busiest=[(names[user], count) for user, count in tally.sent.most_common(_BUSIEST_LISTED)],
            )
            for cap, tally in self._tallies.items()
        ]


def _first_choices(routings: Iterable[Routing]) -> list[str | None]:
    return [routing.experts[0].user if routing.experts else None for routing in routings]


def _most_for_one(choices: Iterable[str | None]) -> int:
    return max(Counter(filter(None, choices)).values(), default=0)
