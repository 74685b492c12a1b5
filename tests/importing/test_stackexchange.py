import tracemalloc

import py7zr
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cqa_runtime import CqaError, import_threads
from cqa_runtime.formats.text import DEFAULT_READING
from cqa_runtime.formats.xml_rows import RowParser
from support import cli

ROWS = """
<row Id="9" PostTypeId="2" ParentId="10" CreationDate="2020-01-02T00:00:00.000" Score="-2" OwnerUserId="6" Body="early"/>
<row Id="1" PostTypeId="1" AcceptedAnswerId="3" CreationDate="2020-01-01T08:00:00.000" OwnerUserId="5"
     Title="Crème &amp; rye" Body="&lt;p&gt;a&#x0E;b&lt;/p&gt;" Tags="&lt;rye&gt;&lt;c++&gt;"/>
<row Id="2" PostTypeId="2" ParentId="1" CreationDate="2020-01-01T09:00:00.000" Score="7" OwnerDisplayName="gone"/>
<row Id="3" PostTypeId="2" ParentId="1" CreationDate="2020-01-01T10:00:00.000" Score="1" OwnerUserId="6"/>
<row Id="4" PostTypeId="2" ParentId="1" CreationDate="2020-01-01T11:00:00.000" Score="1" OwnerUserId="-1"/>
<row Id="5" PostTypeId="2" ParentId="1" CreationDate="2020-01-01T12:00:00.000" OwnerUserId="7" DeletionDate="2020-02-01"/>
<row Id="6" PostTypeId="5" CreationDate="2020-01-01T13:00:00.000" OwnerUserId="7"/>
<row Id="7" PostTypeId="2" ParentId="404" CreationDate="2020-01-01T14:00:00.000" OwnerUserId="7"/>
<row Id="8" PostTypeId="2" ParentId="1" CreationDate="2020-01-01T15:00:00.000" Score="0" OwnerDisplayName="gone"/>
<row Id="10" PostTypeId="1" AcceptedAnswerId="404" CreationDate="2020-01-03T00:00:00.000" Title="Oats" Tags="|oat|c#|"/>
"""
USERS = '<users><row Id="6" DisplayName="Sam" EmailHash="abc"/><row Id="5" DisplayName="kim@mail.example"/></users>'


def dump(rows=ROWS, prolog="", encoding="utf-8"):
    return f'<?xml version="1.0" encoding="{encoding}"?>\n{prolog}<posts>{rows}</posts>'.encode(encoding)


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/Posts.xml").write_bytes(dump())
    (tmp_path / "site/Users.xml").write_text(USERS)
    return tmp_path / "site"


def test_a_dump(imported, site):
    (late, first), summary = imported(site, site="s")
    assert (first["id"], first["title"], first["body"], first["tags"]) == (
        "s:1",
        "Crème & rye",
        "<p>a b</p>",
        ["rye", "c++"],
    )
    assert (first["asker"], first["asker_name"], first["created"]) == ("s:5", "kim", "2020-01-01T08:00:00Z")
    assert first["answers"].pop(2) == {"id": "s:5", "deleted": True, "user": None}
    answers = [(a["id"], a["user"], a.get("user_name"), a["votes"], a["accepted"]) for a in first["answers"]]
    assert answers == [("s:2", None, None, 7, False), ("s:3", "s:6", "Sam", 1, True), ("s:8", None, None, 0, False)]
    assert (late["tags"], late["answers"][0]["votes"], late["answers"][0]["accepted"]) == (["oat", "c#"], -2, False)
    assert (summary.questions, summary.answers, summary.answerers, summary.ownerless_answers) == (2, 4, 1, 2)
    assert summary.left_out == {
        "answers": {"by a bot or system account": 1, "deleted": 1, "its question is missing or was left out": 1},
        "other": {"neither a question nor an answer": 1},
    }


def test_every_packing_gives_the_same_threads(imported, site, tmp_path):
    expected, _ = imported(site)
    with py7zr.SevenZipFile(tmp_path / "any name", "w") as archive:
        archive.writestr(USERS, "Users.xml")
        archive.writestr(dump(), "deep/Posts.xml")
    assert imported(tmp_path / "any name")[0] == expected
    for content in (dump(encoding="utf-16"), b"\xef\xbb\xbf" + dump(prolog="<!-- <row/> -->\r\n<!DOCTYPE posts>")):
        (site / "Posts.xml").write_bytes(content)
        assert imported(site / "Posts.xml")[0] == expected
    twice, summary = imported(site, tmp_path / "any name")
    assert twice == expected and summary.left_out["questions"] == {"a repeat": 2}


def test_a_dump_in_one_archive_per_table(imported, site, tmp_path):
    expected, _ = imported(site, site_url="https://stackoverflow.com")
    assert expected[1]["url"] == "https://stackoverflow.com/q/1"
    (tmp_path / "so").mkdir()
    archives = {table: tmp_path / f"so/stackoverflow.com-{table}.7z" for table in ("Users", "Posts", "Votes")}
    for table, content in {"Users": USERS, "Posts": dump(), "Votes": "<votes/>"}.items():
        with py7zr.SevenZipFile(archives[table], "w") as archive:
            archive.writestr(content, f"{table}.xml")
    for sources in (archives.values(), [tmp_path / "so"], [archives["Posts"]]):
        assert imported(*sources)[0] == expected
    assert imported(site / "Users.xml", site / "Posts.xml", site_url="https://stackoverflow.com")[0] == expected


def test_planted_posts_are_left_out_and_deleted_ones_are_marked(imported, saved):
    rows = """<row Id="1" PostTypeId="1" Title="Secret" DeletionDate="2020-02-01"/>
        <row Id="1000000001" PostTypeId="1" Title="Made up" OwnerUserId="-1"/>
        <row Id="1000000010" PostTypeId="2" ParentId="1000000001" OwnerUserId="5"/>"""
    threads, summary = imported(saved("Posts.xml", dump(rows).decode()), site="s")
    assert threads == [{"id": "s:1", "deleted": True}]
    assert summary.left_out["questions"] == {"deleted": 1, "made up by Stack Exchange": 1}


@pytest.mark.parametrize(
    "name, start", [("t.jsonl", b"{"), ("t.json", b"["), ("t.jsonl.gz", b"\x1f\x8b"), ("t.csv", None)]
)
def test_the_outputs_extension_is_honoured_or_refused(site, tmp_path, name, start):
    if start:
        import_threads(site, tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(start)
    else:
        with pytest.raises(CqaError, match=r"cannot be written as \.csv"):
            import_threads(site, tmp_path / name)


def test_ids_are_stable_within_a_site_and_differ_between_sites(imported, site, tmp_path):
    (tmp_path / "next.xml").write_bytes(
        dump(ROWS + '<row Id="11" PostTypeId="1" CreationDate="2021-01-01" Title="New"/>')
    )
    (tmp_path / "other.xml").write_bytes(dump(ROWS.replace("2020-", "2019-")))
    ids = [{t["id"] for t in imported(source)[0]} for source in (site, tmp_path / "next.xml", tmp_path / "other.xml")]
    assert ids[0] < ids[1] and not ids[0] & ids[2]
    assert imported(site, tmp_path / "other.xml")[1].answerers == 2


@pytest.mark.parametrize(
    "content, message",
    [
        (dump()[:-200], r"line \d+: bad or cut-off XML"),
        (
            dump('<row Id="1" PostTypeId="1" Title="&a;"/>', '<!DOCTYPE posts [<!ENTITY a "text">]>'),
            "does not expand entities",
        ),
        (dump("<a>" * 500), "nested deeper"),
        (dump('\n<row Id="1" PostTypeId="1" CreationDate="never"/>'), "line 3: 'never' is not a date"),
        (USERS.encode(), "not the Posts.xml"),
        (b"7z\xbc\xaf\x27\x1c" + bytes(40), "damaged"),
    ],
    ids=range(6),
)
def test_faults_leave_the_output_alone(content, message, tmp_path):
    (tmp_path / "source").write_bytes(content)
    (tmp_path / "out.jsonl").write_text("precious")
    with pytest.raises(CqaError, match=message):
        import_threads([tmp_path / "source"], tmp_path / "out.jsonl")
    assert (tmp_path / "out.jsonl").read_text() == "precious"


@given(st.integers(1, 60), st.sampled_from(["utf-8", "utf-16"]))
def test_xml_reads_alike_wherever_it_is_cut(size, encoding):
    rows, content = [], dump(encoding=encoding)
    parser = RowParser("x", DEFAULT_READING, rows.append)
    parser.feed(content[:4])
    for start in range(4, len(content), size):
        parser.feed(content[start : start + size])
    parser.feed(b"", final=True)
    assert len(rows) == 10 and (rows[1]["Title"], rows[1]["Body"]) == ("Crème & rye", "<p>a b</p>")


def test_a_doctype_adds_nothing_to_the_rows(imported, saved):
    content = dump('<row Id="1" PostTypeId="1" Title="Rye"/>', '<!DOCTYPE posts [<!ATTLIST row Body CDATA "x">]>')
    assert "body" not in imported(saved("Posts.xml", content.decode()))[0][0]


def test_memory_does_not_grow_with_the_xml(tmp_path):
    peaks = []
    for count in (3000, 15_000):
        rows = "".join(f'<row Id="{n}" PostTypeId="1" Title="t" Body="{"word " * 300}"/>' for n in range(count))
        (tmp_path / "Posts.xml").write_bytes(dump(rows))
        tracemalloc.start()
        import_threads([tmp_path / "Posts.xml"], tmp_path / "out.jsonl")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 1_000_000


def test_data_explorer_keeps_the_first_of_two_columns(imported, tmp_path):
    header = "Id,PostTypeId,AcceptedAnswerId,ParentId,CreationDate,Score,Body,OwnerUserId,Title,Id,CreationDate,DisplayName\n"
    (tmp_path / "a.csv").write_text(header + '2,2,,1,2020-01-02 10:00:00,3,"two\nlines",6,,6,2010-01-01 00:00:00,Sam\n')
    (tmp_path / "q.csv").write_text(header + "1,1,2,,2020-01-01 10:00:00,0,,,Rye,,,\n")
    (thread,), _ = imported(tmp_path / "a.csv", tmp_path / "q.csv")
    assert thread["answers"] == [
        {
            "id": "se:2",
            "created": "2020-01-02T10:00:00Z",
            "user": "se:6",
            "user_name": "Sam",
            "text": "two\nlines",
            "votes": 3,
            "accepted": True,
        }
    ]


def test_kaggle(imported, tmp_path):
    (tmp_path / "Questions.csv").write_text("Id,OwnerUserId,CreationDate,Score,Title\n1,NA,2020-01-01T10:00:00Z,1,NA\n")
    (tmp_path / "Answers.csv").write_text("Id,OwnerUserId,CreationDate,ParentId,Score\n2,NA,2020-01-02T10:00:00Z,1,4\n")
    (tmp_path / "Tags.csv").write_text("Id,Tag\n1,r\n1,null\n")
    for _ in range(2):  # The second time, the output lies in the source folder.
        (thread,), summary = imported(tmp_path)
        assert (thread["title"], thread["tags"], thread["answers"][0]["user"]) == ("NA", ["r", "null"], None)
        assert "asker" not in thread and summary.answerers == 0


def test_the_command(site, tmp_path):
    ran = cli("cqa-import", site, "--out", tmp_path / "t.jsonl.gz", "--bot", "SAM")
    assert "Wrote 2 threads and 1 deletion to" in ran.stderr and "Next, " in ran.stderr
    printed = ran.stdout
    assert "Kept 2 questions and 2 answers by 0 people" in printed and "Left out 3 answers: by a bot" in printed
    for name in ("Posts.xml", "Users.xml"):
        assert "also an input" in cli("cqa-import", site, "--out", site / name, ok=False).stderr
