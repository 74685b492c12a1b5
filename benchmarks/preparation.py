"""All that Q-USER-CNN does before its first epoch on physics, beside another checkout of cqa."""

from pathlib import Path

from benchmarks.common import arguments, hardware, print_table
from benchmarks.host import in_checkout

_PREPARE = """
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
    theirs, ours = (float(in_checkout(checkout, "-c", _PREPARE, threads)) for checkout in checkouts)
    row = [f"{theirs:.1f}", f"{ours:.1f}", f"{theirs / ours:.1f}x"]
    print_table("Seconds to read, learn vectors and make examples", ["The other checkout", "This one", "Ratio"], [row])


if __name__ == "__main__":
    main()
