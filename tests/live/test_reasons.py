import pytest

from cqa_runtime import Dispatcher, Policy, Router, update
from support import write_lines

EXPLAINED = Policy(top_k=99, explain=True)


@pytest.fixture
def reasons(tmp_path):
    def by_user(model, question):
        routing = Dispatcher(Router(model), ledger=tmp_path / "ledger").route(question, EXPLAINED)
        return {expert.user: expert.reasons for expert in routing.experts}

    return by_user


def test_activity_is_the_same_whatever_is_asked_and_topic_favours_the_specialist(model, reasons, history):
    knives, cheese = reasons(model, "cleaver rust overnight"), reasons(model, "mozzarella go rubbery")
    for expert in Router(model).route("", 99).experts:
        assert [knives[expert.user].activity, cheese[expert.user].activity] == pytest.approx(
            [expert.score] * 2, abs=1e-5
        )
    assert (
        knives["edgecase"].topic > cheese["edgecase"].topic + 1
        and cheese["curdnerd"].topic > knives["curdnerd"].topic + 1
    )
    posted = [answer["created"] for thread in history for answer in thread["answers"] if answer["user"] == "edgecase"]
    assert f"{knives['edgecase'].last_answered:%Y-%m-%dT%H:%M:%SZ}" == max(posted)


@pytest.mark.parametrize("home", ["router_home", "cnn_home"])
def test_only_similar_questions_are_cited(home, reasons, history, request):
    model = request.getfixturevalue(home) / "model"
    knives = reasons(model, "cleaver rust overnight")
    answered = {thread["id"] for thread in history if any(a["user"] == "edgecase" for a in thread["answers"])}
    cited = knives["edgecase"].similar
    assert len(cited) == 3 and all(past.id in answered and "rust overnight" in past.title for past in cited)
    assert [past.similarity for past in cited] == sorted((past.similarity for past in cited), reverse=True)
    tags = {thread["id"]: thread["tags"] for thread in history}
    assert all("knives" in tags[past.id] for each in knives.values() for past in each.similar)
    assert any(not each.similar for each in knives.values())
    assert not any(each.similar for each in reasons(model, "How do I tune a zither?").values())


def test_a_twin_is_cited_with_its_link_but_never_as_its_own_reason(model, reasons, tmp_path):
    twin = {"id": "t", "title": "kimchi cleaver", "url": "https://forum.example/t/1", "created": "2025-06-17"}
    update(write_lines(tmp_path / "new.jsonl", [twin | {"answers": [{"user": "solo"}]}]), model)
    [cited] = reasons(model, "Kimchi, cleaver?")["solo"].similar
    assert (cited.id, cited.title, cited.url, cited.similarity) == ("t", "kimchi cleaver", twin["url"], 1)
    assert not reasons(model, twin)["solo"].similar
    update(write_lines(tmp_path / "new.jsonl", [{"id": "t", "deleted": True}]), model)
    assert "t" not in {past.id for each in reasons(model, "kimchi cleaver").values() for past in each.similar}


def test_a_question_with_no_topic_owes_nothing_to_it_when_experts_are_preferred(model, tmp_path):
    policy = Policy(explain=True, prefer="experts")
    experts = Dispatcher(Router(model), ledger=tmp_path / "ledger").route("", policy).experts
    assert [expert.reasons.topic for expert in experts] == pytest.approx([0] * 10, abs=1e-5)
