import io
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas
import polars
import pyarrow
import pytest
from pyarrow import parquet

from cqa_runtime import CqaError, to_frame
from cqa_runtime.formats.outputs import open_records
from cqa_runtime.formats.records import number_questions
from cqa_runtime.formats.threads import read_threads
from cqa_runtime.posts.threads import Answer, Thread
from cqa_runtime.routing.results import Expert, RankedAnswer, RankedAnswers, Reasons, Routing, SimilarQuestion

ASKED = datetime(2024, 3, 1, 9, 30, tzinfo=UTC)
COLUMNS = {
    "Ticket ID": [17, 18, 19],
    "Subject": ["Flat loaf", None, None],
    "body": [None, "Cold oven", None],
    "author": [5, None, None],
    "tags": [["rye", "oat"], None, None],
    "created": [ASKED, None, None],
    "waited": [1.5, None, None],
}
EXPECTED = [
    ("17", "Flat loaf", "5", ["rye", "oat"], ASKED, 1.5),
    ("18", "Cold oven", None, None, None, None),
    ("19", "", None, None, None, None),
]
FRAMES = {
    "pandas": lambda: pandas.DataFrame(COLUMNS),
    "nullable pandas": lambda: pandas.DataFrame(COLUMNS).convert_dtypes(),
    "pandas from Arrow": lambda: pyarrow.table(COLUMNS).to_pandas(),
    "pandas with an index": lambda: pandas.DataFrame(COLUMNS).set_index("Ticket ID"),
    "pandas records": lambda: pandas.DataFrame(COLUMNS).to_dict("records"),
    "pandas rows": lambda: (row for _, row in pandas.DataFrame(COLUMNS).iterrows()),
    "polars": lambda: polars.DataFrame(COLUMNS),
    "lazy polars": lambda: polars.LazyFrame(COLUMNS),
    "arrow": lambda: pyarrow.table(COLUMNS),
    "arrow batch": lambda: pyarrow.record_batch(COLUMNS),
    "arrow stream": lambda: pyarrow.table(COLUMNS).to_reader(),
}


def described(questions):
    return [(q.id, (q.title or "") + (q.body or ""), q.asker, q.tags, q.created, q.waited) for q in questions]


def given(questions):
    return [question for _, question in number_questions(questions)]


@pytest.mark.parametrize("name", FRAMES)
def test_a_frame_gives_a_question_per_row(name):
    assert described(given(FRAMES[name]())) == EXPECTED


@pytest.mark.parametrize("column", [pandas.Series, polars.Series, pyarrow.array, np.array])
def test_so_does_a_column_of_titles(column):
    assert [question.title for question in given(column(["Flat loaf", None]))] == ["Flat loaf", ""]


def test_numpy_values():
    record = {
        "id": np.int64(17),
        "title": np.str_("Flat loaf"),
        "body": np.float32("nan"),
        "asker": Decimal(5),
        "tags": np.array(["rye", "oat"]),
        "created": np.datetime64("2024-03-01T09:30", "ns"),
        "waited": np.timedelta64(90, "m"),
        "exclude": (np.float64(7), float("nan")),
    }
    assert described(given([record])) == EXPECTED[:1] and given([record])[0].exclude == ["7"]
    assert given([{"title": "x", "created": date(2024, 3, 1), "exclude": {"ann"}}])[0].created == ASKED.replace(
        hour=0, minute=0
    )


def test_a_blank_cell_is_missing_as_in_a_csv():
    frame = pandas.DataFrame({"title": ["Flat loaf"], "candidates": [""], "created": [""]})
    assert given(frame) == [Thread(title="Flat loaf")]


def test_one_question_alone_is_not_taken_apart():
    assert given("Flat loaf") == given({"title": "Flat loaf"}) == [Thread(title="Flat loaf")]


@pytest.mark.parametrize(
    "questions, cause",
    [
        (pandas.DataFrame({"name": ["x"]}), "needs a title or a body column; it has name"),
        (pandas.DataFrame([["x", "y"]], columns=["title", "title"]), "cannot be read as a data frame"),
        (pandas.DataFrame({"title": ["x", "y"], "asker": [2**60 + 1, None]}), "question 1: .* lost digits"),
        ([pandas.DataFrame({"title": ["x"]})], "give it to route_many"),
        (Path("questions.csv"), "use cqa_runtime.score"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_is_refused(questions, cause):
    with pytest.raises(CqaError, match=cause):
        given(questions)


def test_parquet_files(read, tmp_path):
    content = io.BytesIO()
    parquet.write_table(pyarrow.table(COLUMNS | {"answers": [0, 2, 1]}), content)
    assert described(read("unnamed", content.getvalue())) == EXPECTED
    with pytest.raises(CqaError, match="q.parquet cannot be read as Parquet"):
        read("q.parquet", content.getvalue()[:-20])
    with open_records(tmp_path / "t.parquet", Thread) as write:
        write(
            b'{"id": "1", "title": "x", "created": "2024-03-01T09:30:00Z", "answers": [{"user": null, "votes": 2}]}\n'
        )
    thread = Thread(id="1", title="x", created=ASKED, answers=[Answer(user=None, votes=2)])
    assert list(read_threads([tmp_path / "t.parquet"])) == [thread]
    assert read("q.parquet", (tmp_path / "t.parquet").read_bytes())[0].answers == thread.answers


def rows_of(frame):
    return (
        pyarrow.Table.from_pandas(frame) if isinstance(frame, pandas.DataFrame) else pyarrow.table(frame)
    ).to_pylist()


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_results_as_a_frame(library):
    reasons = Reasons(1.0, -2.0, ASKED, [SimilarQuestion("4", "Dense rye", 0.8, "https://bake.example/4")])
    results = [
        Routing("a", [Expert("9", 0.5, reasons=reasons, handle="ann"), Expert("3", 0.25)]),
        Routing("b", [], True),
    ]
    frame = to_frame(iter(results), library)
    assert type(frame).__module__.startswith(library)
    first, second, nobody = rows_of(frame)
    assert (
        first | {"rank": 1, "handle": "ann", "last_answered": ASKED, "similar_urls": "https://bake.example/4"} == first
    )
    assert second | {"id": "a", "rank": 2, "user": "3", "score": 0.25, "name": None, "row": 0} == second
    assert {name: value for name, value in nobody.items() if value is not None} == {
        "id": "b",
        "no_record": True,
        "row": 1,
    }
    assert rows_of(to_frame(RankedAnswers("a", [RankedAnswer("7", None, 1.0)]), library))[0]["answer"] == "7"
    assert to_frame([], library).shape == (0, 10)
