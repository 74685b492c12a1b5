"""A Q-USER-CNN epoch in cqa's loop, and in plain eager PyTorch loops from the same start."""

import copy
import time

import numpy as np
import torch
from torch.nn import functional

from benchmarks.common import arguments, hardware, print_table
from cqa_runtime.networks.encoders import CnnEncoder
from cqa_train.corpus import Corpus
from cqa_train.loop import Options, fit
from cqa_train.methods.q_user_cnn import Settings, build_task
from cqa_train.pairwise.pairs import ordered_pairs

EPOCHS, SEEDS = 3, 2


def plain_loop(task, settings, by_triple):
    """Either the paper's way, a question per triple, or with each question encoded once for all its pairs."""
    plain = CnnEncoder(
        *task.encoder.embedding.weight.shape, settings.regions, settings.filters, settings.dimensions, settings.dropout
    )
    plain.load_state_dict(task.encoder.state_dict())
    task.encoder = plain
    optimiser = torch.optim.Adam(task.parameters(), settings.learning_rate)
    triples = ordered_pairs(task.votes[: task.examples]).nonzero()
    size = round(settings.batch_size * task.pairs_per_thread) if by_triple else settings.batch_size
    scores, started = [], time.perf_counter()
    for _ in range(EPOCHS):
        task.train()
        for batch in torch.randperm(len(triples) if by_triple else task.examples).split(size):
            loss = _triple_loss(task, triples[batch]) if by_triple else task(batch)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        with torch.no_grad():
            scores.append(task.eval().dev_score())
    return {"seconds": time.perf_counter() - started, "dev_score": max(scores)}


def _triple_loss(task, triples):
    threads, better, worse = triples.T
    questions = task.encoder(task.tokens[threads])
    good, bad = (
        functional.cosine_similarity(questions, task.people[task.answerers[threads, who]]) for who in (better, worse)
    )
    return (task.margin - good + bad).relu().mean()


def main():
    options = arguments(__doc__).parse_args()
    print(hardware())
    settings, rows = Settings(epochs=EPOCHS), []
    loops = {
        "cqa": lambda task, seed: fit(task, settings, Options(seed=seed), "benchmark"),
        "plain, a question per thread": lambda task, _: plain_loop(task, settings, False),
        "plain, a question per triple": lambda task, _: plain_loop(task, settings, True),
    }
    for name in ("physics", "onstartups"):
        task, _, _ = build_task(Corpus.read([options.data / f"{name}.jsonl.gz"]), settings, 0)
        for label, loop in loops.items():
            results = [loop(copy.deepcopy(task), seed) for seed in range(1 if "triple" in label else SEEDS)]
            seconds = min(result["seconds"] for result in results) / EPOCHS
            rows.append([name, label, f"{seconds:.1f}", f"{np.mean([result['dev_score'] for result in results]):.3f}"])
    print_table(f"The best dev accuracy of {EPOCHS} epochs", ["", "Loop", "Seconds an epoch", "Dev pairs"], rows)


if __name__ == "__main__":
    main()
