"""The back-test of routers: replays the test period against the baselines, and gathers the report."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from cqa_runtime.jobs.updating import can_update
from cqa_runtime.posts.threads import Thread, helpful_answers, merit, right_user
from cqa_runtime.routing.router import Router
from cqa_runtime.store.model import Model
from cqa_runtime.support.console import counted, log
from cqa_train.evaluation.baselines import Baselines, Setting, baselines_for
from cqa_train.evaluation.live_checks import ConfidenceCheck, LoadCheck
from cqa_train.evaluation.metrics import compare
from cqa_train.evaluation.protocol import Case, Split, after_waiting, mornings, scorable
from cqa_train.evaluation.replay import record_router, record_routers, replayed
from cqa_train.evaluation.report import FROZEN, Comparison, PartName, Rank, RouterReport, Span
from cqa_train.evaluation.scoreboard import WithPools, WithSecondRound
from cqa_train.evaluation.topics import display_names, topics_at_risk
from cqa_train.evaluation.verdict import verdict_on

_FEWEST_SPANS, _MOST_SPANS, _FEWEST_PER_SPAN = 3, 8, 80
_NO_ENCODER = (
    "The baseline sentences-recent was left out, as its sentence encoder was turned off or could not be fetched."
)
_NONE_WAITED = (
    "There is no test of questions that waited: none that can be scored went six hours without an answer, "
    "or the dates have no time of day."
)

Ranks = Mapping[str, Sequence[float] | np.ndarray]


class BackTest(NamedTuple):
    report: RouterReport
    ranks: list[Rank]
    ranks_after_waiting: list[Rank]


def back_test(
    split: Split, models: Mapping[str, Model], caps: Sequence[int], seed: int, vectors: np.ndarray | None
) -> BackTest:
    """`models` were trained on what came before test. The first gets the verdict, and checks of load and confidence.

    `vectors` are the threads' sentence vectors, without which one baseline is left out.
    """
    days, threads = mornings(split.test), split.test.threads.values()
    cases = scorable(days)
    on_dev, on_test = baselines_for(split, vectors)
    notes = [_NO_ENCODER] if vectors is None else []

    log.info("Replaying %s from %s.", counted(len(days), "day"), split.test.start.date())
    board, confidence, load = WithPools(on_test.candidates, seed), ConfidenceCheck(), LoadCheck(caps)
    leader = next(iter(models))
    for day, routers in replayed(models, days):
        routings = list(routers[leader].route_many([case.question for case in day.cases]))
        confidence.add(day.cases, routings)
        load.add(day.cases, routings, routers[leader])
        record_routers(routers, day, on_test.candidates, board)
    updatable = [name for name, model in models.items() if can_update(model)]
    for name in updatable:
        record_router(name + FROZEN, Router(models[name], "cpu"), cases, on_test.candidates, board)

    log.info("Tuning the simple methods on dev, and scoring them.")
    chosen = on_dev.tune(scorable(mornings(split.dev)))
    on_test.record(cases, chosen, board)
    overall = _compared(board.ranks, chosen)
    frozen = {name: overall["methods"].pop(name + FROZEN) for name in updatable}
    ranks = {name: np.array(board.ranks[name]) for name in overall["methods"]}

    parts, ranks_after_waiting = _after_waiting(split, models, on_dev, on_test)
    if not parts:
        notes.append(_NONE_WAITED)
    if (not_busiest := ~on_test.is_among_busiest(cases)).any():
        parts["not_busiest"] = _compared({name: found[not_busiest] for name, found in ranks.items()}, chosen)

    names = display_names(threads)
    report = RouterReport(
        task="experts",
        verdict=verdict_on(leader, overall, "mrr"),
        notes=notes,
        left_out=sum(right_user(thread) is not None for thread in split.test.questions()) - len(cases),
        first_reply_share=sum(_is_decided_by_order(case.thread) for case in cases) / len(cases),
        dev_from=split.dev.start,
        test_from=split.test.start,
        **overall,
        frozen=frozen,
        parts=parts,
        pools=board.pools(),
        over_time=_over_time(cases, {name: ranks[name] for name in (*models, overall["best_baseline"])}),
        load=load.report(names),
        calibration=confidence.report(),
        topics=topics_at_risk(threads, names),
    )
    return BackTest(report, _lines(cases, ranks), ranks_after_waiting)


def _after_waiting(
    split: Split, models: Mapping[str, Model], on_dev: Baselines, on_test: Baselines
) -> tuple[dict[PartName, Comparison], list[Rank]]:
    moments = after_waiting(split.test)
    if not (cases := scorable(moments)):
        return {}, []
    log.info("Replaying %s that waited six hours.", counted(len(cases), "question"))
    board = WithSecondRound(next(iter(models)))
    for moment, routers in replayed(models, moments):
        record_routers(routers, moment, on_test.candidates, board)
    chosen = on_dev.tune(scorable(after_waiting(split.dev)) or scorable(mornings(split.dev)))
    on_test.record(cases, chosen, board)
    parts: dict[PartName, Comparison] = {"waited": _compared(board.ranks, chosen)}
    if any(board.second_round.values()):
        parts["second_round"] = _compared(board.second_round, chosen)
    return parts, _lines(cases, board.ranks)


def _compared(ranks: Ranks, baselines: Mapping[str, Setting]) -> Comparison:
    comparison = compare(ranks, baselines, "mrr")
    for name, setting in baselines.items():
        comparison["methods"][name]["settings"] = setting.chosen()
    return comparison


def _lines(cases: Sequence[Case], ranks: Ranks) -> list[Rank]:
    return [
        Rank(case.id, method, cast(str, case.expert), float(found[row]))
        for row, case in enumerate(cases)
        for method, found in ranks.items()
    ]


def _is_decided_by_order(thread: Thread) -> bool:
    """Whether the best answerer is only the first to reply, with no vote or accepted mark to single them out."""
    if thread.expert:
        return False
    best, *others = helpful_answers(thread)
    return merit(best) <= max([0, *(merit(other) for other in others if other.user != best.user)])


def _over_time(cases: Sequence[Case], ranks: Mapping[str, np.ndarray]) -> list[Span]:
    """Stretches of whole days with about as many questions each, or none if there are too few for a trend."""
    count = min(len(cases) // _FEWEST_PER_SPAN, _MOST_SPANS)
    days = np.array([case.now.date() for case in cases])
    span_of_case = np.searchsorted(days, days) * count // len(cases)
    spans = [np.flatnonzero(span_of_case == span) for span in np.unique(span_of_case)]
    if len(spans) < _FEWEST_SPANS:
        return []
    return [
        Span(
            first_day=days[rows[0]],
            last_day=days[rows[-1]],
            mrr={name: float(np.mean(1 / found[rows])) for name, found in ranks.items()},
        )
        for rows in spans
    ]
