"""How time and memory grow with threads, questions and users."""

import gzip
import json
import os
import shutil
from functools import partial
from itertools import cycle, islice

from benchmarks.common import arguments, command, hardware, print_table, run
from benchmarks.workloads import Workloads, write_lines

_USERS_PER_COPY = 0.6
_DAYS = 1400  # About how many the history spans.


def grown_history(data, path, count):
    """Physics again and again over the same years. People are shared between neighbouring copies."""
    with gzip.open(data / "physics.jsonl.gz") as stream:
        threads = list(map(json.loads, stream))

    def copies():
        for number in range(count):
            copy, thread = number % -(-count // len(threads)), threads[number * len(threads) // count]

            def person(user, copy=copy):
                return user and f"{user}.{int((copy + int(user) % 100 / 100) * _USERS_PER_COPY * (count > 500_000))}"

            answers = [
                answer | {"id": f"{answer['id']}.{number}", "user": person(answer["user"])}
                for answer in thread.get("answers", [])
            ]
            yield thread | {"id": str(number), "asker": person(thread.get("asker")), "answers": answers}

    return path if path.exists() else write_lines(path, copies())


def next_day(history, path):
    """A day's export: a day's worth of new threads, and new answers to threads all through the history."""
    with history.open() as stream:
        sample = list(map(json.loads, islice(stream, 0, None, _DAYS)))
    late = [{"id": "late", "user": "newcomer", "created": "2019-01-01T12:00:00Z"}]
    old = [thread | {"answers": thread["answers"] + late} for thread in sample[::10]]
    new = [
        thread
        | {"id": f"new{thread['id']}", "created": "2019-01-01T09:00:00Z"}
        | {"answers": [answer | {"created": "2019-01-01T10:00:00Z"} for answer in thread["answers"]]}
        for thread in sample
    ]
    return write_lines(path, old + new)


def history_rows(options, count):
    work, rows = options.work / "scale", []
    threads, model = grown_history(options.data, work / f"{count}.jsonl", count), work / "model"
    shutil.rmtree(model, ignore_errors=True)
    steps = {
        "train": ("cqa-train", threads, "--out", work / "run"),
        "export": ("cqa-export", work / "run", "--out", model),
        "a day's update": ("cqa-update", next_day(threads, work / "day.jsonl"), "--model", model),
    }
    for label, (name, *words) in steps.items():
        finished = run(command(name), *words)
        rows.append([label, f"{finished.seconds:.1f}", f"{finished.megabytes:,.0f}"])
    size = f"{count:,} threads, {json.loads(finished.output)['people']:,} people"
    return [[label, size, *figures] for label, *figures in rows]


def scoring_rows(options):
    loads, rows = Workloads(options.data, options.work), []
    lines = loads.questions("physics").read_text().splitlines()
    for users, count in ((100_000, 100_000), (100_000, 1_000_000), (1_000_000, 100_000)):
        questions = write_lines(options.work / "scale/questions.jsonl", map(json.loads, islice(cycle(lines), count)))
        finished = run(command("cqa-score"), questions, "--model", loads.router_sized(users), "--out", os.devnull)
        size = f"{count:,} questions, {users:,} people"
        rows.append(["score", size, f"{finished.seconds:.1f}", f"{finished.megabytes:,.0f}"])
    return rows


PARTS = {
    "small": partial(history_rows, count=120_000),
    "large": partial(history_rows, count=1_200_000),
    "score": scoring_rows,
}


def main():
    parser = arguments(__doc__)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=list(PARTS))
    options = parser.parse_args()
    print(hardware())
    rows = [row for name in options.only for row in PARTS[name](options)]
    print_table("The router, whole processes", ["", "Size", "Seconds", "Peak MB"], rows)


if __name__ == "__main__":
    main()
