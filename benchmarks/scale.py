"""How time and memory grow with threads, questions and users."""

import gzip
import json
from itertools import cycle, islice

from benchmarks.common import arguments, command, hardware, print_table, run
from benchmarks.workloads import Workloads, write_lines

_USERS_PER_COPY = 0.6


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


def main():
    options = arguments(__doc__).parse_args()
    print(hardware())
    loads, work, rows = Workloads(options.data, options.work), options.work / "scale", []

    def step(label, size, *words):
        finished = run(command(words[0]), *words[1:])
        rows.append([label, size, f"{finished.seconds:.1f}", f"{finished.megabytes:,.0f}"])
        return finished.output

    for count in (120_000, 1_200_000):
        size, threads = f"{count:,} threads", grown_history(options.data, work / f"{count}.jsonl", count)
        step("train", size, "cqa-train", threads, "--out", work / "run")
        step("export", size, "cqa-export", work / "run", "--out", work / "model", "--force")
        people = json.loads(step("update", size, "cqa-update", "--model", work / "model", "--until", "2019-01-01"))[
            "people"
        ]
        rows[-1][1] += f", {people:,} people"
    lines = loads.questions("physics").read_text().splitlines()
    for users, count in ((100_000, 100_000), (100_000, 1_000_000), (1_000_000, 100_000)):
        questions = write_lines(work / "questions.jsonl", map(json.loads, islice(cycle(lines), count)))
        step(
            "score",
            f"{count:,} questions, {users:,} people",
            "cqa-score",
            questions,
            "--model",
            loads.router_sized(users),
            "--out",
            "/dev/null",
        )
    print_table("The router, whole processes", ["", "Size", "Seconds", "Peak MB"], rows)


if __name__ == "__main__":
    main()
