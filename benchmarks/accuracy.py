"""The back-test on the three communities, with what training and a day's update cost; or an ablation on dev."""

import json
from functools import partial
from typing import get_args

from benchmarks.common import COMMUNITIES, arguments, command, hardware, print_table, remembered, run
from benchmarks.workloads import write_lines


def back_tests(data, work):
    reports, costs = {}, []
    for name in COMMUNITIES:
        threads, place = data / f"{name}.jsonl.gz", work / name
        tested = run(command("cqa-eval"), threads, "--report", place / "report.json", "--html", place / "report.html")
        reports[name] = json.loads((place / "report.json").read_text())
        day = reports[name]["test_from"][:10]
        trained = run(command("cqa-train"), threads, "--until", day, "--out", place / "run")
        exported = run(command("cqa-export"), place / "run", "--out", place / "model", "--force")
        updated = run(
            command("cqa-update"),
            _threads_of(day, threads, place),
            "--model",
            place / "model",
            "--until",
            f"{day}T23:59:59",
        )
        costs.append(
            [
                name,
                *(f"{step.seconds:.1f} s, {step.megabytes:,.0f} MB" for step in (trained, exported, updated, tested)),
            ]
        )

    def row(label, cell):
        return [label, *map(cell, reports.values())]

    def measures(method, report):
        return "{mrr:.3f} / {top1:.3f} / {hit10:.3f}".format(
            **report["methods"].get(method, report["frozen"]["router"])
        )

    def lead(report):
        gap = report["methods"]["router"]["difference"]["mrr"]
        return "{:+.3f} ({:+.3f} to {:+.3f})".format(gap["mean"], *gap["interval"])

    rows = [row("questions (left out)", lambda report: "{questions:,} ({left_out:,})".format(**report))]
    rows += [row(method, partial(measures, method)) for method in (*reports["physics"]["methods"], "router, frozen")]
    print_table(
        "Test MRR / Top-1 / Hit@10", ["", *reports], [*rows, row("router's MRR less the best baseline's", lead)]
    )
    calibration = "{error:.3f} ({error_if_perfect:.3f}); {brier:.4f} ({brier_of_constant:.4f})"
    rows = [
        row(part, lambda report, part=part: calibration.format(**report["calibration"][part]))
        for part in ("rank1", "top10")
    ]
    print_table("Calibration error (from chance alone); Brier score (of a constant per rank)", ["", *reports], rows)
    load = "{top1:.3f}; {busiest_three_share:.0%}"
    caps = enumerate(entry["daily_cap"] for entry in reports["physics"]["load"])
    print_table(
        "Top-1; share of the busiest three",
        ["Daily cap", *reports],
        [row(cap, lambda r, at=at: load.format(**r["load"][at])) for at, cap in caps],
    )
    print_table("Whole processes", ["", "Train", "Export", "A day's update", "Back-test"], costs)


def _threads_of(day, threads, place):
    from cqa_runtime.formats.text import numbered_lines

    return write_lines(
        place / "day.jsonl", (json.loads(line) for _, line in numbered_lines(threads) if f'"{day}T' in line)
    )


def ablation(data, work):
    from cqa_train.corpus import Corpus
    from cqa_train.evaluation.protocol import split_by_time
    from cqa_train.methods.router.settings import Signal
    from cqa_train.training import fit_run

    def dev_mrr(corpus, signal):
        return fit_run(corpus, "router", {"without": [signal] if signal else []}).manifest.training["dev_mrr"]

    rows = {signal: [f"without {signal}" if signal else "everything"] for signal in (None, *get_args(Signal))}
    for name in COMMUNITIES:
        split = split_by_time(Corpus.read([data / f"{name}.jsonl.gz"]))
        past = split.test.past()
        corpus = Corpus(past.threads, past.date, len(split.dev.questions()))
        for signal, row in rows.items():
            row.append(f"{remembered(work / name / f'without-{signal}.json', partial(dev_mrr, corpus, signal)):.4f}")
    print_table("Dev MRR, counting ranks past the shortlist as zero", ["", *COMMUNITIES], rows.values())


def main():
    parser = arguments(__doc__)
    parser.add_argument("--ablation", action="store_true")
    options = parser.parse_args()
    print(hardware())
    (ablation if options.ablation else back_tests)(options.data, options.work / "accuracy")


if __name__ == "__main__":
    main()
