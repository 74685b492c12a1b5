"""Scores many files on a Ray cluster, a file per task."""

import dataclasses
import logging
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from cqa_runtime.jobs.accuracy import Counts
from cqa_runtime.jobs.job import Job
from cqa_runtime.jobs.scorer import Scorer
from cqa_runtime.support.errors import CqaError, require
from cqa_runtime.support.files import PathLike


class _Worker:
    """Loads the model once. Faults travel back as rows, so that they keep their message and are not retried."""

    def __init__(self, job: Job, version: str) -> None:
        self._job, self._version = job, version
        self._scorer: Scorer | None = None

    def __call__(self, batch: dict[str, Any]) -> Iterator[dict[str, list[Any]]]:
        try:
            self._scorer = self._scorer or Scorer(self._job)
            if self._scorer.model.version != self._version:
                raise CqaError(f"a worker found another model at {self._job.model} than this machine did")
            for text, counts in self._scorer.chunks(map(str, batch["item"])):
                yield {"message": [msgspec.msgpack.encode((text, dict(counts), None))]}
        except (CqaError, OSError) as error:
            yield {"message": [msgspec.msgpack.encode((b"", {}, str(error)))]}


def chunks_on_ray(paths: Sequence[PathLike], job: Job, scorer: Scorer, address: str) -> Iterator[tuple[bytes, Counts]]:
    """The same chunks as `scorer.chunks(paths)`, in the same order. Every node must see the same files."""
    require("ray", "ray")
    if scorer.dispatcher and scorer.dispatcher.is_capped(job.policy):
        raise CqaError("caps need the whole batch in one place, so they cannot be used with --ray")
    if missing := [str(path) for path in paths if not Path(path).is_file()]:
        raise CqaError(f"--ray needs files that every node can open, and {missing[0]} is not one")
    import ray

    job = dataclasses.replace(
        job,
        model=Path(job.model).resolve(),
        people=job.people and Path(job.people).resolve(),
        threads=job.threads or 1,
        backend=scorer.facts["backend"],
        policy=dataclasses.replace(job.policy, day=job.policy.day or datetime.now(UTC).date())
        if scorer.dispatcher
        else job.policy,
    )
    started_here = not ray.is_initialized()
    try:
        if started_here:
            with redirect_stdout(sys.stderr):
                ray.init(address, logging_level=logging.WARNING, log_to_driver=False)
        yield from _run([str(Path(path).resolve()) for path in paths], job, scorer)
    except ConnectionError as error:
        raise CqaError(f"there is no Ray cluster at {address}: {error}") from None
    finally:
        if started_here:
            ray.shutdown()


def _run(files: list[str], job: Job, scorer: Scorer) -> Iterator[tuple[bytes, Counts]]:
    import ray

    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order, context.enable_progress_bars = True, False
    logging.getLogger("ray.data").setLevel(logging.WARNING)
    needs: dict[str, Any] = {"num_cpus": job.threads or 1} | (
        {"num_gpus": 1} if scorer.facts["device"] == "cuda" else {}
    )
    resources = ray.cluster_resources()
    workers = int(min(len(files), *(resources.get(name[4:7].upper(), 0) // need for name, need in needs.items())))
    if not workers:
        raise CqaError(f"the Ray cluster cannot give one worker {needs}")
    results = ray.data.from_items(files, override_num_blocks=len(files)).map_batches(
        _Worker,
        fn_constructor_args=(job, scorer.model.version),
        batch_size=1,
        compute=ray.data.ActorPoolStrategy(size=workers),
        **needs,
    )
    for row in results.iter_rows():
        text, counts, error = msgspec.msgpack.decode(row["message"])
        if error:
            raise CqaError(error)
        yield text, Counter(counts)
