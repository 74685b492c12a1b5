"""Throughput and latency of cqa-score against its peers, side by side with equal threads."""

import json
import os
import sys

import numpy as np

from benchmarks.common import arguments, command, hardware, print_table, run
from benchmarks.peers import APPROXIMATE, EXACT
from benchmarks.workloads import PAPER_USERS, Workloads, write_lines
from cqa_runtime import CqaError, Router

MILLION = 1_000_000
BATCH_SIZES = (1, 8, 64, 512, 4096)
PARTS = ("paper", "million", "community", "batches")


def timed(name, model, questions, device="cpu", repeats=3, batch_sizes=(1,)):
    out = questions.with_name(f"out-{name}.jsonl")
    job = [name, str(model), str(questions), str(out), device, repeats, batch_sizes]
    result = json.loads(run(sys.executable, "-m", "benchmarks.contender", json.dumps(job)).output)
    experts = [json.loads(line)["experts"] for line in out.read_text().splitlines()]
    return result | {"experts": experts, "rate": len(experts) / result["seconds"]}


def whole_process(name, model, questions, batch):
    out = questions.with_name("out.jsonl")
    if name.startswith("cqa:"):
        return run(command("cqa-score"), questions, "--model", model, "--out", out)
    return run(sys.executable, "-m", "benchmarks.peers", name, model, questions, out, batch)


def recall(found, exact):
    """The share of the exact top ten that was found. Someone within 1e-4 of the tenth's score is as good."""
    hits = []
    for ours, theirs in zip(found, exact, strict=True):
        users, tenth = {expert["user"] for expert in theirs}, theirs[-1]["score"]
        hits += [expert["user"] in users or abs(expert["score"] - tenth) < 1e-4 for expert in ours]
    return f"{np.mean(hits):.4f}"


def paper(loads):
    model = loads.paper_sized()
    for kind, questions in (("titles", loads.titles()), ("50-token questions", loads.long_questions())):
        one = write_lines(loads.work / "one.jsonl", [json.loads(questions.read_text().partition("\n")[0])])
        results = {
            name: timed(name, model, questions, repeats=3 if "cqa" in name else 2)
            for name in ("cqa:cpu", *EXACT, *APPROXIMATE)
        }
        rows = []
        for name, result in results.items():
            whole = whole_process(name, model, questions, result.get("batch"))
            start = min(whole_process(name, model, one, result.get("batch")).seconds for _ in range(7))
            latency = (f"{value:.2f}" for value in result["latency"]["1"])
            agreement = recall(result["experts"], results["onnx+numpy"]["experts"])
            rows.append(
                [
                    name,
                    f"{result['rate']:,.0f}",
                    *latency,
                    f"{whole.seconds:.1f}",
                    f"{start:.2f}",
                    f"{whole.megabytes:.0f}",
                    agreement,
                ]
            )
        header = [
            "",
            "Questions/s",
            "p50 ms",
            "p99 ms",
            "Whole process, s",
            "One-question process, s",
            "Peak MB",
            "Recall",
        ]
        lead = results["cqa:cpu"]["rate"] / max(results[name]["rate"] for name in EXACT)
        print_table(
            f"The paper's size, {len(results['torch']['experts']):,} {kind}: {lead:.1f}x the fastest exact peer",
            header,
            rows,
        )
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


def batches(loads, device):
    """Against eager torch on the same device. TensorRT joins once cqa-export's engines are in the model."""
    for users in (PAPER_USERS, MILLION) if device == "cuda" else (PAPER_USERS,):
        model, names = loads.paper_sized(users), ["torch"]
        for backend in ("tensorrt", "cuda", "torch") if device == "cuda" else ("cpu",):
            try:
                if backend == "tensorrt":
                    _add_engines(model)
                if Router(model, backend).backend.device == device:
                    names.append(f"cqa:{backend}")
            except CqaError as error:
                print(f"No row for {backend}: {error}")
        results = {
            name: timed(name, model, loads.titles(40_000 if device == "cuda" else 5000), device, 2, BATCH_SIZES)
            for name in names
        }
        rows = [
            [
                name,
                f"{r['rate']:,.0f}",
                *(f"{p50:.2f}" for p50, _ in r["latency"].values()),
                recall(r["experts"], results["torch"]["experts"]),
            ]
            for name, r in results.items()
        ]
        print_table(
            f"{users:,} users on {device}",
            ["", "Questions/s", *(f"{size}, p50 ms" for size in BATCH_SIZES), "Recall"],
            rows,
        )


def _add_engines(model):
    from cqa_export.exporting import with_engines
    from cqa_runtime.store import folder

    with folder.locked(model) as path:
        folder.save(with_engines(folder.load(path), "float16"), path)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS[:3], help="on cuda, only batches runs")
    options = parser.parse_args()
    # Where these pin OpenBLAS to an older CPU's kernels, they would slow the peers.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    print(hardware())
    loads = Workloads(options.data, options.work)
    parts = {
        "paper": paper,
        "million": million,
        "community": community,
        "batches": lambda loads: batches(loads, options.device),
    }
    for part in ["batches"] if options.device == "cuda" else options.only:
        parts[part](loads)


if __name__ == "__main__":
    main()
