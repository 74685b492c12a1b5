"""Whatever an export holds, the import gives a readable threads file or a message."""

import copy
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cqa_runtime import CqaError, import_threads
from cqa_runtime.formats.threads import read_merged

quickly = settings(derandomize=True, max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))

WHEN = "2024-01-01T10:00:00Z"
COMMENT = {"id": "c", "author": {"login": "sam"}, "body": "Preheat", "createdAt": WHEN, "upvoteCount": 1}
POST = {"id": 1, "post_number": 1, "user_id": 5, "username": "kim", "cooked": "Flat", "created_at": WHEN}
MESSAGE = {"ts": "1700000000.1", "thread_ts": "1700000000.1", "user": "U1", "text": "Flat"}
EXPORTS = {
    "issues.json": [{"number": 1, "title": "Cold", "labels": ["ui"], "assignees": ["lee"], "comments": [COMMENT]}],
    "topic.json": {"id": 1, "title": "Rye", "post_stream": {"posts": [POST, POST | {"id": 2, "post_number": 2}]}},
    "help/day.json": [MESSAGE, MESSAGE | {"ts": "1700000001.1", "reactions": [{"name": "+1", "count": 1}]}],
}
ODD_VALUES = [None, True, -1, 1e308, "", "\ud800", "a@b.example", [], [1], [[]], {}, {"nodes": [1]}]


def slots_in(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    return [slot for key in keys for slot in [(value, key), *slots_in(value[key])]]


@pytest.mark.parametrize("name", EXPORTS)
@quickly
@given(data=st.data())
def test_any_value_anywhere(saved, tmp_path, name, data):
    export = copy.deepcopy(EXPORTS[name])
    holder, key = data.draw(st.sampled_from(slots_in(export)))
    holder[key] = data.draw(st.sampled_from(ODD_VALUES))
    source = saved(f"e/{name}", export)
    if name.startswith("help"):
        source = saved("e/channels.json", [{"id": "C1", "name": "help"}]).parent
    summary = None
    with suppress(CqaError):
        summary = import_threads(source, tmp_path / "out.jsonl")
    if summary:
        assert sum(not thread.deleted for thread in read_merged([tmp_path / "out.jsonl"]).values()) == summary.questions


@quickly
@given(st.lists(st.text('ab,;"@ \n-', max_size=8), min_size=1, max_size=6))
def test_a_table_gives_a_thread_for_each_ticket(imported, saved, assignees):
    rows = [f'{number},Jam {number},"{cell.replace(chr(34), chr(34) * 2)}"' for number, cell in enumerate(assignees)]
    threads, _ = imported(saved("t.csv", "\n".join(["id,title,assignee", *rows])))
    assert [thread["title"] for thread in threads] == [f"Jam {number}" for number in range(len(assignees))]


def test_a_pipe_is_refused_by_name(imported):
    with pytest.raises(CqaError, match="save it to a file first"):
        imported("-")
