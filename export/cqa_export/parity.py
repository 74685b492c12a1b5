"""Checks an exported model against the torch model, from raw text to rankings."""

from collections.abc import Sequence

import numpy as np
import torch
from msgspec import structs

from cqa_runtime.answers.networks import backends_for
from cqa_runtime.answers.ranker import AnswerRanker
from cqa_runtime.backends.base import NOBODY, TopK
from cqa_runtime.posts.threads import Answer, Thread
from cqa_runtime.routing.router import Router
from cqa_runtime.store.model import AnswerModel, Model
from cqa_runtime.support.errors import CqaError
from cqa_train.evaluation.answers import answer_scores
from cqa_train.methods import load_method

TOLERANCES = {"float32": 1e-4, "float16": 2e-2}
TOP = 10
_PAST_QUESTIONS = 100
_LONE_QUESTIONS = 4


def trial_questions(model: Model) -> list[Thread]:
    """Past titles, and the shapes that go wrong: empty, short, unknown and long."""
    rows = np.flatnonzero(~model.history.threads.deleted)
    past = model.history.records(rows[:: max(1, len(rows) // _PAST_QUESTIONS)])
    questions = [Thread(title=t.title or "", tags=t.tags, asker=t.asker, created=t.created) for t in past]
    everything = " ".join(question.title or "" for question in questions)
    odd = ["", " ".join(everything.split()[:1]), "qzxv wvkq"]
    return [*(Thread(title=title) for title in odd), Thread(body=f"<p>{everything}</p>"), *questions]


def check_router(run: Model, model: Model) -> None:
    questions = trial_questions(model)
    with torch.no_grad():
        expected = load_method(run.manifest.method).reference(run, model, questions)
    for backend in ("onnx", "cpu"):
        router = Router(model, backend)
        for row, question in enumerate(questions):
            if question.asker in router.batcher.user_rows:
                expected[row, router.batcher.user_rows[question.asker]] = -np.inf
        check_rankings(router, questions, expected, f"the {backend} back end", "the torch model")


def check_rankings(router: Router, questions: Sequence[Thread], expected: np.ndarray, what: str, truth: str) -> None:
    """`expected` is [question, user]. Some questions go alone, at other sizes than the batch's."""
    groups = [*([question] for question in questions[:_LONE_QUESTIONS]), questions[_LONE_QUESTIONS:]]
    k = min(TOP, router.model.manifest.shortlist or TOP)
    found = TopK.joined(router.rank(router.batcher.batch(group), k) for group in groups if group)
    best = -np.sort(-expected, axis=1)[:, : found.users.shape[1]]
    theirs = np.where(found.users == NOBODY, -np.inf, np.take_along_axis(expected, found.users, axis=1))
    tolerance = TOLERANCES[router.backend.precision]
    has_their_scores = np.isclose(found.scores, theirs, tolerance, tolerance)
    agree = (has_their_scores & np.isclose(found.scores, best, tolerance, tolerance)).all(axis=1)
    # Each side may shortlist another of those who tie. All others must still have the same scores.
    is_unlisted = np.isneginf(theirs) & np.isfinite(found.scores)
    agree |= _ties_at_shortlist(router, questions, tolerance) & (has_their_scores | is_unlisted).all(axis=1)
    if not agree.all():
        raise CqaError(
            f"{what} and {truth} differ on {(~agree).sum()} of {len(questions)} questions, so it was not published"
        )


def _ties_at_shortlist(router: Router, questions: Sequence[Thread], tolerance: float) -> np.ndarray:
    """For each question, whether the last person on its shortlist is level with the first one off it."""
    size = router.model.manifest.shortlist
    if not 0 < size < len(router.users):
        return np.zeros(len(questions), bool)
    batch = router.batcher.batch(questions)
    scores = router.backend.top_k(batch.tokens, batch.adjustments, router.nobody_barred, size + 1).scores
    return np.isclose(scores[:, size - 1], scores[:, size], tolerance, tolerance)


def check_ranker(run: AnswerModel, model: AnswerModel) -> None:
    questions = trial_questions(model)
    texts = [question.title or question.body for question in questions]
    threads = [
        structs.replace(
            q, answers=[Answer(user=q.asker, text=texts[(row + step) % len(texts)]) for step in range(1 + row % 4)]
        )
        for row, q in enumerate(questions)
    ]
    expected, tolerance = answer_scores(run, threads), TOLERANCES["float32"]
    for backend in backends_for(model):
        ranker = AnswerRanker(model, backend=backend)
        results = [*map(ranker.rank, threads[:_LONE_QUESTIONS]), *ranker.rank_many(threads[_LONE_QUESTIONS:])]
        for result, truth in zip(results, expected, strict=True):
            scores = [answer.score for answer in sorted(result.answers, key=lambda answer: answer.id)]
            if not np.allclose(scores, truth, tolerance, tolerance):
                raise CqaError(f"the {backend} back end and the torch model differ on answers, so it was not published")
