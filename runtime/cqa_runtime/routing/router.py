"""Ranks experts for questions. This knows the scoring formula, and nothing of how a model was trained."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import TypeVar

import numpy as np

from cqa_runtime.backends.base import NOBODY, TopK
from cqa_runtime.backends.choice import open_backend
from cqa_runtime.formats.records import Question, number_questions
from cqa_runtime.posts.threads import Thread
from cqa_runtime.routing.batches import Batch, Batcher
from cqa_runtime.routing.results import SCORE_DECIMALS, Expert, ExpertColumns, Routing
from cqa_runtime.routing.second_stage.base import SecondStage
from cqa_runtime.routing.second_stage.plain import PlainSecondStage
from cqa_runtime.store import folder
from cqa_runtime.store.model import ExpertModel, Model, RouterModel
from cqa_runtime.support.columns import starts_of
from cqa_runtime.support.cpus import usable_cpus
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import PathLike
from cqa_runtime.support.pipeline import growing_batches, in_background

Numbered = tuple[int, Thread]
T = TypeVar("T")

_FIRST_BATCH, _LARGEST_BATCH = 256, 4096
_RESULTS_PER_BATCH = 1 << 19
_PAIRS_AT_ONCE = 1 << 12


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
        threads = threads or usable_cpus()
        self.backend = open_backend(self.model, backend, threads, questions)
        # A GPU leaves the cores to the host. On the CPU, a back end may be using them itself.
        self._workers = threads if self.backend.device == "cuda" else self.backend.concurrency
        self.batcher = Batcher(self.model, self.backend.compiled)
        self.names = self.batcher.names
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
        for group, columns in self.stream_columns(questions, top_k, barred, lambda _, columns: columns):
            yield group, self.as_routings(columns)

    def stream_columns(
        self,
        questions: Iterable[Numbered],
        top_k: int,
        barred: np.ndarray | None,
        finish: Callable[[list[Numbered], ExpertColumns], T],
    ) -> Iterator[tuple[list[Numbered], T]]:
        """Batches, each with what `finish` makes of its results. All but reading is spread over the threads."""

        def work(group: list[Numbered]) -> tuple[list[Numbered], T]:
            batch = self.batcher.batch([question for _, question in group])
            return group, finish(group, self.columns(group, batch, self.rank(batch, top_k, barred)))

        largest = max(1, min(_LARGEST_BATCH, _RESULTS_PER_BATCH // max(min(top_k, len(self.users)), 1)))
        groups = growing_batches(questions, min(_FIRST_BATCH, largest), largest, self._workers)
        return in_background(work, groups, self._workers)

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
        return self.as_routings(self.columns(questions, batch, best))

    def columns(self, questions: Sequence[Numbered], batch: Batch, best: TopK) -> ExpertColumns:
        ids = [question.id or str(number) for number, question in questions]
        scores = best.scores.astype(np.float64).round(SCORE_DECIMALS)
        return ExpertColumns(
            ids, best.users, scores, self.confidence(best.scores), self.batcher.no_record(batch.tokens)
        )

    def as_routings(self, columns: ExpertColumns) -> list[Routing]:
        found = columns.users != NOBODY
        confidence = None if columns.confidence is None else columns.confidence[found].tolist()
        experts = self.experts(columns.users[found], columns.scores[found].tolist(), confidence)
        ends = np.cumsum(found.sum(axis=1)).tolist()
        groups = [experts[start:end] for start, end in zip([0, *ends], ends, strict=False)]
        return list(map(Routing, columns.ids, groups, columns.no_record.tolist()))

    def experts(self, rows: np.ndarray, scores: list[float], confidence: list[float] | None) -> list[Expert]:
        chances: Iterable[float | None] = repeat(None) if confidence is None else confidence
        if not (self.names.has_names or self.names.has_handles):
            return list(map(Expert, map(self.users.__getitem__, rows.tolist()), scores, chances))
        return [
            Expert(person.id, score, chance, person.name, handle=person.handle)
            for person, score, chance in zip(self.names.identities(rows.tolist()), scores, chances, strict=False)
        ]

    def _rank_candidates(self, batch: Batch, barred: np.ndarray, best: TopK) -> None:
        """Fill the rows of `best` whose questions name their candidates."""
        questions = np.array(list(batch.candidates))
        sizes = np.array(list(map(len, batch.candidates.values())))
        places, users = np.repeat(np.arange(len(questions)), sizes), np.concatenate(list(batch.candidates.values()))
        matrix, encodings = self.model.users, self.backend.encode(batch.tokens[questions])
        scores = np.empty(len(users), np.float32)
        for first in range(0, len(users), _PAIRS_AT_ONCE):
            some = slice(first, first + _PAIRS_AT_ONCE)
            scores[some] = np.einsum("ij,ij->i", matrix.vectors[users[some]], encodings[places[some]])
        scores = matrix.scale[users] * scores + matrix.bias[users]
        if len(batch.adjustments.users):
            adjusted, pairs = batch.adjustments.rows << 32 | batch.adjustments.users, questions[places] << 32 | users
            entries = np.searchsorted(adjusted, pairs).clip(max=len(adjusted) - 1)
            scores += np.where(adjusted[entries] == pairs, batch.adjustments.values[entries], 0)
        scores[barred[users]] = -np.inf

        order = np.lexsort((-scores, places))
        ranks = np.arange(len(users)) - starts_of(sizes)[places]
        is_kept = (ranks < best.users.shape[1]) & (scores[order] > -np.inf)
        cells = questions[places[is_kept]], ranks[is_kept]
        best.users[questions], best.scores[questions] = NOBODY, -np.inf
        best.users[cells], best.scores[cells] = users[order[is_kept]], scores[order[is_kept]]


def _second_stage(model: ExpertModel, compiled: bool) -> SecondStage | None:
    if not isinstance(model, RouterModel) or not model.manifest.shortlist:
        return None
    if not compiled:
        return PlainSecondStage(model)
    from cqa_runtime.routing.second_stage.compiled import CompiledSecondStage

    return CompiledSecondStage(model)
