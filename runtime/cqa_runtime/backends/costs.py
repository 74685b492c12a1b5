"""Measures what a back end takes for a question, on this machine and with this model's pruning."""

from time import perf_counter

import numpy as np

from cqa_runtime.backends.base import Adjustments, Backend
from cqa_runtime.store.model import ExpertModel
from cqa_runtime.text.vocabulary import UNKNOWN

# Enough questions to keep each kind of device busy.
_TRIAL_QUESTIONS = {"cpu": 256, "cuda": 4096}
_TRIAL_TOKENS = {"cnn": 16, "bag": 16, "transformer": 48}
_USUAL_K = 10


def seconds_per_question(backend: Backend, model: ExpertModel) -> float:
    """With all of its threads at work."""
    tokens = trial_tokens(model, _TRIAL_QUESTIONS[backend.device])
    users = len(model.users.bias)
    k = min(max(model.manifest.shortlist, _USUAL_K), users)
    search = tokens, Adjustments.none(len(tokens)), np.zeros(users, bool), k
    times = []
    for _ in range(3):  # The first compiles, and shows a device how far it must search.
        started = perf_counter()
        backend.top_k(*search)
        times.append(perf_counter() - started)
    side_by_side = backend.concurrency if backend.device == "cpu" else 1
    return min(times) / len(tokens) / side_by_side


def trial_tokens(model: ExpertModel, questions: int) -> np.ndarray:
    """Made-up questions. A vocabulary starts with its commonest words, so they are drawn by Zipf's law."""
    words = len(model.vocabulary)
    if model.manifest.encoder == "transformer":
        words = min(words, len(model.encoder["sentence.pieces"]))
    ranks = words ** np.random.default_rng(0).random((questions, _TRIAL_TOKENS[model.manifest.encoder or "bag"]))
    return ranks.astype(np.int32).clip(UNKNOWN, words - 1)
