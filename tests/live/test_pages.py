"""Both pages in a real browser, with text made of HTML wherever users can write."""

import shutil

import pytest

from cqa_runtime import update
from cqa_train.evaluation.evaluate import evaluate
from cqa_train.evaluation.page import render_page
from examples.community import make_threads
from support import write_lines

HOSTILE = '"><img id=planted src=x onerror="document.title=\'ran\'"></textarea><b id=planted>$x^$ 面包'
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=QUIET)
        yield browser.new_page()
        browser.close()


def test_the_home_page(page, start_service, model, later, tmp_path):
    past = later[0] | {
        "title": f"cleaver rust {HOSTILE}",
        "body": "",
        "tags": ["knives"],
        "answers": [{"user": "edgecase", "user_name": HOSTILE}],
    }
    update([write_lines(tmp_path / "news.jsonl", [past])], model)
    page.goto(str(start_service().base_url))
    page.get_by_label("Question").fill(past["title"])
    page.get_by_label("Details").fill(HOSTILE)
    page.get_by_role("button").click()
    top = page.locator(".expert").first.inner_text()
    assert "edgecase" in top and "likely to answer" in top and top.count(HOSTILE) == 2
    assert page.get_by_label("Details").input_value() == HOSTILE
    assert page.locator("#planted").count() == 0 and page.title() != "ran"


def test_the_report_page(page, tmp_path):
    threads = make_threads(300, days=60)
    for thread in threads:
        for answer in thread["answers"]:
            answer["user_name"] = HOSTILE
        if thread["tags"] == ["knives"]:
            thread.update(tags=[HOSTILE], answers=thread["answers"][:1])
            thread["answers"][0]["user"] = "edgecase"
    (tmp_path / "report.html").write_text(render_page(evaluate([write_lines(tmp_path / "t.jsonl", threads)])[0]))
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4
    assert HOSTILE in page.locator("table").last.inner_text() and page.locator("#planted").count() == 0
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
