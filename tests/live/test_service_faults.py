"""One bad request or file must not affect the others."""

import asyncio
import json
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from cqa_runtime import Router, update
from cqa_runtime.routing.batches import Batcher
from cqa_runtime.service.guard import Access
from cqa_runtime.store import folder
from support import users_of

BREAD = {"title": "Why does my sourdough loaf stay flat?"}
JSON = {"content-type": "application/json"}
OPT_OUT = "user,opt_out\ncrumbshot,yes\n"


def named(response):
    assert response.status_code == 200, response.text
    return [expert["user"] for expert in response.json()["experts"]]


def at_once(service, requests):
    """The replies to requests that wait together. Each is a path, and a body to post or None."""

    async def burst():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(service.app), base_url="http://localhost") as client:
            sent = (client.request("POST" if body else "GET", path, json=body) for path, body in requests)
            return await asyncio.gather(*sent)

    return asyncio.run(burst())


@pytest.mark.parametrize("caps", [{}, {"daily_cap": 5}])
def test_only_the_bad_request_fails(open_service, monkeypatch, caplog, caps):
    service, batch = open_service(top_k=1, **caps), Batcher.batch

    def fragile(self, questions, *rest):
        if titles := [question.title for question in questions if "secret" in question.title]:
            raise ValueError(titles)
        return batch(self, questions, *rest)

    monkeypatch.setattr(Batcher, "batch", fragile)
    bodies = [BREAD | {"id": f"q{number}"} for number in range(64)]
    bodies[20], bodies[40] = {"title": "a " + "SECRET".lower()}, {"name": "no title"}
    replies = at_once(service, [("/route", body) for body in bodies])
    assert {at: reply.status_code for at, reply in enumerate(replies) if reply.is_error} == {20: 500, 40: 422}
    assert replies[20].json()["detail"] and "ValueError" in caplog.text and "a secret" not in caplog.text
    loads = Counter(user for reply in replies if reply.is_success for user in named(reply))
    assert loads.total() == 62 and max(loads.values()) == caps.get("daily_cap", 62)


def test_requests_that_wait_together_are_served_as_if_one_by_one(open_service, model):
    service, bakers = open_service(top_k=2, daily_cap=2), users_of(Router(model).route(BREAD))
    replies = at_once(service, [("/route?cap=1", BREAD | {"id": name}) for name in "aabcd"])
    assert list(map(named, replies)) == [bakers[:2]] * 3 + [bakers[2:4]] * 2


def test_the_queue_is_bounded_and_health_says_when_it_is_full(open_service):
    service = open_service(access=Access(max_queue=3))
    *replies, health = at_once(service, [("/route", BREAD)] * 8 + [("/health", None)])
    assert [reply.status_code for reply in replies] == [200] * 3 + [503] * 5 and health.json()["status"] == "busy"
    assert named(service.post("/route", json=BREAD))


def test_a_body_is_read_as_a_file_is(open_service):
    service, text = open_service(), json.dumps(BREAD | {"body": "A cut emoji \ud83d"})
    expected = service.post("/route", json=BREAD | {"body": "A cut emoji \ufffd"}).json()
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert service.post("/route", content=text.encode(encoding), headers=JSON).json() == expected
        assert service.post("/route/batch", content=f"[{text}]".encode(encoding), headers=JSON).json() == [expected]
    cut = service.post("/route", content=json.dumps(BREAD | {"id": "\ud83d", "asker": "\ud83d"}), headers=JSON)
    assert cut.json()["id"] == "\ufffd"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda file: file.unlink(),
        lambda file: file.write_bytes("user,opt_out\nrené,yes\n".encode("cp1252")),
        lambda file: file.write_text("user,opt_out\ncrumbshot,perhaps\n"),
        lambda file: file.write_text(""),
    ],
)
def test_a_bad_people_file_keeps_its_old_rules_and_holds_back_no_erasure(open_service, model, tmp_path, spoil):
    service = open_service(OPT_OUT)
    spoil(tmp_path / "people.csv")
    service.refresh()
    update(model=model, forget=["ryeowl"])
    service.refresh()
    assert not {"ryeowl", "crumbshot"} & set(named(service.post("/route", json=BREAD)))
    health = service.get("/health").json()
    assert health["status"] == "stale" and "people.csv" in health["reload_error"]
    (tmp_path / "people.csv").write_text("user\n")
    service.refresh()
    assert named(service.post("/route", json=BREAD))[0] == "crumbshot"
    assert service.get("/health").json()["reload_error"] is None


def test_a_damaged_ledger_holds_back_no_erasure(open_service, model, tmp_path):
    service = open_service(daily_cap=9)
    (tmp_path / "other").write_text("not a database " * 99)
    (tmp_path / "other").replace(tmp_path / "ledger.sqlite")
    for side_file in tmp_path.glob("ledger.sqlite-*"):
        side_file.unlink()
    assert service.post("/route", json=BREAD).status_code == 503
    update(model=model, forget=["ryeowl"])
    service.refresh()
    assert "ledger.sqlite" in service.get("/health").json()["reload_error"]
    (tmp_path / "ledger.sqlite").unlink()
    assert named(service.post("/route", json=BREAD))[0] == "crumbshot"


def test_a_ledger_that_another_process_holds_stops_no_preview(open_service, tmp_path, monkeypatch):
    monkeypatch.setattr("cqa_runtime.service.current._LEDGER_WAIT", 0.01)
    service = open_service(daily_cap=1)
    with closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert service.post("/route", json=BREAD).status_code == 503
        assert named(service.post("/route?preview=true", json=BREAD))[0] == "ryeowl"
    assert named(service.post("/route", json=BREAD))[0] == "ryeowl"


def test_a_model_copied_over_the_served_one_is_used_only_once_it_is_whole(open_service, model, tmp_path):
    other = shutil.copytree(model, tmp_path / "other")
    update(model=other, forget=["ryeowl"])
    service = open_service("user\n")
    before = service.post("/route?explain=true", json=BREAD).json()
    files = sorted(other.glob("[!.]*"), key=lambda file: file.name != "manifest.json")
    for file in files:
        (model / file.name).write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    for file in files[:-1]:
        shutil.copy(file, model)
        service.refresh()
        assert service.post("/route?explain=true", json=BREAD).json() == before
        assert str(model) in service.get("/health").json()["reload_error"]
    (tmp_path / "people.csv").write_text(OPT_OUT)
    service.refresh()
    assert "crumbshot" not in named(service.post("/route", json=BREAD))
    shutil.copy(files[-1], model)
    service.refresh()
    assert "ryeowl" not in named(service.post("/route", json=BREAD))
    assert service.get("/health").json()["reload_error"] is None
    shutil.rmtree(model)
    service.refresh()
    assert named(service.post("/route?explain=true", json=BREAD))


def test_health_says_when_the_model_is_old(open_service, model):
    service = open_service()
    health = service.get("/health").json()
    assert health["status"] == "old" and f"{int(health['model_age_days']):,} days old" in health["problems"][0]
    current = folder.load(model).changed(date=datetime.now(UTC) - timedelta(days=29))
    with folder.locked(model) as path:
        folder.save(current, path)
    service.refresh()
    health = service.get("/health").json()
    assert (health["status"], health["problems"]) == ("ok", [])
