"""Ranks each thread's answers with an exported model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

import numpy as np

from cqa_runtime.answers.inputs import InputBuilder, Inputs
from cqa_runtime.backends.sessions import open_session
from cqa_runtime.formats.records import Question, number_questions
from cqa_runtime.posts.threads import Thread, named_answers
from cqa_runtime.routing.results import RankedAnswer, RankedAnswers
from cqa_runtime.store import folder
from cqa_runtime.store.erasure import Forgotten
from cqa_runtime.store.model import AnswerModel, Model
from cqa_runtime.support.cpus import usable_cpus
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import PathLike
from cqa_runtime.support.pipeline import growing_batches, in_background

Numbered = tuple[int, Thread]
_THREADS_PER_BATCH = 64


class AnswerRanker:
    """`network` replaces the model's ONNX graph; back-tests and the export check pass the torch module."""

    def __init__(
        self,
        model: PathLike | Model = "model",
        threads: int | None = None,
        network: Callable[[Inputs], np.ndarray] | None = None,
    ) -> None:
        loaded = model if isinstance(model, Model) else folder.load(model)
        if not isinstance(loaded, AnswerModel):
            raise CqaError(f"{loaded.manifest.method} models rank people, not answers; use Router")
        self.model: AnswerModel = loaded
        if network is None:
            session = open_session(loaded.ranker_graph, threads or usable_cpus())
            network = lambda inputs: session.run(None, inputs)[0]  # noqa: E731
        self._network, self._inputs = network, InputBuilder(self.model)
        self._forgotten = Forgotten(self.model.manifest)

    def rank(self, thread: Question) -> RankedAnswers:
        return next(self.rank_many([thread]))

    def rank_many(self, threads: Iterable[Question]) -> Iterator[RankedAnswers]:
        for _, results in self.stream(number_questions(threads)):
            yield from results

    def stream(self, threads: Iterable[Numbered]) -> Iterator[tuple[list[Numbered], list[RankedAnswers]]]:
        batches = growing_batches(threads, _THREADS_PER_BATCH, _THREADS_PER_BATCH)
        jobs = ((batch, self._prepare([thread for _, thread in batch])) for batch in batches)
        for batch, scores in in_background(
            lambda job: (job[0], self._network(job[1]).tolist() if job[1] else []), jobs, 1
        ):
            remaining = iter(scores)
            yield batch, [self._result(number, thread, remaining) for number, thread in batch]

    def _prepare(self, threads: Sequence[Thread]) -> Inputs:
        return self._inputs(threads) if any(map(named_answers, threads)) else {}

    def _result(self, number: int, thread: Thread, scores: Iterator[float]) -> RankedAnswers:
        named = named_answers(thread)
        answers = [
            RankedAnswer(name, None if answer.user in self._forgotten else answer.user, score)
            for (name, answer), score in zip(named, islice(scores, len(named)), strict=True)
        ]
        # By id and not by place, as a file may list the best answer first.
        return RankedAnswers(thread.id or str(number), sorted(answers, key=lambda answer: (-answer.score, answer.id)))
