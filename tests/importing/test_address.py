from datetime import UTC, datetime

import pytest

from cqa_runtime import CqaError, import_threads
from cqa_runtime.importers.base import SourceOptions
from standins.base import TOKEN
from standins.community import Community, SimulatedClock
from standins.discourse import Discourse


def test_an_address_is_downloaded_and_written_as_an_export_is(imported, monkeypatch):
    monkeypatch.setenv("CQA_SITE_TOKEN", TOKEN)
    community = Community(SimulatedClock(datetime(2025, 8, 1, tzinfo=UTC)))
    thread = community.ask("kim", "Why does rye stay flat?")
    community.reply(thread, "greeter", "Welcome!")
    community.reply(thread, "sam", "Add wheat.")
    community.ask("kim", "Hello all", place="lounge")
    with Discourse(community).served() as forum:
        (rye,), summary = imported(forum.url, only="support", bots="@Greeter", site="bread")
    assert (rye["title"], rye["category"], summary.sites) == ("Why does rye stay flat?", "Support", ["bread"])
    assert [answer["user_handle"] for answer in rye["answers"]] == ["sam"] and rye["url"].startswith(forum.url)


def test_what_does_not_go_with_an_address_is_refused_before_any_request(saved, tmp_path):
    table, out = saved("t.csv", "title,agent\nJam,sam"), tmp_path / "out.jsonl"
    with Discourse(Community(SimulatedClock(datetime(2025, 8, 1, tzinfo=UTC)))).served() as forum:
        with pytest.raises(CqaError, match="must be the only source"):
            import_threads([table, forum.url], out)
        with pytest.raises(CqaError, match="--only NAME"):
            import_threads(forum.url, out, options=SourceOptions(private=True))
        with pytest.raises(CqaError, match="cannot be written as"):
            import_threads(forum.url, tmp_path / "out.xlsx")
    assert not forum.requests
    with pytest.raises(CqaError, match="needs an address"):
        import_threads(table, out, only="support")
