import csv
import gzip
import json
from datetime import UTC, datetime

import pandas
import pytest

from cqa_runtime import CqaError, Job, Policy, Router, score, to_frame
from cqa_runtime.jobs.output.formatter import Formatter
from cqa_runtime.posts.threads import Thread
from cqa_runtime.routing.results import Expert, Reasons, Routing, SimilarQuestion
from support import PLANTED

FIRST_EXPERTS = {
    "r.json": lambda file: [result["experts"][0]["user"] for result in json.loads(file.read_text())],
    "r.jsonl.gz": lambda file: [json.loads(line)["experts"][0]["user"] for line in gzip.open(file)],  # noqa: SIM115
    "r.csv.gz": lambda file: [
        row["user"] for row in csv.DictReader(gzip.decompress(file.read_bytes()).decode().splitlines())
    ],
    "r.tsv": lambda file: pandas.read_csv(file, sep="\t")["user"].tolist(),
    "r.parquet": lambda file: pandas.read_parquet(file)["user"].tolist(),
}


@pytest.mark.parametrize("name", FIRST_EXPERTS)
def test_from_parquet_to_the_format_that_the_name_promises(name, router_home, tmp_path):
    pandas.DataFrame({"Subject": list(PLANTED)}).to_parquet(tmp_path / "q.parquet")
    score(str(tmp_path / "q.parquet"), tmp_path / name, Job(router_home / "model", Policy(1, explain=True), "numpy"))
    assert FIRST_EXPERTS[name](tmp_path / name) == list(PLANTED.values())


@pytest.mark.parametrize("name, format", [("r.xlsx", None), ("r.parquet", "csv"), ("r.csv", "table")])
def test_a_promise_that_cannot_be_kept_is_refused_before_any_work(name, format, tmp_path):
    with pytest.raises(CqaError, match=name):
        score("no such questions", tmp_path / name, Job("no such model", format=format))


def test_from_a_frame_to_a_frame(router_home):
    questions = pandas.DataFrame({"title": list(PLANTED), "body": float("nan")}, index=[50, 40, 30, 20, 10])
    experts = to_frame(Router(router_home / "model", "numpy").route_many(questions, top_k=1))
    assert dict(zip(questions["title"].iloc[experts["row"]], experts["user"], strict=True)) == PLANTED


def test_the_table_is_in_words():
    similar = [SimilarQuestion("4", "Dense rye", 0.8, "https://bake.example/4")]
    experts = [
        Expert(
            "b:9",
            1.5,
            0.42,
            "Ann Baker",
            reasons=Reasons(-0.9, 2.4, datetime(2025, 7, 3, tzinfo=UTC), similar),
            handle="ann",
        ),
        Expert("2380", -1.0, 0.001, listed_for="rye"),
    ]
    text = Formatter("table", False, True).batch([(1, Thread(title="Flat\nloaf"))], [Routing("17", experts)]).decode()
    assert text.splitlines() == [
        "17  Flat loaf",
        "  Rank    Score  Chance  Person",
        "     1    1.500     42%  Ann Baker (@ann)",
        "                         They last answered on 3 July 2025.",
        "                         They have answered a similar question:",
        "                         - Dense rye  https://bake.example/4",
        "     2   -1.000     <1%  user 2380",
        '                         The people file lists them for "rye".',
        "",
    ]
