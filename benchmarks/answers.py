"""cqa-score with an answer ranker, as a whole process, beside another checkout of cqa."""

import gzip
import json
from pathlib import Path

from benchmarks.common import arguments, fastest, hardware, print_table
from benchmarks.host import in_checkout
from benchmarks.workloads import write_lines
from cqa_runtime.store import folder

THIS_CHECKOUT = Path(__file__).parents[1]
_THREADS_WITH_VOTES = 100


def call(checkout, module, *words):
    return in_checkout(checkout, "-c", f"from {module} import main; main()", *words)


def untrained_model(checkout, method, threads, place):
    """It has the real vocabulary, history and sizes. The weights play no part, so it learns from few threads."""
    if not folder.exists(place):
        votes = ("votes", "accepted")
        unvoted = [
            thread | {"answers": [answer | dict.fromkeys(votes) for answer in thread.get("answers", [])]}
            for thread in threads[_THREADS_WITH_VOTES:]
        ]
        history = write_lines(place.with_suffix(".jsonl"), threads[:_THREADS_WITH_VOTES] + unvoted)
        run, settings = place.with_suffix(".run"), ("--epochs", 1, "--set", "word_vectors=random")
        call(checkout, "cqa_train.cli.train", history, "--method", method, "--out", run, *settings)
        call(checkout, "cqa_export.cli", run, "--out", place)
    return place


def timed_scores(checkout, model, questions, repeats):
    out = model.with_suffix(".out.jsonl")
    seconds = fastest(
        lambda: call(checkout, "cqa_runtime.cli.score", questions, "--model", model, "--out", out), repeats
    )
    results = map(json.loads, out.read_bytes().splitlines())
    return seconds, {(result["id"], a["id"]): a["score"] for result in results for a in result["answers"]}


def main():
    parser = arguments(__doc__)
    parser.add_argument("--against", type=Path, required=True, help="a checkout of an earlier release")
    parser.add_argument("--method", choices=["answers", "q-a-cnn"], default="answers")
    parser.add_argument("--community", default="onstartups")
    options = parser.parse_args()
    print(hardware())
    method, work = options.method, options.work / "answers" / options.community
    work.mkdir(parents=True, exist_ok=True)
    lines = gzip.decompress((options.data / f"{options.community}.jsonl.gz").read_bytes()).splitlines()
    threads = list(map(json.loads, lines))
    questions = write_lines(work / "questions.jsonl", threads)

    theirs = untrained_model(options.against, method, threads, work / f"{method}-theirs")
    with folder.locked(work / f"{method}-converted") as converted:
        folder.save(folder.load(theirs), converted)
    their_seconds, their_scores = timed_scores(options.against, theirs, questions, 1)
    our_seconds, our_scores = timed_scores(THIS_CHECKOUT, converted, questions, 2)
    seconds = {"the other checkout": their_seconds, "this one, with the same model": our_seconds}
    if method == "answers":
        ours = untrained_model(THIS_CHECKOUT, method, threads, work / f"{method}-ours")
        seconds["this one, with pretrained knowledge"], _ = timed_scores(THIS_CHECKOUT, ours, questions, 2)
    rows = [[name, f"{len(threads) / taken:,.0f}", f"{their_seconds / taken:.1f}x"] for name, taken in seconds.items()]
    print_table(f"{method}, {len(threads):,} threads", ["", "Threads a second", "Ratio"], rows)
    # The two may split some texts into other words.
    same = sum(abs(our_scores[key] - score) < 1e-4 for key, score in their_scores.items())
    print(f"\nWith the same model, {same:,} of {len(their_scores):,} scores agree to 1e-4.")


if __name__ == "__main__":
    main()
