"""The home page, signing in and /docs. `test_pages.py` opens them in a browser."""

import re

import msgspec
import pytest
from jsonschema import Draft202012Validator

from cqa_runtime import Router, update
from cqa_runtime.service import pages
from cqa_runtime.service.guard import Access
from support import users_of, write_lines

BREAD = {"title": "Why does my sourdough loaf stay flat?"}
FOREIGN = {"title": "How do I tune a zither?"}


def cards(response):
    return re.findall(r"<strong>\d+\. (.*?)</strong>", response.text)


def note(response):
    return "".join(re.findall(r'class="flag">(.*?)<', response.text))


def test_signing_in(open_service):
    service = open_service(access=Access("öpen sesame"))
    for path in ("/", "/docs"):
        for credentials in (None, ("anyone", "open")):
            refused = service.get(path, auth=credentials)
            assert refused.status_code == 401 and "token as the password" in refused.text
            assert refused.headers["www-authenticate"].startswith("Basic")
        assert service.get(path, auth=("anyone", "öpen sesame")).status_code == 200
    for headers in ({}, {"authorization": "Bearer open"}, {"authorization": "Basic ?"}):
        refused = service.post("/route", json=BREAD, headers=headers)
        assert refused.status_code == 401 and "Bearer" in refused.json()["detail"]
    assert service.post("/route", json=BREAD, headers={"authorization": "Bearer öpen sesame".encode()}).is_success


def test_the_description_is_true(open_service):
    service = open_service("user,topics\nteapot,rye\n")
    spec = service.get("/openapi.json").json()

    def check(value, described):
        Draft202012Validator(described["content"]["application/json"]["schema"] | spec).validate(value)

    for path in ("/route", "/route/batch"):
        operation = spec["paths"][path]["post"]
        example = operation["requestBody"]["content"]["application/json"]["example"]
        loose = BREAD | {"id": 7, "tags": "a, b", "asker": 5, "body": None, "waited": 6.5, "views": 3}
        for body in (example, loose if path == "/route" else [loose, "a title"]):
            check(body, operation["requestBody"])
            check(service.post(f"{path}?explain=true", json=body).json(), operation["responses"]["200"])
        for reply in (
            service.post(f"{path}?top_k=0", json=example),
            service.post(path, json=5),
            service.post(path, content="{}"),
            service.post(path, content=b" " * 4_000_001),
        ):
            check(reply.json(), operation["responses"][str(reply.status_code)])
    check(service.get("/health").json(), spec["paths"]["/health"]["get"]["responses"]["200"])
    for schema in spec["components"]["schemas"].values():
        assert all(field["description"] for field in schema["properties"].values())


def test_the_home_page_shows_as_many_people_as_top_k(open_service):
    assert len(cards(open_service(top_k=8).post("/", data=BREAD))) == 8


@pytest.mark.parametrize("typed", ["#equity #c#", "equity，c#", "＃equity、 c#", "#equity,#c#", "equity; c#"])
def test_tags_as_people_type_them(typed):
    assert pages.question_in({"title": "help", "tags": typed})["tags"] == ["equity", "c#"]


def test_each_message_is_true_of_its_list(open_service, model):
    service = open_service("user,topics\nteapot,zither\n", top_k=2)
    assert note(service.post("/", data=BREAD)) == ""
    assert "these people are guesses" in note(service.post("/", data={"title": "How do I tune a lute?"}))
    assert "The others are guesses" in note(service.post("/", data=FOREIGN))
    service = open_service("user,topics\nteapot,zither\n", min_confidence=1)
    assert cards(page := service.post("/", data=FOREIGN)) == ["teapot"] and note(page) == ""
    assert "set not to guess" in note(service.post("/", data={"title": "How do I tune a lute?"}))
    assert "at least 100% likely" in note(service.post("/", data=BREAD))
    everyone_out = "user,opt_out\n" + "".join(f"{user},yes\n" for user in Router(model).users)
    assert "Nobody can be asked" in note(open_service(everyone_out).post("/", data=FOREIGN))


def test_long_pastes(open_service):
    service = open_service()
    for title in ("sourdough loaf " * 2500, "面包" * 5000):
        assert 80 < len(re.search("<h2>(.*)</h2>", service.post("/", data={"title": title}).text)[1]) < 160
    for body in (b"title=" + b"x" * 4_000_000, iter([b"x" * 1_000_000] * 5)):
        refused = service.post("/", content=body)
        assert refused.status_code == 413 and "paste less" in refused.text


def test_a_card_names_the_person_and_links_to_their_answers(open_service, model, tmp_path):
    answers = [{"user": "2380"}, {"user": "7", "user_handle": "kit"}, {"user": "8", "user_name": "Lee Moss"}]
    past = [
        {"id": url, "title": "Why is my cleaver rusty?", "url": url, "created": "2025-06-16", "answers": answers}
        for url in ("https://forum.example/t/1", "javascript:alert(1)")
    ]
    update([write_lines(tmp_path / "news.jsonl", past)], model, force=True)
    page = open_service(top_k=99).post("/", data={"title": "Why is my cleaver rusty?"})
    assert {"User 2380", "@kit", "Lee Moss", "edgecase"} < set(cards(page))
    assert '<a href="https://forum.example/t/1">Why is my cleaver rusty?</a>' in page.text
    assert "They last answered on 16 June 2025." in page.text and "javascript:" not in page.text


@pytest.mark.parametrize("caps", [{}, {"daily_cap": 5}])
def test_prefer_and_waited_reach_the_router(open_service, model, caps):
    service, router, seen = open_service(top_k=5, **caps), Router(model), []
    question = BREAD | {"created": "2025-06-16T20:00:00Z"}
    for fields, prefer in (({}, "answerers"), ({}, "experts"), ({"waited": "6h"}, "answerers")):
        reply = service.post(f"/route?prefer={prefer}&preview=true", json=question | fields).json()
        assert reply == msgspec.to_builtins(router.route(question | fields, 5, prefer)) and reply not in seen
        seen.append(reply)
    page = service.post("/", data=BREAD | {"prefer": "experts"})
    assert cards(page) == users_of(router.route(BREAD, 5, "experts")) and "People who know about" in page.text
    assert service.post("/route?prefer=gurus", json=BREAD).status_code == 422
