"""cqa-score against its peers, side by side with equal threads: as whole processes, and with the model loaded."""

import json
import os
import sys

import numpy as np

from benchmarks.common import arguments, command, hardware, print_table, run
from benchmarks.peers import APPROXIMATE, EXACT
from benchmarks.workloads import Workloads, write_lines

MILLION = 1_000_000
BATCH_SIZES = (1, 8, 64, 512, 4096)
_TUNING_QUESTIONS = 1000


def experts_in(results):
    return [json.loads(line)["experts"] for line in results.read_text().splitlines()]


def first_of(questions, count):
    records = map(json.loads, questions.read_text().split("\n")[:count])
    return write_lines(questions.with_name(f"first-{count}.jsonl"), records)


def timed(name, model, questions, device="cpu", repeats=3, batch_sizes=(1,)):
    out = questions.with_name(f"out-{name}.jsonl")
    job = [name, str(model), str(questions), str(out), device, repeats, batch_sizes]
    result = json.loads(run(sys.executable, "-m", "benchmarks.contender", json.dumps(job)).output)
    experts = experts_in(out)
    return result | {"experts": experts, "rate": len(experts) / result["seconds"]}


def whole_process(name, model, questions, batch, repeats=1):
    """The quickest of some runs, and the experts that it found."""
    out = questions.with_name("out.jsonl")
    if name.startswith("cqa:"):
        words = command("cqa-score"), questions, "--model", model, "--out", out
    else:
        words = sys.executable, "-m", "benchmarks.peers", name, model, questions, out, batch
    return min((run(*words) for _ in range(repeats)), key=lambda finished: finished.seconds), experts_in(out)


def recall(found, exact):
    """The share of the exact top ten that was found. Someone within 1e-4 of the tenth's score is as good."""
    hits = []
    for ours, theirs in zip(found, exact, strict=True):
        users, tenth = {expert["user"] for expert in theirs}, theirs[-1]["score"]
        hits += [expert["user"] in users or abs(expert["score"] - tenth) < 1e-4 for expert in ours]
    return f"{np.mean(hits):.4f}"


def paper_questions(loads):
    return {"titles": loads.titles(), "50-token questions": loads.long_questions()}


def process(loads):
    """From starting the command to its exit, at the paper's size."""
    model, rows = loads.paper_sized(), []
    for kind, questions in paper_questions(loads).items():
        batch = timed("onnx+faiss", model, first_of(questions, _TUNING_QUESTIONS), repeats=1, batch_sizes=())["batch"]
        # Of our runs, the first may compile.
        ours, found = whole_process("cqa:cpu", model, questions, None, repeats=3)
        theirs, exact = whole_process("onnx+faiss", model, questions, batch, repeats=2)
        times = f"{ours.seconds:.2f}", f"{theirs.seconds:.2f}", f"{theirs.seconds / ours.seconds:.1f}x"
        rows.append([f"{len(exact):,} {kind}", *times, f"{ours.megabytes:.0f}", recall(found, exact)])
    header = ["", "cqa-score, s", "ONNX Runtime + FAISS flat, s", "Ratio", "cqa's peak MB", "Recall"]
    print_table("Whole processes at the paper's size", header, rows)


def paper(loads):
    model = loads.paper_sized()
    for kind, questions in paper_questions(loads).items():
        results = {
            name: timed(name, model, questions, repeats=3 if "cqa" in name else 2)
            for name in ("cqa:cpu", *EXACT, *APPROXIMATE)
        }
        rows = []
        for name, result in results.items():
            whole, _ = whole_process(name, model, questions, result.get("batch"))
            start, _ = whole_process(name, model, first_of(questions, 1), result.get("batch"), repeats=7)
            processes = f"{whole.seconds:.1f}", f"{start.seconds:.2f}", f"{whole.megabytes:.0f}"
            loaded = f"{result['rate']:,.0f}", *(f"{value:.2f}" for value in result["latency"]["1"])
            rows.append([name, *processes, *loaded, recall(result["experts"], results["onnx+numpy"]["experts"])])
        header = ["", "Whole process, s", "One-question process, s", "Peak MB"]
        header += ["Loaded, questions/s", "p50 ms", "p99 ms", "Recall"]
        print_table(f"The paper's size, {len(results['torch']['experts']):,} {kind}", header, rows)
    _pairs(
        "Q-USER-CNN at the paper's size with random users",
        "onnx+faiss",
        {"titles": (loads.paper_sized(random_users=True), loads.titles())},
    )


def million(loads):
    cases = {
        kind: (loads.router_sized(MILLION, kind == "random"), loads.titles(8000))
        for kind in ("real activity", "random")
    }
    _pairs("The router with 1,000,000 users", "cqa:faiss", cases)


def _pairs(title, peer, cases):
    rows = []
    for kind, (model, questions) in cases.items():
        ours, theirs = timed("cqa:cpu", model, questions), timed(peer, model, questions, repeats=1)
        rates = (f"{result['rate']:,.0f}" for result in (ours, theirs))
        rows.append([kind, *rates, f"{ours['rate'] / theirs['rate']:.1f}x", recall(ours["experts"], theirs["experts"])])
    print_table(title, ["", "cqa, questions/s", "ONNX Runtime + FAISS flat", "Ratio", "Recall"], rows)


def community(loads):
    rows = []
    for name in ("physics", "onstartups", "v2ex"):
        results = [
            timed("cqa:cpu", loads.trained(name, method), loads.questions(name), repeats=5)
            for method in ("router", "q-user-cnn")
        ]
        rows.append(
            [
                name,
                *(f"{result['rate']:,.0f}" for result in results),
                *(f"{result['latency']['1'][0]:.2f}" for result in results),
            ]
        )
    print_table(
        "Each community's own models and questions",
        ["", "router, questions/s", "q-user-cnn", "router, p50 ms", "q-user-cnn"],
        rows,
    )


def batches(loads):
    """Against eager torch, by the size of a batch."""
    model, questions = loads.paper_sized(), loads.titles(5000)
    results = {name: timed(name, model, questions, "cpu", 2, BATCH_SIZES) for name in ("torch", "cqa:cpu")}
    rows = [
        [name, f"{result['rate']:,.0f}", *(f"{p50:.2f}" for p50, _ in result["latency"].values())]
        for name, result in results.items()
    ]
    print_table("The paper's size", ["", "Questions/s", *(f"{size}, p50 ms" for size in BATCH_SIZES)], rows)


PARTS = {part.__name__: part for part in (process, paper, million, community, batches)}


def main():
    parser = arguments(__doc__)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=list(PARTS), help="process is the quick headline")
    options = parser.parse_args()
    # Where these pin OpenBLAS to an older CPU's kernels, they would slow the peers.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    print(hardware())
    for name in options.only:
        PARTS[name](Workloads(options.data, options.work))


if __name__ == "__main__":
    main()
