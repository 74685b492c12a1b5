"""Times one contender in a process of its own, so that no other's idle threads are in its way."""

import json
import sys
import time
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks.common import fastest
from benchmarks.peers import Peer, faiss_router
from cqa_runtime.formats.threads import read_threads
from cqa_runtime.jobs.job import Job
from cqa_runtime.jobs.scorer import Scorer

_LONE_QUESTIONS = 300
_TUNING_QUESTIONS = 2000


def ours(model, backend):
    scorer = Scorer(Job(model, backend="cpu" if backend == "faiss" else backend))
    if backend == "faiss":
        scorer.dispatcher.router = faiss_router(model)
    router = scorer.dispatcher.router

    def score_file(questions, out):
        with Path(out).open("wb") as stream:
            stream.writelines(text for text, _ in scorer.chunks([questions]))

    return score_file, lambda batch: router.route(batch[0]) if len(batch) == 1 else list(router.route_many(batch))


def measure(name, model, questions, out, device, repeats, batch_sizes):
    sample = list(islice(read_threads([questions]), max([_TUNING_QUESTIONS, *batch_sizes])))
    result = {}
    if name.startswith("cqa:"):
        score_file, route = ours(model, name.removeprefix("cqa:"))
    else:
        peer, times = Peer(name, model, device=device), {}
        for peer.batch in (16, 64, 256) if device == "cpu" else (256, 1024, 4096):
            times[peer.batch] = fastest(lambda: peer.route(sample), 1)
        result["batch"] = peer.batch = min(times, key=times.get)
        score_file, route = peer.score_file, peer.route
    route(sample[:300])
    result["seconds"] = fastest(lambda: score_file(questions, out), repeats)
    result["latency"] = {}
    for size in batch_sizes:
        times = []
        for first in range(min(_LONE_QUESTIONS, len(sample)) if size == 1 else 5):
            started = time.perf_counter()
            route((sample[first:] + sample)[:size] if size > 1 else [sample[first]])
            times.append(1000 * (time.perf_counter() - started))
        result["latency"][size] = np.percentile(times, [50, 99]).tolist()
    return result


if __name__ == "__main__":
    print(json.dumps(measure(*json.loads(sys.argv[1]))))
