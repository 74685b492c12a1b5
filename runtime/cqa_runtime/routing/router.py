"""Ranks experts for questions. This knows the scoring formula, and nothing of how a model was trained."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import repeat
from typing import TypeVar

import numpy as np

from cqa_runtime.backends.base import NOBODY, Backend, TopK
from cqa_runtime.backends.choice import open_backend
from cqa_runtime.formats.records import Question, number_questions
from cqa_runtime.posts.threads import Thread
from cqa_runtime.routing.batches import Batch, Batcher
from cqa_runtime.routing.confidence import confidence_by_score, confidence_by_share, log_rivalry
from cqa_runtime.routing.preference import ANSWERERS, EXPERTS, Preference, check_preference
from cqa_runtime.routing.results import SCORE_DECIMALS, Expert, ExpertColumns, Routing
from cqa_runtime.routing.second_stage.base import SecondStage
from cqa_runtime.routing.second_stage.plain import PlainSecondStage
from cqa_runtime.store import folder
from cqa_runtime.store.model import ExpertModel, Model, RouterModel, UserMatrix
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
        self._threads = threads = threads or usable_cpus()
        self.backend = open_backend(self.model, backend, threads, questions)
        # A GPU leaves the cores to the host. On the CPU, a back end may be using them itself.
        self._workers = threads if self.backend.device == "cuda" else self.backend.concurrency
        self.batcher = Batcher(self.model, self.backend.compiled)
        self.names = self.batcher.names
        self.nobody_barred = np.zeros(len(self.users), bool)
        self.second_stage = _second_stage(loaded, self.backend.compiled)

    def route(self, question: Question, top_k: int = 10, prefer: Preference = ANSWERERS) -> Routing:
        """The best people for one question: a title, or a dict shaped like a line of a questions file.

        They are the likeliest to answer it, or with `prefer="experts"` those with the best record on its topic.
        """
        numbered = list(number_questions([question]))
        batch = self.batcher.batch([numbered[0][1]])
        return self.routings(numbered, batch, self.rank(batch, top_k, prefer=prefer), prefer)[0]

    def route_many(
        self, questions: Iterable[Question], top_k: int = 10, prefer: Preference = ANSWERERS
    ) -> Iterator[Routing]:
        """A result per question, in order and in constant memory."""
        for _, routings in self.stream(number_questions(questions), top_k, prefer=prefer):
            yield from routings

    def encode(self, questions: Question | Iterable[Question]) -> np.ndarray:
        """The first stage's vector for each question, as float32 rows. One question alone gives one vector."""
        is_one = isinstance(questions, str | Thread | Mapping)
        numbered = number_questions(questions)
        groups = growing_batches((question for _, question in numbered), _LARGEST_BATCH, _LARGEST_BATCH)
        nothing = np.zeros((0, self.model.users.vectors.shape[1]), np.float32)
        encodings = np.concatenate(
            [nothing, *(self.backend.encode(self.batcher.reader.tokens(group)) for group in groups)]
        )
        return encodings[0] if is_one else encodings

    def stream(
        self,
        questions: Iterable[Numbered],
        top_k: int,
        barred: np.ndarray | None = None,
        prefer: Preference = ANSWERERS,
    ) -> Iterator[tuple[list[Numbered], list[Routing]]]:
        """Batches of numbered questions, each with its results."""
        for group, columns in self.stream_columns(questions, top_k, barred, lambda _, columns: columns, prefer):
            yield group, self.as_routings(columns)

    def stream_columns(
        self,
        questions: Iterable[Numbered],
        top_k: int,
        barred: np.ndarray | None,
        finish: Callable[[list[Numbered], ExpertColumns], T],
        prefer: Preference = ANSWERERS,
    ) -> Iterator[tuple[list[Numbered], T]]:
        """Batches, each with what `finish` makes of its results. All but reading is spread over the threads."""

        def work(group: list[Numbered]) -> tuple[list[Numbered], T]:
            batch = self.batcher.batch([question for _, question in group])
            return group, finish(group, self.columns(group, batch, self.rank(batch, top_k, barred, prefer), prefer))

        largest = max(1, min(_LARGEST_BATCH, _RESULTS_PER_BATCH // max(min(top_k, len(self.users)), 1)))
        groups = growing_batches(questions, min(_FIRST_BATCH, largest), largest, self._workers)
        return in_background(work, groups, self._workers)

    def rank(self, batch: Batch, k: int, barred: np.ndarray | None = None, prefer: Preference = ANSWERERS) -> TopK:
        """The rows and scores of the best k users, or of everyone if there are fewer."""
        if k < 1:
            raise CqaError(f"top_k must be at least 1, not {k}")
        check_preference(prefer)
        barred = self.nobody_barred if barred is None else barred
        depth = min(max(k, self.model.manifest.shortlist), len(self.users))
        if depth == 0:
            return TopK(np.zeros((len(batch.tokens), 0), np.int32), np.zeros((len(batch.tokens), 0), np.float32))
        backend, users = self._by_record if prefer == EXPERTS else (self.backend, self.model.users)
        if self.second_stage is None and not batch.candidates:
            return backend.top_k(batch.tokens, batch.adjustments, barred, depth)
        encodings = self.backend.encode(batch.tokens)
        if len(batch.candidates) < len(batch.tokens):
            best = backend.search(encodings, batch.adjustments, barred, depth)
        else:
            best = TopK(*(np.empty((len(batch.tokens), depth), kind) for kind in (np.int32, np.float32)))
        if batch.candidates:
            _rank_candidates(batch, encodings, users, barred, best)
        if self.second_stage is None:
            return best
        best, totals = self.second_stage.rerank(batch, encodings, best, min(k, depth), prefer)
        if isinstance(self.model, RouterModel) and self.model.shares and prefer not in batch.log_rivalry:
            batch.log_rivalry[prefer] = log_rivalry(self.model.shares, totals, batch, barred, users, prefer)
        return best

    def confidence(self, scores: np.ndarray, batch: Batch, prefer: Preference = ANSWERERS) -> np.ndarray | None:
        """For [question, place] scores of the batch, the probability that each person answers, if the model knows."""
        model = self.model
        if not isinstance(model, RouterModel):
            return None
        if not scores.size:
            return scores
        if not (model.shares and self.second_stage):
            if model.calibration is None or prefer == EXPERTS:
                return None
            return confidence_by_score(model.calibration, scores)
        if prefer not in batch.log_rivalry:
            self.rank(batch, 1, prefer=prefer)
        return confidence_by_share(model, scores, batch, prefer)

    def routings(
        self, questions: Sequence[Numbered], batch: Batch, best: TopK, prefer: Preference = ANSWERERS
    ) -> list[Routing]:
        return self.as_routings(self.columns(questions, batch, best, prefer))

    def columns(
        self, questions: Sequence[Numbered], batch: Batch, best: TopK, prefer: Preference = ANSWERERS
    ) -> ExpertColumns:
        ids = [question.id or str(number) for number, question in questions]
        scores = best.scores.astype(np.float64).round(SCORE_DECIMALS)
        return ExpertColumns(ids, best.users, scores, self.confidence(best.scores, batch, prefer), batch.no_record)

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

    @cached_property
    def _by_record(self) -> tuple[Backend, UserMatrix]:
        """The first stage that ranks by record on the topic. Other methods than the router have only one."""
        model = self.model
        if not isinstance(model, RouterModel):
            return self.backend, model.users
        if model.state is None or model.state.record is None:
            from cqa_runtime.routing.state.snapshot import refreshed

            model = refreshed(model)
        assert model.state is not None and model.state.record is not None
        users = replace(model.users, scale=model.state.record.scale, bias=model.state.record.bias)
        return open_backend(replace(model, users=users), self.backend.name, self._threads), users


def _rank_candidates(batch: Batch, encodings: np.ndarray, matrix: UserMatrix, barred: np.ndarray, best: TopK) -> None:
    """Fill the rows of `best` whose questions name their candidates."""
    questions = np.array(list(batch.candidates))
    sizes = np.array(list(map(len, batch.candidates.values())))
    places, users = np.repeat(np.arange(len(questions)), sizes), np.concatenate(list(batch.candidates.values()))
    scores = np.empty(len(users), np.float32)
    for first in range(0, len(users), _PAIRS_AT_ONCE):
        some = slice(first, first + _PAIRS_AT_ONCE)
        scores[some] = np.einsum("ij,ij->i", matrix.vectors[users[some]], encodings[questions[places[some]]])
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
