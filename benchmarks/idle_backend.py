"""Times scoring with a back end that does nothing. Earlier releases can run this too."""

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


def ready_to_idle(backend, model, threads):
    users = model.users.vectors if hasattr(model, "users") else model.array("users")
    backend.concurrency, backend.encodings = threads, np.zeros((len(_USERS), users.shape[1]), np.float32)


def ready_results(backend, questions, adjustments, barred, k):
    return TopK(_USERS[: len(questions), :k].copy(), _SCORES[: len(questions), :k].copy())


def seconds(model, questions):
    times = []
    for _ in range(_REPEATS):
        started = time.perf_counter()
        score([questions], os.devnull, Job(model, backend="cpu"))
        times.append(time.perf_counter() - started)
    return min(times)


if __name__ == "__main__":
    model, one_question, questions = sys.argv[1:]
    # A release calls either top_k, or encode and then search.
    CpuBackend.top_k = CpuBackend.search = ready_results
    CpuBackend.__init__, CpuBackend.encode = ready_to_idle, lambda self, tokens: self.encodings[: len(tokens)]
    # Every run loads the model and starts with nothing remembered. The difference leaves out the loading.
    loading = seconds(model, one_question)
    print(seconds(model, questions) - loading)
