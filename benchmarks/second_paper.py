"""The second paper's table on onstartups: accuracy with 60, 70 and 80% of the threads for training."""

from functools import partial

import torch

from benchmarks.common import arguments, hardware, print_table, remembered
from cqa_train.corpus import Corpus
from cqa_train.evaluation.answer_baselines import BASELINES
from cqa_train.evaluation.answers import back_test
from cqa_train.evaluation.protocol import split_by_time
from cqa_train.training import fit_run

SHARES = (60, 70, 80)
NETWORKS = {
    "crmnl, no social context": ("crmnl", {"social": False}),
    "crmnl": ("crmnl", {}),
    "answers": ("answers", {}),
}


def measure(split, share, name):
    """Every share is tested on the last tenth, and stops early on the tenth before it."""
    past, test = split.test.past(), split.test.questions()
    dev = [thread for thread in past.threads if thread.created >= split.dev.start]
    train = past.threads[: len(past.threads) - len(dev)]
    kept = len(train) * share // max(SHARES)
    corpus = Corpus(train[-kept:] + dev, past.date, len(dev))
    runs = {name: fit_run(corpus, *NETWORKS[name])} if name in NETWORKS else {}
    report, _ = back_test(corpus.threads, test, runs, ["earliest-first"] if runs else [name], seed=0)
    return {"threads": report["questions"], "chance": report["chance"], **report["methods"][name]}


def main():
    options = arguments(__doc__).parse_args()
    torch.set_num_threads(1)
    print(hardware())
    split = split_by_time(Corpus.read([options.data / "onstartups.jsonl.gz"]))
    rows = []
    for name in [*BASELINES, *NETWORKS]:
        results = [
            remembered(options.work / "second-paper" / f"{name}-{share}.json", partial(measure, split, share, name))
            for share in SHARES
        ]
        accuracies = [f"{result['top1']:.3f}" for result in results]
        low, high = results[-1]["intervals"]["top1"]
        rows.append([name, *accuracies, f"{low:.3f} to {high:.3f}"])
    title = f"Accuracy on {results[-1]['threads']} threads; chance is {results[-1]['chance']:.3f}"
    print_table(title, ["Method", *(f"{share}%" for share in SHARES), "95% interval at 80%"], rows)


if __name__ == "__main__":
    main()
