import shutil
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest

from cqa_runtime import CqaError, Dispatcher, Policy, Router, update
from cqa_runtime.live.people import Person
from support import users_of

BREAD = "Why does my sourdough loaf stay flat?"
DAY = date(2025, 9, 2)
TODAY = datetime.now(UTC).date()


@pytest.fixture(scope="module")
def router(router_home):
    return Router(router_home / "model")


@pytest.fixture(scope="module")
def bakers(router):
    """Everyone, best first."""
    return users_of(router.route(BREAD, 99))


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger.sqlite"


@pytest.fixture(params=["kept open", "opened each time"])
def ask(request, router, ledger):
    """Routes a question about bread to one person, under a daily cap of one."""
    kept = Dispatcher(router, ledger=ledger)

    def asked(name, fields=(), **options):
        dispatcher = kept if request.param == "kept open" else Dispatcher(router, ledger=ledger)
        policy = Policy(**{"top_k": 1, "daily_cap": 1, "day": DAY} | options)
        return users_of(dispatcher.route({"id": name, "title": BREAD, **dict(fields)}, policy))

    return asked


def asks_in(ledger):
    with closing(sqlite3.connect(ledger)) as database:
        return sorted(database.execute("SELECT day, user FROM asks"))


def test_a_weekly_cap_holds_in_any_seven_days_running(ask):
    def gets_the_best(day):
        return ask(f"q{day}", daily_cap=None, weekly_cap=2, day=date(2025, 9, day)) == ["ryeowl"]

    assert [day for day in (6, 7, 8, 12, 13, 14, 15, 1) if gets_the_best(day)] == [6, 7, 13, 14]


def test_a_persons_own_weekly_cap_needs_no_general_one(router, ledger):
    dispatcher = Dispatcher(router, {"ryeowl": Person(weekly_cap=1)}, ledger)
    firsts = [dispatcher.route({"id": name, "title": BREAD}, Policy(top_k=1)).experts[0].user for name in "abc"]
    assert firsts == ["ryeowl", "crumbshot", "crumbshot"]


@pytest.mark.parametrize("change", [{"title": f"{BREAD} Again"}, {"body": "It is rye."}, {"asker": "jamjar"}])
def test_two_questions_with_one_id_are_routed_apart(ask, router, change):
    assert ask("a") + ask("a", change) + ask("a") == ["ryeowl", "crumbshot", "ryeowl"]
    questions = [{"id": "a", "title": BREAD}, {"id": "a", "title": "My kimchi goes mushy", "asker": "ryeowl"}]
    routings = Dispatcher(router).route_many(questions, Policy(top_k=1, cap=5))
    assert list(map(users_of, routings)) == [["ryeowl"], ["brinemind"]]


def test_a_question_sent_again_gets_the_next_people_and_only_they_count(ask, bakers, ledger):
    assert ask("a") == ask("a", {"title": f"{BREAD} "}) == bakers[:1]
    assert ask("a", {"exclude": bakers[:1]}) == ask("a", {"exclude": bakers[:1]}) == bakers[1:2]
    assert ask("a", top_k=3) == bakers[:3]
    assert ask("a", {"candidates": bakers[5:7]}) == bakers[5:6]
    assert ask("a", {"answers": [{"user": user} for user in bakers[:6]]}) == bakers[6:7]
    assert ask("a", day=DAY + timedelta(1)) == bakers[:1]
    assert asks_in(ledger) == sorted((str(DAY), bakers[rank]) for rank in (0, 1, 2, 5, 6))
    assert ask("b", top_k=2) == bakers[3:5]


def test_one_batch_may_hold_a_question_and_its_resending(router, ledger):
    question = {"id": "a", "title": BREAD}
    batch = [question, question | {"exclude": ["ryeowl"]}, question]
    routings = Dispatcher(router, ledger=ledger).route_many(batch, Policy(top_k=1, daily_cap=5))
    assert list(map(users_of, routings)) == [["ryeowl"], ["crumbshot"], ["ryeowl"]] and len(asks_in(ledger)) == 2


def test_people_kept_from_before_count_towards_the_cap_of_a_batch(router, ledger):
    dispatcher, policy = Dispatcher(router, ledger=ledger), Policy(top_k=1, cap=1, daily_cap=5)
    questions = [{"id": name, "title": BREAD} for name in "ab"]
    dispatcher.route(questions[1], policy)
    assert list(map(users_of, dispatcher.route_many(questions, policy))) == [["crumbshot"], ["ryeowl"]]


def test_listed_people_are_capped_and_kept(router, ledger):
    people = {"teapot": Person(topics=["loaf"]), "jamjar": Person(topics=["sourdough"], daily_cap=2)}
    dispatcher, policy = Dispatcher(router, people, ledger), Policy(top_k=3, daily_cap=1)
    uncapped = Dispatcher(router, {user: Person(topics=p.topics) for user, p in people.items()})
    first, second, again = (dispatcher.route({"id": name, "title": BREAD}, policy) for name in "aba")
    assert first.experts == uncapped.route(BREAD, Policy(top_k=3)).experts
    assert users_of(first) == ["jamjar", "teapot", "ryeowl"]
    assert users_of(again) == users_of(first) and again.experts[-1].confidence == first.experts[-1].confidence
    assert users_of(second)[:2] == ["jamjar", "crumbshot"]


@pytest.mark.parametrize("day", [DAY, TODAY])
def test_a_run_for_a_day_far_ahead_leaves_the_ledger_alone(ask, bakers, ledger, day):
    ask("a", day=day)
    assert ask("b", day=day + timedelta(61)) == ask("c", day=date.max) == ["ryeowl"]
    assert (str(day), "ryeowl") in asks_in(ledger)
    assert ask("b", day=day) == ["crumbshot"]


def test_entries_are_dropped_after_thirty_days(ask, ledger):
    for age in (31, 30, 0):
        ask(f"q{age}", day=TODAY - timedelta(age))
    assert [day for day, _ in asks_in(ledger)] == [str(TODAY - timedelta(30)), str(TODAY)]


def test_caps_hold_when_several_dispatchers_share_a_ledger(router, ledger):
    def work(worker):
        dispatcher, policy = Dispatcher(router, ledger=ledger), Policy(top_k=2, daily_cap=3)
        return [dispatcher.route({"id": f"{worker}-{n}", "title": BREAD}, policy) for n in range(8)]

    with ThreadPoolExecutor(4) as pool:
        loads = Counter(user for part in pool.map(work, range(4)) for routing in part for user in users_of(routing))
    assert loads == dict.fromkeys(router.users, 3) == Counter(user for _, user in asks_in(ledger))


def test_a_failure_uses_no_quota(ask, monkeypatch):
    ask("a")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("cqa_runtime.live.ledger.Entries.record", lambda *_: 1 / 0)
        ask("b")
    assert ask("c") == ["crumbshot"]


def test_a_ledger_that_is_removed_starts_afresh(ask, ledger):
    ask("a")
    ledger.unlink()
    assert ask("b") == ["ryeowl"] and len(asks_in(ledger)) == 1


def test_another_programs_database_is_left_alone(ask, ledger):
    with closing(sqlite3.connect(ledger)) as database:
        database.execute("CREATE TABLE theirs (x)")
    before = ledger.read_bytes()
    with pytest.raises(CqaError, match="not a cqa ledger"):
        ask("a")
    assert ledger.read_bytes() == before


def test_a_ledger_of_the_first_release_opens_whole(router, ledger, ask, bakers):
    shutil.copy(Path(__file__).parents[1] / "fixtures/format-1/ledger.db", ledger)
    stored = [("2025-09-01", "ryeowl"), *(("2025-09-02", user) for user in ("Teapot", "crumbshot", "ryeowl"))]
    assert ask("first") + ask("second") + ask(None, {"asker": "jamjar"}) == ["ryeowl", "ryeowl", "crumbshot"]
    assert asks_in(ledger) == stored
    respelt = Dispatcher(router, {"@teapot": Person(topics=["matcha"])}, ledger)
    policy = Policy(top_k=1, daily_cap=1, day=DAY, preview=True)
    assert users_of(respelt.route({"id": "tea", "title": "matcha"}, policy)) == ["@teapot"]
    assert users_of(respelt.route({"id": "more tea", "title": "matcha"}, policy)) != ["@teapot"]
    assert ask("second", {"body": "Another question"}) not in (["ryeowl"], ["crumbshot"])
    assert ask("third", daily_cap=None, weekly_cap=2) == ["crumbshot"]


def test_erasure_leaves_no_trace_in_a_ledger_that_is_in_use(ask, model, ledger):
    ask("a", top_k=2)
    update(model=model, forget=["ryeowl"])
    Dispatcher(Router(model), ledger=ledger)
    content = b"".join(file.read_bytes() for file in ledger.parent.glob("ledger.*"))
    assert b"ryeowl" not in content and b"crumbshot" in content
