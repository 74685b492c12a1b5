"""Counts Top-1 while scoring, on the questions where that is a fair test."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from cqa_runtime.posts.threads import Thread, clear_best, right_user
from cqa_runtime.routing.results import RankedAnswers, Routing
from cqa_runtime.store.model import ExpertModel, Model
from cqa_runtime.support.errors import CqaError

Counts = Counter[str]


class Referee:
    def __init__(self, model: Model) -> None:
        self._model = model

    def count(self, questions: Sequence[tuple[int, Thread]], results: Sequence[Routing | RankedAnswers]) -> Counts:
        labelled = [
            (question, result, right)
            for (_, question), result in zip(questions, results, strict=True)
            if question.answers or question.expert
            if (right := right_user(question) if isinstance(result, Routing) else clear_best(question))
        ]
        counts = Counter(questions=len(questions))
        if not labelled:
            return counts
        history = self._model.history
        seen = history.has_seen([question for question, _, _ in labelled], self._model.manifest.latest_post)
        counts.update(labelled=len(labelled), seen=sum(seen))
        for (question, result, right), was_seen in zip(labelled, seen, strict=True):
            if was_seen:
                continue
            if isinstance(result, Routing):
                user = right if right in self._users else self._meant(right, question)
                counts["unknown_expert"] += user not in self._users
                counts["right"] += bool(result.experts) and result.experts[0].user == user
            else:
                counts["right"] += result.answers[0].id == right
        return counts

    def _meant(self, written: str, question: Thread) -> str:
        try:
            return self._model.history.people.one(written) or written
        except CqaError as error:
            raise CqaError(f"the expert of question {question.id or question.title!r}: {error}") from None

    @cached_property
    def _users(self) -> set[str]:
        return set(self._model.users.ids) if isinstance(self._model, ExpertModel) else set()


def accuracy_report(counts: Counts) -> dict[str, float | None]:
    if not counts["labelled"]:
        return {"questions": counts["questions"]}
    judged = counts["labelled"] - counts["seen"]
    totals = {name: counts[name] for name in ("questions", "labelled", "seen", "unknown_expert")}
    return {**totals, "top1": counts["right"] / judged if judged else None}
