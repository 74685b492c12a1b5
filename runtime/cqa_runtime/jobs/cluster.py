"""Scores many files on a Ray cluster, a file per task."""

import dataclasses
import logging
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from cqa_runtime.jobs.accuracy import Counts
from cqa_runtime.jobs.job import Job
from cqa_runtime.jobs.scorer import Scorer
from cqa_runtime.support.console import counted, log
from cqa_runtime.support.errors import CqaError, require
from cqa_runtime.support.files import PathLike

_SECONDS_FOR_A_NODE = 300


class _Needs(NamedTuple):
    """What one worker takes, under Ray's names."""

    num_cpus: int
    num_gpus: int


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
    if "://" in address:
        raise CqaError(
            f"--ray cannot use {address}, since scoring has to run on a node of the cluster. There, give --ray auto; "
            "from outside, use: ray job submit --address http://HEAD:8265 -- cqa-score ... --ray auto"
        )
    if scorer.dispatcher and scorer.dispatcher.is_capped(job.policy):
        raise CqaError("caps need the whole batch in one place, so they cannot be used with --ray")
    if missing := [str(path) for path in paths if not Path(path).is_file()]:
        raise CqaError(f"--ray needs files that every node can open, and {missing[0]} is not one")
    files = [str(Path(path).resolve()) for path in paths]
    with _connected(address):
        yield from _run(files, _for_workers(job, scorer), scorer, may_grow=address != "local")


def _for_workers(job: Job, scorer: Scorer) -> Job:
    """With everything settled that another machine, folder or hour could settle otherwise."""
    policy = job.policy
    if scorer.dispatcher:
        policy = dataclasses.replace(policy, day=policy.day or datetime.now(UTC).date())
    return dataclasses.replace(
        job,
        model=Path(job.model).resolve(),
        people=job.people and Path(job.people).resolve(),
        threads=job.threads or 1,
        backend=scorer.facts["backend"],
        policy=policy,
    )


@contextmanager
def _connected(address: str) -> Iterator[None]:
    import ray

    with ExitStack() as stack:
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            try:
                with redirect_stdout(sys.stderr):
                    ray.init(address, logging_level=logging.WARNING, log_to_driver=False)
            except (OSError, ValueError, RuntimeError) as error:
                raise CqaError(f"there is no Ray cluster to use at {address}: {error}") from None
        try:
            yield
        except (ray.exceptions.RayError, ConnectionError) as error:
            raise CqaError(f"the Ray cluster at {address} failed: {error}") from None


def _run(files: list[str], job: Job, scorer: Scorer, may_grow: bool) -> Iterator[tuple[bytes, Counts]]:
    import ray

    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order, context.enable_progress_bars = True, False
    logging.getLogger("ray.data").setLevel(logging.WARNING)
    needs = _Needs(job.threads or 1, int(scorer.facts["device"] == "cuda"))
    if not (workers := min(len(files), _room_for(needs))):
        _wait_for_a_node(needs, _SECONDS_FOR_A_NODE if may_grow else 0)
    pool = ray.data.ActorPoolStrategy(min_size=workers or 1, max_size=workers or len(files))
    results = ray.data.from_items(files, override_num_blocks=len(files)).map_batches(
        _Worker, fn_constructor_args=(job, scorer.model.version), batch_size=1, compute=pool, **needs._asdict()
    )
    for row in results.iter_rows():
        text, counts, error = msgspec.msgpack.decode(row["message"])
        if error:
            raise CqaError(error)
        yield text, Counter(counts)


def _room_for(needs: _Needs) -> int:
    """How many workers the cluster's present nodes can hold."""
    import ray

    def on(resources: dict[str, float]) -> int:
        by_cpus = resources.get("CPU", 0) // needs.num_cpus
        return int(min(by_cpus, resources.get("GPU", 0)) if needs.num_gpus else by_cpus)

    return sum(on(node["Resources"]) for node in ray.nodes() if node["Alive"])


def _wait_for_a_node(needs: _Needs, seconds: float) -> None:
    """A cluster that has scaled down to nothing adds a node when a task is waiting for one."""
    import ray

    node = f"node with {counted(needs.num_cpus, 'CPU')}{' and a GPU' if needs.num_gpus else ''}"
    if seconds:
        log.info("The Ray cluster has no %s. Waiting up to %d seconds for it to add one.", node, seconds)
        probe = ray.remote(**needs._asdict())(lambda: None).remote()
        started, _ = ray.wait([probe], timeout=seconds)
        if started:
            return
        ray.cancel(probe)
    raise CqaError(f"the Ray cluster has no {node}; add one, or lower --threads")
