import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import msgspec
import pytest

from cqa_runtime import CqaError, Job, Router, update
from cqa_runtime.service.server import serve
from support import PLANTED

BREAD = {"title": "Why does my sourdough loaf stay flat?"}


def first(response):
    assert response.status_code == 200, response.text
    return response.json()["experts"][0]["user"]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_routes(start_service, model):
    service = start_service()
    assert service.post("/route", json=BREAD).json() == msgspec.to_builtins(Router(model).route(BREAD))
    batch = service.post("/route/batch?top_k=1&explain=true&cap=1", json=[BREAD, BREAD | {"id": 7}]).json()
    assert [r["id"] for r in batch] == ["1", "7"] and {r["experts"][0]["user"] for r in batch} == {
        "ryeowl",
        "crumbshot",
    }
    assert batch[0]["experts"][0]["reasons"]["similar"] and service.post("/route/batch", json=[]).json() == []
    assert first(service.post("/route", json=BREAD | {"answers": [{"user": "ryeowl"}]})) == "crumbshot"
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda title: first(service.post("/route", json={"title": title})), list(PLANTED) * 20))
    assert replies == list(PLANTED.values()) * 20

    health, spec = service.get("/health").json(), service.get("/openapi.json").json()
    assert health["model_date"].startswith("2025-06-17") and health["model_age_days"] > 100
    assert {"Question", "Routing"} <= spec["components"]["schemas"].keys() and service.get("/docs").status_code == 200
    assert 'cqa_requests_total{path="/route",status="200"} 102.0' in service.get("/metrics").text


def test_refusals_and_a_log_with_no_question_text(start_service):
    service = start_service("--allow-host", "forum.example")
    secret = {"title": "a secret question", "created": "secret date"}
    for status, response in [
        (422, service.post("/route", json=secret)),
        (422, service.post("/route", json={"name": "secret"})),
        (422, service.post("/route?top_k=0", json=BREAD)),
        (422, service.post("/route?previw=true", json=BREAD)),
        (422, service.post("/route?group=nobody", json=BREAD)),
        (422, service.post("/route", content=b'{"a":' + b"[" * 9999, headers={"content-type": "application/json"})),
        (415, service.post("/route", content=json.dumps(BREAD))),
        (413, service.post("/route/batch", json=[BREAD] * 1001)),
        (413, service.post("/route", json={"title": "x" * 4_000_000})),
        (
            413,
            service.post("/route", content=iter([b" " * 1_000_000] * 5), headers={"content-type": "application/json"}),
        ),
        (400, service.get("/health", headers={"host": "other.example"})),
        (200, service.get("/health", headers={"host": "Forum.example:443"})),
        (404, service.get("/secret")),
    ]:
        assert response.status_code == status, response.text
    assert "secret" not in service.log.read_text() + service.get("/metrics").text


def test_other_machines_are_let_in_only_with_a_token(model):
    with pytest.raises(CqaError, match="needs a token"):
        serve(Job(model), "0.0.0.0")


def test_reloading_drops_no_request_and_survives_damage(start_service, model):
    service = start_service()
    with ThreadPoolExecutor(1) as pool:
        erasing = pool.submit(update, model=model, forget=["ryeowl"])
        eventually(lambda: first(service.post("/route", json=BREAD)) == "crumbshot")
        erasing.result()
    users = next(model.glob("users-*"))
    sound = users.read_bytes()
    users.write_bytes(sound[:100])
    eventually(lambda: users.name in (service.get("/health").json()["reload_error"] or ""))
    assert first(service.post("/route?explain=true", json=BREAD)) == "crumbshot"
    users.write_bytes(sound)
    eventually(lambda: service.get("/health").json()["reload_error"] is None)


def test_daily_caps_survive_a_restart(start_service):
    service = start_service("--daily-cap", "1", "--top-k", "1")
    assert "ryeowl" in service.post("/", data=BREAD).text
    assert first(service.post("/route", json=BREAD | {"id": "a"})) == "ryeowl"
    service.process.kill()
    service = start_service("--daily-cap", "1", "--top-k", "1")
    assert [first(service.post("/route", json=BREAD | {"id": name})) for name in "ba"] == ["crumbshot", "ryeowl"]


def test_clients_that_stall_time_out_and_hold_up_nobody(start_service):
    service = start_service()
    head = b"POST /route HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 99\r\n"

    def stalled(sent):
        client = stack.enter_context(socket.create_connection(("127.0.0.1", service.base_url.port), 60))
        client.sendall(sent)
        return client

    with ExitStack() as stack:
        in_body = [stalled(head + b'\r\n{"title"') for _ in range(260)]
        before_body = [stalled(b""), stalled(head)]
        stalled(head + b"\r\n{").close()
        assert first(service.post("/route", json=BREAD)) == "ryeowl"
        assert {client.recv(12) for client in in_body} == {b"HTTP/1.1 408"}
        assert [client.recv(12) for client in before_body] == [b"", b""]
        stalled(head + b"\r\n{")
        assert service.get("/health").status_code == 200
        service.process.terminate()
        assert service.process.wait(60) == 0
    log = service.log.read_text()
    assert f"try a question at {service.base_url}" in log and "Stopped" in log and "Traceback" not in log
