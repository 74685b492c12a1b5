"""All that training does on physics besides its epochs, beside another checkout of cqa."""

from pathlib import Path

from benchmarks.common import arguments, hardware, print_table
from benchmarks.host import in_checkout

_ROUTER = """
import sys, time
from cqa_train.corpus import Corpus
from cqa_train.methods.router import Settings
from cqa_train.training import fit_run
settings = {"pretrained": "none"} if "pretrained" in Settings.__struct_fields__ else {}
started = time.perf_counter()
stages = fit_run(Corpus.read([sys.argv[1]]), "router", settings).manifest.training.values()
print(time.perf_counter() - started - sum(stage.get("seconds", 0) for stage in stages if isinstance(stage, dict)))
"""
_CNN = """
import sys, time
from cqa_train.corpus import Corpus
from cqa_train.methods.q_user_cnn import Settings, build_task
started = time.perf_counter()
build_task(Corpus.read([sys.argv[1]]), Settings(), 0)
print(time.perf_counter() - started)
"""


def main():
    parser = arguments(__doc__)
    parser.add_argument("--against", type=Path, required=True, help="a checkout of an earlier release")
    options = parser.parse_args()
    print(hardware())
    checkouts, threads = (options.against, Path(__file__).parents[1]), options.data / "physics.jsonl.gz"
    rows = []
    for method, script in {"router, with no pretrained encoder": _ROUTER, "q-user-cnn": _CNN}.items():
        theirs, ours = (float(in_checkout(checkout, "-c", script, threads)) for checkout in checkouts)
        rows.append([method, f"{theirs:.1f}", f"{ours:.1f}", f"{theirs / ours:.1f}x"])
    print_table(
        "Seconds to read, learn vectors and make examples", ["", "The other checkout", "This one", "Ratio"], rows
    )


if __name__ == "__main__":
    main()
