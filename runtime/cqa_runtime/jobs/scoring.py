"""From questions files to a results file and a report."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cqa_runtime.formats.outputs import open_records
from cqa_runtime.formats.text import extension
from cqa_runtime.jobs.accuracy import Counts, accuracy_report
from cqa_runtime.jobs.job import Job
from cqa_runtime.jobs.output.formatter import format_for
from cqa_runtime.jobs.scorer import Scorer
from cqa_runtime.support.console import log, progress
from cqa_runtime.support.files import PathLike, refuse_overwrite

_BYTES_PER_QUESTION = 100
_PACKED_RATIO = 4


def score(
    questions: Sequence[PathLike] | PathLike,
    out: PathLike | None = None,
    job: Job | None = None,
    ray: str | None = None,
) -> dict[str, Any]:
    """Write a result per question to `out`, or to stdout, and return the report. `ray` is a cluster's address."""
    questions = [questions] if isinstance(questions, str | os.PathLike) else questions
    job = job or Job()
    job = replace(job, format=format_for(out, job.format))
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
    with open_records(out, scorer.formatter.row_type, job.format) as write:
        write(scorer.formatter.header())
        for text, counts in progress(chunks, "Scoring") if out else chunks:
            write(text)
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
