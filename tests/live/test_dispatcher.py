import gc
import weakref
from collections import Counter
from datetime import date

import pytest

from cqa_runtime import CqaError, Dispatcher, Policy, Router
from cqa_runtime.live.people import read_people
from support import cli, read_lines, users_of, write_lines

BREAD = "Why does my sourdough loaf stay flat?"
PEOPLE = [
    {"user": "ryeowl", "away_from": "2025-08-01", "away_until": "2025-08-14", "groups": ["Mods"]},
    {"user": "crumbshot", "opt_out": True},
    {"user": "jamjar", "groups": ["mods"]},
    {"user": "teapot", "topics": ["green tea", "c++"], "name": "Tea Pot"},
    {"user": "tpyo", "opt_out": True},
]


@pytest.fixture
def dispatcher(router_home, tmp_path):
    def opened(people=None):
        file = people and write_lines(tmp_path / "people.jsonl", people)
        return Dispatcher(Router(router_home / "model"), file, tmp_path / "ledger.sqlite")

    return opened


def test_rules_apply_before_the_top_k(dispatcher, caplog):
    ruled = dispatcher(PEOPLE)
    assert ruled.rules.unmatched == ["tpyo"] and "tpyo" in caplog.text
    for day, around in (
        (date(2025, 7, 31), True),
        (date(2025, 8, 1), False),
        (date(2025, 8, 14), False),
        (date(2025, 8, 15), True),
    ):
        people = users_of(ruled.route(BREAD, Policy(top_k=3, day=day)))
        assert len(people) == 3 and "crumbshot" not in people and ("ryeowl" in people) == around
    assert users_of(ruled.route(BREAD, Policy(group="MODS"))) == ["ryeowl", "jamjar"]
    with pytest.raises(CqaError, match="group 'admins'"):
        ruled.route(BREAD, Policy(group="admins"))


def test_experts_added_by_hand(dispatcher):
    ruled = dispatcher(PEOPLE)
    first = ruled.route("Why is my Green Tea bitter?", Policy(top_k=2)).experts[0]
    assert (first.user, first.name, first.listed_for) == ("teapot", "Tea Pot", "green tea")
    assert users_of(ruled.route({"title": "help", "tags": ["green-tea"]}, Policy(cap=1)))[0] == "teapot"
    for question in ("green beans and tea", "c# help", {"title": "c++", "asker": "teapot"}):
        assert "teapot" not in users_of(ruled.route(question))


def test_a_people_file_as_a_spreadsheet_saves_it(tmp_path):
    rows = [
        "Our people",
        "",
        "User;Opt Out;Away From;Away Until;Groups;Topics;Name",
        "ryeowl;no;01.08.2025;14.08.2025;Mods;;",
    ]
    rows += ["crumbshot;YES;;;;;", "jamjar;;;;mods;;", ";;;;;;", "teapot;;;;;green tea, c++;Tea Pot", "tpyo;x;;;;;"]
    (tmp_path / "people.csv").write_text("\r\n".join(rows), encoding="utf-8-sig")
    assert read_people(tmp_path / "people.csv") == read_people(write_lines(tmp_path / "people.jsonl", PEOPLE))
    for record, cause in (
        ({"user": "a", "optot": 1}, "unknown field"),
        ({"user": "a", "opt_out": "maybe"}, "neither yes nor no"),
    ):
        with pytest.raises(CqaError, match=f"line 1: .*{cause}"):
            read_people(write_lines(tmp_path / "bad.jsonl", [record]))


def test_a_cap_is_not_first_come_first_served(dispatcher):
    questions = [{"title": "sourdough"}, {"title": BREAD, "candidates": ["ryeowl"]}]
    assert [users_of(r) for r in dispatcher().route_many(questions, Policy(top_k=1, cap=1))] == [
        ["crumbshot"],
        ["ryeowl"],
    ]


def test_daily_caps_previews_and_retries(dispatcher):
    def ask(name, day=1, **options):
        policy = Policy(top_k=1, daily_cap=1, day=date(2025, 9, day), **options)
        return users_of(dispatcher([{"user": "ryeowl", "daily_cap": 2}]).route({"id": name, "title": BREAD}, policy))[0]

    assert [ask("p1", preview=True), ask("p2", preview=True), ask("a"), ask("a"), ask("b")] == ["ryeowl"] * 5
    assert [ask("c"), ask("a"), ask("c"), ask("d", day=2)] == ["crumbshot", "ryeowl", "crumbshot", "ryeowl"]
    assert ask("e") not in ("ryeowl", "crumbshot")


def test_those_who_have_answered_are_not_asked(dispatcher, history):
    live = Policy(top_k=99, skip_answered=True)
    assert "ryeowl" not in users_of(dispatcher().route({"title": BREAD, "answers": [{"user": "ryeowl"}]}, live))
    asked = users_of(dispatcher().route({"id": history[0]["id"], "title": BREAD}, live))
    assert len(asked) == 13 - len(history[0]["answers"])


def test_confidence_and_questions_with_no_record(dispatcher, cnn_home):
    routing = dispatcher().route(BREAD)
    confidence = [expert.confidence for expert in routing.experts]
    assert (
        confidence == sorted(confidence, reverse=True)
        and confidence[0] > 0.5 > confidence[-1]
        and not routing.no_record
    )
    assert users_of(dispatcher().route(BREAD, Policy(min_confidence=0.5))) == ["ryeowl"]
    foreign = "How do I tune a zither?"
    assert (
        dispatcher().route(foreign).no_record and not dispatcher().route(foreign, Policy(min_confidence=0.01)).experts
    )
    with pytest.raises(CqaError, match="no confidence"):
        Dispatcher(Router(cnn_home / "model")).route(BREAD, Policy(min_confidence=0.5))


def test_the_command_line_gives_the_same(dispatcher, model, later, tmp_path):
    policy = Policy(top_k=2, cap=9, explain=True, day=date(2025, 8, 2))
    expected = [users_of(routing) for routing in dispatcher(PEOPLE).route_many(later, policy)]
    options = ["--people", "people.jsonl", "--top-k", 2, "--cap", 9, "--explain", "--day", "2025-08-02"]
    results = read_lines(cli("cqa-score", write_lines(tmp_path / "q.jsonl", later), *options, cwd=tmp_path).stdout)
    assert [[expert["user"] for expert in result["experts"]] for result in results] == expected
    assert max(Counter(sum(expected, [])).values()) == 9 and not (tmp_path / "ledger.sqlite").exists()


def test_a_replaced_model_is_freed_without_waiting_for_a_collection(dispatcher):
    gc.disable()
    try:
        opened = dispatcher(PEOPLE)
        opened.route(BREAD, Policy(cap=1, explain=True))
        model = weakref.ref(opened.router.model)
        del opened
        assert model() is None
    finally:
        gc.enable()
