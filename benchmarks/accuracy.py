"""The router's accuracy on real communities. With no mode, it runs the whole back-test and prints every table."""

import json
import math
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import mean, stdev

from benchmarks.accuracy_runs import COMMUNITIES, MODES, SMALL_SIZES, Trial
from benchmarks.common import arguments, hardware, print_table
from cqa_runtime.cli.options import name_value_pairs
from cqa_runtime.support.files import write_json
from cqa_train.evaluation.report import FROZEN
from cqa_train.evaluation.tables import PARTS, all_methods, lead_text
from cqa_train.settings import read_settings


def show(title, results, cells, corner=""):
    """A column per community. `cells` turns one community's result into {row label: text}."""
    columns = [cells(result) for result in results.values()]
    labels = dict.fromkeys(label for column in columns for label in column)
    rows = [[label, *(column.get(label, "") for column in columns)] for label in labels]
    print_table(title, [corner, *results], rows)


def comparison_cells(comparison, methods):
    return {
        "questions": f"{comparison['questions']:,}",
        **{f"`{name}`": f"{result['mrr']:.3f}" for name, result in methods.items()},
        "the router's lead (95% interval)": lead_text(methods["router"]["difference"]["mrr"]),
    }


def overall_cells(report):
    router = report["methods"]["router"]
    return comparison_cells(report, all_methods(report)) | {
        "the router's Top-1": f"{router['top1']:.3f}",
        "the router's Hit@10": f"{router['hit10']:.3f}",
        "questions left out": f"{report['left_out']:,}",
        "best answerer is only the first to reply": f"{report['first_reply_share']:.0%}",
    }


def confidence_cells(report):
    cells = {}
    for places, result in report["calibration"].items():
        cells[f"Brier score, {places} (of a constant)"] = "{brier:.4f} ({brier_of_constant:.4f})".format(**result)
        cells[f"error, {places} (from chance alone)"] = "{error:.3f} ({error_if_perfect:.3f})".format(**result)
    return cells


def load_cells(report):
    return {
        load["daily_cap"] or "none": "{top1:.3f}; {busiest_three_share:.0%}".format(**load) for load in report["load"]
    }


def show_back_test(reports):
    show(f"MRR; router{FROZEN} is never updated", reports, overall_cells)
    for name, (title, _) in PARTS.items():
        parts = {community: report["parts"][name] for community, report in reports.items() if name in report["parts"]}
        show(f"{title}: MRR", parts, lambda part: comparison_cells(part, part["methods"]))
    show("Confidence", reports, confidence_cells)
    show("Top-1; share sent to the busiest three", reports, load_cells, "Daily cap")
    show_off_topic({community: report["off_topic"] for community, report in reports.items()})
    overall = geometric_mean(report["methods"]["router"]["mrr"] for report in reports.values())
    print(f"\nThe router's geometric mean MRR: {overall:.4f}")


def show_quick(results):
    show("The router's MRR", results, lambda result: {label: f"{mrr:.4f}" for label, mrr in result["mrr"].items()})
    show("Confidence", results, confidence_cells)
    print(f"\nGeometric mean MRR: {geometric_mean(result['mrr']['router'] for result in results.values()):.4f}")


def show_off_topic(results):
    def cells(result):
        return {kind: "{no_record:.0%}; {confidence:.1%}".format(**figures) for kind, figures in result.items()}

    show("Share flagged as no_record; median confidence of the first choice", results, cells, "Questions")


def show_small(results):
    def cell(samples):
        """The best baseline is the one with the best mean over these samples."""
        if not samples:
            return ""
        means = {method: sum(sample[method] for sample in samples) / len(samples) for method in samples[0]}
        router = means.pop("router")
        return f"{router:.3f} ({max(means.values()):.3f})"

    sizes = list(map(str, SMALL_SIZES))
    pooled = {size: [sample for result in results.values() for sample in result[size]] for size in sizes}
    title = "Mean MRR over samples of threads: the router (the best baseline)"
    show(title, results | {"all": pooled}, lambda result: {size: cell(result[size]) for size in sizes}, "Threads")
    for size, samples in pooled.items():
        best = max(samples[0].keys() - {"router"}, key=lambda method: sum(sample[method] for sample in samples))
        leads = [sample["router"] - sample[best] for sample in samples]
        margin = 1.96 * stdev(leads) / math.sqrt(len(leads))
        print(f"{size} threads, {len(leads)} samples: the lead over {best} is {mean(leads):+.3f} ± {margin:.3f} (95%)")


def show_ablation(results):
    title = "Dev MRR, counting ranks past the shortlist as zero"
    show(title, results, lambda result: {label: f"{mrr:.4f}" for label, mrr in result.items()})


def show_costs(results):
    show("Whole processes", results, dict)


def geometric_mean(values):
    logs = list(map(math.log, values))
    return math.exp(sum(logs) / len(logs))


def measured(mode, resume, trial):
    """Each community's result is on disk as soon as it is known."""
    path = trial.folder / f"{mode}.json"
    if not (resume and path.exists()):
        write_json(path, MODES[mode](trial))
        print(f"Wrote {path}", flush=True)
    return json.loads(path.read_text())


SHOWS = {
    "back-test": show_back_test,
    "quick": show_quick,
    "small": show_small,
    "off-topic": show_off_topic,
    "ablation": show_ablation,
    "costs": show_costs,
}


def main():
    parser = arguments(__doc__)
    parser.add_argument("--part", choices=["dev", "test"], default="dev", help="choose settings on dev only")
    parser.add_argument("--only", nargs="+", choices=COMMUNITIES, default=COMMUNITIES, metavar="COMMUNITY")
    parser.add_argument("--set", action="append", metavar="NAME=VALUE", help="change one of the router's settings")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1, help="communities at once, each on one thread")
    parser.add_argument("--resume", action="store_true", help="reuse the results that an earlier run has written")
    modes = parser.add_mutually_exclusive_group()
    for mode in list(MODES)[1:]:
        modes.add_argument(f"--{mode}", dest="mode", action="store_const", const=mode, help=MODES[mode].__doc__)
    parser.set_defaults(mode="back-test")
    options = parser.parse_args()

    settings = read_settings(None, name_value_pairs("--set", options.set))
    trials = [
        Trial(options.data, options.work / "accuracy", community, options.part, settings, options.seed)
        for community in options.only
    ]
    print(f"{hardware()}\nPart: {options.part}. Settings: {settings or 'the defaults'}. Seed: {options.seed}.")
    work = partial(measured, options.mode, options.resume)
    if options.jobs == 1:
        results = list(map(work, trials))
    else:
        os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
        with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
            results = list(pool.map(work, trials))
    SHOWS[options.mode](dict(zip(options.only, results, strict=True)))


if __name__ == "__main__":
    main()
