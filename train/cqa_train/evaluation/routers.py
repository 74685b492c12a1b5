"""The back-test of routers: replays the test period day by day, against the baselines."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cqa_runtime.jobs.updating import can_update, updated
from cqa_runtime.posts.threads import Thread, right_user
from cqa_runtime.routing.router import Router
from cqa_runtime.store.model import Model
from cqa_runtime.support.console import log, progress
from cqa_runtime.support.errors import CqaError
from cqa_train.evaluation.baselines import GRID, Baselines, Setting
from cqa_train.evaluation.live_checks import LiveChecks
from cqa_train.evaluation.metrics import compare, mean_ranks
from cqa_train.evaluation.pools import Pools
from cqa_train.evaluation.protocol import Period, Split, TestDay, first_answers, replay

FROZEN = " (frozen)"
_QUESTIONS_AT_ONCE = 128


class Rank(NamedTuple):
    id: str
    method: str
    expert: str
    rank: float


class _Chunk(NamedTuple):
    """Some of a day's scorable questions, with their right users and candidates as columns."""

    threads: list[Thread]
    questions: list[Thread]
    right: np.ndarray
    eligible: np.ndarray


class _Candidates:
    def __init__(self, period: Period) -> None:
        # In the order they arrived, so that nobody's column depends on who came later.
        firsts = sorted((moment, user) for user, moment in first_answers(period).items())
        self.users = {user: column for column, (_, user) in enumerate(firsts)}
        self.names = list(self.users)
        self._since = np.array([moment.timestamp() for moment, _ in firsts])

    def chunks(self, day: TestDay) -> Iterator[_Chunk]:
        scorable = [row for row, expert in enumerate(day.experts) if expert]
        for first in range(0, len(scorable), _QUESTIONS_AT_ONCE):
            rows = scorable[first : first + _QUESTIONS_AT_ONCE]
            eligible = np.tile(self._since < day.morning.timestamp(), (len(rows), 1))
            for allowed, row in zip(eligible, rows, strict=True):
                if (asker := day.threads[row].asker) in self.users:
                    allowed[self.users[asker]] = False
            right = np.array([self.users[day.experts[row] or ""] for row in rows])
            yield _Chunk([day.threads[row] for row in rows], [day.questions[row] for row in rows], right, eligible)

    def scores(self, router: Router, questions: Sequence[Thread]) -> np.ndarray:
        """People whom the model does not know tie for last."""
        best = router.rank(router.batcher.batch(questions), max(len(router.users), 1))
        columns = np.array([self.users[user] for user in router.users], np.int64)
        scores = np.full((len(questions), len(self.users)), -np.inf, np.float32)
        scores[:, columns] = best.by_user(len(columns))
        return scores


def tune_baselines(dev: Period) -> dict[str, Setting]:
    candidates, totals = _Candidates(dev), dict.fromkeys((s for grid in GRID.values() for s in grid), 0.0)
    baselines = Baselines(dev, candidates.users)
    for day in progress(list(replay(dev)), "Tuning baselines on dev"):
        for chunk in candidates.chunks(day):
            for setting, scores in zip(list(totals), baselines.scores(day, chunk.questions, list(totals)), strict=True):
                totals[setting] += (1 / mean_ranks(scores, chunk.right, chunk.eligible)).sum()
    return {name: max(grid, key=totals.__getitem__) for name, grid in GRID.items()}


def back_test(
    split: Split, models: Mapping[str, Model], caps: Sequence[int], seed: int
) -> tuple[dict[str, Any], list[Rank]]:
    """`models` were trained on what came before test. The first also has its load and confidence checked."""
    log.info("Choosing the baselines' settings on dev.")
    chosen, candidates = tune_baselines(split.dev), _Candidates(split.test)
    baselines, pools, live = (Baselines(split.test, candidates.users), Pools(candidates.users, seed), LiveChecks(caps))
    routers = {name: Router(model, "cpu") for name, model in models.items()}
    updatable = [name for name, model in models.items() if can_update(model)]
    routers |= {name + FROZEN: routers[name] for name in updatable}
    ranks: list[Rank] = []
    days: list[str] = []
    log.info("Replaying test from %s.", split.test.start.date())
    for day in progress(list(replay(split.test)), "Replaying test"):
        for name in updatable:
            routers[name] = Router(updated(routers[name].model, day.news, day.morning), "cpu")
        live.add(day, routers[next(iter(models))])
        for chunk in candidates.chunks(day):
            pools.draw(chunk.threads, chunk.right, chunk.eligible)
            days += [day.morning.date().isoformat()] * len(chunk.threads)
            tables = [candidates.scores(router, chunk.questions) for router in routers.values()]
            tables += baselines.scores(day, chunk.questions, list(chosen.values()))
            for name, scores in zip([*routers, *chosen], tables, strict=True):
                pools.add(name, scores, chunk.right)
                found = zip(
                    chunk.threads, chunk.right, mean_ranks(scores, chunk.right, chunk.eligible).tolist(), strict=True
                )
                ranks += [Rank(thread.id or "", name, candidates.names[user], rank) for thread, user, rank in found]
    if not days:
        raise CqaError("no test question's best answerer had answered before its day, so there is nothing to measure")
    by_method: dict[str, list[float]] = defaultdict(list)
    for rank in ranks:
        by_method[rank.method].append(rank.rank)
    best, table = compare(by_method, list(chosen), "mrr")
    for name, setting in chosen.items():
        table[name]["settings"] = {
            key: value for key, value in setting._asdict().items() if value != Setting._field_defaults[key]
        }
    report = {
        "task": "experts",
        "questions": len(days),
        "left_out": sum(right_user(thread) is not None for thread in split.test.questions()) - len(days),
        "dev_from": split.dev.start,
        "test_from": split.test.start,
        "best_baseline": best,
        "methods": {name: row for name, row in table.items() if not name.endswith(FROZEN)},
        "frozen": {name: table[name + FROZEN] for name in updatable},
        "pools": pools.report(),
        "over_time": _over_time(days, {name: by_method[name] for name in (*models, best)}),
        **live.report(),
    }
    return report, [rank for rank in ranks if not rank.method.endswith(FROZEN)]


def _over_time(days: list[str], ranks: Mapping[str, list[float]]) -> list[dict[str, Any]]:
    spans = np.array_split(np.arange(len(days)), int(np.clip(len(days) // 80, 1, 10)))
    return [
        {
            "from": days[rows[0]],
            "mrr": {name: float(np.mean(1 / np.array(values)[rows])) for name, values in ranks.items()},
        }
        for rows in spans
    ]
