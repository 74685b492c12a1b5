"""Headers, field names and other places where a reader could guess wrong."""

import csv
import gzip
import io
import json
import tracemalloc
import zipfile
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cqa_runtime import CqaError
from cqa_runtime.formats.json_values import parse_json
from cqa_runtime.formats.records import number_questions
from cqa_runtime.formats.threads import read_threads

TITLES = ["Why is my loaf flat?", "Oven runs cold", "Rye, spelt or wheat", "Stale by noon?", "Too much salt"]
LIKE_HEADERS = [
    "How do I align images, text, and buttons?",
    "Fonts, title, and margins",
    "Which comes first; subject; or verb?",
    "Title, body, or both?",
    "css, text, align",
    "Subject?",
]


@pytest.mark.parametrize("name", ["q.txt", "unnamed"])
@pytest.mark.parametrize("place", [0, 2, 5])
@pytest.mark.parametrize("line", LIKE_HEADERS)
def test_a_question_is_not_taken_for_a_header(read, name, place, line):
    titles = [*TITLES[:place], line, *TITLES[place:]]
    assert [question.title for question in read(name, "\n".join(titles))] == titles


@pytest.mark.parametrize("line", [*LIKE_HEADERS, "Title", "Total"])
def test_nor_is_a_row_of_a_lone_column(read, line):
    titles = [line, *TITLES, line]
    assert [question.title for question in read("q.csv", "\n".join(["title", *titles]))] == titles


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("q.csv", "\n".join([*TITLES[:2], LIKE_HEADERS[0], *TITLES[2:]]), "no column of question text"),
        ("q.csv", "1,Flat loaf,rye\n2,question,oat\n3,Cold oven,oat\n", "no column of question text"),
        ("q.csv", "7,Flat loaf,rye\nid,title,tags\n8,Cold oven,oat\n", "line 1: this could be a title or a row"),
        ("unnamed", "css, text, align\nrye, oat, spelt\n", "could be a question or the names of columns"),
        ("q.csv", "Subject,Summary\nSame,Same\nOne,Other\n", r"line 3: 'Subject' \('One'\) and 'Summary' \('Other'\)"),
        ("q.csv", "title,asker,asker\nx,ann,bo\n", "could each be the asker"),
        ("q.jsonl", '{"title": "x", "requester": "ann", "reporter": "bo"}', "could each be the asker"),
        ("q.jsonl", '{"title": "x", "author": ["ann", "bo"]}', "in 'author'"),
        ("q.csv", "title,asker\nx,1.23457E+17\n", "rounded by a spreadsheet"),
        ("q.jsonl", '{"title": "x", "waited": -2}', "not a length of time"),
        ("q.csv", "title,waited\nx,2 moons\n", "line 2: '2 moons' is not a length of time"),
    ],
    ids=lambda value: value[:16],
)
def test_two_readings_stop_the_command(read, name, content, message):
    with pytest.raises(CqaError, match=message):
        read(name, content)


def test_only_a_last_row_of_figures_is_a_total(read):
    assert [q.title for q in read("q.csv", "title,id\nTotal,1\nFlat loaf,2\nTotal,3\n")] == ["Total", "Flat loaf"]


def test_a_row_that_names_groups_of_columns_is_a_title(read):
    table = "Question,,Details,\nid,title,asker,type\nq4,Flat loaf,ann,question\n"
    for content in (table, table.partition("\n")[2]):
        assert [(q.id, q.title, q.asker) for q in read("q.csv", content)] == [("q4", "Flat loaf", "ann")]


def test_short_rows_under_a_vast_header_are_refused(read):
    with pytest.raises(CqaError, match="far fewer cells"):
        read("q.csv", "title" + ",c" * 3000 + "\n" + "x\n" * 100)


def test_a_markdown_table(read):
    table = "| id | title |\n|----|:------|\n| 4 | Flat loaf? |\n"
    assert [(q.id, q.title) for q in read("q.md", table)] == [("4", "Flat loaf?")]


def test_the_importers_names_work_for_scoring(read):
    table = "Issue id,Issue key,Subject,Category,Requester,Requester email,Link\n"
    table += (
        "1001,BAKE-1,Flat loaf,rye,ann,a@bake.example,https://bake.example/1\n1002,BAKE-2,Cold oven,,,b@bake.example,\n"
    )
    first, second = read("q.csv", table)
    assert (first.id, first.title, first.category, first.tags, first.asker) == (
        "BAKE-1",
        "Flat loaf",
        "rye",
        ["rye"],
        "ann",
    )
    assert (first.url, second.asker) == ("https://bake.example/1", "b@bake.example")
    assert read("q.csv", "Title,Labels,Labels,Exclude,Exclude\nx,rye,oat，spelt,ann,bo\n")[0].tags == [
        "rye",
        "oat",
        "spelt",
    ]


@pytest.mark.parametrize(
    "record",
    [
        {"id": "7", "subject": "Flat loaf", "author": "ann", "labels": "rye", "date": "last week"},
        {"Ticket ID": 7, "Summary": "Flat loaf", "asker": None, "Reported by": "ann", "Tag": ["rye"]},
        {"number": 7, "title": "Flat loaf", "author": {"id": "U_1", "login": "ann"}, "labels": [{"name": "rye"}]},
        {"id": 7, "question_id": 8, "title": "Flat loaf", "user": "ann", "tags": ["rye"], "content": {"pages": 2}},
    ],
)
def test_and_for_json_in_files_and_in_python(read, record):
    ((_, given),) = number_questions([record])
    for question in (given, *read("q.jsonl", json.dumps(record)), *read("q.json", json.dumps([record]))):
        assert (question.id, question.title, question.asker, question.tags) == ("7", "Flat loaf", "ann", ["rye"])


def test_in_a_history_only_id_gives_the_id(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"number": 1, "subject": "Flat loaf", "author": "ann", "assignee": "bo"}')
    (thread,) = read_threads([tmp_path / "t.jsonl"])
    assert (thread.id, thread.title, thread.asker, thread.expert) == (None, "Flat loaf", "ann", None)


@pytest.mark.parametrize(
    "waited",
    [
        36,
        "36",
        "36,0",
        "36h",
        "3.6E+01",
        "1.5 Days",
        "1d 12h",
        "1 day and 720 min",
        "P1DT12H",
        "1 days 12:00:00",
        timedelta(1.5),
    ],
)
def test_spellings_of_a_wait(waited):
    ((_, question),) = number_questions([{"title": "x", "waited": waited}])
    assert question.waited == pytest.approx(36)


def test_a_request_body_is_read_as_a_file_is():
    ((_, question),) = number_questions(parse_json(b'\xef\xbb\xbf{"title": "cut \\ud83d"}'))
    assert question.title == "cut \ufffd"


@pytest.mark.parametrize("member", ["[Content_Types].xml", "xl/workbook.xml", "mimetype", "questions.csv", None])
def test_a_workbook_is_named_whatever_it_is_called(read, member):
    content = io.BytesIO(b"" if member else b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1")
    if member:
        with zipfile.ZipFile(content, "w") as archive:
            archive.writestr(member, "x")
    with pytest.raises(CqaError, match="save it as CSV"):
        read("q.csv", content.getvalue())


@pytest.mark.parametrize("name, top", [("q.txt.gz", ""), ("q.txt.gz", "Flat loaf\n"), ("q.csv.gz", "title\n")])
def test_blank_lines_take_no_memory(read, name, top):
    content = gzip.compress((top + "\n" * 60_000 + "Cold oven\n").encode())
    tracemalloc.start()
    assert read(name, content)[-1].title == "Cold oven"
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2_000_000


def test_lines_keep_their_numbers_after_blank_ones(read):
    with pytest.raises(CqaError, match="line 5: bad JSON"):
        read("q.json", '\n\n[\n{"title": "a"},\n{"title" "b"}\n]')


PIECES = [
    "title",
    "text",
    "id",
    "Total",
    "tags",
    "rye",
    "how do I bake it",
    "7",
    "?",
    ",",
    ", ",
    ", and ",
    ";",
    "\t",
    '"',
]
LINES = st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map(lambda pieces: "".join(pieces).strip() or "x")


@given(st.lists(LINES, max_size=6), st.sampled_from(["q.txt", "unnamed"]))
def test_any_text_gives_a_question_per_line_or_an_error(read, lines, name):
    titles = ["Why is my loaf flat?", *lines]
    try:
        assert [question.title for question in read(name, "\n".join(titles))] == titles
    except CqaError as error:
        assert name in str(error)


@given(
    st.lists(st.tuples(LINES, LINES), min_size=1, max_size=6),
    st.permutations(range(3)),
    st.sampled_from(",;\t|"),
    st.sampled_from(["q.csv", "unnamed"]),
)
def test_any_table_gives_a_question_per_row(read, texts, order, delimiter, name):
    rows = [("id", "title", "notes"), *((f"q{number}", *cells) for number, cells in enumerate(texts))]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([row[place] for place in order] for row in rows)
    assert [(q.id, q.title) for q in read(name, text.getvalue())] == [row[:2] for row in rows[1:]]


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["user", "name", "votes"]), inner),
    max_leaves=3,
)
KEYS = st.sampled_from(
    [
        "id",
        "Title",
        "body",
        "tags",
        "author",
        "asker",
        "created",
        "date",
        "waited",
        "answers",
        "exclude",
        "deleted",
        "category",
    ]
)


@given(st.dictionaries(KEYS, JSON_VALUES, max_size=4))
def test_any_object_gives_a_question_or_an_error(read, record):
    try:
        assert len(read("q.jsonl", json.dumps({"title": "x"} | record))) == 1
    except CqaError as error:
        assert "q.jsonl, line 1: " in str(error)


@pytest.mark.parametrize("field", ["Username", "Email", "From", "Reporter Name", "asker_name", "asker_handle"])
def test_any_field_that_names_the_asker_serves_if_no_surer_one_does(read, field):
    for name, content in (("q.csv", f"title,{field}\nx,ann"), ("q.jsonl", json.dumps({"title": "x", field: "ann"}))):
        assert read(name, content)[0].asker == "ann"
    assert read("q.csv", f"title,{field},asker\nx,ann,7")[0].asker == "7"


def test_json_reads_a_category_and_a_row_of_mentions_as_a_table_does(read):
    (question,) = read("q.jsonl", '{"title": "x", "category": "rye", "exclude": "@ann @bob, Sam Lee"}')
    assert (question.tags, question.exclude) == (["rye"], ["@ann", "@bob", "Sam Lee"])
    assert read("q.jsonl", '{"title": "x", "category": "rye", "tags": ["oat"]}')[0].tags == ["oat"]


@pytest.mark.parametrize("columns", ["Labels,Labels.1", "Labels...2,Labels...3", "Tag 1,Tag 2"])
def test_numbered_columns_of_a_list_add_up(read, columns):
    table = f"title,{columns}\nx,rye,oat\n"
    assert [question.tags for question in read("q.csv", table + table)] == [["rye", "oat"]] * 2
