"""The first paper's grid: Q-USER-CNN and Q-A-CNN, two kinds of word vector, six settings."""

import time
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from msgspec import structs

from benchmarks.common import arguments, hardware, print_table, remembered
from cqa_runtime.posts.threads import clear_best, helpful_answers
from cqa_train.corpus import Corpus
from cqa_train.evaluation.answers import answer_scores, rank_of_best
from cqa_train.loop import Options
from cqa_train.methods import q_user_cnn
from cqa_train.pairwise.pairs import votes_of
from cqa_train.training import fit_run

METHODS = ("q-user-cnn", "q-a-cnn")
SETTINGS = [
    ((2, 3, 4), 1e-4, "sgd"),
    ((2, 3, 4), 1e-5, "adam"),
    ((3, 4, 5), 1e-4, "sgd"),
    ((3, 4, 5), 1e-5, "adam"),
    ((2, 3, 4, 5), 1e-4, "adam"),
    ((2, 3, 4, 5), 1e-5, "adam"),
]
# Train, dev, test1 and test2 of the paper's Stack Overflow set.
SIZES = np.array([97_000, 5_000, 9_700, 9_700])
MOST_EPOCHS, PATIENCE = 40, 6
HEADER = ["Model", "Vectors", "Regions", "Optimiser", "Dev pairs"]
HEADER += ["Test1 Top-1", "Test2 Top-1", "Test1 pairs", "Test2 pairs", "Epochs", "CPU s"]


class Variant(NamedTuple):
    method: str
    vectors: str
    regions: tuple[int, ...]
    rate: float
    optimiser: str


class Splits:
    """By time. Both models meet the same pools: each thread's answerers whom the past knows."""

    def __init__(self, path, work):
        self.work, threads = work, Corpus.read([path]).threads
        train, dev, first, _ = np.cumsum(SIZES) * len(threads) // SIZES.sum()
        past = Corpus.of({thread.id: thread for thread in threads[:dev]}, threads[dev].created)
        self.corpus = Corpus(past.threads, past.date, len(past.threads) - train)
        known = {answer.user for thread in past.threads for answer in helpful_answers(thread)}
        self.tests = []
        for part in (threads[dev:first], threads[first:]):
            pools = [structs.replace(t, answers=[a for a in q_user_cnn.contenders(t) if a.user in known]) for t in part]
            self.tests.append([thread for thread in pools if clear_best(thread)])

    def row(self, method, vectors, regions, rate, optimiser, filters):
        name = f"{method}-{vectors}-{''.join(map(str, regions))}-{rate}-{optimiser}-{filters}"
        settings = {"regions": regions, "learning_rate": rate, "optimiser": optimiser, "filters": filters}
        return remembered(
            self.work / f"{name}.json", lambda: self._measure(method, settings | self._vectors(method, vectors), name)
        )

    def _vectors(self, method, kind):
        folder = self.work / kind
        if not (folder / "users.txt").exists():
            q_user_cnn.build_task(self.corpus, q_user_cnn.Settings(word_vectors=kind, save_vectors=str(folder)), 0)
        users = {"user_vectors": str(folder / "users.txt")} if method == "q-user-cnn" else {}
        return {"word_vectors": str(folder / "words.txt"), **users}

    def _measure(self, method, settings, name):
        started = time.process_time()
        run = fit_run(
            self.corpus,
            method,
            settings | {"epochs": MOST_EPOCHS, "patience": PATIENCE},
            Options(checkpoints=self.work, fingerprint=name),
        )
        result = run.manifest.training | {"cpu_seconds": time.process_time() - started, "top1": [], "pairs": []}
        for threads in self.tests:
            scores = answer_scores(run, threads) if method == "q-a-cnn" else _user_scores(run, threads)
            result["top1"].append(float(np.mean([rank == 1 for rank in map(rank_of_best, threads, scores)])))
            result["pairs"].append(float(np.mean(list(_pairs_put_right(threads, scores)))))
        return result

    def chance(self):
        sizes = " and ".join(str(len(threads)) for threads in self.tests)
        cells = dict.fromkeys(HEADER, "") | {"Model": f"chance ({sizes} threads)"}
        for number, threads in enumerate(self.tests, 1):
            cells[f"Test{number} Top-1"] = f"{np.mean([1 / len(thread.answers) for thread in threads]):.3f}"
            cells[f"Test{number} pairs"] = "0.500"
        return list(cells.values())


def _pairs_put_right(threads, scores):
    for thread, row in zip(threads, scores, strict=True):
        for (one, its_score), (other, other_score) in product(zip(thread.answers, row, strict=True), repeat=2):
            if votes_of(one) > votes_of(other):
                yield its_score > other_score


def _user_scores(run, threads):
    columns = {user: column for column, user in enumerate(run.users.ids)}
    with torch.no_grad():
        scores = q_user_cnn.reference(run, run, threads)
    return [
        row[[columns[answer.user] for answer in thread.answers]] for thread, row in zip(threads, scores, strict=True)
    ]


def _cells(key, result):
    method, vectors, regions, rate, optimiser = key
    figures = [f"{value:.3f}" for value in (result["dev_score"], *result["top1"], *result["pairs"])]
    epochs = f"{result['epochs']}{'' if result['stopped_early'] else ' (cut short)'}"
    return [
        method,
        vectors,
        ",".join(map(str, regions)),
        f"{optimiser} {rate:.0e}",
        *figures,
        epochs,
        f"{result['cpu_seconds']:.0f}",
    ]


def main():
    parser = arguments(__doc__)
    parser.add_argument("--filters", type=int, default=100, help="per region size, in the grid")
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(hardware())
    splits = {
        name: Splits(options.data / f"{name}.jsonl.gz", options.work / "first-paper" / name)
        for name in ("onstartups", "v2ex")
    }
    keys = [
        Variant(method, vectors, *setting)
        for method, vectors, setting in product(METHODS, ("word2vec", "glove"), SETTINGS)
    ]
    grid = {key: splits["onstartups"].row(*key, options.filters) for key in keys}
    print_table(
        f"onstartups, {options.filters} filters",
        HEADER,
        [*(_cells(*item) for item in grid.items()), splits["onstartups"].chance()],
    )
    best = [
        max((key for key in grid if key.method == method), key=lambda key: grid[key]["dev_score"]) for method in METHODS
    ]
    for name, split in splits.items():
        rows = [_cells(key, split.row(*key, 500)) for key in best]
        print_table(f"{name}, 500 filters, the settings that were best on dev", HEADER, [*rows, split.chance()])


if __name__ == "__main__":
    main()
