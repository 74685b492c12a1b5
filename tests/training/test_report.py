"""What a back-test tells its reader: the verdict, the topics at risk, and the page in a real browser."""

import pytest

from cqa_runtime.store import folder
from cqa_train.corpus import Corpus
from cqa_train.evaluation.metrics import compare
from cqa_train.evaluation.page import render_page
from cqa_train.evaluation.protocol import split_by_time
from cqa_train.evaluation.routers import back_test
from cqa_train.evaluation.topics import display_names, topics_at_risk
from cqa_train.evaluation.verdict import verdict_on
from examples.community import make_threads
from support import write_lines

HOSTILE = '"><img id=planted src=x onerror="document.title=\'ran\'"><b id=planted>$x^$ 面包' + "w" * 80


@pytest.mark.parametrize(
    ("ours", "theirs", "outcome"),
    [
        ([1] * 40, [2] * 40, "better"),
        ([2] * 40, [1] * 40, "worse"),
        ([1, 2] * 500, [2, 1] * 500, "level"),
        ([1, 9] * 20, [9, 1] * 20, "too_small"),
        ([1] * 3, [2] * 3, "too_small"),
    ],
)
def test_the_verdict(ours, theirs, outcome):
    assert verdict_on("router", compare({"router": ours, "bm25": theirs}, ["bm25"], "mrr"), "mrr")["outcome"] == outcome


def risks(tmp_path, *groups):
    """Each group is a number of threads, their date, their answerer and their other fields."""
    threads = [
        {"id": f"{group}-{n}", "title": "use it", "created": day, "answers": [answer], **fields}
        for group, (count, day, answer, fields) in enumerate(groups)
        for n in range(count)
    ]
    read = Corpus.read([write_lines(tmp_path / "t.jsonl", threads)]).threads
    return topics_at_risk(read, display_names(read))


def test_a_topic_rests_on_someone_who_is_still_active(tmp_path):
    found = risks(
        tmp_path,
        (9, "2024-01-01", {"user": "gone"}, {"tags": ["tax"]}),
        (2, "2024-02-01", {"user": "7", "user_name": "Ada"}, {"tags": ["Tax"]}),
        (5, "2024-01-01", {"user": "gone"}, {"tags": ["orphan"]}),
        (6, "2024-09-01", {"user": "8", "user_handle": "bo"}, {"category": "Builds"}),
        (1, "2024-09-01", {"user": "7"}, {"category": "Builds"}),
        *[(2, "2024-09-01", {"user": user}, {"tags": ["safe"]}) for user in "789"],
    )
    assert [(row["topic"], row["risk"], row["main"], row["answered"], row["questions"]) for row in found] == [
        ("tax", "rests on one person", "Ada", 2, 11),
        ("builds", "rests on one person", "@bo", 6, 7),
        ("orphan", "nobody active", None, 0, 5),
    ]


def test_the_words_of_titles_are_no_topics(tmp_path):
    assert risks(tmp_path, (9, "2024-01-01", {"user": "one"}, {})) is None


@pytest.fixture(scope="module")
def report(router_home, tmp_path_factory):
    """On 240 questions, asked over the last four days of the example community. A quarter have no votes."""
    model, threads = folder.load(router_home / "model"), make_threads()[:500]
    for number, thread in enumerate(make_threads(240, seed=1)):
        created = f"2025-07-0{1 + number // 60}T09:00:00"
        answers = [{"user": "edgecase", "user_name": HOSTILE, "votes": number % 4}]
        threads.append(thread | {"id": f"new{number}", "created": created, "tags": [HOSTILE], "answers": answers})
    corpus = Corpus.read([write_lines(tmp_path_factory.mktemp("report") / "t.jsonl", threads)])
    return back_test(split_by_time(corpus, test_from=model.manifest.date), {"router": model}, [], 0, None).report


def test_accuracy_over_time_is_in_whole_days(report):
    spans = [(span["first_day"].day, span["last_day"].day) for span in report["over_time"]]
    assert spans == [(1, 2), (3, 3), (4, 4)] and report["first_reply_share"] == 0.25


def test_sections_with_nothing_true_to_show_are_left_out(report):
    whole, sparse = render_page(report), render_page(report | {"over_time": [], "topics": None})
    for heading in ("Accuracy over time", "Topics at risk"):
        assert heading in whole and heading not in sparse


def test_the_page(page, report, tmp_path):
    (tmp_path / "report.html").write_text(render_page(report), encoding="utf-8")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True, True]
    assert HOSTILE in page.locator("table").last.inner_text() and page.locator("#planted").count() == 0
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.get_by_role("rowheader", name="most-answers-lately").first.bounding_box()["height"] < 40
