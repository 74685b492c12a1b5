"""Times scoring with a back end that does nothing. It uses only names that every release has, so any can run it."""

import os
import sys
import time

import numpy as np

from cqa_runtime import Job, score
from cqa_runtime.backends.base import TopK
from cqa_runtime.backends.cpu.backend import CpuBackend

_PEOPLE, _REPEATS = 2000, 5
_RANDOM = np.random.default_rng(0)
_USERS = np.argsort(_RANDOM.random((4096, _PEOPLE)), axis=1)[:, :64].astype(np.int32)
_SCORES = -np.sort(-_RANDOM.random((4096, 64), np.float32), axis=1)


def seconds(model, questions):
    times = []
    for _ in range(_REPEATS):
        started = time.perf_counter()
        score([questions], os.devnull, Job(model, backend="cpu"))
        times.append(time.perf_counter() - started)
    return min(times)


if __name__ == "__main__":
    model, one_question, questions = sys.argv[1:]
    CpuBackend.top_k = lambda _, tokens, adjustments, barred, k: TopK(
        _USERS[: len(tokens), :k].copy(), _SCORES[: len(tokens), :k].copy()
    )
    # Every run loads the model and starts with nothing remembered. The difference leaves out the loading.
    print(-seconds(model, one_question) + seconds(model, questions))
