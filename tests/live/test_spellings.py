"""Any spelling of a person is that person: in the people file, in questions, under caps and over HTTP."""

import shutil

import pytest

from cqa_runtime import CqaError, Dispatcher, Policy, Router, update
from cqa_runtime.live.people import Person
from cqa_runtime.posts.people import address_id
from support import users_of, write_lines

BREAD = "Why does my sourdough loaf stay flat?"
TOVRIK, MAILER = "forum:263", f"forum:{address_id('ann@example.org')}"
SPELLINGS = [TOVRIK, "263", "tovrik", "@TOVRIK", "Tov Rik"]
EVERYONE = 99


def thread(name, *people):
    answers = [{"user": user, "user_handle": handle, "user_name": called} for user, handle, called in people]
    return {"id": name, "title": BREAD, "created": "2025-06-16T12:00:00Z", "answers": answers}


@pytest.fixture(scope="module")
def home(router_home, tmp_path_factory):
    place = tmp_path_factory.mktemp("spellings")
    people = [(TOVRIK, "Tovrik", "Tov Rik"), (MAILER, None, None), ("forum:1", "s1", "Sam"), ("forum:2", "s2", "Sam")]
    model = shutil.copytree(router_home / "model", place / "model")
    update([write_lines(place / "news.jsonl", [thread("news", *people)])], model, force=True)
    return model


@pytest.fixture(scope="module")
def router(home):
    return Router(home)


@pytest.fixture
def model(home, tmp_path):
    return shutil.copytree(home, tmp_path / "model")


@pytest.mark.parametrize("policy", [Policy(EVERYONE, skip_answered=True), Policy(EVERYONE, cap=1)])
@pytest.mark.parametrize(("spelling", "user"), [*((each, TOVRIK) for each in SPELLINGS), ("Ann@Example.org", MAILER)])
def test_people_are_left_out_however_they_are_spelt(router, spelling, user, policy):
    others = set(router.users) - {user}
    opted_out = Dispatcher(router, {spelling: Person(opt_out=True)})
    assert set(users_of(opted_out.route(BREAD, policy))) == others and opted_out.rules.unmatched == []
    for people in ({}, {user: Person(topics=["loaf"])}):
        dispatcher = Dispatcher(router, people)
        for fields in ({"asker": spelling}, {"exclude": [spelling]}, {"answers": [{"user": spelling}]}):
            assert set(users_of(dispatcher.route({"title": BREAD, **fields}, policy))) == others
        assert users_of(dispatcher.route({"title": BREAD, "candidates": [spelling]}, policy)) == [user]


@pytest.mark.parametrize("cap", [None, 1])
def test_someone_listed_by_handle_is_not_doubled(router, cap):
    routing = Dispatcher(router, {"tovrik": Person(topics=["loaf"])}).route(BREAD, Policy(EVERYONE, cap=cap))
    first = routing.experts[0]
    assert (first.user, first.handle, first.name, first.listed_for) == (TOVRIK, "Tovrik", "Tov Rik", "loaf")
    assert sorted(users_of(routing)) == sorted(router.users)


@pytest.mark.parametrize("spellings", [("263", "@tovrik"), ("Teapot", "@teapot")])
def test_the_strictest_of_a_persons_rows_wins(router, tmp_path, spellings):
    def listed(*rows, count=1):
        dispatcher = Dispatcher(router, dict(zip(spellings, rows, strict=True)), tmp_path / "ledger.sqlite")
        routings = dispatcher.route_many([f"loaf {number}" for number in range(count)], Policy(1, preview=True))
        return sum(routing.experts[0].listed_for == "loaf" for routing in routings)

    for order in (1, -1):
        assert listed(*[Person(topics=["loaf"]), Person(opt_out=True)][::order]) == 0
        for cap in ("cap", "daily_cap", "weekly_cap"):
            assert listed(*[Person(topics=["loaf"], **{cap: 3}), Person(**{cap: 2})][::order], count=5) == 2


def test_someone_whom_only_the_people_file_knows_is_not_asked_their_own_question(router):
    dispatcher = Dispatcher(router, {"teapot": Person("Tea Pot", topics=["loaf"])})
    for asker in ("@Teapot", "tea pot", "forum:teapot"):
        assert "teapot" not in users_of(dispatcher.route({"title": BREAD, "asker": asker}))


def test_an_ambiguous_name(router):
    with pytest.raises(CqaError, match="people file, 'sam' .* forum:1, forum:2"):
        Dispatcher(router, {"sam": Person(opt_out=True)})
    with pytest.raises(CqaError, match="forum:1, forum:2"):
        Dispatcher(router).route({"title": BREAD, "exclude": ["Sam"]}, Policy(cap=1))
    dispatcher = Dispatcher(router, {"s1": Person(topics=["loaf"])})
    for fields in ({"asker": "Sam"}, {"answers": [{"user": "Sam"}]}):
        asked = users_of(dispatcher.route({"title": BREAD, **fields}, Policy(EVERYONE, cap=1)))
        assert set(router.users) - set(asked) == {"forum:1", "forum:2"}


def test_a_question_sent_again_with_its_asker_respelt_uses_no_quota(router, tmp_path):
    dispatcher, policy = Dispatcher(router, ledger=tmp_path / "ledger.sqlite"), Policy(1, daily_cap=1)
    asked = [users_of(dispatcher.route({"title": BREAD, "asker": asker}, policy)) for asker in SPELLINGS]
    assert asked == asked[:1] * len(SPELLINGS)


def test_a_cap_follows_a_listed_person_into_the_model(router_home, router, tmp_path):
    people, policy = {"tovrik": Person(topics=["loaf"])}, Policy(1, daily_cap=1)
    before, after = (Dispatcher(each, people, tmp_path / "l") for each in (Router(router_home / "model"), router))
    assert users_of(before.route({"id": "a", "title": BREAD, "asker": "s1"}, policy)) == ["tovrik"]
    assert users_of(after.route({"id": "a", "title": BREAD, "asker": "s1"}, policy)) == [TOVRIK]
    assert users_of(after.route({"id": "b", "title": BREAD}, policy)) != [TOVRIK]


def test_an_erased_person_stays_out_under_any_spelling(model):
    update(model=model, forget=["tovrik"])
    dispatcher = Dispatcher(Router(model), {spelling: Person(topics=["loaf"]) for spelling in SPELLINGS})
    assert not any(expert.listed_for for expert in dispatcher.route(BREAD).experts) and not dispatcher.rules.unmatched


def test_over_http(open_service, model, tmp_path):
    service = open_service("user,opt_out\nTov Rik,yes\n", top_k=EVERYONE)
    experts = service.post("/route", json={"title": BREAD, "asker": "ann@example.org", "exclude": "@S1"}).json()[
        "experts"
    ]
    assert [(e["user"], e["handle"]) for e in experts if e["user"].startswith("forum:")] == [("forum:2", "s2")]
    refused = service.post("/route", json={"title": BREAD, "exclude": ["Sam"]})
    assert refused.status_code == 422 and "forum:1, forum:2" in refused.json()["detail"]

    # A name that a new model makes ambiguous neither holds that model back nor loses its opt-out.
    news = write_lines(tmp_path / "news.jsonl", [thread("more news", ("forum:3", "t3", "Tov Rik"))])
    update([news], model, forget=["ryeowl"], force=True)
    service.refresh()
    named = {expert["user"] for expert in service.post("/route", json={"title": BREAD}).json()["experts"]}
    assert not named & {"ryeowl", TOVRIK, "forum:3"} and "forum:3" in service.get("/health").json()["reload_error"]


def test_a_row_s_second_column_serves_if_the_model_does_not_know_its_first(router, tmp_path):
    (tmp_path / "people.csv").write_text("login,email,opt_out\nann,ann@example.org,yes\n")
    routing = Dispatcher(router, tmp_path / "people.csv").route(BREAD, Policy(EVERYONE))
    assert set(users_of(routing)) == set(router.users) - {MAILER}
