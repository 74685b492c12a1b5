import csv
import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cqa_runtime import CqaError
from cqa_runtime.formats import json_values, limits
from cqa_runtime.formats.dates import DateReader
from cqa_runtime.formats.text import ReadOptions

EXPECTED = [
    ("17", "Crème, flat?", ["rye", "oat"], "5", "2024-03-01T09:30:00+00:00"),
    ("18", "Two", None, None, "2024-03-25T00:00:00+00:00"),
]
RECORDS = [
    {
        "id": 17,
        "title": "Crème, flat?",
        "tags": ["rye", "oat"],
        "asker": 5.0,
        "created": "2024-03-01T10:30:00+01:00",
        "other": [1],
    },
    {"ID": "18", "Title": "Two", "asker": None, "Created": "25 March 2024"},
]
TABLE = 'id,title,tags,asker,created\n17,"Crème, flat?",<rye><oat>,5,2024-03-01 09:30\n18,Two,,,2024-03-25\n'
FORMS = {
    "lines.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
    "array.json": json.dumps(RECORDS),
    "pretty.json": json.dumps(RECORDS, indent=2),
    "clean.csv": TABLE,
    "unnamed": TABLE,
    "titled.csv": "Questions, March\n\n" + TABLE.replace("\n18", "\n,,,,\n\n18") + "Total,,,5,\n",
    "semicolons.csv": "sep=;\nID; Title ;Tags;Asker;Created At\n17.0;Crème, flat?;rye, oat;5;01.03.2024 09:30\n18;Two;;NA;25.03.2024\n",
    "tabs.tsv": "Id\tQuestion\tTags\tAsker\tDate\n17\tCrème, flat?\t|rye|oat|\t5\t3/1/2024 9:30 AM\n18\tTwo\t\t\t3/25/2024\n",
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda t: t.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda t: t.encode("utf-16"),
        lambda t: gzip.compress(t.encode()),
    ],
)
def test_every_form_gives_the_clean_result(read, name, saved):
    assert [(q.id, q.title, q.tags, q.asker, q.created.isoformat()) for q in read(name, saved(FORMS[name]))] == EXPECTED


def test_plain_text_and_lone_columns(read):
    titles = ["Why, oh why?", '[rye] "Quoted" words']
    assert [q.title for q in read("q.txt", "\n\n".join(titles))] == titles
    assert [q.title for q in read("q.csv", 'Title\nWhy, oh why?\n"Two, three"\n')] == ["Why, oh why?", "Two, three"]
    assert read("q.csv", TABLE.encode("cp1252"), encoding="cp1252")[0].title == "Crème, flat?"


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("q.csv", "id,name\n1,x\n", "Expected a header with title or body"),
        ("piped", "id,name\n1,x\n", "Expected a header with title or body"),
        ("q.csv", "id,title\n1,\n", "no question text"),
        ("q.jsonl", '{"name": "x"}', 'line 1: a question needs a "title" or a "body"'),
        ("q.txt", "\n", "holds no questions"),
        ("q.jsonl", '{"title": "a"}\n\n{"title": "b"', "line 3: bad JSON"),
        ("q.jsonl", '{"title": "a", "answers": [{"votes": 1}]}', "line 1: .*`user`"),
        ("q.json", '[\n{"title": "a"},\n{"title" "b"}\n]', "line 3: bad JSON"),
        ("q.json", '[{"title": "a"},', "cut off"),
        ("q.csv", 'id,title\n1,"open\n2,next\n', "line 2: bad CSV"),
        ("q.csv", 'id,title\n1,"two\nlines"\n2,one, two\n', "line 4: 3 cells under 2"),
        ("q.csv", "title,created\nx,01/02/2024\n", "line 2: '01/02/2024' is ambiguous"),
        ("q.csv", TABLE.encode("cp1252"), "line 2: this is not UTF-8"),
        ("q.jsonl.gz", gzip.compress(FORMS["lines.jsonl"].encode(), mtime=0)[:-12], "cut-off gzip"),
        ("deep.jsonl", '{"title": "a", "x": ' + "[" * 100_000, "line 1: nested too deeply"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_faults_are_named(read, name, content, message):
    with pytest.raises(CqaError, match=message):
        read(name, content)


def test_limits(read, monkeypatch):
    with pytest.raises(CqaError, match="line 2: longer than the limit"):
        read("long.txt", "fine\n" + "x" * (limits.LINE_CHARACTERS + 1))
    monkeypatch.setattr(limits, "_FREE_UNPACKED_BYTES", 0)
    with pytest.raises(CqaError, match="unpacks to more than"):
        read("bomb.txt.gz", gzip.compress(b"x" * 15_000_000))


@pytest.mark.parametrize(
    "value",
    [
        "2024-03-01T09:30:00.000Z",
        "2024/03/01 09:30",
        "Fri, 01 Mar 2024 09:30:00 GMT",
        "March 1st, 2024 4:30am EST",
        "Fri Mar 01 2024 11:30:00 GMT+0200 (Eastern European Standard Time)",
        "1-Mar-24 9:30",
        "2024年3月1日 09:30",
        1709285400,
        "1709285400000",
        "45352.39583333",
    ],
)
def test_spellings_of_a_date(value):
    assert DateReader()(value).isoformat() == "2024-03-01T09:30:00+00:00"


@pytest.mark.parametrize("value", ["March 2024", "2024", "soon", "31/31/2024", "1 Mar 2024 09:30 IST", "9" * 30, True])
def test_what_is_no_date(value):
    with pytest.raises(ValueError):
        DateReader()(value)


def test_the_user_can_settle_the_order_of_day_and_month():
    assert [DateReader(reading=ReadOptions(date_order=order))("01/02/2024").month for order in ("dmy", "mdy")] == [
        2,
        1,
    ]


TITLES = st.lists(
    st.text('ab ,;"\t\n|é面', min_size=1, max_size=12).map(lambda text: f"x{text}x"), min_size=1, max_size=6
)


@given(TITLES, st.sampled_from(",;\t"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_any_table_round_trips(read, titles, delimiter, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([("id", "title"), *enumerate(titles)])
    assert [question.title for question in read("any.csv", text.getvalue())] == titles


@given(TITLES, st.sampled_from([None, 1]), st.integers(1, 30))
def test_any_array_round_trips_wherever_it_is_cut(read, titles, indent, ahead):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_values, "_READ_AHEAD", ahead)
        assert [
            q.title for q in read("any.json", json.dumps([{"title": title} for title in titles], indent=indent))
        ] == titles


@given(st.sampled_from(sorted(FORMS)), st.integers(0, 150), st.binary(max_size=4), st.integers(0, 5))
def test_damage_gives_questions_or_a_message(read, name, at, inserted, removed):
    content = FORMS[name].encode()
    try:
        assert all(
            q.title is not None or q.body is not None
            for q in read(name, content[:at] + inserted + content[at + removed :])
        )
    except CqaError as error:
        assert name in str(error)
