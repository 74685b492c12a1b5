"""MAP of `answers` on SemEval-2016 Task 3, subtask A, through the three commands."""

import json

import numpy as np

from benchmarks.common import arguments, command, print_table, run
from cqa_runtime.formats.threads import read_threads
from cqa_train.evaluation.metrics import average_precision, interval

GOOD = 2


def rankings(known, held_out, work, *options):
    """The ids of each held-out thread's answers, best first."""
    run(command("cqa-train"), *known, "--method", "answers", "--out", work / "run", *options)
    run(command("cqa-export"), work / "run", "--out", work / "model", "--force")
    lines = run(command("cqa-score"), held_out, "--model", work / "model").output.splitlines()
    return [[answer["id"] for answer in json.loads(line)["answers"]] for line in lines]


def precisions(threads, orders):
    """For each thread, as a percentage."""
    good = {answer.id for thread in threads for answer in thread.answers if answer.votes == GOOD}
    return 100 * np.array([average_precision([name in good for name in order]) for order in orders])


def main():
    parser = arguments(__doc__)
    parser.add_argument("--part", choices=["dev", "test"], default="test", help="test also trains on dev")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--pretrained", default="auto")
    options = parser.parse_args()
    data, work = options.data / "semeval", options.work / "semeval"
    parts = ["train", "extra2015", "dev"] if options.part == "test" else ["train", "extra2015"]
    known, held_out = [data / f"{name}.jsonl.gz" for name in parts], data / f"{options.part}.jsonl.gz"
    threads, setting = list(read_threads([held_out])), f"pretrained={options.pretrained}"
    by_seed = {
        f"answers, seed {seed}": precisions(threads, rankings(known, held_out, work, "--seed", seed, "--set", setting))
        for seed in range(options.seeds)
    }
    original = precisions(threads, [[answer.id for answer in thread.answers] for thread in threads])
    results = {"original order": original, **by_seed, "answers, mean": np.mean(list(by_seed.values()), axis=0)}
    rows = [[name, f"{row.mean():.2f}", "{:.1f} to {:.1f}".format(*interval(row))] for name, row in results.items()]
    print_table(f"SemEval {options.part}, {len(threads)} threads", ["Ranking", "MAP", "95% interval"], rows)


if __name__ == "__main__":
    main()
