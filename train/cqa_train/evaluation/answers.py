"""The back-test of answer rankers, on the test threads with at least two answers and one clear best."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import structs

from cqa_runtime.answers.ranker import AnswerRanker
from cqa_runtime.jobs.updating import can_update, updated
from cqa_runtime.posts.dates import start_of_day
from cqa_runtime.posts.threads import Thread, clear_best, named_answers
from cqa_runtime.store.model import Model
from cqa_runtime.support.errors import CqaError
from cqa_train.evaluation.answer_baselines import BASELINES
from cqa_train.evaluation.metrics import compare, mean_ranks
from cqa_train.evaluation.protocol import posted
from cqa_train.evaluation.report import AnswerReport, Rank
from cqa_train.evaluation.verdict import verdict_on
from cqa_train.methods import load_method
from cqa_train.pairwise.answer_task import as_network


def unvoted(thread: Thread) -> Thread:
    return structs.replace(thread, answers=[structs.replace(a, votes=None, accepted=None) for a in thread.answers])


def answer_scores(run: Model, threads: Sequence[Thread]) -> list[list[float]]:
    """Each thread's scores in the order of its answers, by the run's torch module."""
    ranker = AnswerRanker(run, network=as_network(load_method(run.manifest.method).load_ranker(run)))
    by_name = ({a.id: a.score for a in ranked.answers} for ranked in ranker.rank_many(map(unvoted, threads)))
    return [
        [scores[name] for name, _ in named_answers(thread)] for thread, scores in zip(threads, by_name, strict=True)
    ]


def rank_of_best(thread: Thread, scores: Sequence[float]) -> float:
    best = [name for name, _ in named_answers(thread)].index(clear_best(thread) or "")
    return float(mean_ranks(np.array([scores]), np.array([best]), np.ones((1, len(scores)), bool))[0])


def back_test(
    past: Sequence[Thread], test: Sequence[Thread], runs: Mapping[str, Model], baselines: Sequence[str], seed: int
) -> tuple[AnswerReport, list[Rank]]:
    threads = [thread for thread in test if clear_best(thread)]
    if not threads:
        raise CqaError("no test thread has at least two answers and one clear best, so there is nothing to measure")
    # An updatable ranker is given all threads, since it reads its history as of when each question was asked.
    everything = {thread.id or "": thread for thread in (*past, *test)}
    current = {name: updated(run, everything) if can_update(run) else run for name, run in runs.items()}
    scores: dict[str, Sequence[Sequence[float]]] = {name: answer_scores(run, threads) for name, run in current.items()}
    for name in baselines:
        scores[name] = list(map(BASELINES[name](past, seed), map(unvoted, threads)))
    ranks = {name: list(map(rank_of_best, threads, rows)) for name, rows in scores.items()}
    comparison = compare(ranks, baselines, "top1")
    report = AnswerReport(
        task="answers",
        verdict=verdict_on(next(iter(runs)), comparison, "top1") if runs else None,
        left_out=sum(len(named_answers(thread)) > 1 for thread in test) - len(threads),
        chance=float(np.mean([1 / len(named_answers(thread)) for thread in threads])),
        test_from=start_of_day(posted(test[0])),
        **comparison,
    )
    authors = [dict(named_answers(thread))[clear_best(thread) or ""].user or "" for thread in threads]
    lines = [
        Rank(thread.id or "", name, author, rank)
        for name, found in ranks.items()
        for thread, author, rank in zip(threads, authors, found, strict=True)
    ]
    return report, lines
