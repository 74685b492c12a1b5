"""The service's pages in a real browser, with text made of HTML wherever users can write."""

from cqa_runtime import update
from support import write_lines

HOSTILE = '"><img id=planted src=x onerror="document.title=\'ran\'"></textarea><b id=planted>$x^$ 面包'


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


def test_trying_the_api_in_docs_with_a_token_and_no_internet(page, start_service):
    home = str(start_service(token="sesame").base_url)
    page = page.context.browser.new_page(http_credentials={"username": "anyone", "password": "sesame"})
    requests = []
    page.route(lambda url: not url.startswith(home), lambda route: (requests.append(route.request.url), route.abort()))
    page.goto(home)
    page.get_by_role("link", name="the API").click()
    page.get_by_role("button", name="Authorize", exact=True).click()
    page.locator(".auth-container input").fill("sesame")
    page.locator(".auth-container .authorize").click()
    page.locator(".auth-container .btn-done").click()
    page.get_by_text("Route one question").click()
    page.get_by_role("button", name="Try it out").click()
    with page.expect_response(f"{home}/route?preview=true") as sent:
        page.get_by_role("button", name="Execute").click()
    assert sent.value.request.headers["authorization"] == "Bearer sesame"
    assert sent.value.json()["experts"][0]["user"] == "ryeowl" and requests == []
