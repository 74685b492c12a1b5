"""Ranks each thread's answers with an exported model."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from cqa_runtime.answers.inputs import InputBuilder
from cqa_runtime.answers.networks import Network, backends_for, cpu_network, onnx_network
from cqa_runtime.formats.records import Question, number_questions
from cqa_runtime.posts.threads import Answer, Thread, named_answers
from cqa_runtime.routing.results import RankedAnswer, RankedAnswers
from cqa_runtime.store import folder
from cqa_runtime.store.erasure import Forgotten
from cqa_runtime.store.model import AnswerModel, Model
from cqa_runtime.support.columns import ABSENT
from cqa_runtime.support.cpus import usable_cpus
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import PathLike
from cqa_runtime.support.pipeline import growing_batches, in_background

Numbered = tuple[int, Thread]
_FIRST_BATCH, _LARGEST_BATCH = 32, 128


class AnswerRanker:
    """Ranks the answers of threads, best first, with a model of `answers`, `q-a-cnn` or `crmnl`.

    `threads` is how many CPU threads to use. `backend` is `onnx` or, for `q-a-cnn`, `cpu`; `auto` takes the faster.
    `network` replaces the back end; back-tests and the export check pass the torch module.
    """

    def __init__(
        self,
        model: PathLike | Model = "model",
        threads: int | None = None,
        network: Network | None = None,
        backend: str = "auto",
    ) -> None:
        loaded = model if isinstance(model, Model) else folder.load(model)
        if not isinstance(loaded, AnswerModel):
            raise CqaError(f"{loaded.manifest.method} models rank people, not answers; use Router")
        self.model: AnswerModel = loaded
        backends, cpus = backends_for(loaded), threads or usable_cpus()
        self.backend = backends[0] if backend == "auto" else backend
        if self.backend not in backends:
            raise CqaError(f"{loaded.manifest.method} models run on the {' or '.join(backends)} back end only")
        # The CPU kernels take a batch to a core. Otherwise one batch runs Python while another runs compiled code.
        self._workers = cpus if self.backend == "cpu" and network is None else min(cpus, 2)
        self._network = network or (cpu_network(loaded) if self.backend == "cpu" else onnx_network(loaded, cpus))
        self._inputs, self._forgotten = InputBuilder(loaded), Forgotten(loaded.manifest)

    def rank(self, thread: Question) -> RankedAnswers:
        """One thread's answers, best first. A thread is a `Thread`, or a dict shaped like a line of a threads file."""
        return next(self.rank_many([thread]))

    def rank_many(self, threads: Iterable[Question]) -> Iterator[RankedAnswers]:
        """As `rank` for each thread in turn, but much faster. Threads are read as results are asked for."""
        for _, results in self.stream(number_questions(threads)):
            yield from results

    def stream(self, threads: Iterable[Numbered]) -> Iterator[tuple[list[Numbered], list[RankedAnswers]]]:
        """Batches of numbered threads, each with its results."""
        batches = growing_batches(threads, _FIRST_BATCH, _LARGEST_BATCH)
        for batch, scores in in_background(lambda batch: (batch, self._scores(batch)), batches, self._workers):
            yield batch, self._results(batch, iter(scores))

    def _scores(self, batch: Sequence[Numbered]) -> list[float]:
        threads = [thread for _, thread in batch]
        return self._network(self._inputs(threads)).tolist() if any(map(named_answers, threads)) else []

    def _results(self, batch: Sequence[Numbered], scores: Iterator[float]) -> list[RankedAnswers]:
        handles = self._stored_handles([answer for _, thread in batch for answer in thread.answers])
        results = []
        for number, thread in batch:
            named, ranked = named_answers(thread), []
            for (name, answer), score in zip(named, islice(scores, len(named)), strict=True):
                if self._forgotten.covers(answer.user, answer.user_handle):
                    ranked.append(RankedAnswer(name, None, score))
                else:
                    ranked.append(
                        RankedAnswer(name, answer.user, score, answer.user_handle or handles.get(answer.user))
                    )
            # Ties go by id and not by place, as a file may list the best answer first.
            ranked.sort(key=lambda answer: (-answer.score, answer.id))
            results.append(RankedAnswers(thread.id or str(number), ranked))
        return results

    def _stored_handles(self, answers: Sequence[Answer]) -> dict[str | None, str | None]:
        people = self.model.history.people
        if not len(people.handles.data):
            return {}
        rows = people.rows_of({answer.user for answer in answers})
        return {person.id: person.handle for person in people.identities(rows[rows != ABSENT])}
