"""Turns questions files into pieces of output, in this process or in a worker."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from cqa_runtime.backends.base import NOBODY
from cqa_runtime.formats.questions import numbered_questions
from cqa_runtime.jobs.accuracy import Counts, Referee
from cqa_runtime.jobs.job import Job
from cqa_runtime.jobs.output.formatter import Formatter
from cqa_runtime.live.dispatcher import Dispatcher, Policy
from cqa_runtime.live.people import read_people
from cqa_runtime.routing.results import ExpertColumns, RankedAnswers, Routing
from cqa_runtime.routing.router import Numbered, Router
from cqa_runtime.store import folder
from cqa_runtime.store.model import Model
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import PathLike


class Scorer:
    """A job with its model loaded."""

    def __init__(self, job: Job, questions: int | None = None) -> None:
        self._job = job
        self.model: Model = folder.load(job.model)
        manifest = self.model.manifest
        self._referee = Referee(self.model)
        self.formatter = Formatter(job.format or "jsonl", manifest.task == "answers", job.policy.explain)
        self.facts: dict[str, Any] = {"method": manifest.method, "task": manifest.task, "date": manifest.date}
        self.dispatcher: Dispatcher | None = None
        if manifest.task == "answers":
            from cqa_runtime.answers.ranker import AnswerRanker

            if job.people or job.policy != Policy():
                raise CqaError(f"{manifest.method} models rank all answers, with no routing options")
            self._ranker = AnswerRanker(self.model, job.threads, backend=job.backend)
            self.facts |= {"backend": self._ranker.backend, "device": "cpu", "precision": "float32"}
            return
        router = Router(self.model, job.backend, job.threads, questions)
        self.dispatcher = Dispatcher(router, read_people(job.people, job.reading) if job.people else None, job.ledger)
        self.facts |= {
            "backend": router.backend.name,
            "device": router.backend.device,
            "precision": router.backend.precision,
        }
        if unmatched := self.dispatcher.rules.unmatched:
            self.facts["unmatched_people"] = unmatched

    def chunks(self, paths: Iterable[PathLike]) -> Iterator[tuple[bytes, Counts]]:
        """The output for these files, piece by piece, each with its counts."""
        questions = chain.from_iterable(numbered_questions(path, self._job.reading) for path in paths)
        dispatcher, policy = self.dispatcher, self._job.policy
        in_columns = dispatcher and dispatcher.router.backend.compiled and self.formatter.is_json
        if dispatcher and in_columns and (barred := dispatcher.only_bars(policy)) is not None:
            yield from self._chunks_from_columns(dispatcher.router, questions, barred)
            return
        for batch, results in dispatcher.stream(questions, policy) if dispatcher else self._ranker.stream(questions):
            # When those who answered are left out, their answers cannot be the test.
            fair = not (dispatcher and dispatcher.skips_answered(policy))
            counts = self._referee.count(batch, partial(_first_of, results)) if fair else Counter(questions=len(batch))
            yield self.formatter.batch(batch, results), counts

    def _chunks_from_columns(
        self, router: Router, questions: Iterable[Numbered], barred: np.ndarray
    ) -> Iterator[tuple[bytes, Counts]]:
        """The same, with no object for each expert."""
        from cqa_runtime.jobs.json_lines import JsonLines

        write = JsonLines(router)

        def finish(batch: list[Numbered], columns: ExpertColumns) -> tuple[bytes, Counts]:
            def first_of(place: int) -> str | None:
                return next((router.users[row] for row in columns.users[place, :1] if row != NOBODY), None)

            return write(columns), self._referee.count(batch, first_of)

        policy = self._job.policy
        return (chunk for _, chunk in router.stream_columns(questions, policy.top_k, barred, finish, policy.prefer))


def _first_of(results: Sequence[Routing | RankedAnswers], place: int) -> str | None:
    result = results[place]
    if isinstance(result, Routing):
        return result.experts[0].user if result.experts else None
    return result.answers[0].id
