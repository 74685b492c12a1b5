"""Every GPU check and benchmark, from made-up data. It is sized to take under eight minutes on an H100."""

import argparse
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks.common import fastest, hardware, print_table
from benchmarks.made_up import made_up_model, made_up_titles
from benchmarks.scoring import MILLION, recall, timed
from benchmarks.workloads import PAPER_USERS, PAPER_WORDS, write_lines
from cqa_runtime import CqaError
from cqa_runtime.backends.choice import check_installed
from cqa_runtime.backends.costs import trial_tokens
from cqa_runtime.backends.pytorch.backend import TorchBackend
from cqa_runtime.backends.pytorch.steps import Entries
from cqa_runtime.store import folder
from cqa_runtime.support.cpus import usable_cpus

K, WIDTH = 10, 18
_EAGER_CELLS = 1 << 30
_STEPS_IN_A_ROW = 5
_CHECKS = [f"tests/scoring/test_{name}.py" for name in ("backends", "fused", "devices", "transformer", "tensorrt")]
_CHECKS += ["tests/training/test_loop.py::test_a_run_trained_on_a_gpu_exports_on_the_cpu"]
_MOST_TEST_WORKERS = 6


class Sizes(NamedTuple):
    users: tuple[int, ...]
    words: int
    filters: int
    titles: int
    step_questions: int


FULL = Sizes((PAPER_USERS, MILLION), PAPER_WORDS, 500, 40_000, 4096)
TINY = Sizes((1500,), 300, 8, 100, 4)


def start_checks(tiny):
    workers = ["-n", str(min(usable_cpus(), _MOST_TEST_WORKERS))]
    only = ["-k", "the_bound_holds"] if tiny else workers
    return subprocess.Popen([sys.executable, "-m", "pytest", "-q", *only, *_CHECKS], cwd=Path(__file__).parents[1])


def usable_backends():
    names = ["torch", "cpu"]
    for name in ("cuda", "tensorrt"):
        try:
            check_installed(name)
            names.append(name)
        except CqaError as error:
            print(f"No row for {name}: {error}")
    return names


def saved_models(sizes, work, backends):
    """A folder for each number of users. All have the same encoder, and so the same engines."""
    from cqa_export.exporting import with_engines, with_graph

    first, *others = (made_up_model(users, sizes.words, sizes.filters) for users in sizes.users)
    first = with_graph(first)
    if "tensorrt" in backends:
        try:
            first = with_engines(first, "float16")
        except CqaError as error:
            print(f"No row for tensorrt: {error}")
            backends.remove("tensorrt")
    for model in (first, *others):
        with folder.locked(work / str(len(model.users.ids))) as path:
            folder.save(replace(first, users=model.users), path)
    return {users: work / str(users) for users in sizes.users}


def seconds_each(step, device):
    """Several are queued together, so that the device never waits for a launch."""
    if device == "cpu":
        return fastest(step, 1)

    def several():
        for _ in range(_STEPS_IN_A_ROW):
            step()
        torch.cuda.synchronize()

    return fastest(several, 5) / _STEPS_IN_A_ROW


def device_step(model, questions):
    """With the encodings on the device already, and over everyone: pruning is left out."""
    from cqa_runtime.backends.pytorch.fused import FusedStep

    backend = TorchBackend(model, 1, FusedStep)
    encodings = torch.tensor(backend.encode(trial_tokens(model, questions)), device=backend.device)
    users = torch.tensor(model.users.vectors, device=backend.device)
    zeros = torch.zeros(questions + 1, dtype=torch.int32, device=backend.device)
    no_entries = Entries(zeros, zeros[:1], zeros[:1], zeros[:1], zeros[:1].float())

    def eager():
        return torch.cat([(part @ users.T).topk(K).values for part in encodings.split(_EAGER_CELLS // len(users))])

    def fused():
        return backend.step(encodings, no_entries, WIDTH, backend.reaches[-1])

    listed = fused()
    gap = (listed.scores[:, :K] - eager()).abs().max()
    settled = (listed.scores[:, K - 1] > listed.ceilings).float().mean()
    slow, quick = (seconds_each(step, backend.device) for step in (eager, fused))
    return [f"{1000 * slow:.2f}", f"{1000 * quick:.2f}", f"{slow / quick:.1f}x", f"{settled:.1%}", f"{gap:.0e}"]


def against_the_script(model, titles, backends, device):
    script = timed("torch", model, titles, device, repeats=2)
    results = {"eager torch script": script} | {name: timed(f"cqa:{name}", model, titles, device) for name in backends}
    lone = {name: result["latency"]["1"][0] for name, result in results.items()}
    return [
        [
            name,
            f"{result['rate']:,.0f}",
            f"{result['rate'] / script['rate']:.1f}x",
            f"{lone[name]:.2f}",
            f"{lone['eager torch script'] / lone[name]:.1f}x",
            recall(result["experts"], script["experts"]),
        ]
        for name, result in results.items()
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="only show that it runs; this needs no GPU")
    parser.add_argument("--no-checks", action="store_true", help="leave out the tests")
    options = parser.parse_args()
    sizes, device = TINY if options.tiny else FULL, "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu":
        if not options.tiny:
            sys.exit("Torch sees no GPU. With --tiny, this runs on the CPU, and its figures mean nothing.")
        os.environ["TRITON_INTERPRET"] = "1"
    print(hardware(), flush=True)
    checks = None if options.no_checks else start_checks(options.tiny)
    with tempfile.TemporaryDirectory() as work:
        backends = usable_backends()
        models = saved_models(sizes, Path(work), backends)
        titles = write_lines(Path(work, "titles.jsonl"), made_up_titles(sizes.titles, sizes.words))
        failed = checks and checks.wait()  # Nothing is timed beside them.
        print_table(
            f"The device step: {sizes.step_questions:,} questions, top {K}",
            ["People", "Eager float32, ms", "Fused, ms", "Ratio", "Settled at once", "Largest score gap"],
            [[f"{users:,}", *device_step(folder.load(path), sizes.step_questions)] for users, path in models.items()],
        )
        torch.cuda.empty_cache()
        for users, path in models.items():
            print_table(
                f"{users:,} people, {sizes.titles:,} titles, with the model loaded",
                ["", "File to file, questions/s", "Ratio", "A lone question, p50 ms", "Ratio", "Recall"],
                against_the_script(path, titles, backends, device),
            )
    if failed:
        sys.exit("Some checks failed; see above.")


if __name__ == "__main__":
    main()
