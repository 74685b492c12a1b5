"""Times every command and method, and each routing feature through each interface, on four inputs."""

import csv
import gzip
import json
from collections import Counter, defaultdict
from functools import partial

from benchmarks.common import arguments, command, fastest, hardware, print_table, run
from benchmarks.service import load, serving
from benchmarks.workloads import write_lines
from cqa_runtime import AnswerRanker, Dispatcher, Policy, Router, to_frame
from cqa_train.methods import ANSWER_RANKERS, ROUTERS

_OVER_HTTP = 500
# For each feature: cqa-score's options, Python's policy, and the request's query.
FEATURES = {
    "plain": ([], Policy(), ""),
    "rules": ([], Policy(), ""),
    "waited": ([], Policy(), ""),
    "experts": (["--prefer", "experts"], Policy(prefer="experts"), "?prefer=experts"),
    "caps": (["--cap", 50, "--top-k", 3], Policy(top_k=3, cap=50), "?cap=50&top_k=3"),
    "reasons": (["--explain"], Policy(explain=True), "?explain=true"),
}


def seconds_for(name, *words):
    return run(command(name), *words).seconds


def inputs(data, work):
    """The small English one is a site that no setting was chosen on."""
    run(command("cqa-import"), data / "formats/stackexchange/beer", "--out", work / "beer.jsonl")
    sources = {
        name: gzip.decompress((data / f"{name}.jsonl.gz").read_bytes()).splitlines() for name in ("onstartups", "v2ex")
    }
    lines = {
        "English, small": (work / "beer.jsonl").read_bytes().splitlines(),
        "English, large": sources["onstartups"],
        "Chinese, small": sources["v2ex"][-1000:],
        "Chinese, large": sources["v2ex"],
    }
    return {
        f"{name} ({len(part):,})": sorted(map(json.loads, part), key=lambda t: t["created"])
        for name, part in lines.items()
    }


def as_csv(threads, path):
    with path.open("w", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["id", "title", "body", "created", "user", "answer"])
        writer.writerows(
            (t["id"], t["title"], t.get("body"), t["created"], a["user"], a.get("text"))
            for t in threads
            for a in t.get("answers", [])
        )
    return path


def commands(threads, work, methods):
    """Yields seconds by step. The papers' methods train for one epoch."""
    history, news = write_lines(work / "threads.jsonl", threads[:-20]), write_lines(work / "news.jsonl", threads[-20:])
    export = as_csv(threads, work / "export.csv")
    yield "import a CSV", seconds_for("cqa-import", export, "--out", work / "imported.jsonl")
    for method in methods:
        model, epochs = work / method, [] if method in ("router", "answers") else ["--epochs", 1]
        yield f"train {method}", seconds_for("cqa-train", history, "--method", method, "--out", work / "run", *epochs)
        yield f"export {method}", seconds_for("cqa-export", work / "run", "--out", model, "--force")
        yield f"score {method}", seconds_for("cqa-score", history, "--model", model, "--out", work / "out.jsonl")
        call = Router(model).route_many if method in ROUTERS else AnswerRanker(model).rank_many
        yield f"score {method}, Python", fastest(lambda call=call: list(call(threads)), 1)
    yield "update", seconds_for("cqa-update", news, "--model", work / "router")
    yield "erase a person", seconds_for("cqa-update", "--forget", "somebody", "--force", "--model", work / "router")


def back_test(threads, work):
    yield "eval", seconds_for("cqa-eval", work / "threads.jsonl")


def formats(threads, work):
    import pandas

    frame = pandas.DataFrame(threads).drop(columns="answers")
    frame.to_parquet(table := work / "questions.parquet")
    model = work / "router"
    for name in ("out.jsonl", "out.csv", "out.parquet"):
        yield f"Parquet to {name}", seconds_for("cqa-score", table, "--model", model, "--out", work / name)
    router = Router(model)
    yield "frame to frame, Python", fastest(lambda: to_frame(router.route_many(frame), "pandas"), 2)


def features(threads, work):
    fresh = [{name: value for name, value in thread.items() if name != "answers"} for thread in threads]
    model = work / "router"
    answerers = Counter(a["user"] for t in threads for a in t.get("answers", []) if a["user"])
    busiest = [user for user, _ in answerers.most_common(20)]
    rules = [{"user": user, "opt_out": True} for user in busiest[::2]]
    rules.append({"user": "added", "topics": ["beer", "tax", "公司"]})
    for name, (options, policy, query) in FEATURES.items():
        questions = [question | {"waited": 6} for question in fresh] if name == "waited" else fresh
        file = write_lines(work / "questions.jsonl", questions)
        bodies = [json.dumps(questions[at : at + _OVER_HTTP]).encode() for at in range(0, len(questions), _OVER_HTTP)]
        people = write_lines(work / "people.jsonl", rules if name == "rules" else [{"user": busiest[0]}])
        files = "--model", model, "--people", people, "--out", work / "out.jsonl"
        yield f"{name}, command", seconds_for("cqa-score", file, *files, *options)
        dispatcher = Dispatcher(Router(model), people)
        yield f"{name}, Python", fastest(lambda d=dispatcher, q=questions, p=policy: list(d.route_many(q, p)), 2)
        with serving(model, "--people", people) as port:
            _, times, failed = load(port, f"/route/batch{query}", bodies, 1)
        if failed:
            raise RuntimeError(f"{failed} requests failed")
        yield f"{name}, HTTP", sum(times) / 1000


def main():
    parser = arguments(__doc__)
    parser.add_argument("--quick", action="store_true", help="the router alone, with no back-test")
    options = parser.parse_args()
    methods = ["router"] if options.quick else ROUTERS + ANSWER_RANKERS
    parts = [partial(commands, methods=methods), features, formats, *([] if options.quick else [back_test])]
    print(hardware())
    work, rows = options.work / "everything", defaultdict(list)
    work.mkdir(parents=True, exist_ok=True)
    cases = inputs(options.data, work)
    for threads in cases.values():
        for steps in parts:
            for step, seconds in steps(threads, work):
                rows[step].append(f"{seconds:.2f}")
    print_table("Seconds for all of an input's threads", ["", *cases], [[step, *cells] for step, cells in rows.items()])


if __name__ == "__main__":
    main()
