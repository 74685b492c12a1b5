"""From questions files to a results file and a report."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from cqa_runtime.backends.base import NOBODY
from cqa_runtime.formats.questions import numbered_questions
from cqa_runtime.formats.text import DEFAULT_READING, ReadOptions, extension
from cqa_runtime.jobs.accuracy import Counts, Referee, accuracy_report
from cqa_runtime.jobs.output import Formatter, OutputFormat
from cqa_runtime.live.dispatcher import Dispatcher, Policy
from cqa_runtime.live.people import read_people
from cqa_runtime.routing.results import ExpertColumns, RankedAnswers, Routing
from cqa_runtime.routing.router import Numbered, Router
from cqa_runtime.store import folder
from cqa_runtime.store.model import Model
from cqa_runtime.support.console import log, progress
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import PathLike, open_output, refuse_overwrite

_BYTES_PER_QUESTION = 100
_PACKED_RATIO = 4


@dataclass(frozen=True)
class Job:
    """How to score: everything that a worker needs besides the questions."""

    model: PathLike = "model"
    policy: Policy = field(default_factory=Policy)
    backend: str = "auto"
    threads: int | None = None
    format: OutputFormat = "jsonl"
    people: PathLike | None = None
    ledger: PathLike = "ledger.sqlite"
    reading: ReadOptions = DEFAULT_READING


class Scorer:
    """A job with its model loaded."""

    def __init__(self, job: Job, questions: int | None = None) -> None:
        self._job = job
        self.model: Model = folder.load(job.model)
        manifest = self.model.manifest
        self._referee = Referee(self.model)
        self.formatter = Formatter(job.format, manifest.task == "answers", job.policy.explain)
        self.facts: dict[str, Any] = {"method": manifest.method, "date": manifest.date}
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
        in_columns = dispatcher and dispatcher.router.backend.compiled and self._job.format == "jsonl"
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

        return (chunk for _, chunk in router.stream_columns(questions, self._job.policy.top_k, barred, finish))


def _first_of(results: Sequence[Routing | RankedAnswers], place: int) -> str | None:
    result = results[place]
    if isinstance(result, Routing):
        return result.experts[0].user if result.experts else None
    return result.answers[0].id


def score(
    questions: Sequence[PathLike], out: PathLike | None = None, job: Job | None = None, ray: str | None = None
) -> dict[str, Any]:
    """Write a result per question to `out`, or to stdout, and return the report. `ray` is a cluster's address."""
    job = job or Job()
    refuse_overwrite([*questions, job.model, job.people, job.ledger], [out])
    scorer = Scorer(job, _rough_count(questions))
    date = scorer.model.manifest.date
    log.info(
        "Model %(method)s, %(when)s; back end %(backend)s on %(device)s in %(precision)s.",
        scorer.facts | {"when": f"dated {date:%Y-%m-%d}" if date else "with no date"},
    )
    if ray is None:
        chunks = scorer.chunks(questions)
    else:
        from cqa_runtime.jobs.cluster import chunks_on_ray

        chunks = chunks_on_ray(questions, job, scorer, ray)
    totals: Counts = Counter()
    with open_output(out) as stream:
        stream.write(scorer.formatter.header())
        for text, counts in progress(chunks, "Scoring") if out else chunks:
            stream.write(text)
            totals.update(counts)
    return accuracy_report(totals) | scorer.facts


def _rough_count(paths: Sequence[PathLike]) -> int | None:
    files = list(map(Path, paths))
    if not all(file.is_file() for file in files):
        return None
    size = sum(file.stat().st_size * (_PACKED_RATIO if file.suffix == ".gz" else 1) for file in files)
    if size > 1 << 16 or any(file.suffix == ".gz" for file in files) or extension(files[0]) == ".json":
        return size // _BYTES_PER_QUESTION
    return sum(file.read_bytes().count(b"\n") for file in files)
