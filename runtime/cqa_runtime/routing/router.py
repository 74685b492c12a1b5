"""Ranks experts for questions. This knows the scoring formula, and nothing of how a model was trained."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import repeat

import numpy as np

from cqa_runtime.backends.base import NOBODY, TopK, best_of
from cqa_runtime.backends.choice import open_backend
from cqa_runtime.formats.records import Question, number_questions
from cqa_runtime.posts.threads import Thread
from cqa_runtime.routing.batches import Batch, Batcher
from cqa_runtime.routing.results import Expert, Routing
from cqa_runtime.routing.second_stage.base import SecondStage
from cqa_runtime.routing.second_stage.plain import PlainSecondStage
from cqa_runtime.store import folder
from cqa_runtime.store.model import ExpertModel, Model, RouterModel
from cqa_runtime.support.cpus import usable_cpus
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import PathLike
from cqa_runtime.support.pipeline import growing_batches, in_background

Numbered = tuple[int, Thread]

_FIRST_BATCH, _LARGEST_BATCH = 256, 4096
_RESULTS_PER_BATCH = 1 << 19


class Router:
    """A loaded model. `questions`, about how many there will be, helps `auto` choose a back end."""

    def __init__(
        self,
        model: PathLike | Model = "model",
        backend: str = "auto",
        threads: int | None = None,
        questions: int | None = None,
    ) -> None:
        loaded = model if isinstance(model, Model) else folder.load(model)
        if not isinstance(loaded, ExpertModel):
            raise CqaError(f"{loaded.manifest.method} models rank answers, not people; use AnswerRanker")
        self.model: ExpertModel = loaded
        self.users = loaded.users.ids
        self.batcher = Batcher(self.model)
        self.names = self.batcher.names
        self.backend = open_backend(self.model, backend, threads or usable_cpus(), questions)
        self.nobody_barred = np.zeros(len(self.users), bool)
        self.second_stage = _second_stage(loaded, self.backend.compiled)

    def route(self, question: Question, top_k: int = 10) -> Routing:
        """The best people for one question: a title, or a dict shaped like a line of a questions file."""
        numbered = list(number_questions([question]))
        batch = self.batcher.batch([numbered[0][1]])
        return self.routings(numbered, batch, self.rank(batch, top_k))[0]

    def route_many(self, questions: Iterable[Question], top_k: int = 10) -> Iterator[Routing]:
        """A result per question, in order and in constant memory."""
        for _, routings in self.stream(number_questions(questions), top_k):
            yield from routings

    def encode(self, questions: Question | Iterable[Question]) -> np.ndarray:
        """The first stage's vector for each question, as float32 rows. One question alone gives one vector."""
        is_one = isinstance(questions, str | Thread | Mapping)
        numbered = number_questions([questions] if is_one else questions)  # type: ignore[arg-type, list-item]
        groups = growing_batches((question for _, question in numbered), _LARGEST_BATCH, _LARGEST_BATCH)
        nothing = np.zeros((0, self.model.users.vectors.shape[1]), np.float32)
        encodings = np.concatenate([nothing, *(self.backend.encode(self.batcher.tokens(group)) for group in groups)])
        return encodings[0] if is_one else encodings

    def stream(
        self, questions: Iterable[Numbered], top_k: int, barred: np.ndarray | None = None
    ) -> Iterator[tuple[list[Numbered], list[Routing]]]:
        """Batches of numbered questions, each with its results."""
        largest = max(1, min(_LARGEST_BATCH, _RESULTS_PER_BATCH // max(min(top_k, len(self.users)), 1)))
        groups = growing_batches(questions, min(_FIRST_BATCH, largest), largest)
        jobs = ((group, self.batcher.batch([question for _, question in group])) for group in groups)
        ranked = in_background(lambda job: (*job, self.rank(job[1], top_k, barred)), jobs, self.backend.concurrency)
        for group, batch, best in ranked:
            yield group, self.routings(group, batch, best)

    def rank(self, batch: Batch, k: int, barred: np.ndarray | None = None) -> TopK:
        """The rows and scores of the best k users, or of everyone if there are fewer."""
        if k < 1:
            raise CqaError(f"top_k must be at least 1, not {k}")
        barred = self.nobody_barred if barred is None else barred
        depth = min(max(k, self.model.manifest.shortlist), len(self.users))
        if depth == 0:
            return TopK(np.zeros((len(batch.tokens), 0), np.int32), np.zeros((len(batch.tokens), 0), np.float32))
        if len(batch.candidates) < len(batch.tokens):
            best = self.backend.top_k(batch.tokens, batch.adjustments, barred, depth)
        else:
            best = TopK(*(np.empty((len(batch.tokens), depth), kind) for kind in (np.int32, np.float32)))
        if batch.candidates:
            self._rank_candidates(batch, barred, best)
        if self.second_stage is None or batch.context is None:
            return best
        keys = self.second_stage.keys(batch.tokens, batch.context, batch.askers)
        return self.second_stage.rerank(best, keys, batch.context, min(k, depth))

    def confidence(self, scores: np.ndarray) -> np.ndarray | None:
        """The probability that someone with this score answers, if the model was calibrated."""
        if not isinstance(self.model, RouterModel):
            return None
        log_odds = np.interp(scores, *self.model.calibration)
        return (1 / (1 + np.exp(-log_odds))).round(4)

    def routings(self, questions: Sequence[Numbered], batch: Batch, best: TopK) -> list[Routing]:
        found = best.users != NOBODY
        rows, scores = best.users[found], best.scores[found]
        confidence = self.confidence(scores)
        confidences = repeat(None) if confidence is None else confidence.tolist()
        if self.names.has_names or self.names.has_handles:
            experts = [
                Expert(person.id, score, sure, person.name, handle=person.handle)
                for person, score, sure in zip(
                    self.names.identities(rows.tolist()), scores.tolist(), confidences, strict=False
                )
            ]
        else:
            experts = list(map(Expert, map(self.users.__getitem__, rows.tolist()), scores.tolist(), confidences))
        ends = np.cumsum(found.sum(axis=1)).tolist()
        flags = self.batcher.no_record(batch.tokens).tolist()
        return [
            Routing(question.id or str(number), experts[start:end], flag)
            for (number, question), start, end, flag in zip(questions, [0, *ends], ends, flags, strict=False)
        ]

    def _rank_candidates(self, batch: Batch, barred: np.ndarray, best: TopK) -> None:
        vectors, scale, bias = self.model.users.vectors, self.model.users.scale, self.model.users.bias
        encodings = self.backend.encode(batch.tokens[list(batch.candidates)])
        for encoding, (row, users) in zip(encodings, batch.candidates.items(), strict=True):
            best.users[row], best.scores[row] = NOBODY, -np.inf
            if not len(users := users[~barred[users]]):
                continue
            scores = scale[users] * (vectors[users] @ encoding) + bias[users]
            _, adjusted, values = batch.adjustments.between(row, row + 1)
            _, here, there = np.intersect1d(users, adjusted, assume_unique=True, return_indices=True)
            scores[here] += values[there]
            size = min(len(users), best.users.shape[1])
            places, best.scores[row, :size] = (column[0] for column in best_of(scores[None], size))
            best.users[row, :size] = np.where(places == NOBODY, NOBODY, users[places])


def _second_stage(model: ExpertModel, compiled: bool) -> SecondStage | None:
    if not isinstance(model, RouterModel) or not model.manifest.shortlist:
        return None
    if not compiled:
        return PlainSecondStage(model)
    from cqa_runtime.routing.second_stage.compiled import CompiledSecondStage

    return CompiledSecondStage(model)
