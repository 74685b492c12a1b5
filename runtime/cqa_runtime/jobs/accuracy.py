"""Counts Top-1 while scoring, on the questions where that is a fair test."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from cqa_runtime.posts.threads import Thread, asked_at, clear_best, right_user, thread_key
from cqa_runtime.routing.results import RankedAnswers, Routing
from cqa_runtime.store.model import Model

Counts = Counter[str]


class Referee:
    def __init__(self, model: Model) -> None:
        self._model = model

    def has_seen(self, question: Thread) -> bool:
        """In the model's history, or older than its latest post."""
        asked, latest = asked_at(question), self._model.manifest.latest_post
        return bool(asked and latest and asked < latest) or thread_key(question) in self._threads

    def count(self, questions: Sequence[tuple[int, Thread]], results: Sequence[Routing | RankedAnswers]) -> Counts:
        counts = Counter(questions=len(questions))
        for (_, question), result in zip(questions, results, strict=True):
            if not (question.answers or question.expert):
                continue
            right = right_user(question) if isinstance(result, Routing) else clear_best(question)
            if right is None:
                continue
            counts["labelled"] += 1
            if self.has_seen(question):
                counts["seen"] += 1
            elif isinstance(result, Routing):
                counts["unknown_expert"] += right not in self._users
                counts["right"] += bool(result.experts) and result.experts[0].user == right
            else:
                counts["right"] += result.answers[0].id == right
        return counts

    @cached_property
    def _threads(self) -> set[str]:
        return set(self._model["threads.json"])

    @cached_property
    def _users(self) -> set[str]:
        return set(self._model["user_ids.json"])


def accuracy_report(counts: Counts) -> dict[str, float | None]:
    if not counts["labelled"]:
        return {"questions": counts["questions"]}
    judged = counts["labelled"] - counts["seen"]
    totals = {name: counts[name] for name in ("questions", "labelled", "seen", "unknown_expert")}
    return {**totals, "top1": counts["right"] / judged if judged else None}
