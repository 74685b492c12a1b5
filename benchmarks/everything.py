"""Times every command and method, and each routing feature through each interface, on four inputs."""

import csv
import gzip
import json
from collections import Counter, defaultdict

from benchmarks.common import arguments, command, fastest, hardware, print_table, run
from benchmarks.service import load, serving
from benchmarks.workloads import write_lines
from cqa_runtime import AnswerRanker, Dispatcher, Policy, Router
from cqa_train.methods import ANSWER_RANKERS, ROUTERS

_OVER_HTTP = 500
# For each feature: cqa-score's options, Python's policy, and the request's query.
FEATURES = {
    "plain": ([], Policy(), ""),
    "rules": ([], Policy(), ""),
    "caps": (["--cap", 50, "--top-k", 3], Policy(top_k=3, cap=50), "?cap=50&top_k=3"),
    "reasons": (["--explain"], Policy(explain=True), "?explain=true"),
}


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


def commands(threads, work):
    """Yields seconds by step. The papers' methods train for one epoch."""
    history, news = write_lines(work / "threads.jsonl", threads[:-20]), write_lines(work / "news.jsonl", threads[-20:])
    yield (
        "import a CSV",
        run(command("cqa-import"), as_csv(threads, work / "export.csv"), "--out", work / "imported.jsonl").seconds,
    )
    for method in ROUTERS + ANSWER_RANKERS:
        epochs, model = [] if method in ("router", "answers") else ["--epochs", 1], work / method
        yield (
            f"train {method}",
            run(command("cqa-train"), history, "--method", method, "--out", work / "run", *epochs).seconds,
        )
        yield f"export {method}", run(command("cqa-export"), work / "run", "--out", model, "--force").seconds
        yield (
            f"score {method}",
            run(command("cqa-score"), history, "--model", model, "--out", work / "out.jsonl").seconds,
        )
        call = Router(model).route_many if method in ROUTERS else AnswerRanker(model).rank_many
        yield f"score {method}, Python", fastest(lambda call=call: list(call(threads)), 1)
    yield "update", run(command("cqa-update"), news, "--model", work / "router").seconds
    yield "eval", run(command("cqa-eval"), history).seconds


def features(threads, work):
    questions = [{name: value for name, value in thread.items() if name != "answers"} for thread in threads]
    file, model = write_lines(work / "questions.jsonl", questions), work / "router"
    busiest = Counter(a["user"] for t in threads for a in t.get("answers", []) if a["user"]).most_common(20)
    rules = [{"user": user, "opt_out": True} for user, _ in busiest[::2]] + [
        {"user": "added", "topics": ["beer", "tax", "公司"]}
    ]
    bodies = [
        json.dumps(questions[first : first + _OVER_HTTP]).encode() for first in range(0, len(questions), _OVER_HTTP)
    ]
    for name, (options, policy, query) in FEATURES.items():
        people = write_lines(work / "people.jsonl", rules if name == "rules" else [{"user": busiest[0][0]}])
        yield (
            f"{name}, command",
            run(
                command("cqa-score"), file, "--model", model, "--people", people, "--out", work / "out.jsonl", *options
            ).seconds,
        )
        dispatcher = Dispatcher(Router(model), people)
        yield f"{name}, Python", fastest(lambda d=dispatcher, p=policy: list(d.route_many(questions, p)), 2)
        with serving(model, "--people", people) as port:
            _, times, failed = load(port, f"/route/batch{query}", bodies, 1)
        if failed:
            raise RuntimeError(f"{failed} requests failed")
        yield f"{name}, HTTP", sum(times) / 1000


def main():
    options = arguments(__doc__).parse_args()
    print(hardware())
    work, rows = options.work / "everything", defaultdict(list)
    work.mkdir(parents=True, exist_ok=True)
    cases = inputs(options.data, work)
    for threads in cases.values():
        for steps in (commands, features):
            for step, seconds in steps(threads, work):
                rows[step].append(f"{seconds:.2f}")
    print_table("Seconds for all of an input's threads", ["", *cases], [[step, *cells] for step, cells in rows.items()])


if __name__ == "__main__":
    main()
