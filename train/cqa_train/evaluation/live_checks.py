"""What a moderator would see of a router during the replay: its confidence, its load, and the cost of caps."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from cqa_runtime.live.dispatcher import Dispatcher, Policy
from cqa_runtime.posts.threads import helpful_answers
from cqa_runtime.routing.names import UserNames
from cqa_runtime.routing.router import Router
from cqa_train.evaluation.metrics import calibration_report
from cqa_train.evaluation.protocol import TestDay

_BUSIEST_LISTED = 15


class LiveChecks:
    """Each of a day's questions, answered or not, is sent to one person."""

    def __init__(self, caps: Sequence[int]) -> None:
        self._loads: dict[int | None, Counter[str]] = {cap: Counter() for cap in (None, *caps)}
        self._right: Counter[int | None] = Counter()
        self._peaks: Counter[int | None] = Counter()
        self._forecasts: list[tuple[float, bool, int]] = []
        self._names: UserNames | None = None
        self._scorable = 0

    def add(self, day: TestDay, router: Router) -> None:
        dispatcher, routings = Dispatcher(router), list(router.route_many(day.questions))
        self._scorable += sum(expert is not None for expert in day.experts)
        self._names = router.names
        for thread, routing in zip(day.threads, routings, strict=True):
            answerers = {answer.user for answer in helpful_answers(thread)}
            for place, expert in enumerate(routing.experts):
                if expert.confidence is not None:
                    self._forecasts.append((expert.confidence, expert.user in answerers, place))
        for cap, load in self._loads.items():
            if cap is not None:
                routings = list(dispatcher.route_many(day.questions, Policy(top_k=1, cap=cap, skip_answered=False)))
            firsts = [routing.experts[0].user if routing.experts else "" for routing in routings]
            today = Counter(filter(None, firsts))
            load.update(today)
            self._peaks[cap] = max(self._peaks[cap], *today.values(), 0)
            self._right[cap] += sum(first == expert for first, expert in zip(firsts, day.experts, strict=True))

    def report(self) -> dict[str, Any]:
        report: dict[str, Any] = {"load": [self._load(cap) for cap in self._loads]}
        if self._forecasts:
            confidence, outcomes, places = map(np.array, zip(*self._forecasts, strict=True))
            report["calibration"] = {
                name: calibration_report(confidence[rows], outcomes[rows], places[rows])
                for name, rows in (("rank1", places == 0), ("top10", places >= 0))
            }
        return report

    def _load(self, cap: int | None) -> dict[str, Any]:
        load = self._loads[cap]
        return {
            "daily_cap": cap,
            "top1": self._right[cap] / self._scorable,
            "people_asked": len(load),
            "busiest_three_share": sum(count for _, count in load.most_common(3)) / max(load.total(), 1),
            "most_in_a_day": self._peaks[cap],
            "busiest": [
                (self._names and self._names.identity(user).name or user, count)
                for user, count in load.most_common(_BUSIEST_LISTED)
            ],
        }
