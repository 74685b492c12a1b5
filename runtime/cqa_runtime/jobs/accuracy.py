"""Counts Top-1 while scoring, on the questions where that is a fair test."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property

from cqa_runtime.posts.threads import Thread, clear_best, right_user
from cqa_runtime.store.model import ExpertModel, Model
from cqa_runtime.support.errors import CqaError

Counts = Counter[str]


class Referee:
    def __init__(self, model: Model) -> None:
        self._model = model

    def count(self, questions: Sequence[tuple[int, Thread]], first_of: Callable[[int], str | None]) -> Counts:
        """`first_of` gives the user or the answer that was ranked first for the question in some place."""
        ranks_people = isinstance(self._model, ExpertModel)
        labelled = [
            (place, question, right)
            for place, (_, question) in enumerate(questions)
            if question.answers or question.expert
            if (right := right_user(question) if ranks_people else clear_best(question))
        ]
        counts = Counter(questions=len(questions))
        if not labelled:
            return counts
        history = self._model.history
        seen = history.has_seen([question for _, question, _ in labelled], self._model.manifest.latest_post)
        counts.update(labelled=len(labelled), seen=sum(seen))
        for (place, question, right), was_seen in zip(labelled, seen, strict=True):
            if was_seen:
                continue
            if ranks_people and right not in self._users:
                right = self._meant(right, question)
                counts["unknown_expert"] += right not in self._users
            counts["right"] += first_of(place) == right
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
