"""Reading, tokenising and writing alone, with a back end that does nothing, beside another checkout of cqa."""

import os
import sys
from pathlib import Path

from benchmarks.common import arguments, hardware, print_table, run
from benchmarks.scoring import first_of
from benchmarks.workloads import Workloads
from cqa_runtime.store import folder

# The weights play no part, so training does the least it can.
_SETTINGS = {
    "q-user-cnn": ["epochs=1", "word_vectors=random", "user_vectors=random", "filters=4"],
    "router": ["epochs=1", "max_days=30"],
}


def in_checkout(checkout, *words):
    places = (str(checkout.resolve() / top) for top in ("runtime", "train", "export"))
    return run(sys.executable, "-P", *words, env={"PYTHONPATH": os.pathsep.join(places)}).output


def shared_model(options, method):
    """One model in both formats: the other checkout's, which trains it, and this one's."""
    theirs, ours, trained = (options.work / "host" / f"{method}-{name}" for name in ("theirs", "ours", "run"))
    if not folder.exists(ours):
        settings = (word for setting in _SETTINGS[method] for word in ("--set", setting))
        threads, command = options.data / "physics.jsonl.gz", "from {} import main; main()".format
        train = command("cqa_train.cli.train"), threads, "--method", method, "--out", trained, *settings
        in_checkout(options.against, "-c", *train)
        in_checkout(options.against, "-c", command("cqa_export.cli"), trained, "--out", theirs)
        with folder.locked(ours) as path:
            folder.save(folder.load(theirs), path)
    return theirs, ours


def main():
    parser = arguments(__doc__)
    parser.add_argument("--against", type=Path, required=True, help="a checkout of an earlier release")
    options = parser.parse_args()
    print(hardware())
    loads, rows, script = Workloads(options.data, options.work), [], Path(__file__).with_name("idle_backend.py")
    cases = {
        "titles": ("q-user-cnn", loads.titles(80_000)),
        "questions with bodies": ("q-user-cnn", loads.questions("osm-help")),
        "titles with tags, askers and times, and the second stage": ("router", loads.questions("physics")),
    }
    for kind, (method, questions) in cases.items():
        count, inputs = len(questions.read_bytes().splitlines()), (first_of(questions, 1), questions)
        checkouts = zip((options.against, Path(__file__).parents[1]), shared_model(options, method), strict=True)
        theirs, ours = (count / float(in_checkout(place, script, model, *inputs)) for place, model in checkouts)
        rows.append([f"{count:,} {kind}", f"{theirs:,.0f}", f"{ours:,.0f}", f"{ours / theirs:.1f}x"])
    print_table("The host alone, questions a second", ["", "The other checkout", "This one", "Ratio"], rows)


if __name__ == "__main__":
    main()
