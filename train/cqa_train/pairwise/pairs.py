"""Vote-ordered pairs of answers, and the hinge loss that both papers put on them."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from cqa_runtime.posts.threads import Answer, Thread, merit
from cqa_runtime.support.errors import CqaError
from cqa_train.corpus import Corpus

# Pairs grow with the square of a thread's answers, so a longer thread gives this many, spread over its votes.
MOST_ANSWERS = 16
_DEV_BATCH = 128

Contenders = Callable[[Thread], list[Answer]]

# The papers go by votes. Being accepted only breaks a tie, so that communities with no votes still have pairs.
votes_of = partial(merit, acceptance=0.5)


def spread(answers: list[Answer]) -> list[Answer]:
    if len(answers) <= MOST_ANSWERS:
        return answers
    ranked = sorted(answers, key=votes_of)
    return [ranked[place] for place in np.linspace(0, len(ranked) - 1, MOST_ANSWERS).astype(int)]


def split_paired(corpus: Corpus, contenders: Contenders, who: str) -> tuple[list[Thread], list[Thread]]:
    """Train and dev threads that hold a better and a worse answer."""
    train, dev = corpus.split(lambda thread: len(set(map(votes_of, contenders(thread)))) > 1)
    if not train:
        contested = sum(len(contenders(thread)) > 1 for thread in corpus.threads)
        cause = f"no thread has two {who}"
        if contested:
            cause = f"in all {contested} threads with two {who}, the votes are equal or missing"
        raise CqaError(
            "this method learns from pairs of a better-voted and a worse-voted answer, and there are none: "
            f"{cause}. --method router needs no votes"
        )
    return train, dev


def padded(rows: Sequence[Sequence[float] | np.ndarray], fill: float, dtype: type = np.float32) -> np.ndarray:
    matrix: np.ndarray = np.full((len(rows), max(map(len, rows))), fill, dtype)
    for target, row in zip(matrix, rows, strict=True):
        target[: len(row)] = row
    return matrix


def ordered_pairs(votes: Tensor) -> Tensor:
    """[thread, i, j] is whether answer i beat answer j. Padding has NaN votes, which order with nothing."""
    return votes[:, :, None] > votes[:, None, :]


def pair_hinge(scores: Tensor, votes: Tensor, margin: float) -> Tensor:
    """For each thread, the sum of max(0, margin - (better's score - worse's score)) over its pairs."""
    shortfall = (margin - scores[:, :, None] + scores[:, None, :]).relu()
    return (shortfall * ordered_pairs(votes)).sum((1, 2))


def dev_batches(votes: Tensor, first: int) -> Sequence[Tensor]:
    """The threads from `first` on."""
    return torch.arange(first, len(votes), device=votes.device).split(_DEV_BATCH) if first < len(votes) else ()


def pair_accuracy(score: Callable[[Tensor], Tensor], votes: Tensor, first: int) -> float | None:
    """The share of pairs that `score` orders rightly, in the threads from `first` on."""
    right = pairs = 0
    for batch in dev_batches(votes, first):
        truth = ordered_pairs(votes[batch])
        right += int((ordered_pairs(score(batch)) & truth).sum())
        pairs += int(truth.sum())
    return right / pairs if pairs else None


def trim(tokens: Tensor) -> Tensor:
    """Drop columns that are all padding. Only on the CPU: on a GPU, asking would cost more than it saves."""
    return tokens[:, : max(int(tokens.any(0).sum()), 1)] if tokens.is_cpu else tokens
