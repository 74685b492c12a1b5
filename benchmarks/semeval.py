"""MAP of `answers` on SemEval-2016 Task 3, subtask A, through the three commands."""

import json

import numpy as np

from benchmarks.common import arguments, command, print_table, run
from cqa_runtime.formats.threads import read_threads
from cqa_train.evaluation.metrics import average_precision, interval

GOOD = 2


def main():
    parser = arguments(__doc__)
    parser.add_argument("--part", choices=["dev", "test"], default="test", help="test also trains on dev")
    options = parser.parse_args()
    data, work = options.data / "semeval", options.work / "semeval"
    known = ["train", "extra2015", *(["dev"] if options.part == "test" else [])]
    run(
        command("cqa-train"),
        *(data / f"{name}.jsonl.gz" for name in known),
        "--method",
        "answers",
        "--out",
        work / "run",
    )
    run(command("cqa-export"), work / "run", "--out", work / "model", "--force")
    held_out = data / f"{options.part}.jsonl.gz"
    ranked = run(command("cqa-score"), held_out, "--model", work / "model").output.splitlines()
    precisions = {"original order": [], "answers": []}
    for thread, line in zip(read_threads([held_out]), ranked, strict=True):
        good = {answer.id: answer.votes == GOOD for answer in thread.answers}
        precisions["original order"].append(average_precision(list(good.values())))
        precisions["answers"].append(average_precision([good[answer["id"]] for answer in json.loads(line)["answers"]]))
    rows = [
        [name, f"{100 * np.mean(v):.2f}", "{:.1f} to {:.1f}".format(*interval(100 * np.array(v)))]
        for name, v in precisions.items()
    ]
    print_table(f"SemEval {options.part}, {len(ranked)} threads", ["Ranking", "MAP", "95% interval"], rows)


if __name__ == "__main__":
    main()
