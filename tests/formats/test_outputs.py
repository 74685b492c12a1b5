import gzip
import json
from datetime import UTC, datetime

import msgspec
import pytest
from pyarrow import parquet

from cqa_runtime import CqaError
from cqa_runtime.formats.outputs import RECORD_FORMATS, open_records, output_format
from cqa_runtime.posts.threads import Answer, Thread
from cqa_runtime.support.files import write_json

ASKED = datetime(2024, 3, 1, 9, 30, 0, 250, UTC)
THREADS = [
    Thread(id="1", title="Two\nlines", tags=["rye"], created=ASKED, answers=[Answer(user=None, votes=2.0)]),
    Thread(id="2", body="2024-03-01"),
]


def written(path):
    with open_records(path, Thread) as write:
        for batch in (THREADS[:1], [], THREADS[1:]):
            write(msgspec.json.Encoder().encode_lines(batch))
    return path


def test_each_extension_is_honoured(tmp_path):
    assert [record["id"] for record in json.loads(written(tmp_path / "t.json").read_text())] == ["1", "2"]
    assert gzip.decompress(written(tmp_path / "t.JSONL.GZ").read_bytes()) == written(tmp_path / "t.out").read_bytes()
    first, second = parquet.read_table(written(tmp_path / "t.parquet")).to_pylist()
    assert (first["created"], first["tags"], first["answers"][0]["votes"]) == (ASKED, ["rye"], 2)
    assert (second["title"], second["body"]) == (None, "2024-03-01")
    write_json(tmp_path / "report.json.gz", {"questions": 2})
    assert json.loads(gzip.decompress((tmp_path / "report.json.gz").read_bytes())) == {"questions": 2}


@pytest.mark.parametrize("name", ["t.xlsx", "t.csv.gz", "t.jsonl.zst", "t.jsonl.bz2", "t.zip", "t.parquet.gz"])
def test_other_promises_are_refused(name):
    with pytest.raises(CqaError, match=name):
        output_format(name, RECORD_FORMATS)
