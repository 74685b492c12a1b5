"""How near each kernel comes to one core's measured peak."""

import numpy as np

from benchmarks.common import arguments, fastest, hardware, print_table
from benchmarks.workloads import Workloads
from cqa_runtime import Router
from cqa_runtime.backends.cpu.scan import TILE, Scanner
from cqa_runtime.backends.cpu.simd import njit
from cqa_runtime.backends.cpu.tiles import PANEL, ROWS, aligned_zeros, load_panel_row, multiply_tile, store_panel_row
from cqa_runtime.backends.pruning import Limits
from cqa_runtime.formats.threads import read_threads

_DEPTH, _TURNS, _QUESTIONS = 128, 200_000, 4096


def peak(kind):
    """Multiply-adds a second on data that stays in the L1 cache."""
    rows, products = (TILE, 4) if kind == np.int32 else (ROWS, 1)

    @njit
    def spin(left, panels, out):
        for _ in range(_TURNS):
            for row, sums in enumerate(multiply_tile(left, 0, panels, 0, load_panel_row(out, 0))[:rows]):
                store_panel_row(out, row * PANEL, sums)

    arrays = [aligned_zeros(shape, kind) for shape in ((ROWS, _DEPTH), (1, _DEPTH, PANEL), (ROWS, PANEL))]
    return _TURNS * rows * PANEL * _DEPTH * products / fastest(lambda: spin(*arrays), 5)


def measure(router, questions, peaks):
    batch = router.batcher.batch(list(read_threads([questions]))[:_QUESTIONS])
    weights = router.model.encoder
    per_word = sum(array.size for name, array in weights.items() if name.startswith("filters") and array.ndim == 3)
    encoding = fastest(lambda: router.backend.encode(batch.tokens), 5)
    encodings, users = router.backend.encode(batch.tokens), router.model.users.vectors
    formula = users, router.model.users.scale, router.model.users.bias
    uncentred = Scanner(*formula, Limits.of(*formula, np.zeros_like(users[0])))
    scanning = fastest(lambda: uncentred.top_k(encodings, batch.adjustments, np.zeros(len(users), bool), 10), 5)
    work = {
        "encoder": (
            encoding,
            len(np.unique(batch.tokens)) * per_word + _QUESTIONS * weights["dense.weight"].size,
            np.float32,
        ),
        "scan, with no pruning": (scanning, _QUESTIONS * users.size, np.int32),
    }
    return [
        [
            name,
            f"{1e6 * seconds / _QUESTIONS:.0f}",
            f"{count / seconds / 1e9:.0f}",
            f"{count / seconds / peaks[kind]:.0%}",
        ]
        for name, (seconds, count, kind) in work.items()
    ]


def main():
    options = arguments(__doc__).parse_args()
    loads, peaks = Workloads(options.data, options.work), {kind: peak(kind) for kind in (np.float32, np.int32)}
    print(hardware())
    router = Router(loads.paper_sized(), "cpu", 1)
    inputs = {"titles": loads.titles(), "50 tokens": loads.long_questions()}
    rows = [[kind, *row] for kind, questions in inputs.items() for row in measure(router, questions, peaks)]
    title = "Peak: {:.0f} billion multiply-adds/s in float32, {:.0f} in 8 bits".format(
        *(p / 1e9 for p in peaks.values())
    )
    print_table(title, ["Questions", "Kernel", "Microseconds a question", "Billion multiply-adds/s", "Of peak"], rows)


if __name__ == "__main__":
    main()
